// The little that HTML and htmx do not do. Loaded before the first paint, for the theme.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

// Theme

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;
on("click", "[data-theme-switch]", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) delete localStorage.theme;
  else localStorage.theme = root.dataset.theme;
});

// Saying things

function toast(text) {
  const shown = Object.assign(document.createElement("p"), { className: "toast error" });
  shown.textContent = text;
  $("#toasts").replaceChildren(shown);
}
on("click", ".toast", (shown) => shown.remove());

function showFailures() {
  const count = Number($("#failing")?.dataset.count ?? 0);
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
  const icon = `/static/icon${count ? "-failing" : ""}.svg`;
  if ($("link[rel=icon]").getAttribute("href") !== icon) $("link[rel=icon]").href = icon;
}

function focusFirstError(within) {
  const field = $(".error:not(:empty)", within)?.closest(".field");
  const control = field && $("input:not([type=hidden]), select, textarea, button", field);
  (control ?? $("[aria-invalid=true]", within))?.focus();
}

let announced = new Set();
function announce({ silently } = {}) {
  const now = [...document.querySelectorAll("[data-announce]")].map((each) => each.dataset.announce);
  const news = now.filter((words) => !announced.has(words));
  if (news.length && !silently) $("#announcer").textContent = news.join(" ");
  announced = new Set(now);
}

document.addEventListener("DOMContentLoaded", () => {
  showFailures();
  focusFirstError(document);
  announce({ silently: true });
});

on("click", "[data-copy]", (button) => {
  getSelection().selectAllChildren($("pre", button.parentElement));
  // Unlike navigator.clipboard, this also works over plain HTTP on a private network.
  if (!document.execCommand("copy")) return;
  getSelection().empty();
  button.textContent = $("#announcer").textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

// Menus, dialogs and keys

on("click", "[data-open]", (button) => $(`#${button.dataset.open}`).showModal());
on("click", "[data-close]", (button) => button.closest("dialog").close());
on("click", ".unfold", (button) => (button.ariaExpanded = button.ariaExpanded !== "true"));
on("submit", "[data-first-link]", (form, event) => {
  event.preventDefault();
  $(`#${form.dataset.firstLink} a`)?.click();
});

function closeMenu() {
  const menu = $(".menu[open]");
  if (menu?.contains(document.activeElement)) $("summary", menu).focus();
  menu?.removeAttribute("open");
}
on("click", "body", (_, event) => event.target.closest(".menu > summary") || closeMenu());

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return closeMenu();
  if ($("dialog[open]") || !$("#jump")) return;
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key === "k" && (event.ctrlKey || event.metaKey)) $("#jump").click();
  else if (event.key === "/" && !typing && $("main [data-search]")) $("main [data-search]").focus();
  else if (event.key === "?" && !typing) $("#keys").showModal();
  else return;
  event.preventDefault();
});

// The second click of a double click, which may land on the next page, does nothing.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not([type=button]), [hx-post]:is(button)")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);

// Requests

document.addEventListener("htmx:configRequest", (event) => {
  event.detail.headers["X-CSRFToken"] = $("meta[name=csrf-token]").content;
});
on("htmx:beforeRequest", "[data-poll]", (_, event) => document.hidden && event.preventDefault());
document.addEventListener("visibilitychange", () => htmx.trigger(document.body, "refresh"));

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, elt } }) => {
  const unreachable = xhr.status === 0 || xhr.status > 500;
  $("#offline").hidden = !unreachable;
  if (unreachable || xhr.status < 400) return;
  if (elt.matches("[data-poll]") && xhr.status < 500) location.reload();
  else toast(xhr.responseText.slice(0, 300));
});

// A live region is redrawn only when nobody is in the middle of using it, and focus is put back.
let focused, redrawing;
document.addEventListener("htmx:oobBeforeSwap", (event) => {
  const region = event.detail.target;
  const selection = getSelection();
  const ofALabel = selection.anchorNode?.parentElement?.closest("button"); // by a double click
  const selected = !selection.isCollapsed && !ofALabel && selection.containsNode(region, true);
  const inUse = selected || region.matches(":active") || $("details[open]:not([data-redraws])", region);
  if (inUse) {
    clearTimeout(redrawing); // the next poll may be half a minute away
    redrawing = setTimeout(() => htmx.trigger(document.body, "refresh"), 2000);
    return event.preventDefault();
  }
  if (!region.contains(document.activeElement)) return;
  const { id, href } = document.activeElement;
  const alike = (each) => (id ? each.id === id : each.href === href);
  const controls = () => [...$(`#${region.id}`).querySelectorAll("a, button, summary")].filter(alike);
  const place = controls().indexOf(document.activeElement);
  focused = () => controls()[place];
});

document.addEventListener("htmx:afterSwap", ({ target, detail }) => {
  focused?.()?.focus({ preventScroll: true });
  focused = null;
  showFailures();
  announce();
  if (target.id === "dialog") $("dialog", target).showModal();
  if (detail.requestConfig?.verb === "post" && !detail.requestConfig.elt.matches(".guide, #edits, .sample")) {
    focusFirstError(target);
  }
  if (target.id !== "checks") return;
  if (!$(":focus")) $(".buttons > :is(a, button):last-child", target)?.focus();
  else if ($("#save:focus, #test:focus")) target.scrollIntoView({ block: "nearest" });
});

// Setup forms

on("input", "#form", (form, { target }) => target.matches("[data-most-bytes]") || (form.dataset.edited = true));
on("htmx:confirm", "[data-again]", (_, event) => {
  if (!$("#form[data-edited] #save")) return;
  event.preventDefault(); // what was corrected has to be saved, or the old settings would be tested
  $("#save").click();
});

on("input", "#form", (form) => {
  for (const each of form.querySelectorAll("[data-depends-on]")) {
    const other = form.querySelector(`[name="${each.dataset.dependsOn}"]`);
    const hasOne = each.dataset.values.split(" ").includes(other.value.replace(/:\/\/.*/, "://"));
    each.hidden = !hasOne || Boolean(other.closest("[data-depends-on][hidden]"));
  }
});
on("change", "[data-read-into]", async ({ files, dataset }) => {
  const box = $(`#${dataset.readInto}`);
  box.value = await files[0].text();
  box.dispatchEvent(new Event("input", { bubbles: true }));
});

on("htmx:confirm", "[data-most-bytes]", (input, event) => {
  const bytes = [...input.files].reduce((sum, file) => sum + file.size + 1000, 0);
  if (bytes <= input.dataset.mostBytes) return;
  event.preventDefault();
  toast(`At most ${input.dataset.mostBytes / 2 ** 30} GB can be uploaded at once.`);
});
on("htmx:xhr:progress", "[data-most-bytes]", (input, { detail }) => {
  Object.assign($("progress", input.parentElement), { hidden: false, max: detail.total || 1, value: detail.loaded });
});

on("input", "[data-labels]", (slider) => {
  slider.ariaValueText = $("output", slider.form).value = slider.dataset.labels.split("|")[slider.value];
});

// The schema tree. Its unsaved edits are a list of [path, value], which goes with every request.

function redraw(page) {
  if (page) $("#filters").elements.page.value = page;
  htmx.trigger("#filters", "redraw");
}

function edit(path, value) {
  const others = JSON.parse($("#edits").value).filter(([each]) => JSON.stringify(each) !== JSON.stringify(path));
  $("#edits").value = JSON.stringify([...others, [path, value]]);
  htmx.trigger("#edits", "edited");
  const sample = $(`[data-sample-of="${CSS.escape(path[1])}"]:not(:empty)`);
  if (sample) htmx.trigger(sample, "preview");
}

let typing;
on("input", ".panel:has(.sample:not(:empty)) .options :is(input, textarea)[data-edit]", (field) => {
  clearTimeout(typing);
  typing = setTimeout(() => field.dispatchEvent(new Event("change", { bubbles: true })), 700);
});
on("click", "[data-preview]", ({ dataset }) => htmx.trigger(`#${dataset.preview}`, "preview"));

on("change", "[data-edit]", ({ dataset, type, checked, value }) => {
  clearTimeout(typing);
  edit(JSON.parse(dataset.edit), type === "checkbox" ? checked : value);
});
on("submit", "[data-add-rule]", (form, event) => {
  event.preventDefault();
  edit(["rule", form.dataset.addRule, form.elements.field.value.trim()], event.submitter.value);
  htmx.trigger(form.closest("details"), "redraw");
});
on("click", "button[data-edit]", (button) => {
  edit(JSON.parse(button.dataset.edit), button.value === "true");
  redraw();
});
on("click", "[data-page]", (button) => redraw(button.dataset.page));
on("click", "[data-clear]", () => {
  const { q, show } = $("#filters").elements;
  q.value = show.value = "";
  q.focus();
  redraw(1);
});
on("input", "#filters", (form) => (form.elements.page.value = 1));
on("htmx:afterRequest", "#filters", (form, { detail }) => {
  if (detail.requestConfig.parameters.edits !== $("#edits")?.value) redraw(); // ticked meanwhile
  const given = [...new FormData(form)].filter(([name, value]) => value && `${name}=${value}` !== "page=1");
  history.replaceState(null, "", `${location.pathname}${given.length ? "?" : ""}${new URLSearchParams(given)}`);
});

let leaving = false;
const unsaved = () => !leaving && $('[data-unsaved]:not([data-unsaved="0"]), #form[data-edited]');
on("click", "[data-discard]", () => (leaving = true));
on("htmx:beforeOnLoad", "#draft", (_, { detail }) => (leaving = !!detail.xhr.getResponseHeader("HX-Redirect")));
on("htmx:confirm", "#reload", (_, event) => {
  if (!unsaved()) return;
  event.preventDefault();
  toast("Save or discard your changes first.");
});
addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());

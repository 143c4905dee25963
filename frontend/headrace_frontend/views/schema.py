"""Choosing tables and columns: the Schema tab, and the third step of setting up."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django_htmx.http import HttpResponseClientRedirect

from headrace.contract import Misconfigured, fingerprint, registry
from headrace.control import catalogs, edits, errands, questions, store
from headrace.control.models import Role
from headrace.control.refusals import Conflict, NotFound
from headrace.engine.catalog import CatalogTable
from headrace.engine.choices import Rule
from headrace.engine.privacy import matches_any
from headrace_frontend.arrivals import takes_events
from headrace_frontend.draft import Draft
from headrace_frontend.forms import TableForm
from headrace_frontend.page import Request, done, fields_of, go, number, page, show
from headrace_frontend.settings_form import is_folded
from headrace_frontend.views.connection import show_tab

_PAGE = 100
_SHOWS = {"": "All tables", "on": "Selected", "off": "Left out", "personal": "Likely personal data"}
_HANDLINGS = {
    "ALLOW_ALL": "Take new tables and columns",
    "ALLOW_COLUMNS": "Take new columns only",
    "BLOCK_ALL": "Take nothing new",
}


@dataclass
class Row:
    table: CatalogTable
    dom_id: str
    enabled: bool
    facts: str
    in_clear: list[str]
    """The likely personal columns that have no rule."""
    is_being_built: bool


@page(Role.VIEWER, "GET")
def tree(request: Request, name: str, step: int = 0) -> HttpResponse:
    connection = edits.connection_named(name)
    if step:
        request.actor.require(Role.EDITOR)
    context: dict[str, Any]
    if "known" in request.GET or catalogs.are_current(connection):
        context = _listing(request, _draft(request, name)) | {
            "shows": _SHOWS,
            "handlings": _HANDLINGS,
        }
    else:
        context = {"reply": errands.Reply(errands.start(questions.discover, name))}
    template = "setup/tables" if step else "connection/schema"
    return show_tab(request, connection, template, tab="schema", step=step, **context)


@page(Role.VIEWER)
def discover(request: Request, name: str) -> HttpResponse:
    connection, errand = edits.connection_named(name), number(request.GET.get("errand"))
    if request.method == "POST":
        errand = errands.start(questions.discover, name)
    reply = errands.poll(questions.discover, errand)
    if reply.finished and not reply.error:
        # `known`, or a sync that outdates the answer at once could keep the page from ever coming.
        return HttpResponseClientRedirect("?known")
    any_known = reply.finished and connection.source_tables.exists()
    return show(request, "schema/waiting", connection=connection, reply=reply, any_known=any_known)


@page(Role.VIEWER)
def tables(request: Request, name: str) -> HttpResponse:
    return show(request, "schema/listing", **_listing(request, _draft(request, name)))


@page(Role.VIEWER)
def panel(request: Request, name: str) -> HttpResponse:
    draft = _draft(request, name)
    if not (table := draft.tables.get(request.GET.get("table", ""))):
        raise NotFound("Table", "The source no longer has this table. Load the page again.")
    catalogs.add_columns(name, [table])
    rules, key = draft.choices.rules(table), draft.choices.key(table)
    columns = [(c, rules(c.name), c.name in key, c.name in table.personal) for c in table.columns]
    events, posted = draft.source.of_events, takes_events(draft.connection)
    known, given = [column.name for column in table.columns], draft.choices.settings(table)
    waiting = {w: rule for w, rule in rules.written.items() if events and not matches_any(w, known)}
    context = {
        "events": events,
        "posted": posted,
        "has_keys": posted or not events,  # a topic's messages bring their own
        "waiting": waiting,
        "row": _row(draft, table),
        "columns": columns,
        "form": (form := _settings(draft, table)),
        "folded": (folded := list(filter(is_folded, form))),
        "unfolds": table.problem or any(field.name in given for field in folded),
        "into": given.get("into"),
    }
    return show(request, "schema/panel", draft=draft, rules=list(Rule), **context)


@page(Role.EDITOR)
def add_table(request: Request, name: str) -> HttpResponse:
    source = registry.source_class(edits.connection_named(name).service)
    if not (made_by := source.table_made_by):
        raise NotFound("Table", "This source's tables cannot be added by hand.")
    form = TableForm(source, request.POST or None)
    if request.method == "GET":
        return show(request, "dialogs/table", form=form, made_by=made_by)
    if not form.is_valid():
        raise Misconfigured(f"A table needs a name, without `*` or `?`, and its {made_by}.")
    table, given = form.cleaned_data["name"], form.cleaned_data

    def alter(entry: edits.Entry) -> None:
        tables = entry.setdefault("tables", {"*": {}})
        if table in tables or any(each.id == table for each in catalogs.known(name)):
            raise Conflict(f"There is a table `{table}` already.", "Give this one another name.")
        key = [column.strip() for column in given["key"].split(",") if column.strip()]
        tables[table] = {made_by: given[made_by], "primary_key": key}

    edits.edit(request.actor, "connections", edits.connection_named(name).name, alter)
    return done(request, f"`{table}` is added. The next sync lands it.", _tree_path(request, name))


@page(Role.EDITOR, "POST")
def bar(request: Request, name: str) -> HttpResponse:
    return _bar(request, _draft(request, name))


@page(Role.EDITOR, "POST")
def save(request: Request, name: str) -> HttpResponse:
    draft = _draft(request, name)

    def ready(draft: Draft) -> bool:
        return not draft.faults and (not draft.cleared() or "clear" in request.POST)

    def alter(entry: edits.Entry) -> None:
        if not ready(Draft(draft.connection, entry, request.POST.get("edits", ""))):
            raise Conflict("Someone else has just changed these tables.", "Load the page again.")

    if not ready(draft):
        return _bar(request, draft, refused=True)
    if "onward" in request.POST and not (draft.selected_count() or draft.source.of_events):
        raise Conflict("No table is chosen.", "Tick one, or add one, first.")
    if changed := draft.changed:
        edits.edit(request.actor, "connections", name, alter, clear_landed_values=True)
    if "onward" in request.POST:
        return go(request, f"/connections/{name}/start/schedule")
    filters = urlencode({key: text for key in ("q", "show") if (text := request.POST.get(key))})
    path = f"{_tree_path(request, name)}?{filters}".removesuffix("?")
    return done(
        request, "Saved. The next sync goes by it." if changed else "Nothing was changed.", path
    )


def _tree_path(request: Request, name: str) -> str:
    return f"/connections/{name}/{'start/tables' if request.POST.get('step') else 'schema'}"


def _draft(request: Request, name: str) -> Draft:
    connection = edits.connection_named(name)
    return Draft(connection, store.choices_of(connection), request.POST.get("edits", ""))


def _bar(request: Request, draft: Draft, *, refused: bool = False) -> HttpResponse:
    """With the row, and the settings' errors, of the table that was last edited."""
    context: dict[str, Any] = {"draft": draft, "refused": refused, "step": request.POST.get("step")}
    if draft.last[:1] in (("rule",), ("key",), ("setting",)):
        table = draft.tables[draft.last[1]]
        context |= {"row": _row(draft, table), "form": _settings(draft, table)}
    return show(request, "schema/edited", **context)


def _listing(request: Request, draft: Draft) -> dict[str, Any]:
    given = fields_of(request)
    text, which = given.get("q", ""), given.get("show", "")
    shown = Paginator(draft.matching(text, which), _PAGE).get_page(given.get("page"))
    catalogs.add_columns(draft.connection.name, shown)
    groups = [
        (schema, draft.choices.is_schema_enabled(schema), [_row(draft, table) for table in group])
        for schema, group in groupby(shown, lambda table: table.schema)
    ]
    several = len({table.schema for table in draft.tables.values()}) > 1
    context = {"q": text, "show": which, "page": shown, "groups": groups, "several": several}
    return context | {"draft": draft}


def _row(draft: Draft, table: CatalogTable) -> Row:
    settings, rules = draft.choices.settings(table), draft.choices.rules(table)
    facts = [settings.get("mode", "mirror")]
    if table.methods:
        method, why = draft.way(table)
        facts.append(f"cursor on {settings['cursor']}" if method == "cursor" else method)
        facts[-1] += f", as {why.replace('`', '')}" if why else ""
    facts += [f"{name}ed" for name in ("transform", "filter") if settings.get(name)]
    key = draft.choices.key(table)
    if key or not draft.source.of_events:
        facts.append(f"key {', '.join(key)}" if key else "no key")
    ruled = Counter(rules(c.name) for c in table.columns) if rules.written else Counter()
    facts += [f"{ruled[rule]} {rule}ed" for rule in (Rule.HASH, Rule.BLOCK) if ruled[rule]]
    in_clear = [column for column in table.personal if rules(column) is Rule.KEEP]
    dom_id = f"t{fingerprint(table.id)[:12]}"
    return Row(
        table,
        dom_id,
        draft.choices.is_enabled(table),
        " · ".join(facts),
        in_clear,
        draft.is_being_built(table),
    )


def _settings(draft: Draft, table: CatalogTable) -> forms.Form:
    settings, given = draft.settings_of(table), draft.choices.settings(table)
    data = {key: setting.typed(given.get(key)) for key, setting in settings.items()}
    form = forms.Form(data, auto_id=f"t{fingerprint(table.id)[:12]}-%s")
    form.fields.update(settings)
    if "cursor" in settings:
        settings["cursor"].offer((column.name for column in table.columns), "None")
        if not draft.source.has_log:
            settings["method"].widget.choices.pop()
    for key, setting in settings.items():
        setting.widget.attrs["data-edit"] = json.dumps(["setting", table.id, key])
    for fault in draft.faults:
        if fault.table == table.id and fault.setting in settings:
            form.add_error(fault.setting, fault.message)
    return form

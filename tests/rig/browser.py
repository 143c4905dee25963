"""Debian's Chromium, on a running Headrace."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.rig.service import require

PASSWORD = "long enough, surely"
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_VIOLATIONS = "axe.run({resultTypes: ['violations']}).then((found) => found.violations)"

expect.set_options(timeout=60_000)  # which only ends a test that has failed


class Dashboard:
    def __init__(self, browser, service):
        self.browser, self.service = browser, service
        self.errors, self.requests = [], []
        self.new_session()

    def new_session(self):
        still = {"reduced_motion": "reduce"}  # with no GPU, a spinner keeps a core busy
        context = self.browser.new_context(base_url=self.service.url, viewport=DESKTOP, **still)
        context.on("request", lambda request: self.requests.append(request.url))
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))

    def join(self, link=None, email="admin@example.com"):
        """As the first admin, or by an invitation's link."""
        self.page.goto(link or re.search(r"http://\S+/join/\S+", self.service.log())[0])
        if not link:
            self.fill(Email=email)
        self.fill(Password=PASSWORD)
        self.press("Create account")
        self.sees("Sign out")
        return self

    def fill(self, **by_label):
        for label, text in by_label.items():
            self.field(label.replace("_", " ")).fill(str(text))

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def rows(self):
        """Of the Data tab, by column."""
        table = self.page.get_by_role("region", name="Rows")
        table.wait_for()
        names = table.locator("th code").all_text_contents()
        cells = [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]
        return [dict(zip(names, row, strict=True)) for row in cells]

    def inspect(self, name):
        """In light at a desk and in dark on a phone: axe finds no serious fault, and nothing sticks
        out sideways. With SCREENSHOTS naming a folder, all four ways, and each is saved there."""
        folder = os.environ.get("SCREENSHOTS")
        ways = [("dark", PHONE), *[("light", PHONE), ("dark", DESKTOP)] * bool(folder)]
        self.page.evaluate(Axe().axe_script)
        for scheme, size in [*ways, ("light", DESKTOP)]:
            self.page.emulate_media(color_scheme=scheme)
            self.page.set_viewport_size(size)
            if folder:
                file = Path(folder, f"{name}-{scheme}-{size['width']}.png")
                self.page.screenshot(path=file, full_page=True, caret="initial")
            faults = [
                (name, scheme, fault["id"], node["html"], node["failureSummary"])
                for fault in self.page.evaluate(_VIOLATIONS)
                if fault["impact"] in ("serious", "critical")
                for node in fault["nodes"]
            ]
            assert faults == []
            width = self.page.evaluate("document.documentElement.scrollWidth")
            assert width <= size["width"], name


@contextmanager
def browsing(service):
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the slower
    require(chromium, "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        dashboard = Dashboard(browser, service)
        yield dashboard
        browser.close()
    assert dashboard.errors == []
    assert [url for url in dashboard.requests if not url.startswith(service.url)] == []
    assert "Traceback" not in service.log()

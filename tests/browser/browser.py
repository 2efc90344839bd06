"""Opens dashboards in headless Chromium, and gives what a reader would see."""

import contextlib
import re
import shutil
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

from rusage_exporter.config.values import Address

WIDTH, HEIGHT = 1366, 768
_BUILT = Path(__file__).with_name("page") / "dist"
# The limit is there to end a hang, and measures nothing.
_PATIENCE_SECONDS = 300
_NOT_KNOWN = re.compile(r"Unknown|No data(, or .+)?")


@dataclass
class Panel:
    title: str
    kind: str
    errors: list
    # The texts that are cut off or overprinted, and those that are green.
    cut: list
    green: list
    # What it says in place of a graph or a table.
    empty: "str | None"
    # A headline's texts, a table's texts by heading, and a graph's legends with their values.
    values: list
    rows: list
    lines: list
    # Each with its title and time, and with its text and address.
    marks: list
    links: list
    # In pixels from the top of the page.
    bottom: int

    @property
    def claims(self):
        said = [*self.values, *filter(None, [self.empty])]
        shown = [*self.green, *self.rows, *(legend for legend, _ in self.lines)]
        return [text for text in said if not _NOT_KNOWN.fullmatch(text)] + shown

    def column(self, *headings):
        return [tuple(row.get(heading) for heading in headings) for row in self.rows]

    def row(self, **cells):
        (found,) = (row for row in self.rows if cells.items() <= row.items())
        return found

    def latest(self):
        return {legend: values[-1] for legend, values in self.lines}


@dataclass
class Drawing:
    """A dashboard once it has loaded."""

    panels: list
    errors: list
    png: bytes = field(repr=False)

    def __getitem__(self, title):
        (found,) = (panel for panel in self.panels if panel.title == title)
        return found

    @property
    def cut(self):
        return {panel.title: panel.cut for panel in self.panels if panel.cut}

    @property
    def claims(self):
        """What its panels say, other than that they do not know."""
        return {panel.title: panel.claims for panel in self.panels if panel.claims}

    def headlines(self):
        return {it.title: " | ".join(it.values) for it in self.panels if it.kind == "stat"}


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass


def _read(page):
    # Tables are drawn only where they are in view.
    height = page.evaluate("document.querySelector('main')?.offsetHeight ?? 0")
    page.set_viewport_size({"width": WIDTH, "height": max(height, HEIGHT)})
    return page.evaluate("window.read()")


def _read_at_rest(page, errors):
    deadline, before, reading = time.monotonic() + _PATIENCE_SECONDS, None, _read(page)
    while reading["loading"] or reading != before:
        assert time.monotonic() < deadline, f"still loading: {reading['loading']}, {errors}"
        page.wait_for_timeout(500)
        before, reading = reading, _read(page)
    return reading


class Browser:
    def __init__(self, window, address):
        self._window, self._address = window, address

    def draw(self, dashboard, prometheus, now, query=""):
        """`query` is that of the dashboard's address, and `now` is on the reader's clock."""
        errors, given = [], {"model": dashboard, "prometheus": f"http://{prometheus}"}

        def note(line):
            if line.type == "error":
                errors.append(f"{line.text} ({line.location['url']})")

        with self._window.new_page() as page:
            page.on("pageerror", lambda error: errors.append(error.stack or error.message))
            page.on("console", note)
            page.goto(f"http://{self._address}/?{query}")
            assert not errors, errors
            page.clock.set_system_time(now)
            page.evaluate("given => window.draw(given)", given)
            reading = _read_at_rest(page, errors)
            png = page.screenshot(clip=page.locator("main").bounding_box())
        panels = [Panel(**each) for each in reading["panels"]]
        errors += [f"{panel.title}: {error}" for panel in panels for error in panel.errors]
        return Drawing(panels, errors + reading["errors"], png)


@contextlib.contextmanager
def start():
    with contextlib.ExitStack() as stack:
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=_BUILT))
        stack.enter_context(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        chromium = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium"),
            # Imitating one costs more than all the rest.
            args=["--disable-gpu"],
            # They take room from a table's columns.
            ignore_default_args=["--hide-scrollbars"],
        )
        stack.callback(chromium.close)
        size = {"width": WIDTH, "height": HEIGHT}
        window = chromium.new_context(
            viewport=size, timezone_id="UTC", locale="en-US", reduced_motion="reduce"
        )
        window.set_default_timeout(1000 * _PATIENCE_SECONDS)
        yield Browser(window, Address(*server.server_address))

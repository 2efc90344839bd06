import hashlib
import shutil
from functools import cache

import pytest

from rusage_exporter.demo.children import Children
from tests.browser import browser, history
from tests.browser.story import BEGINNING, NOW
from tests.support.grafana import DASHBOARDS

# All that the recorded history depends on.
_INGREDIENTS = (
    "exporter/**/*.py",
    "alerts/*.rules.yml",
    "tests/support/*.*",
    "tests/simulation/*.py",
    *(f"tests/browser/{name}.py" for name in ("story", "cluster", "history")),
)


def _recorded(config, directory):
    """It takes minutes, so it is kept for the next run."""
    paths = sorted(path for pattern in _INGREDIENTS for path in config.rootpath.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    kept = config.cache.mkdir("history") / digest
    if not kept.exists():
        with Children(directory) as children:
            history.record(history.start_prometheus(children, directory / "data"), directory)
        shutil.rmtree(kept.parent)
        shutil.copytree(directory / "data", kept.with_name("new")).rename(kept)
    return kept


@pytest.fixture(scope="session")
def prometheus(pytestconfig, tmp_path_factory):
    recorded = _recorded(pytestconfig, tmp_path_factory.mktemp("recording"))
    with Children(tmp_path_factory.mktemp("prometheus")) as children:
        yield history.start_prometheus(
            children, shutil.copytree(recorded, children.directory / "data")
        )


@pytest.fixture(scope="session")
def empty_prometheus(tmp_path_factory):
    with Children(tmp_path_factory.mktemp("empty")) as children:
        yield history.start_prometheus(children, children.directory / "data")


# After the recording, whose virtual clock is that of the whole process.
@pytest.fixture(scope="session")
def chromium(prometheus):
    with browser.start() as started:
        yield started


@pytest.fixture(scope="session")
def draw(chromium, prometheus, pytestconfig):
    """Draws a shipped dashboard from its address, once, and leaves the picture for a person."""
    pictures = pytestconfig.rootpath / "tests/browser/pictures"
    shutil.rmtree(pictures, ignore_errors=True)
    pictures.mkdir()

    @cache
    def drawn(address, *, at=NOW, server=prometheus):
        uid, _, query = address.removeprefix("/d/").partition("?")
        drawing = chromium.draw(DASHBOARDS[uid], server, BEGINNING + at, query)
        (pictures / f"{uid}-{drawn.cache_info().misses}.png").write_bytes(drawing.png)
        return drawing

    return drawn

import time

import pytest

from tests.support.exporters import Controller
from tests.support.stored_runs import Asker, write_history


@pytest.fixture(autouse=True)
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        patch.setenv("COLUMNS", "80")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def history(tmp_path, cleanup, capsys):
    def serve(runs, *flags, began_at=1e9):
        flags = [*write_history(tmp_path / "state", runs, began_at), *flags]
        controller = cleanup.enter_context(Controller(*flags))
        controller.poll()
        return Asker(controller, cleanup, capsys)

    return serve

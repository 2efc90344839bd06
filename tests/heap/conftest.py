import pytest

from tests.support import heaps


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return heaps.build(tmp_path_factory.mktemp("xmalloc"))


@pytest.fixture
def start(program, cleanup):
    """Starts a daemon with some live blocks."""

    def started(*arguments):
        return cleanup.enter_context(heaps.Daemon(program, *arguments)).do("keep", 1000, 100)

    return started

import contextlib
import os
import sys

import psutil
import pytest
from hypothesis import HealthCheck, settings

from rusage_exporter import protocol
from rusage_exporter.config.settings import Settings
from rusage_exporter.demo.children import Children
from rusage_exporter.logs import LogFormatter
from rusage_exporter.node.gpus import meter
from tests.support.commands import Commands
from tests.support.exporters import Node, serving
from tests.support.gpus import Gpus, build_library
from tests.support.machine import Machine

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_configure():
    """Makes the many processes that the tests start cheaper."""
    # Container images often set this, and every start of the command then compiles the package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # The Go servers have small heaps here, which they would collect many times a second.
    os.environ.setdefault("GOGC", "400")


@pytest.fixture(autouse=True)
def real_procfs(monkeypatch):
    """An exporter in this process points psutil at its own --path.procfs."""
    monkeypatch.setattr(psutil, "PROCFS_PATH", "/proc")


@pytest.fixture
def format_log(caplog):
    """Makes `caplog.text` what the exporter would write, since its formatter hides the users."""
    return lambda hide_users: caplog.handler.setFormatter(
        LogFormatter(Settings(hide_users=hide_users))
    )


@pytest.fixture
def machine(tmp_path):
    return Machine.empty(tmp_path / "machine")


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(machine, nvml_library, monkeypatch):
    """Four idle GPUs on the machine. A scrape waits for them, however loaded this one is."""
    made = Gpus(machine, nvml_library)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 120)
    return made


@pytest.fixture
def commands(tmp_path, monkeypatch):
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return Commands(directory)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def node(cleanup):
    """Starts a node exporter on a machine."""

    def start(machine, *flags, **options):
        started = Node(*machine.flags, *flags, **options)
        cleanup.callback(started.exporter.close)
        return started

    return start


@pytest.fixture
def served_node(node, cleanup):
    """Starts a node exporter, and gives the address of its jobs report."""

    def start(machine, *flags):
        started = node(machine, *flags)

        def serve(request):
            # Two replies with one time would be one reply, repeated.
            started.now += 0.001
            return started.exporter.serve_jobs(request)

        return cleanup.enter_context(serving({protocol.ROUTE: serve}))

    return start


@pytest.fixture
def children(tmp_path):
    with Children(tmp_path) as started:
        yield started


# Files and folders with their markers. They start in this order, the longest first, so that no
# worker is left alone with a long one at the end.
MARKERS = {
    "bundle/test_leak_rules.py": ("slow", "any_python"),
    "end_to_end/test_paging.py": ("slow", "any_python"),
    "end_to_end/test_dashboard.py": ("slow", "any_python"),
    "end_to_end/test_optional_totals.py": ("slow", "any_python"),
    "bundle/test_node_leak_rules.py": ("slow", "any_python"),
    "end_to_end/test_owner_mail.py": ("slow", "any_python"),
    "end_to_end": ("slow",),
    "promises": ("slow",),
    "simulation": ("slow",),
    "bundle/test_packaging.py": ("slow",),
    "bundle/test_interruptions.py": ("slow",),
    "bundle/test_rules.py": ("slow", "any_python"),
    "bundle/test_heap_rules.py": ("slow", "any_python"),
    "heap": ("slow",),
    "leak_report/test_accuracy.py": ("slow",),
    "leak_report/test_command.py": ("slow",),
    "leak_report/test_lost_blocks.py": ("slow",),
    "controller/test_absences.py": ("slow", "any_python"),
    "controller/test_daemon_alerts.py": ("slow", "any_python"),
    "controller/test_properties.py": ("slow",),
    "bundle/test_servers.py": ("slow",),
    "controller/test_polling.py": ("slow",),
    "cli/test_job_mail.py": ("slow",),
    "cli/test_serving.py": ("slow",),
    "controller/test_poller.py": ("slow",),
    "node/test_compat.py": ("slow",),
    "parsers": ("slow",),
    "schedulers/test_slurm_rest_releases.py": ("slow",),
    "bundle/test_folder.py": ("slow",),
    "controller/test_failover.py": ("slow",),
    "controller/test_discovery.py": ("slow",),
    "cli/test_commands.py": ("slow",),
    "leak_report/test_analysis.py": ("slow",),
    "node/test_churn.py": ("slow",),
    "node/test_hostile_jobs.py": ("slow",),
}


# Before -m has made its choice.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    marked = {config.rootpath / "tests" / name: markers for name, markers in MARKERS.items()}
    if gone := [str(path) for path in marked if not path.exists()]:
        raise pytest.UsageError(f"MARKERS in tests/conftest.py names what is not there: {gone}")
    places = {}
    for place, (path, markers) in enumerate(marked.items()):
        for item in items:
            if item not in places and path in (item.path, item.path.parent):
                places[item] = place
                for marker in markers:
                    item.add_marker(marker)
    items.sort(key=lambda item: places.get(item, len(marked)))

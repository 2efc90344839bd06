"""`heap-scan` as an admin runs it, and what the exporter and `doctor` make of its results."""

import base64
import json
import os
import subprocess
import sys
import time

import pytest

from tests.support.exporters import COMMAND, Controller, run
from tests.support.heaps import LIST

SECRET = "munge-key-3c1f9a7e5b"
# No other test's daemon has it, and it fits in a process's name.
NAME = f"ctld{os.getpid()}"
WATCH = ("--collect=daemons", f"--daemon={NAME}", "--scheduler=none")


@pytest.fixture
def leaking(start):
    return start(NAME, SECRET).do("lose", 3931, 4064, LIST).do("lose", 2, 500).do("keep", 2, 5000)


def heap_scan(*flags):
    return run("heap-scan", *flags, text=True)


def without_permission(*flags):
    """Root may read any process unless it gives up the capability."""
    prefix = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    return subprocess.run([*prefix, *COMMAND, "heap-scan", *flags], capture_output=True, text=True)


def published(directory):
    with Controller(*WATCH, f"--heap.dir={directory}") as controller:
        return controller.poll()


def heap_series(directory):
    return {each.name for each in published(directory).samples if "_heap_" in each.name}


def doctor(directory):
    printed = run("doctor", "--json", *WATCH, f"--heap.dir={directory}").stdout
    (check,) = (each for each in json.loads(printed)["checks"] if each["name"] == "heap.dir")
    return f"{check['status']}: {check['message']}"


def edit(directory, **fields):
    (path,) = directory.iterdir()
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def test_json(leaking):
    done = heap_scan("--json", f"--daemon={NAME}", f"--pid={leaking.pid}")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["daemons"] == [
        {
            "daemon": NAME,
            "pid": leaking.pid,
            "timestamp_seconds": pytest.approx(time.time(), abs=600),
            "live_bytes": 16_086_584,
            "lost_bytes": 15_976_584,
            "sampled_one_in": 1,
            "lost": [{"size": 4064, "blocks": 3931, "type": "list_t"}, {"size": 500, "blocks": 2}],
        }
    ]


def test_text(leaking):
    assert heap_scan(f"--pid={leaking.pid}").stdout.splitlines() == [
        f"{NAME} (pid {leaking.pid}): 16,086,584 bytes live, 15,976,584 of them lost",
        "     lost bytes       blocks         size  type",
        "     15,975,584        3,931        4,064  list_t",
        "          1,000            2          500  -",
    ]


def test_what_cannot_be_scanned_is_named_and_costs_no_other_result(leaking):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        pids = (f"--pid={pid}" for pid in (other.pid, leaking.pid, 2**23))
        done = heap_scan("--json", "--daemon=slurmxyzd", *pids)
    first, second = json.loads(done.stdout)["daemons"]
    assert (done.returncode, first["reason"], second["lost_bytes"]) == (1, "no_headers", 15_976_584)
    assert not first.keys() & {"live_bytes", "lost_bytes", "lost"}
    for words in ("slurmxyzd is not running", f"no process has the id {2**23}", "no block headers"):
        assert words in done.stderr


def test_output_that_cannot_be_written(leaking, tmp_path):
    (tmp_path / "file").touch()
    done = heap_scan(f"--pid={leaking.pid}", f"--output={tmp_path}/file/heap")
    assert done.returncode == 1
    assert done.stderr.endswith(f"--output: {tmp_path}/file/heap: Not a directory\n")


def test_nothing_of_the_daemons_memory_gets_out(leaking, tmp_path):
    """The secret is at the start of lost and live blocks, where a type's number would be."""
    flags = (f"--pid={leaking.pid}", f"--output={tmp_path}")
    runs = [heap_scan(*flags), heap_scan(*flags, "--json")]
    texts = [path.read_text() for path in tmp_path.iterdir()]
    runs.append(run("controller", "--once", "--log.level=debug", *WATCH, f"--heap.dir={tmp_path}"))
    runs.append(run("doctor", "--log.level=debug", *WATCH, f"--heap.dir={tmp_path}"))
    # A fault in the midst of the search, with its traceback.
    fault = "from rusage_exporter.heap import blocks; blocks.TYPES = None"
    script = f"{fault}; from rusage_exporter.cli.main import main; main()"
    command = [sys.executable, "-c", script, "heap-scan", *flags]
    runs.append(subprocess.run(command, capture_output=True))
    assert b"Traceback" in runs[-1].stderr
    runs.append(heap_scan(f"--pid={leaking.do('slab', 50_000, 48).pid}"))
    assert "another allocator" in runs[-1].stderr
    shown = str([*texts, *((each.stdout, each.stderr) for each in runs)])
    raw = SECRET.encode()
    numbers = (int.from_bytes(raw[:length], "little") for length in (4, 8))
    spellings = [SECRET[:5], SECRET[-8:], raw[:4].hex(), base64.b64encode(raw[:6]).decode()]
    spellings += [
        form for number in numbers for form in (f"{number}", f"{number:,}", f"{number:x}")
    ]
    assert "list_t" in shown
    assert [each for each in spellings if each in shown] == []


def test_exporter_publishes_the_scan_of_this_life_only(leaking, start, tmp_path):
    assert doctor(tmp_path / "none") == f"warn: there is no directory {tmp_path}/none"
    assert heap_series(tmp_path) == set()
    assert heap_scan(f"--daemon={NAME}", f"--output={tmp_path}").returncode == 0
    page = published(tmp_path)
    assert page.by("daemon", "daemon_heap_lost_bytes") == {NAME: 15_976_584}
    assert page.by("daemon", "daemon_heap_live_bytes") == {NAME: 16_086_584}
    assert page.by("size", "daemon_heap_lost_blocks") == {"4064": 3931, "500": 2}
    assert doctor(tmp_path) == f"ok: {NAME} has lost 15,976,584 bytes"
    leaking.communicate()
    again = start(NAME)
    assert heap_series(tmp_path) == set()
    heap_scan(f"--daemon={NAME}", f"--output={tmp_path}")
    assert published(tmp_path).by("daemon", "daemon_heap_lost_bytes") == {NAME: 0}
    assert [path.name for path in tmp_path.iterdir()] == [f"heap-{again.pid}.json"]


@pytest.mark.parametrize("fields", [{"boot_id": "another"}, {"began_ticks": 1}])
def test_result_of_an_earlier_holder_of_the_pid_is_not_published(leaking, tmp_path, fields):
    heap_scan(f"--daemon={NAME}", f"--output={tmp_path}")
    assert len(heap_series(tmp_path)) == 4
    edit(tmp_path, **fields)
    assert heap_series(tmp_path) == set()


def test_only_a_few_sizes_are_published(start, tmp_path):
    daemon = start(NAME)
    for size in range(100, 130):
        daemon.do("lose", 10, size)
    done = heap_scan(f"--pid={daemon.do('keep', 1, 100).pid}", f"--output={tmp_path}")
    assert "10,450 in 10 more sizes" in done.stdout
    sizes = published(tmp_path).by("size", "daemon_heap_lost_blocks")
    assert sizes == {str(size): 10 for size in range(125, 130)}


def test_failed_scan_takes_the_figures_away_and_doctor_says_why(leaking, tmp_path):
    flags = (f"--pid={leaking.pid}", f"--output={tmp_path}")
    heap_scan(*flags)
    leaking.do("forbid")
    assert without_permission(*flags).returncode == 1
    assert heap_series(tmp_path) == set()
    assert doctor(tmp_path) == f"warn: {NAME} has no figures: this account may not read its memory"


def test_doctor_notices_that_the_scans_have_stopped(leaking, tmp_path):
    heap_scan(f"--pid={leaking.pid}", f"--output={tmp_path}")
    edit(tmp_path, timestamp_seconds=time.time() - 7200)
    assert doctor(tmp_path).startswith(f"warn: {NAME} was last scanned 12")


@pytest.mark.parametrize(
    "fields", [{"lost": 3}, {"lost_bytes": None}, {"lost_bytes": 10**400}, {"began_ticks": "x"}]
)
def test_damaged_result_is_counted_and_costs_nothing_else(leaking, tmp_path, fields):
    heap_scan(f"--pid={leaking.pid}", f"--output={tmp_path}")
    edit(tmp_path, **fields)
    page = published(tmp_path)
    assert page.by("reason", "source_errors_total")["malformed"] == 1
    assert (page.by("daemon", "daemon_up"), heap_series(tmp_path)) == ({NAME: 1}, set())
    assert doctor(tmp_path).endswith("is not a result of heap-scan")


def test_reconfigure_that_keeps_the_pid_ends_the_life(machine):
    machine.process(10, "slurmctld", started=1)
    flags = ("--collect=daemons", machine.heap_scan(10, "slurmctld", lost_lists=1), *machine.flags)
    with Controller(*flags) as controller:
        assert controller.poll().by("daemon", "daemon_heap_lost_bytes") == {"slurmctld": 4064}
        machine.process(11, "slurmscriptd", parent=10, started=500)
        assert controller.poll().by("daemon", "daemon_heap_lost_bytes") == {}

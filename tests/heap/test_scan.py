"""What a scan finds in a real process, on the real allocator."""

import mmap
import random
import struct
from pathlib import Path

import pytest

from rusage_exporter.health import Source
from rusage_exporter.heap import memory, scan
from rusage_exporter.heap.results import Lost, Obstacle, ScanError
from rusage_exporter.heap.sample import Sample
from rusage_exporter.kernel.procfs import Procfs
from tests.support.heaps import LIST, Daemon
from tests.support.machine import GIB, MIB


@pytest.fixture(autouse=True)
def pause(monkeypatch):
    """What happens between the two searches."""
    events = []
    monkeypatch.setattr(scan.time, "sleep", lambda _: [event() for event in events])
    return events


def scanned(daemon, root="/proc"):
    procfs = Procfs(str(root), Source("procfs"))
    try:
        with memory.opened(procfs, procfs.process(daemon.pid)) as opened:
            return scan.scan(opened)
    except ScanError as error:
        return error.obstacle


def test_healthy_daemon_has_lost_nothing(start):
    daemon = start().do("keep", 500, 4064, LIST).do("keep", 2, 3 * MIB).do("keep", 700, 5000)
    figures = scanned(daemon.do("free", 700))
    assert figures == (1000 * 100 + 500 * 4064 + 6 * MIB, 0, (), 1)


def test_lost_blocks_are_counted_by_size_and_type(start):
    daemon = start().do("lose", 4000, 4064, LIST).do("lose", 30, 4064).do("lose", 200, 24, 7)
    figures = scanned(daemon.do("lose", 3, MIB, 0x42554545).do("keep", 3, 5000))
    assert figures.lost == (
        Lost(4064, 4000, "list_t"),
        Lost(MIB, 3, "buf_t"),
        Lost(4064, 30, None),
        Lost(24, 200, None),
    )
    assert figures.lost_bytes == 4030 * 4064 + 3 * MIB + 200 * 24
    assert figures.live_bytes == figures.lost_bytes + 1000 * 100 + 3 * 5000


def test_blocks_are_found_wherever_they_lie_in_a_page(start):
    """Chunks of 48 bytes come to begin at each offset, also at the ends of what is read at once."""
    assert scanned(start().do("lose", 100_000, 16).do("keep", 1, 16)).lost == ((16, 100_000, None),)


@pytest.mark.parametrize("next_is_free", [0, 1])
def test_header_left_behind_by_xrealloc_is_no_loss(start, next_is_free):
    assert scanned(start().do("outgrow", 200, 3000, next_is_free)).lost == ()


def test_blocks_on_their_way_to_be_freed_are_no_loss(start):
    """Its threads free megabytes during each search."""
    daemon = start().do("churn", 2)
    assert max(scanned(daemon).lost_bytes for _ in range(5)) < 20_000


@pytest.mark.parametrize("size", [24, 500, 4064, 8160, 70_000])
def test_sample_of_a_large_heap_gives_a_near_estimate(start, monkeypatch, size):
    monkeypatch.setattr(scan, "_MAX_SAMPLED_BYTES", 4 * MIB)
    count = min(20_000, 60 * MIB // size)
    daemon = start().do("keep", 20_000, 1000).do("lose", count, size).do("keep", 1, 10 * MIB)
    figures = scanned(daemon)
    assert figures.one_in >= 8
    assert figures.lost == ((size, pytest.approx(count, rel=0.25), None),)
    assert figures.live_bytes == pytest.approx(20_100_000 + count * size + 10 * MIB, rel=0.05)
    assert scanned(daemon) == figures


def test_sample_is_thinned_when_the_blocks_are_many(start, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_SAMPLED_BLOCKS", 8000)
    figures = scanned(start().do("keep", 50_000, 40).do("lose", 50_000, 40))
    assert (figures.one_in, figures.lost_bytes) == (16, pytest.approx(2_000_000, rel=0.15))


@pytest.mark.parametrize("one_in", [1, 8, 32, 256])
def test_no_pointer_into_the_sample_is_passed_over(one_in):
    words = [random.Random(n).getrandbits(47) * (n % 2) for n in range(40_000)]
    sample = Sample(one_in)
    wanted = set(filter(sample.has, words))
    assert len(wanted) == pytest.approx(20_000 / one_in, rel=0.25)
    assert wanted <= set(sample.pointers(struct.pack(f"{len(words)}Q", *words)))


def test_scan_changes_nothing_in_the_daemon(start):
    """Reading an untouched page would give it page tables, and a stop would wake its reader."""
    daemon = start().do("reserve", 1, GIB).do("lose", 100, 4064, LIST).do("keep", 1, 100)
    scanned(start())

    def state():
        lines = Path(f"/proc/{daemon.pid}/status").read_text().splitlines()
        return [line for line in lines if line.startswith(("VmPTE", "RssAnon", "voluntary"))]

    before = state()
    assert scanned(daemon).lost == ((4064, 100, "list_t"),)
    assert state() == before


def test_other_programs_have_no_figures(program):
    with Daemon(program) as daemon:
        assert scanned(daemon) is Obstacle.NO_HEADERS
        assert scanned(daemon.do("slab", 5000, 48)) is Obstacle.ALLOCATOR


@pytest.mark.parametrize("when", ["before", "during"])
def test_swapped_pages_leave_no_figures(start, tmp_path, pause, when):
    daemon = start().do("lose", 10, 100)
    real, copy = Path(f"/proc/{daemon.pid}"), tmp_path / str(daemon.pid)
    copy.mkdir()
    for name in ("stat", "maps", "mem", "pagemap"):
        (copy / name).symlink_to(real / name)

    def swap(kib=mmap.PAGESIZE // 1024):
        (copy / "status").write_text(f"RssAnon:\t500 kB\nVmSwap:\t{kib} kB\n")

    swap(0)
    assert scanned(daemon, tmp_path).lost_bytes > 0
    swap() if when == "before" else pause.append(swap)
    assert scanned(daemon, tmp_path) is Obstacle.SWAPPED


@pytest.mark.parametrize(
    "event", [lambda it: it.do("exec"), lambda it: it.communicate()], ids=["exec", "exit"]
)
def test_daemon_that_ends_during_the_scan_leaves_no_figures(start, pause, event):
    daemon = start().do("lose", 10, 100)
    pause.append(lambda: event(daemon))
    assert scanned(daemon) is Obstacle.ENDED

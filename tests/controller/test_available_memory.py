"""How much more memory a daemon could take."""

import pytest

from tests.support.exporters import Controller
from tests.support.machine import GIB, MIB

SLICE, SERVICE = "system.slice", "system.slice/xcecd.service"


@pytest.fixture
def available(machine):
    """In GiB, on a machine that has 48 of its 64 available."""
    machine.process(50, "xcecd", cgroup=SERVICE)

    def read():
        page = Controller("--collect=daemons", "--daemon=xcecd", *machine.flags).poll()
        found = page.by("daemon", "daemon_memory_available_bytes")
        return found["xcecd"] / GIB if found else None

    return read


def v2(limit, charge, cache=0, shmem=0, slab=0):
    stat = (
        f"file {(cache + shmem) * GIB}\nshmem {shmem * GIB}\ninactive_file {cache * GIB // 4}\n"
        f"active_file {cache * GIB * 3 // 4}\nslab_reclaimable {slab * GIB}\n"
    )
    most = "max" if limit is None else limit * GIB
    return {"memory.max": most, "memory.current": charge * GIB, "memory.stat": stat}


@pytest.mark.parametrize(
    ("cgroups", "expected"),
    [
        ({}, 48),
        ({SERVICE: v2(None, 9)}, 48),
        ({SERVICE: v2(60, 1)}, 48),
        ({SERVICE: v2(8, 3)}, 5),
        ({SERVICE: v2(8, 8, cache=4, slab=1)}, 5),
        ({SERVICE: v2(8, 8, cache=1, shmem=4)}, 1),
        # A database fills the slice, whose limit is not the lowest.
        ({SERVICE: v2(8, 1), SLICE: v2(34, 32)}, 2),
        # A container's own cgroup is the root of its mount.
        ({"": v2(4, 1)}, 3),
        ({SERVICE: v2(8, 9)}, 0),
        ({SERVICE: v2(8, 1, cache=2)}, 8),
        ({SERVICE: v2(8, 1), SLICE: {"memory.max": 34 * GIB}}, None),
        ({SERVICE: {**v2(8, 1), "memory.stat": "active_file x\n"}}, None),
    ],
)
def test_v2(machine, available, cgroups, expected):
    for path, files in cgroups.items():
        machine.cgroup(path, files)
    assert available() == expected


def test_v1_counts_the_cache_of_the_children(machine, available):
    machine.as_v1().write({"proc/50/cgroup": f"4:memory:/{SERVICE}\n0::/\n"})
    machine.cgroup(f"memory/{SERVICE}", {"memory.limit_in_bytes": 2**63 - 4096})
    assert available() == 48
    stat = f"active_file 0\ninactive_file 0\ntotal_inactive_file {GIB}\ntotal_active_file {GIB}\n"
    files = {"limit_in_bytes": 8 * GIB, "usage_in_bytes": 7 * GIB, "stat": stat}
    machine.cgroup(f"memory/{SLICE}", {f"memory.{name}": text for name, text in files.items()})
    assert available() == 3
    machine.cgroup(f"memory/{SLICE}", {"memory.kmem.usage_in_bytes": GIB})
    assert available() == 4


@pytest.mark.parametrize(("line", "expected"), [(f"MemAvailable: {MIB} kB\n", 1), ("", None)])
def test_the_machine_may_have_less_than_the_cgroup(machine, available, line, expected):
    machine.cgroup(SERVICE, v2(8, 1))
    machine.write({"proc/meminfo": f"MemTotal: {64 * MIB} kB\n{line}"})
    assert available() == expected

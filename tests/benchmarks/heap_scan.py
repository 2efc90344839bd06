"""What `heap-scan` costs, and how near its estimates come: `make bench`. Needs 5 GiB of memory."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support import heaps
from tests.support.exporters import COMMAND
from tests.support.machine import GIB, MIB

LIST_CHUNK = 4096
SMALLEST_CHUNK = 32
KEPT_FOR_EACH_LOST = 32 * 1024


def mixed(daemon, size):
    """Blocks of 16 to 515 bytes, with a tenth of the heap in lost lists among them."""
    lists = size // (KEPT_FOR_EACH_LOST * 9 // 8 + LIST_CHUNK)
    daemon.do("mix", lists, KEPT_FOR_EACH_LOST, heaps.LIST)
    return lists * 4064


def lost_lists(daemon, size):
    daemon.do("lose", size // LIST_CHUNK, 4064, heaps.LIST)
    return size // LIST_CHUNK * 4064


def lost_crumbs(daemon, size):
    """The most blocks that a heap can hold, and all of them lost."""
    daemon.do("lose", size // SMALLEST_CHUNK, 8, 1)
    return size // SMALLEST_CHUNK * 8


def measure(program, shape, size):
    with heaps.Daemon(program) as daemon:
        truth = shape(daemon, size)
        command = [*COMMAND, "heap-scan", "--json", f"--pid={daemon.pid}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as scan:
            (found,) = json.load(scan.stdout)["daemons"]
            _, _, usage = os.wait4(scan.pid, 0)
    cpu = usage.ru_utime + usage.ru_stime
    print(
        f"{shape.__name__:<12} {size // MIB:>5} MiB {cpu:6.1f} s {cpu / size * GIB:6.1f} s/GiB "
        f"{usage.ru_maxrss / 1024:5.0f} MiB of its own, 1 in {found['sampled_one_in']:<3} "
        f"found {found['lost_bytes'] / truth:.1%}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, nargs="+", default=[60, 256, 1024, 4096])
    sizes = parser.parse_args().mib
    with tempfile.TemporaryDirectory() as directory:
        program = heaps.build(Path(directory))
        for size in sizes:
            for shape in (mixed, lost_lists, lost_crumbs):
                measure(program, shape, size * MIB)


if __name__ == "__main__":
    main()

"""A daemon that leaks from SIGUSR1 on. SIGUSR2 cures it, and frees what it had leaked."""

import mmap
import signal
import sys
from pathlib import Path

MIB = 2**20
MAX_LEAKED_MIB = 400


def touched(mebibytes):
    memory = mmap.mmap(-1, mebibytes * MIB, flags=mmap.MAP_PRIVATE)
    memory.write(b"x" * len(memory))
    return memory


def main(name, base_mib, seconds_per_mib):
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
    held = [touched(int(base_mib))]
    Path("/proc/self/comm").write_text(name)
    signal.sigwait({signal.SIGUSR1})
    while not signal.sigtimedwait({signal.SIGUSR2}, float(seconds_per_mib)):
        if len(held) <= MAX_LEAKED_MIB:
            held.append(touched(1))
    del held[1:]
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Reads another process's resident memory. It never writes, and touches no absent page."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rusage_exporter.heap.results import Obstacle, ScanError
from rusage_exporter.kernel.procfs import Process, Procfs

PAGE = os.sysconf("SC_PAGE_SIZE")
# Small enough to stay in the CPU's cache, and to keep the daemon's page tables locked only briefly.
_PIECE = 256 * 1024
_PAGEMAP_ENTRY = 8
# An entry's top bit says that the page is present.
_PRESENT = re.compile(rb"[\x80-\xff]+")


class ProcessMemory:
    def __init__(self, procfs: Procfs, process: Process, mem: int, pagemap: int) -> None:
        self._procfs, self._process = procfs, process
        self._mem, self._pagemap = mem, pagemap

    def check(self) -> int:
        """The bytes of anonymous memory, if it is still the same process and all is resident."""
        memory = self._procfs.memory(self._process.pid)
        now = self._procfs.process(self._process.pid)
        if now is None or now.start_ticks != self._process.start_ticks or memory.anon is None:
            raise ScanError(Obstacle.ENDED)
        # After an exec, the open files stand for memory that is gone.
        if not os.pread(self._pagemap, _PAGEMAP_ENTRY, 0):
            raise ScanError(Obstacle.ENDED)
        # The pagemap will not do for this: it also calls guard pages and moving pages swapped.
        if memory.swap:
            raise ScanError(Obstacle.SWAPPED)
        return memory.anon

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """All that is private, writable and resident, in order, with each piece's address."""
        for start, end in self._procfs.private_mappings(self._process.pid):
            for window in range(start, end, _PIECE):
                for run in _PRESENT.finditer(self._presence(window, min(window + _PIECE, end))):
                    address = window + run.start() * PAGE
                    if piece := self._read(address, len(run[0]) * PAGE):
                        yield address, piece
        self.check()

    def peek(self, address: int, length: int) -> bytes:
        """It ends early at a page that is not resident."""
        run = _PRESENT.match(self._presence(address, address + length))
        return self._read(address, min(length, run.end() * PAGE - address % PAGE)) if run else b""

    def _presence(self, start: int, end: int) -> bytes:
        first, last = start // PAGE, (end - 1) // PAGE
        entries = os.pread(
            self._pagemap, (last - first + 1) * _PAGEMAP_ENTRY, first * _PAGEMAP_ENTRY
        )
        return entries[_PAGEMAP_ENTRY - 1 :: _PAGEMAP_ENTRY]

    def _read(self, address: int, length: int) -> bytes:
        try:
            return os.pread(self._mem, length, address)
        except OSError:
            # The daemon has given it back since the pagemap was read.
            return b""


@contextmanager
def opened(procfs: Procfs, process: Process) -> Iterator[ProcessMemory]:
    with ExitStack() as stack:
        try:
            mem, pagemap = (
                stack.enter_context(open(f"{procfs.root}/{process.pid}/{name}", "rb", 0)).fileno()
                for name in ("mem", "pagemap")
            )
            yield ProcessMemory(procfs, process, mem, pagemap)
        except PermissionError:
            raise ScanError(Obstacle.PERMISSION) from None
        except OSError:
            is_there = procfs.memory(process.pid).anon is not None
            raise ScanError(Obstacle.UNREADABLE if is_there else Obstacle.ENDED) from None

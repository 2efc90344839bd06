"""Finds the blocks, then strikes off each whose address is stored anywhere. The rest are lost."""

from __future__ import annotations

import time
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress, groupby

from rusage_exporter.heap import blocks
from rusage_exporter.heap.blocks import ALIGNMENT, HEADER, MAGIC_OFFSET
from rusage_exporter.heap.memory import ProcessMemory
from rusage_exporter.heap.results import Figures, Lost, Obstacle, ScanError
from rusage_exporter.heap.sample import SLICE, Sample

# These two bound the scan's own memory, and the part of its time that the heap's size does not.
_MAX_SAMPLED_BYTES = 64 * 2**20
_MAX_SAMPLED_BLOCKS = 300_000
# Time for a thread that was moving or freeing a block to finish.
_PAUSE_SECONDS = 1.0
_WORD = 8
_TYPE_BYTES = 4
# Other programs have a few words that look like the magic number.
_MANY_HEADERS = 1000


def scan(memory: ProcessMemory) -> Figures:
    census = _Census(memory)
    # The daemon keeps running, so one search sees losses that are none. Two must agree.
    suspects = _search(memory, census.sample, dict(zip(census.addresses, census.sizes)))
    if sizes := {address: size for address, size, _ in suspects}:
        time.sleep(_PAUSE_SECONDS)
    kinds = Counter((size, name) for _, size, name in _search(memory, census.sample, sizes))
    memory.check()
    estimates = (Lost(size, census.estimate(size, n), name) for (size, name), n in kinds.items())
    by_bytes = sorted(estimates, key=lambda each: (-each.bytes, each.size, each.type or ""))
    return Figures(
        live_bytes=census.live_bytes,
        lost_bytes=sum(each.bytes for each in by_bytes),
        lost=tuple(by_bytes),
        one_in=census.sample.one_in,
    )


class _Census:
    """The blocks in the sample, and a count of all large ones, which are too few to sample."""

    def __init__(self, memory: ProcessMemory) -> None:
        self.sample = Sample.of(memory.check(), _MAX_SAMPLED_BYTES)
        self.addresses, self.sizes = array("Q"), array("Q")
        self._large: Counter[int] = Counter()
        self._confirmed = self._unconfirmed = 0
        end, last_word = 0, b""
        for address, piece in memory.pieces():
            # A header can begin with the last word of the piece before.
            joined = (last_word if address == end else bytes(_WORD)) + piece
            self._add_sampled(address - _WORD, joined)
            self._add_large(memory, address - _WORD, joined)
            end, last_word = address + len(piece), piece[-_WORD:]
            while len(self.addresses) > _MAX_SAMPLED_BLOCKS and (thinner := self.sample.thinner()):
                self._thin(thinner)
        if self._confirmed <= self._unconfirmed // 10 and not self._large:
            is_xmalloc = self._unconfirmed * self.sample.one_in >= _MANY_HEADERS
            raise ScanError(Obstacle.ALLOCATOR if is_xmalloc else Obstacle.NO_HEADERS)

    @property
    def live_bytes(self) -> int:
        small = sum(size for size in self.sizes if size < blocks.LARGE)
        return small * self.sample.one_in + sum(size * n for size, n in self._large.items())

    def estimate(self, size: int, in_sample: int) -> int:
        """How many blocks of the whole heap those stand for."""
        count = in_sample * self.sample.one_in
        return count if size < blocks.LARGE else max(in_sample, min(count, self._large[size]))

    def _add_sampled(self, base: int, piece: bytes) -> None:
        for start in range(_WORD, len(piece) + 1, SLICE):
            if not self.sample.has(base + start):
                continue
            first, end = max(_WORD, start - MAGIC_OFFSET), start + SLICE - MAGIC_OFFSET
            for match in blocks.ANY_MAGIC.finditer(piece, first, end):
                offset = match.start()
                if (base + offset) % ALIGNMENT:
                    continue
                chunk, _, size = HEADER.unpack_from(piece, offset - _WORD)
                if blocks.fits(chunk, size):
                    self._confirmed += 1
                    self.addresses.append(base + offset + MAGIC_OFFSET)
                    self.sizes.append(size)
                elif 0 < size < blocks.LARGE:
                    self._unconfirmed += 1

    def _add_large(self, memory: ProcessMemory, base: int, piece: bytes) -> None:
        for match in blocks.LARGE_MAGIC.finditer(piece, _WORD):
            address = base + match.start() + MAGIC_OFFSET
            chunk, _, size = HEADER.unpack_from(piece, match.start() - _WORD)
            is_block = address % ALIGNMENT == 0 and blocks.fits(chunk, size)
            if is_block and blocks.is_in_use(memory, address, chunk) is not False:
                self._large[size] += 1

    def _thin(self, sample: Sample) -> None:
        kept = [sample.has(address) for address in self.addresses]
        self.sample = sample
        self.addresses = array("Q", compress(self.addresses, kept))
        self.sizes = array("Q", compress(self.sizes, kept))


def _search(
    memory: ProcessMemory, sample: Sample, sizes: Mapping[int, int]
) -> Iterator[tuple[int, int, str | None]]:
    """The address, size and type of each block that nothing points to, and that is still there.

    Only a block's own address counts: a lost list is full of pointers into itself.
    """
    left = set(sizes)
    for _, piece in memory.pieces():
        if not left:
            break
        left.difference_update(sample.pointers(piece))
    for _, group in groupby(sorted(left), key=lambda address: address // SLICE):
        near = list(group)
        base = near[0] - HEADER.size
        piece = memory.peek(base, near[-1] + _TYPE_BYTES - base)
        for address in near:
            offset = address - base
            if offset > len(piece):
                break
            chunk, magic, size = HEADER.unpack_from(piece, offset - HEADER.size)
            is_same = magic == blocks.MAGIC and size == sizes[address] and blocks.fits(chunk, size)
            if is_same and blocks.is_in_use(memory, address, chunk):
                yield address, size, blocks.TYPES.get(piece[offset : offset + _TYPE_BYTES])

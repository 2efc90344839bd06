"""Chooses the blocks to examine in a large heap, and finds the pointers to them quickly.

The choice depends on the address alone, so that one scan after another examines the same blocks
and an estimate moves only when the heap does. It also lets a search drop most words by two of
their bytes, many times faster than Python could look each one up.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

SLICE = 4096
# A denser sample costs nearly as much as the whole. A key has only 256 values.
_MIN_ONE_IN, _MAX_ONE_IN = 8, 256
# A slice's key is its number, folded so that no stride of the allocator's keeps step with it.
# These give the parts of the key that come from an address's second and third bytes.
_KEY_OF_SECOND = bytes(byte >> 4 for byte in range(256))
_KEY_OF_THIRD = bytes((byte << 4 & 0xF0) | (byte >> 4 ^ byte & 0x0F) for byte in range(256))
_CHOSEN, _PASSED = b"\n."


class Sample:
    """One in so many slices of 4 KiB. It lies within any sample that is denser."""

    def __init__(self, one_in: int) -> None:
        self.one_in = one_in
        # Never key 0, since memory is full of words that are 0.
        self._marks = bytes(_PASSED if (key + 1) % one_in else _CHOSEN for key in range(256))

    @classmethod
    def of(cls, total: int, at_most: int) -> Sample:
        sample = cls(1)
        while total > at_most * sample.one_in and (thinner := sample.thinner()):
            sample = thinner
        return sample

    def thinner(self) -> Sample | None:
        return Sample(max(_MIN_ONE_IN, 2 * self.one_in)) if self.one_in < _MAX_ONE_IN else None

    def has(self, address: int) -> bool:
        key = _KEY_OF_SECOND[address >> 8 & 0xFF] ^ _KEY_OF_THIRD[address >> 16 & 0xFF]
        return self._marks[key] == _CHOSEN

    def pointers(self, piece: bytes) -> Iterable[int]:
        """The words that would point into the sample, and perhaps others."""
        words = memoryview(piece).cast("Q")
        if self.one_in == 1:
            return words
        second = int.from_bytes(piece[1::8].translate(_KEY_OF_SECOND), "little")
        third = int.from_bytes(piece[2::8].translate(_KEY_OF_THIRD), "little")
        marks = (second ^ third).to_bytes(len(words), "little").translate(self._marks)
        if marks.count(_CHOSEN) > len(words) // 3:
            return words
        # Each "line" ends at a chosen word, so their lengths add up to the indexes.
        indexes = accumulate(map(len, marks.splitlines(keepends=True)), initial=-1)
        return map(words.__getitem__, indexes)

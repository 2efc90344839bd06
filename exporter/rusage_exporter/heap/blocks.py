"""What a block of Slurm's `xmalloc` looks like inside a chunk of glibc's, on 64 bits.

    chunk size and flags | 0x42 | size asked for | the block ...

`xfree` clears the 0x42 (src/common/xmalloc.c, 22.05 to 26.05).
"""

from __future__ import annotations

import re
import struct

from rusage_exporter.heap.memory import PAGE, ProcessMemory

HEADER = struct.Struct("<3Q")
MAGIC = 0x42
ALIGNMENT = 16
# From the magic number to the block.
MAGIC_OFFSET = 16
ANY_MAGIC = re.compile(rb"B\0{7}")
LARGE = 2**16
LARGE_MAGIC = re.compile(rb"B\0{7}(?=..(?!\0{3})...\0{3})", re.DOTALL)
MAX_SIZE = 2**40

_PREVIOUS_IN_USE, _MAPPED, _FLAGS = 1, 2, 15
_MIN_CHUNK = 32
_CHUNK_HEAD = struct.Struct("<2Q")
# glibc keeps a smaller chunk in a cache when it is freed, which overwrites the magic number.
_MAX_CACHED_CHUNK = 1040

# By the first four bytes. These names are all that a scan ever says about a block's content.
TYPES = {
    struct.pack("<I", magic): name
    for name, magic in {
        "list_t": 0xDEADBEEF,
        "list_itr_t": 0xDEADBEFF,
        "buf_t": 0x42554545,
        "bitstr_t": 0x42434445,
        "data_t": 0x1992189F,
        "data_list_t": 0x1992F89F,
        "data_list_node_t": 0x1921F89F,
        "hostlist_t": 0xDEAD,
        "hostlist_iterator_t": 0xDEAF,
        "job_record_t": 0xF0B7392C,
        "job_details_t": 0x0DEA84E7,
        "step_record_t": 0xCAFECAFE,
        "part_record_t": 0xAEFE8495,
    }.items()
}


def fits(chunk: int, size: int) -> bool:
    """Whether glibc would have given this chunk for a block of that size."""
    spare = (chunk & ~_FLAGS) - ((size + HEADER.size + _FLAGS) & ~_FLAGS)
    if chunk & _MAPPED:
        return 0 <= spare <= PAGE and (chunk & ~_FLAGS) % PAGE == 0
    # It does not split off a remainder that is too small to be a chunk.
    return 0 <= spare < _MIN_CHUNK


def is_in_use(memory: ProcessMemory, address: int, chunk: int) -> bool | None:
    """Whether the chunks that follow agree that this one is in use. None at the heap's end.

    `xrealloc` leaves the header behind when it moves a block. If glibc then merges the old chunk
    into a free one before it, the header stays whole, and nothing points to it.
    """
    if chunk & _MAPPED or (chunk & ~_FLAGS) <= _MAX_CACHED_CHUNK:
        return True
    following = address - MAGIC_OFFSET - _CHUNK_HEAD.size + (chunk & ~_FLAGS)
    head = memory.peek(following, _CHUNK_HEAD.size)
    if len(head) < _CHUNK_HEAD.size:
        return False
    _, flagged = _CHUNK_HEAD.unpack(head)
    size = flagged & ~_FLAGS
    if not flagged & _PREVIOUS_IN_USE or not 0 < size < MAX_SIZE:
        return False
    # The next chunk may have been free, and merged too. The one after it knows.
    head = memory.peek(following + size, _CHUNK_HEAD.size)
    if len(head) < _CHUNK_HEAD.size:
        return None
    free_before, flagged = _CHUNK_HEAD.unpack(head)
    if flagged & _PREVIOUS_IN_USE or free_before == size:
        return True
    return False if free_before else None

"""Hands Prometheus samples with their times, through its remote-write receiver."""

import struct
import time

from rusage_exporter.demo.children import local_session

_STALE = struct.pack("<Q", 0x7FF0000000000002)
# Protobuf's tags: a field's number and its type.
_FIRST, _SECOND, _VALUE, _TIME = b"\x0a", b"\x12", b"\x09", b"\x10"
# Snappy's tag for uncompressed bytes, whose length follows in four bytes.
_LITERAL = b"\xfc"


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _field(tag, content):
    return tag + _varint(len(content)) + content


def _labels(labels):
    return b"".join(
        _field(_FIRST, _field(_FIRST, name.encode()) + _field(_SECOND, value.encode()))
        for name, value in sorted(labels)
    )


def _samples(values, start):
    return b"".join(
        _field(
            _SECOND,
            _VALUE
            + (_STALE if value is None else struct.pack("<d", value))
            + _TIME
            + _varint(round((start + second) * 1000)),
        )
        for second, value in enumerate(values)
    )


def write(prometheus, series, lead):
    """`series` has a value for each second, by its labels. With None it goes stale.

    They start in `lead` seconds, counted from the end of the slow part. Gives that time.
    """
    named = [(_labels(labels), values) for labels, values in series.items()]
    # Most series run the same course as another.
    distinct = set(series.values())
    start = time.time() + lead
    courses = {values: _samples(values, start) for values in distinct}
    message = b"".join(_field(_FIRST, labels + courses[values]) for labels, values in named)
    body = _varint(len(message)) + _LITERAL + struct.pack("<I", len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    with local_session() as session:
        reply = session.post(
            f"http://{prometheus}/api/v1/write", body, headers=headers, timeout=120
        )
    assert reply.ok, reply.text
    return start

"""Hands Prometheus samples with their times, through its remote-write receiver."""

import itertools
import struct
import time
from functools import cache, lru_cache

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


# Enough for the series of one instant, which mostly return at the next.
@lru_cache(maxsize=20_000)
def _labels(labels):
    return b"".join(
        _field(_FIRST, _field(_FIRST, name.encode()) + _field(_SECOND, value.encode()))
        for name, value in sorted(labels)
    )


def _stamp(seconds):
    return _TIME + _varint(round(seconds * 1000))


def _sample(value, stamp):
    return _field(_SECOND, _VALUE + (_STALE if value is None else struct.pack("<d", value)) + stamp)


def _samples(values, start):
    return b"".join(_sample(value, _stamp(start + second)) for second, value in enumerate(values))


def _send(session, prometheus, series):
    message = b"".join(_field(_FIRST, each) for each in series)
    body = _varint(len(message)) + _LITERAL + struct.pack("<I", len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    reply = session.post(f"http://{prometheus}/api/v1/write", body, headers=headers, timeout=120)
    assert reply.ok, reply.text


def write_instant(session, prometheus, values, when):
    """`values` has one for each series, by its labels. With None it goes stale."""
    stamp = _stamp(when)
    _send(session, prometheus, (_labels(k) + _sample(value, stamp) for k, value in values.items()))


def write(prometheus, series, lead):
    """`series` has a value for each second, by its labels. With None it goes stale.

    They start in `lead` seconds, counted from the end of the slow part. Gives that time.
    """
    named = [(_labels(labels), values) for labels, values in series.items()]
    # Most series run the same course as another.
    distinct = set(series.values())
    start = time.time() + lead
    courses = {values: _samples(values, start) for values in distinct}
    with local_session() as session:
        _send(session, prometheus, (labels + courses[values] for labels, values in named))
    return start


def write_courses(session, prometheus, series, step):
    """`series` has pairs of labels and a course: its first time, and a value for each step."""

    @cache
    def encoded(start, values):
        return b"".join(_sample(it, _stamp(start + n * step)) for n, it in enumerate(values))

    rows = (_labels(frozenset(labels.items())) + encoded(*course) for labels, course in series)
    while batch := list(itertools.islice(rows, 5000)):
        _send(session, prometheus, batch)

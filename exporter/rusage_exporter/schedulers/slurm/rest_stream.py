"""Decodes a reply of slurmrestd record by record, since 100,000 jobs are some 800 MB of JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.slurm import rest_values

# Of one record. A job with 40,000 steps, which is Slurm's default limit, has some 150 MB.
MAX_VALUE_BYTES = 256 * 2**20
MAX_RECORDS = 1_000_000
_QUOTED = 400
_BLANKS = re.compile(r"[ \t\r\n]*")


class ReplyStream:
    def __init__(self, chunks: Iterator[str], secret: str) -> None:
        """A gateway's error page may echo the `secret`, so it is blanked."""
        self._chunks, self._secret = chunks, secret
        self._text, self._at = "", 0
        while len(self._text) < _QUOTED + len(secret) and self._read_more():
            pass
        self.beginning = self._text[:_QUOTED]

    def document(self, key: str, keep: Callable[[object], object]) -> dict[str, object] | None:
        """With what `keep` makes of each record in the list `key`. None if it is no JSON object."""
        fields: dict[str, object] = {}
        try:
            for _ in self._members("{", "}"):
                name = self._value()
                self._expect(":")
                is_list = name == key and self._next() == "["
                fields[str(name)] = self._records(keep) if is_list else self._value()
        except (ValueError, RecursionError):
            return None
        return fields

    def _records(self, keep: Callable[[object], object]) -> list[object]:
        kept: list[object] = []
        for _ in self._members("[", "]"):
            if len(kept) >= MAX_RECORDS:
                raise SourceError(Reason.TOO_LARGE, f"reply of over {MAX_RECORDS} records")
            kept.append(keep(self._value()))
        return kept

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._next() != closing:
            yield
            while self._next() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if self._next() != mark:
            raise ValueError(f"expected {mark}")
        self._at += 1

    def _next(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._at = blanks.end() if blanks else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> object:
        self._next()
        while True:
            try:
                value, end = rest_values.DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
                continue
            # A number may go on in the next chunk.
            if self._text[end : end + 1] not in ("", ".", "e", "E") or not self._read_more():
                self._at = end
                return value

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long record is decoded only a few times."""
        pieces, size = [self._text[self._at :]], 0
        if len(pieces[0]) > MAX_VALUE_BYTES:
            raise SourceError(Reason.TOO_LARGE, f"a record of over {MAX_VALUE_BYTES} bytes")
        for chunk in self._chunks:
            pieces.append(chunk)
            size += len(chunk)
            if size > len(pieces[0]):
                break
        if size:
            self._text, self._at = "".join(pieces).replace(self._secret, "TOKEN"), 0
        return size > 0

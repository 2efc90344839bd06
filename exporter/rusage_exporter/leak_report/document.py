"""A report's parts, in no format yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Optional, Union

from rusage_exporter.text import printable


@dataclass(frozen=True)
class Name:
    """Text from a label. Somebody else chose it, so it must never act as markup."""

    raw: str

    @property
    def visible(self) -> str:
        return printable(self.raw)


# A plain string is the report's own wording.
Text = Sequence[Union[str, Name]]
Point = tuple[float, Optional[float]]


class Title(NamedTuple):
    text: Text


class Heading(NamedTuple):
    text: Text


class Verdict(NamedTuple):
    text: Text


class Paragraph(NamedTuple):
    text: Text


class Bullets(NamedTuple):
    items: Sequence[Text]


class Facts(NamedTuple):
    rows: Sequence[tuple[str, Text]]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]


class Line(NamedTuple):
    label: Text
    points: Sequence[Point]  # A value of None breaks the line.


class Plot(NamedTuple):
    caption: str
    start: float
    end: float
    lines: Sequence[Line]
    in_bytes: bool = True
    leak: tuple[float, float] | None = None
    restarts: Sequence[float] = ()
    upgrades: Sequence[float] = ()


Block = Union[Title, Heading, Verdict, Paragraph, Bullets, Facts, Table, Plot]


def joined(texts: Sequence[Text], separator: str) -> Text:
    return [part for text in texts for part in (separator, *text)][1:]

"""A fast writer for series that every job has.

prometheus-client builds, sorts and escapes a label set for each sample. Here a job's labels are
written once, and a line is written again only when its value changes. A property test holds the
result equal to the library's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from rusage_exporter.metric import Column
from rusage_exporter.usage import JobKey
from rusage_exporter.web.exposition import Format, valid_text

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def _label_text(labels: Iterable[tuple[str, str | None]]) -> bytes:
    """To Prometheus an empty label is an absent one."""
    pairs = (f'{name}="{valid_text(text).translate(_ESCAPES)}"' for name, text in labels if text)
    return ",".join(pairs).encode()


class Row:
    """One job's line in each column of a table. A value that it lacks has an empty line."""

    __slots__ = ("_cells", "_labels", "_values", "lines")

    def __init__(self, cells: Sequence[tuple[int, str, bytes]], labels: bytes) -> None:
        self._cells = cells
        self._labels = labels
        self._values: Mapping[str, float] = {}
        self.lines = [b""] * len(cells)

    def update(self, values: Mapping[str, float]) -> Row:
        if values is not self._values:
            new, old, lines, labels = values.get, self._values.get, self.lines, self._labels
            for index, key, template in self._cells:
                value = new(key)
                if value != old(key):
                    lines[index] = b"" if value is None else template % (labels, value)
            self._values = values
        return self


class SeriesTable:
    """Columns of one metric must be next to each other."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._cells = [
            (index, column.key, _template(column)) for index, column in enumerate(columns)
        ]

    def row(self, job: JobKey, **labels: str | None) -> Row:
        return Row(self._cells, _label_text([*job._asdict().items(), *labels.items()]))

    def write(self, rows: Iterable[Row], page_format: Format) -> list[bytes]:
        written, previous = [], None
        for column, lines in zip(self.columns, zip(*[row.lines for row in rows])):
            body = b"".join(lines)
            if body:
                if column.metric is not previous:
                    written.append(page_format.header(column.metric))
                written.append(body)
                previous = column.metric
        return written


def _template(column: Column) -> bytes:
    own_labels = b"," + _label_text(column.labels) if column.labels else b""
    return column.metric.name.encode() + b"{%b" + own_labels + b"} %r\n"

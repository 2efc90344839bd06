"""Prometheus text and OpenMetrics, by prometheus-client's negotiation and encoders."""

from __future__ import annotations

import copy
import itertools
import platform
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

from prometheus_client import metrics_core
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import CollectorRegistry

from rusage_exporter import __version__, privacy
from rusage_exporter.health import Source
from rusage_exporter.metric import Column, Metric
from rusage_exporter.resources import JobKey
from rusage_exporter.text import valid_text

# A value that is None emits no sample.
Sample = tuple[Metric, Mapping[str, str], "float | None"]
# A metric, and lines of its series, which are the same in both formats.
Family = tuple[Metric, bytes]

_OPENMETRICS = "application/openmetrics-text"
_END = b"# EOF\n"

SOURCE_UP = Metric("rusage_source_up", "1 if the source's last reading succeeded.", ("source",))
SOURCE_DURATION = Metric(
    "rusage_source_duration_seconds", "How long the last reading took.", ("source",)
)
SOURCE_LAST_SUCCESS = Metric(
    "rusage_source_last_success_timestamp_seconds",
    "When a reading last succeeded. Absent until one has.",
    ("source",),
)
SOURCE_ERRORS = Metric(
    "rusage_source_errors_total",
    "Failed readings, and single values that were lost.",
    ("source", "reason"),
)
BUILD_INFO = Metric(
    "rusage_exporter_build_info",
    "Always 1. The command is node or controller.",
    ("command", "version", "pythonversion"),
)
STARTED = Metric("rusage_exporter_start_time_seconds", "When this exporter started.")
RELOAD_SUCCESSFUL = Metric(
    "rusage_exporter_config_last_reload_successful",
    "0 if the last SIGHUP was refused, and the previous configuration is still in use.",
)
RELOAD_TIME = Metric(
    "rusage_exporter_config_last_reload_success_timestamp_seconds",
    "When the configuration in use was read.",
)
WEB_CONFIG_VALID = Metric(
    "rusage_exporter_web_config_valid",
    "0 while the web configuration or its certificates are bad, and the previous ones are in use.",
)
METRICS = (
    *(SOURCE_UP, SOURCE_DURATION, SOURCE_LAST_SUCCESS, SOURCE_ERRORS, BUILD_INFO, STARTED),
    *(RELOAD_SUCCESSFUL, RELOAD_TIME, WEB_CONFIG_VALID),
)
_STARTED_AT = time.time()


def own_samples(command: str, sources: Iterable[Source]) -> Iterator[Sample]:
    build = {"command": command, "version": __version__, "pythonversion": platform.python_version()}
    yield BUILD_INFO, build, 1
    yield STARTED, {}, _STARTED_AT
    for source in sources:
        yield from source_samples(source)


def source_samples(source: Source) -> Iterator[Sample]:
    state, labels = source.state(), {"source": source.name}
    yield SOURCE_UP, labels, state.up
    yield SOURCE_DURATION, labels, state.duration
    yield SOURCE_LAST_SUCCESS, labels, state.last_success
    for reason, count in sorted(state.errors.items()):
        yield SOURCE_ERRORS, {**labels, "reason": reason}, count


def _anonymous(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Series that only their users told apart become one, with their sum."""
    sums: dict[tuple[Metric, tuple[tuple[str, str], ...]], float] = {}
    for metric, labels, value in samples:
        if value is not None and not metric.is_private:
            public = privacy.anonymous(dict(labels)) if privacy.names_users(labels) else labels
            key = (metric, tuple(public.items()))
            sums[key] = sums.get(key, 0) + value
    return ((metric, dict(labels), value) for (metric, labels), value in sums.items())


class _Families(CollectorRegistry):
    def __init__(self, families: Iterable[metrics_core.Metric]) -> None:
        super().__init__()
        self._families = list(families)

    def collect(self) -> Iterable[metrics_core.Metric]:
        return self._families


def _family(metric: Metric) -> metrics_core.Metric:
    kind = "counter" if metric.is_counter else "histogram" if metric.buckets else "gauge"
    return metrics_core.Metric(metric.name.removesuffix("_total"), metric.help, kind)


class Format:
    """The format that a request's Accept header asks for."""

    _headers: dict[tuple[str, Metric], bytes] = {}  # noqa: RUF012 (shared on purpose)

    def __init__(self, accept: str = "", extra: Callable[[], Iterable[Sample]] = tuple) -> None:
        """`extra` gives the server's own samples, which join those of the page."""
        self._extra = extra
        self.hide_users = False
        # The library also offers other versions and ways to escape names, which a SeriesTable
        # does not write. Every scraper takes one of these two.
        wants_openmetrics = choose_encoder(accept)[1].startswith(_OPENMETRICS)
        chosen = f"{_OPENMETRICS}; version=1.0.0" if wants_openmetrics else ""
        self._encode, self.content_type = choose_encoder(chosen)

    def hiding_users(self, hide_users: bool) -> Format:
        chosen = copy.copy(self)
        chosen.hide_users = hide_users
        return chosen

    def header(self, metric: Metric) -> bytes:
        """The HELP and TYPE lines."""
        key = (self.content_type, metric)
        if key not in self._headers:
            self._headers[key] = self._encode(_Families([_family(metric)])).removesuffix(_END)
        return self._headers[key]

    def headed(self, families: Iterable[Family]) -> list[bytes]:
        written: list[bytes] = []
        previous = None
        for metric, body in families:
            written += (body,) if metric == previous else (self.header(metric), body)
            previous = metric
        return written

    def page(self, written: Sequence[bytes], samples: Iterable[Sample]) -> bytes:
        """Families that a SeriesTable has written, then the samples, then any closing line."""
        families: dict[Metric, metrics_core.Metric] = {}
        samples = itertools.chain(samples, self._extra())
        for metric, labels, value in _anonymous(samples) if self.hide_users else samples:
            if value is not None:
                if metric not in families:
                    families[metric] = _family(metric)
                present = {name: valid_text(text) for name, text in labels.items() if text}
                families[metric].add_sample(metric.name, present, float(value))
        return b"".join([*written, self._encode(_Families(families.values()))])


_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def _label_text(labels: Iterable[tuple[str, str | None]]) -> bytes:
    """To Prometheus an empty label is an absent one."""
    pairs = (f'{name}="{valid_text(text).translate(_ESCAPES)}"' for name, text in labels if text)
    return ",".join(pairs).encode()


class Row:
    """One job's labels and values in a table."""

    __slots__ = ("labels", "public_labels", "values")

    def __init__(self, labels: Mapping[str, str | None]) -> None:
        # Both become part of a template.
        self.labels = self.public_labels = _label_text(labels.items()).replace(b"%", b"%%")
        if privacy.names_users(labels):
            self.public_labels = _label_text(privacy.anonymous(labels).items()).replace(b"%", b"%%")
        self.values: Mapping[str, float] = {}

    def update(self, values: Mapping[str, float]) -> Row:
        self.values = values
        return self


class SeriesTable:
    """A fast writer for series that every job has. Columns of one metric must be neighbours.

    prometheus-client builds, sorts and escapes a label set for each sample. Here a job's labels
    are written once, and a whole column's values fill one template. A property test holds the
    result equal to the library's.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns

    def row(self, job: JobKey, **labels: str | None) -> Row:
        return Row({**job._asdict(), **labels})

    def write(self, rows: Iterable[Row], page_format: Format) -> list[bytes]:
        return page_format.headed(self.families(rows, hide_users=page_format.hide_users))

    def families(self, rows: Iterable[Row], *, hide_users: bool) -> list[Family]:
        listed = list(rows)
        labels = [row.public_labels if hide_users else row.labels for row in listed]
        records = [row.values for row in listed]
        return [
            (column.metric, body)
            for column in self.columns
            if not (hide_users and column.metric.is_private)
            and (body := _lines(column, labels, records))
        ]


def _lines(column: Column, labels: list[bytes], records: list[Mapping[str, float]]) -> bytes:
    key = column.key
    try:
        known = tuple(map(itemgetter(key), records))
    except KeyError:
        has_it = [key in record for record in records]
        labels = list(itertools.compress(labels, has_it))
        known = tuple(map(itemgetter(key), itertools.compress(records, has_it)))
    if not known:
        return b""
    own_labels = b"," + _label_text(column.labels) if column.labels else b""
    head, tail = column.metric.name.encode() + b"{", own_labels.replace(b"%", b"%%") + b"} %r\n"
    return (head + (tail + head).join(labels) + tail) % known


def write_samples(samples: Iterable[Sample], *, hide_users: bool) -> list[Family]:
    """For many samples that several scrapes will show."""
    lines: dict[Metric, list[bytes]] = defaultdict(list)
    last, text = None, b""
    for metric, labels, value in _anonymous(samples) if hide_users else samples:
        if value is not None:
            if labels is not last:
                last, text = labels, _label_text(sorted(labels.items()))
                text = text and b"{%b}" % text
            lines[metric].append(b"%b%b %r\n" % (metric.name.encode(), text, float(value)))
    return [(metric, b"".join(own)) for metric, own in lines.items()]


def write_histogram(
    metric: Metric, rows: Iterable[tuple[Mapping[str, str], Sequence[float], float]]
) -> list[Family]:
    """A row is labels that name no user, the count in each bucket alone, and the sum."""
    name, lines = metric.name.encode(), []
    bounds = [*(b"%r" % float(bound) for bound in metric.buckets), b"+Inf"]
    for labels, counts, total in rows:
        text = _label_text(sorted(labels.items()))
        for bound, count in zip(bounds, itertools.accumulate(counts)):
            lines.append(b'%b_bucket{%b,le="%b"} %r\n' % (name, text, bound, float(count)))
        lines.append(b"%b_count{%b} %r\n" % (name, text, float(sum(counts))))
        lines.append(b"%b_sum{%b} %r\n" % (name, text, float(total)))
    return [(metric, b"".join(lines))] if lines else []

"""The fast writer says the same as prometheus-client."""

from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter.resources import RESOURCES, JobKey
from rusage_exporter.web.exposition import Format, SeriesTable
from tests.support.page import OPENMETRICS, Page

TEXT = st.text(st.sampled_from('a1"\\\n{},= #%én\x1b日\udcff'), min_size=1)
NUMBERS = st.integers(0, 2**53) | st.floats(0, 1e300)
USAGE = st.dictionaries(st.sampled_from([column.key for column in RESOURCES]), NUMBERS)
KEYS = st.builds(JobKey, TEXT, TEXT, TEXT | st.just(""))


def meaning(body):
    page = Page(body)
    comments = sorted(line for line in page.text.split("\n") if line.startswith("#"))
    return comments, {(s.name, frozenset(s.labels.items())): float(s.value) for s in page.samples}


@given(
    st.dictionaries(KEYS, st.tuples(USAGE, USAGE), max_size=4), st.sampled_from(["", OPENMETRICS])
)
def test_equals_the_librarys_output_whatever_was_written_before(jobs, accept):
    page_format, table = Format(accept), SeriesTable(RESOURCES)
    rows = [table.row(key).update(before).update(now) for key, (before, now) in jobs.items()]
    samples = [
        (column.metric, {**key._asdict(), **dict(column.labels)}, now.get(column.key))
        for key, (_, now) in jobs.items()
        for column in RESOURCES
    ]
    fast, library = (
        page_format.page(table.write(rows, page_format), []),
        page_format.page([], samples),
    )
    assert meaning(fast) == meaning(library)

"""What holds of the totals, whatever the nodes and the scheduler say."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.cluster import FAILED, LISTED, T0, Cluster, part

ENDED = LISTED._replace(running=False, end_time=T0 + 100)
PARTS = st.builds(
    part,
    st.integers(0, 500),
    st.integers(11, 900),
    start=st.sampled_from([0, 100]),
    end=st.sampled_from([None, None, 150]),
    cgroup=st.sampled_from(["1", "1", "2", ""]),
    jobid=st.sampled_from("778"),
    place=st.sampled_from("xy"),
    kills=st.integers(0, 2),
)
REPORTS = st.dictionaries(st.sampled_from("abc"), st.lists(PARTS, unique_by=lambda it: it.place))
WORDS = st.sampled_from([LISTED, LISTED._replace(start_time=T0 + 100), ENDED, None, FAILED])
POLLS = st.lists(st.tuples(WORDS, REPORTS), min_size=2, max_size=7)
either = pytest.mark.parametrize("asked", [True, False], ids=["scheduler", "nodes alone"])


def late_enough(asked):
    """Nothing that is said lies in the future."""
    cluster = Cluster(asked=asked)
    cluster.elapsed = 120
    return cluster


def pages(asked, polls, before_each=lambda cluster: None):
    cluster = late_enough(asked)
    for cluster.listed, reports in polls:
        before_each(cluster)
        cluster.poll(**reports)
        yield {
            (it.name.removeprefix("rusage_"), *sorted(it.labels.items())): it.value
            for it in cluster.page.samples
        }


@either
@settings(max_examples=60)
@given(POLLS, st.randoms(use_true_random=True))
def test_order_of_reports_does_not_matter(asked, polls, chance):
    def shuffled(items):
        return chance.sample(list(items), len(items))

    reordered = [
        (word, {node: shuffled(reports[node]) for node in shuffled(reports)})
        for word, reports in polls
    ]
    for expected, found in zip(pages(asked, polls), pages(asked, reordered)):
        assert found == pytest.approx(expected, rel=1e-12)


@either
@settings(max_examples=60)
@given(POLLS)
def test_counters_never_fall_and_means_never_pass_peaks(asked, polls):
    cluster, before, runs = late_enough(asked), {}, {}
    for cluster.listed, reports in polls:
        cluster.poll(**reports)
        page, earlier, runs = (
            cluster.page,
            runs,
            cluster.page.by("jobid", "cluster_job_start_time_seconds"),
        )
        now = {
            (it.name, it.labels.get("jobid")): it.value
            for it in page.samples
            if it.name.endswith(("_total", "_peak_bytes", "_peak_used_cpus"))
        }
        for (name, jobid), value in before.items():
            if jobid is None or (runs.get(jobid) == earlier[jobid] and jobid in page.jobids()):
                assert now[name, jobid] >= value
        before = now
        for jobid, mean in page.by("jobid", "cluster_job_memory_used_mean_bytes").items():
            assert 11 <= mean <= page.value("cluster_job_memory_used_peak_bytes", jobid=jobid)


@either
@settings(max_examples=40)
@given(POLLS, st.sets(st.sampled_from("abc")), POLLS)
@example(first=[(ENDED, {}), (LISTED, {})], answering={"a", "b"}, then=[(ENDED, {}), (LISTED, {})])
@example(first=[(ENDED, {"a": [part(0, 11, end=150)]}), (ENDED, {})], answering=set(), then=[])
def test_skipping_what_is_said_again_changes_nothing(asked, first, answering, then):
    def wake(cluster):
        cluster.ledger._said.clear()

    polls = [*first, *[(None, {node: [] for node in answering})] * 2, *then]
    assert list(pages(asked, polls)) == list(pages(asked, polls, wake))

"""Verdicts over the life of a job, on a clock that the test moves."""

import pytest

from rusage_exporter import resources, schedulers
from rusage_exporter.controller.audit.auditor import Auditor
from rusage_exporter.schedulers.client import AccountedUsage, Accounting
from rusage_exporter.schedulers.htcondor import runs as job_ads
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.reports import Reports
from rusage_exporter.state import State
from tests.support.cluster import FAILED, LISTED, T0, Cluster, part
from tests.support.exporters import settings
from tests.support.machine import GIB, MIB

ONE_NODE = LISTED._replace(nodes=("a",), cpus=1)
KEYS = {
    "slurm": resources.JobKey("slurm", "7"),
    "htcondor": resources.JobKey("htcondor", "7", "submit"),
    "xce": resources.JobKey("xce", "7"),
}


class Audited(Cluster):
    def __init__(self, scheduler):
        flags = ["--scheduler=none", "--reports.file=unused"]
        chosen = settings(
            "controller", *(flags if scheduler == "xce" else [f"--scheduler={scheduler}"])
        )
        state = State()
        clients = {n: it.connect(chosen, state) for n, it in schedulers.asked(chosen).items()}
        auditor = Auditor(chosen, state, clients)
        super().__init__(asked=scheduler != "xce", auditor=auditor, key=KEYS[scheduler])
        self.listed = ONE_NODE
        self.other_hosts = {}
        (self.feed,) = auditor.feeds

    def minute(self, cpu, anon=GIB, accounted=None, *, peak=None, end=None, final=True, **more):
        """One poll of a job on one node. Returns the verdicts on CPU time and memory."""
        found = part(cpu, anon, end=end)
        figures = {**found.usage, resources.PEAK: peak or anon, **more}
        if self.key.scheduler == "xce":
            self.feed._last.answer = Reports(
                lines={
                    self.key: {
                        **self.other_hosts,
                        **({"a": list(accounted[:2])} if accounted else {}),
                    }
                }
            )
        elif self.listed is not FAILED:
            self.listed = ONE_NODE._replace(
                running=end is None, accounted=accounted, end_time=end and T0 + end
            )
        self.auditor.note_reports()
        found = found._replace(**self.key._asdict(), usage=figures, final=bool(end and final))
        self.totals = self.poll(a=found)
        return tuple(
            next(v for v, n in self.page.by("verdict", "audit_jobs", resource=r).items() if n)
            for r in ("cpu", "memory")
        )

    def close_accounting(self, accounted):
        start = accounted and (accounted.start_time or T0)
        record = ONE_NODE._replace(running=False, start_time=start, end_time=self.listed.end_time)
        runs = (
            [(self.key, record._replace(accounted=accounted._replace(final=True)))] if start else []
        )
        self.feed._last.answer = Accounting(runs=runs, asked_for={self.key}, asked_at=self.elapsed)

    def whole_job(self, accounted, *, minutes=10, rate=1, **figures):
        for minute in range(1, minutes + 1):
            assert self.minute(60 * minute * rate, **figures) == ("pending", "pending")
        ended = {**figures, "cpu": 60 * minutes * rate, "end": 60 * minutes}
        for _ in range(30 if self.key.scheduler == "htcondor" else 3):
            self.minute(**ended)
        self.close_accounting(accounted)
        return self.minute(**ended)


@pytest.mark.parametrize(
    ("accounted", "verdicts"),
    [
        (AccountedUsage(590, GIB), ("agrees", "agrees")),
        (AccountedUsage(0, None), ("zero", "missing")),
        (AccountedUsage(600, 0), ("agrees", "zero")),
        (AccountedUsage(2, GIB, has_zero_step=True), ("zero", "agrees")),
        (AccountedUsage(590, GIB, has_zero_step=True), ("agrees", "agrees")),
        (AccountedUsage(300, GIB / 1024), ("differs", "differs")),
        (AccountedUsage(6000, GIB * 1024), ("differs", "differs")),
        # MaxRSS is the largest of sixteen tasks.
        (AccountedUsage(600, GIB / 16, memory_ceiling=GIB), ("agrees", "agrees")),
        (None, ("missing", "missing")),
        (AccountedUsage(0, 0, start_time=T0 - 500), ("pending", "pending")),
    ],
)
def test_slurms_closing_claim(accounted, verdicts):
    assert Audited("slurm").whole_job(accounted) == verdicts


def test_cache_explains_slurms_figure():
    figures = {"anon": 2 * GIB, "peak": 10 * GIB, resources.CACHE: 7.75 * GIB}
    assert Audited("slurm").whole_job(AccountedUsage(600, 10 * GIB), **figures)[1] == "agrees"


def test_swap_explains_a_figure_above_the_peak():
    assert (
        Audited("slurm").whole_job(AccountedUsage(600, 3 * GIB), **{resources.SWAP: 2 * GIB})[1]
        == "agrees"
    )


def test_idle_job_is_too_small_to_judge():
    verdicts = Audited("slurm").whole_job(AccountedUsage(0, 0), rate=0.001, anon=5 * MIB)
    assert verdicts == ("pending", "pending")


def test_short_job_may_have_no_memory_sample():
    cluster = Audited("slurm")
    for _ in range(3):
        cluster.close_accounting(AccountedUsage(20, 0))
        verdicts = cluster.minute(21, end=25)
    assert verdicts == ("agrees", "pending")


def test_unseen_last_minute_is_no_excess():
    assert Audited("slurm").whole_job(AccountedUsage(900, 9 * GIB), final=False) == (
        "agrees",
        "agrees",
    )


def test_claim_that_comes_after_the_job_has_gone_is_still_shown():
    cluster = Audited("slurm")
    cluster.minute(60)
    for _ in range(7):
        cluster.minute(60, end=60)
    cluster.close_accounting(AccountedUsage(59, GIB))
    cluster.minute(60, end=60)
    assert cluster.totals == {"accounted_cpu_seconds": 59, "accounted_memory_bytes": GIB}
    for _ in range(5):
        assert cluster.minute(60, end=60) == ("agrees", "agrees")
    assert cluster.totals == {}
    for _ in range(50):
        cluster.poll(a=[])
    assert cluster.page.total("audit_jobs") == 0


def test_healthy_htcondor_job_whose_ad_is_20_minutes_old():
    def truth(minute):
        busy = max(0, minute - 50)
        return 60 * busy + 1, (GIB if minute < 90 else 8 * GIB if minute < 130 else 100 * MIB)

    cluster, seen, peak = Audited("htcondor"), set(), 0
    for minute in range(1, 200):
        sampled = (minute - 5) // 15 * 15
        accounted = AccountedUsage(0, None)
        if sampled > 0:
            accounted = AccountedUsage(
                truth(sampled)[0], max(truth(m)[1] for m in range(sampled + 1))
            )
        peak = max(peak, truth(minute)[1])
        seen.update(cluster.minute(*truth(minute), accounted, peak=peak))
    assert seen == {"pending", "agrees"}


@pytest.mark.parametrize(("starts", "verdict"), [(1, "differs"), (2, "agrees")])
def test_htcondors_memory_figure_may_be_an_earlier_runs(starts, verdict):
    ad = Ad({"RemoteUserCpu": 600, "ResidentSetSize_RAW": 30 * 2**20, "NumJobStarts": starts})
    assert Audited("htcondor").whole_job(job_ads.accounted(ad)) == ("agrees", verdict)


def test_htcondor_job_that_is_evicted_or_removed_is_no_fault():
    assert Audited("htcondor").whole_job(None) == ("pending", "pending")
    assert Audited("htcondor").whole_job(AccountedUsage(0, None, is_sample=True)) == (
        "pending",
        "pending",
    )


def test_schedd_that_does_not_answer_is_not_judged():
    cluster = Audited("htcondor")
    verdicts = [
        cluster.minute(60 * minute, accounted=AccountedUsage(0, None)) for minute in range(1, 30)
    ]
    assert (verdicts[23], verdicts[-1]) == (("pending", "pending"), ("zero", "missing"))
    cluster.listed = FAILED
    assert cluster.minute(1800) == ("pending", "pending")
    assert cluster.page.find("cluster_jobs_mismatched") == []


def test_figures_that_stop_moving():
    cluster = Audited("xce")
    for minute in range(1, 101):
        verdicts = cluster.minute(60 * minute, accounted=AccountedUsage(60 * minute, GIB))
    assert verdicts == ("agrees", "agrees")
    stuck = [
        cluster.minute(6000 + 60 * minute, 4 * GIB, AccountedUsage(6000, GIB))
        for minute in range(1, 10)
    ]
    assert (stuck[3], stuck[-1]) == (("agrees", "agrees"), ("frozen", "frozen"))


def test_job_that_goes_idle_is_not_frozen():
    cluster = Audited("xce")
    verdicts = [
        cluster.minute(min(600, 60 * m), accounted=AccountedUsage(min(600, 60 * m), GIB))
        for m in range(1, 40)
    ]
    assert set(verdicts[10:]) == {("agrees", "agrees")}


def test_reports_that_lack_a_running_job():
    cluster = Audited("xce")
    assert [cluster.minute(60 * minute) for minute in range(1, 9)][-1] == ("missing", "missing")


def test_record_from_the_jobs_start_is_frozen_and_stays_so():
    cluster, accounted = Audited("xce"), AccountedUsage(1, 1250 * 1024)
    cluster.minute(1, anon=MIB, accounted=accounted)
    for minute in range(2, 20):
        verdicts = cluster.minute(60 * minute, 4 * GIB, accounted)
    assert verdicts == ("frozen", "frozen")
    assert cluster.minute(1200, 4 * GIB, accounted, end=1200) == ("differs", "frozen")


def test_line_of_an_earlier_run_on_another_host_is_left_out():
    cluster = Audited("xce")
    cluster.other_hosts = {"b": [5000, 50 * GIB]}
    cluster.feed._last.answer = Reports(lines={cluster.key: cluster.other_hosts})
    cluster.auditor.note_reports()
    cluster.poll(b=part(5000, start=-5000, end=-10, scheduler="xce"), a=[])
    for minute in range(1, 9):
        verdicts = cluster.minute(60 * minute, accounted=AccountedUsage(60 * minute, GIB))
    assert (verdicts, cluster.totals["accounted_cpu_seconds"]) == (("agrees", "agrees"), 480)


@pytest.mark.parametrize("memory", [0, None])
def test_last_report_of_a_job_may_have_no_memory(memory):
    cluster = Audited("xce")
    for minute in range(1, 9):
        cluster.minute(60 * minute, accounted=AccountedUsage(60 * minute, GIB))
    assert cluster.minute(490, accounted=AccountedUsage(490, memory), end=490) == (
        "agrees",
        "agrees",
    )


def mismatches(cluster, polls, **parts):
    found = []
    for _ in range(polls):
        cluster.poll(**parts)
        kinds = cluster.page.by("kind", "cluster_jobs_mismatched")
        found.append(next((kind for kind, count in kinds.items() if count), None))
    return found


def test_leftover_once_it_has_had_time_to_die():
    cluster = Audited("slurm")
    assert mismatches(cluster, 3, a=part(1)) == [None] * 3
    cluster.listed = None
    assert mismatches(cluster, 3, a=part(1)) == [None, None, "leftover"]
    assert mismatches(cluster, 1, a=[]) == [None]


def test_unseen_only_where_every_node_answers():
    assert mismatches(Audited("slurm"), 2, a=[]) == [None, "unseen"]
    assert mismatches(Audited("slurm"), 3) == [None] * 3

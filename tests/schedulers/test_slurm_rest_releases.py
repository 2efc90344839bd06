"""What each release of slurmrestd makes of a question, as its source has it."""

import json
import time
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter.controller.audit.reader import CALLS_BY_ID, AccountingReader
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.health import SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import ListedJob
from rusage_exporter.schedulers.slurm import SLURM, rest_stream
from rusage_exporter.schedulers.slurm.rest_stream import ReplyStream
from tests.schedulers import test_slurm_rest
from tests.schedulers.test_slurm_rest import BOOKS, JOBS, NODES, ended
from tests.support.exporters import Controller

server = test_slurm_rest.server
DAY = 86400
RELEASES = [
    *((39, "23.02.8"), (40, "23.11.4"), (40, "23.11.5"), (41, "24.05.3")),
    *((42, "24.11.5"), (44, "25.11.2"), (45, "26.05.5")),
]


class Database:
    """/slurmdb/jobs and /slurmdb/job/ID over jobs that have each a start and an end."""

    def __init__(self, server, version, release, jobs):
        self._server, self._release, self._jobs = server, release, jobs
        # How many records each reply had.
        self.sizes = []
        server.version = version
        server.answers[BOOKS] = server.answers["slurmdb/job"] = self._answer

    def _answer(self, handler):
        path, query, _ = self._server.requests[-1]
        found = self._select(path, query)
        self.sizes.append(len(found))
        document = {"jobs": found, "meta": {"slurm": {"release": self._release}}, "errors": []}
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(document).encode())

    def _select(self, path, query):
        release = tuple(map(int, self._release.split(".")))
        if "/job/" in path:
            query = {"step": [path.rpartition("/")[2]], "start_time": ["0"], "end_time": ["now"]}
        elif self._server.version < 40:
            query = {name: values[0].split(",") for name, values in query.items()}
        elif release < (23, 11, 5):
            query = {name: values[-1:] for name, values in query.items()}
        if release < (24, 5, 4) and "show_duplicates" in query and "scheduler_unset" not in query:
            return []
        since, until = (
            time.time() if text == "now" else int(text.removeprefix("uts"))
            for text in (*query["start_time"], *query["end_time"])
        )
        ids, states = set(query.get("step", ())), query.get("state")
        return [
            {
                "job_id": jobid,
                "state": {"current": "COMPLETED"},
                "time": {"submission": start - 1, "start": start, "end": end},
            }
            for jobid, (start, end) in self._jobs.items()
            if (not ids or str(jobid) in ids) and since <= end
            if (end <= until and "COMPLETED" in states if states else start <= until)
        ]


def reading_for(starts, array_id=None):
    """Reads as the auditor does, which names the awaited runs before each reading."""
    reader, runs = AccountingReader(SLURM.remote.policy), []
    for jobid, start in starts.items():
        runs.append(Run(JobKey("slurm", str(jobid))))
        runs[-1].start_time, runs[-1].listed = start, ListedJob(False, array_id=array_id)

    def read(client):
        reader.wait_for(runs, time.time() - 300, has_worked=False)
        return reader.read(client)

    return read


@pytest.mark.parametrize(("version", "release"), RELEASES)
def test_p10_p11_long_job_is_found_without_its_whole_week(server, version, release):
    now = int(time.time())
    week = {n: (now - n * 600, now - n * 600 + 60) for n in range(2, 1000)}
    database = Database(server, version, release, {1: (now - 7 * DAY, now - 5), **week})
    answer = reading_for({1: now - 7 * DAY})(server.client())
    assert [key.jobid for key, run in answer.runs if run.accounted.final] == ["1"]
    assert max(database.sizes) <= 2


def test_jobs_that_never_get_a_record_do_not_keep_others_from_their_turn(server):
    now, client = int(time.time()), server.client()
    database = Database(server, 40, "23.11.4", {})
    read = reading_for(dict.fromkeys(range(2 * CALLS_BY_ID), now - DAY))
    asked = [read(client).asked_for for _ in range(2)]
    assert len(asked[0] | asked[1]) == 2 * CALLS_BY_ID
    assert len(database.sizes) == 2 * (1 + CALLS_BY_ID)


@pytest.mark.parametrize(("task", "name"), [("7_900", "7_900"), ("5_1", "7")])
def test_task_with_its_arrays_id_is_asked_for_as_a_task(server, task, name):
    Database(server, 45, "26.05.5", {})
    reading_for({7: time.time() - DAY}, task)(server.client())
    assert server.requests[-1][1]["step"] == [name]


def test_gateway_that_refuses_long_urls_gets_shorter_ones(server):
    def gateway(handler):
        status = b"414 Too long" if len(handler.path) > 8192 else b"200 OK"
        handler.wfile.write(b"HTTP/1.0 " + status + b'\r\n\r\n{"jobs": []}')

    server.answers[BOOKS] = gateway
    read = reading_for(dict.fromkeys(range(10**6, 10**6 + 2000), time.time() - DAY))
    answers = [read(server.client()) for _ in range(3)]
    assert [len(each.asked_for) for each in answers] == [0, 0, 2000]


@pytest.mark.parametrize(("version", "outcome"), [(39, "FAILED"), (38, "FAILED, exit code 0")])
def test_p28_version_that_gives_0_for_every_exit_code(server, version, outcome):
    server.version = version
    record = ended(exit_code={"status": "SUCCESS", "return_code": 0}, steps=[])
    record["time"]["submission"] -= 1
    [(_, run)] = server.lists(BOOKS, [record]).read_accounting(0).runs
    assert run.accounted.outcome == outcome


@pytest.mark.parametrize(
    ("tres", "detail", "gpus"),
    [
        ("cpu=8", ["gpu:a100:2(IDX:0-1)", "gpu:1(IDX:3),nic:4(IDX:0-3)"], 3),
        ("cpu=8", ["gpu:3g.20gb:1(IDX:0),gpu:2080:2(IDX:1,3)", "gpu(CNT:4)"], 7),
        ("cpu=8,gres/gpu:a100=1", ["gpu:a100:1(IDX:0),gpu:t4:1(IDX:1)"], 2),
        ("cpu=8", ["shard:2(2/8,0/8)", "gpumem:4(IDX:0)", ""], None),
    ],
)
def test_p23_gpus_from_the_detail(server, tres, detail, gpus):
    job = {"job_id": 1, "job_state": "RUNNING", "tres_alloc_str": tres, "gres_detail": detail}
    assert [run.gpus for run in server.lists(JOBS, [job]).list_jobs().jobs.values()] == [gpus]
    # Any flag replaces the default ones, of which one is DETAIL.
    assert server.requests[-1][1] == {}


def test_job_that_a_sibling_cluster_runs_is_not_ours(server):
    listing = server.lists(JOBS, [{"job_id": 1, "job_state": ["REVOKED", "PENDING"]}]).list_jobs()
    assert (listing.jobs, listing.counts) == ({}, {})


def test_slurmrestd_without_its_database_plugin_is_a_choice_unless_it_once_had_it(server):
    client, reader = server.lists(JOBS, []), AccountingReader(SLURM.remote.policy)
    client.list_jobs()
    assert (reader.read(client).runs, reader.is_off) == ([], True)
    reader.wait_for([], time.time(), has_worked=True)
    with pytest.raises(SourceError, match="slurmdbd plugin"):
        reader.read(client)


def test_nodes_that_are_denied_name_the_setting(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    server.lists(JOBS, [])
    error = {"error_number": 2002, "error": "Access/permission denied"}
    server.answers[NODES] = 500, json.dumps({"nodes": [], "errors": [error]})
    controller = Controller("--scheduler=slurm", "--collect=jobs", *server.flags)
    assert controller.poll().by("hides", "scheduler_restricted") == {"nodes": 1}


def serve_jobs(server, count):
    """Each as long as a real one."""

    def answer(handler):
        handler.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"jobs": [')
        for jobid in range(1, count + 1):
            record = b'{"job_id": %d, "job_state": "RUNNING", "command": "%s"}' % (jobid, padding)
            handler.wfile.write(record + (b"," if jobid < count else b'], "errors": []}'))

    padding = b"x" * 8000
    server.answers[JOBS] = answer
    return server.client(timeout=600)


def test_a_hundred_thousand_jobs_are_listed(server):
    assert len(serve_jobs(server, 100_000).list_jobs().jobs) == 100_000


def test_reply_is_never_held_whole(server):
    client = serve_jobs(server, 5000)
    tracemalloc.start()
    try:
        client.list_jobs()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5000 * 8000 / 4


VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=4), VALUES, st.integers(1, 9), st.sampled_from([None, 1]))
def test_chunks_may_end_anywhere(jobs, other, size, indent):
    document = {"first": "x" * 500, "jobs": jobs, "last": other}
    text = json.dumps(document, indent=indent)

    def read(text):
        chunks = (text[at : at + size] for at in range(0, len(text), size))
        return ReplyStream(chunks, "secret").document("jobs", lambda record: record)

    assert read(text) == document
    assert read(text[:-size]) is None


@pytest.mark.parametrize(("limit", "opening"), [("MAX_RECORDS", "["), ("MAX_VALUE_BYTES", "[[")])
def test_endless_reply_is_refused(monkeypatch, limit, opening):
    monkeypatch.setattr(rest_stream, limit, 1000)
    chunks = iter([f'{{"jobs": {opening}', *["1,"] * 5000])
    with pytest.raises(SourceError) as raised:
        ReplyStream(chunks, "secret").document("jobs", str)
    assert raised.value.reason == "too_large"

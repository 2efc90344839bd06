import base64
import json
import logging
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.slurm import SLURM, rest_api, rest_values
from rusage_exporter.schedulers.slurm.commands import SlurmClient
from rusage_exporter.state import State
from tests.support.commands import recorded_books
from tests.support.exporters import Controller, settings
from tests.support.machine import FIXTURES

NEW, OLD = "slurm-26.05-v2", "slurm-22.05-v1"
VERSIONS = {NEW: 45, OLD: 38}
JOBS, NODES, BOOKS = "slurm/jobs", "slurm/nodes", "slurmdb/jobs"


def jwt(expires):
    payload = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode()
    return f"eyJhbGciOiJIUzI1NiJ9.{payload.rstrip('=')}.c2VjcmV0"


TOKEN, EXPIRED = jwt(2**40), jwt(1000)


def recorded(recording, name):
    return (FIXTURES / recording / name).read_text()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append((url.path, parse_qs(url.query), self.headers))
        _, plugin, version, name, *_ = url.path.split("/")
        answer = self.server.answers.get(f"{plugin}/{name}")
        if version != f"v0.0.{self.server.version}" or answer is None:
            answer = 404, recorded(NEW, "rest-unknown-version.txt")
        if callable(answer):
            answer(self)
            return
        self.send_response(answer[0])
        self.send_header("Location", "/elsewhere/v0/jobs")
        self.end_headers()
        self.wfile.write(answer[1].encode())

    def log_message(self, *arguments):
        pass


class Slurmrestd(ThreadingHTTPServer):
    def __init__(self, token_file):
        super().__init__(("127.0.0.1", 0), Handler)
        self.version, self.answers, self.requests = 45, {}, []
        self.token_file = token_file
        token_file.write_text(f"SLURM_JWT={TOKEN}\n")
        self.flags = [
            f"--slurm.rest.url=http://127.0.0.1:{self.server_port}",
            f"--slurm.rest.token-file={token_file}",
        ]

    def client(self, *flags, timeout=60):
        return SLURM.remote.connect(
            settings("controller", *self.flags, f"--scheduler.timeout={timeout}s", *flags), State()
        )

    def replay(self, recording, books="sacct.json"):
        self.version = VERSIONS[recording]
        files = {JOBS: "rest-jobs.json", NODES: "rest-nodes.json", BOOKS: books}
        self.answers = {path: (200, recorded(recording, name)) for path, name in files.items()}
        return self.client()

    def lists(self, path, records):
        self.answers[path] = 200, json.dumps({path.partition("/")[2]: records, "errors": []})
        return self.client()


@pytest.fixture
def server(tmp_path):
    with Slurmrestd(tmp_path / "token") as started:
        threading.Thread(target=started.serve_forever, args=(0.02,), daemon=True).start()
        yield started
        started.shutdown()


def failure(ask, *arguments):
    with pytest.raises(SourceError) as raised:
        ask(*arguments)
    return raised.value


def claims(books):
    return {key: run.accounted for key, run in books.runs}


def by_id(entries):
    return {key.jobid: entry for key, entry in entries.items()}


@pytest.mark.parametrize("recording", VERSIONS)
def test_listings_agree_with_the_commands(server, commands, recording):
    commands.recorded_slurm(recording)
    rest, cli = server.replay(recording), SlurmClient(settings("controller"), 60)
    listing, expected = rest.list_jobs(), cli.list_jobs()
    # The recorded replies were cut down, and lack the QOS and the times of suspensions.
    running = {
        key: job._replace(qos=None, elapsed=None)
        for key, job in expected.jobs.items()
        if job.running
    }
    # The jobs that had finished were purged between the two recordings.
    assert len(running) == 10
    assert (listing.jobs, listing.skipped, listing.queues) == (running, [], {""})
    assert listing.counts == {"running": 10, "pending": expected.counts["pending"]}
    assert rest.list_nodes() == cli.list_nodes()


@pytest.mark.parametrize("recording", VERSIONS)
def test_books_agree_with_sacct(server, commands, recording):
    commands.sacct(recorded_books(recording, "sacct-P-noconvert.txt"))
    expected = SlurmClient(settings("controller"), 60).read_accounting(0)
    books = server.replay(recording).read_accounting(0)
    assert (len(books.runs), books.skipped) == (2, [])
    assert claims(books) == {
        key: claim._replace(cpu=pytest.approx(claim.cpu, abs=0.001))
        for key, claim in claims(expected).items()
    }
    # The rest is missing from one recording or the other.
    for field in ("account", "partition", "cpus", "memory", "nodes", "end_time", "elapsed"):
        found = [getattr(run, field) for _, run in books.runs]
        assert found == [getattr(run, field) for _, run in expected.runs]
        assert None not in found
    [(key, run)] = server.replay(recording, "rest-slurmdb-job.json").read_accounting(0).runs
    assert run.accounted == claims(books)[key]


@pytest.mark.parametrize("recording", VERSIONS)
def test_books_without_a_gather_plugin(server, recording):
    [claim] = claims(server.replay(recording, "gather-none-sacct.json").read_accounting(0)).values()
    assert (claim.cpu, claim.memory, claim.final) == (0, None, True)


@pytest.mark.parametrize("name", [0, "9.0", "9.0+1", {"job_id": 9, "step_id": "0"}])
def test_srun_step_without_cpu_time(server, name):
    step = {"step": {"id": name}, "state": "FAILED", "time": {"total": {"seconds": 0}}}
    job = {"job_id": 9, "state": {"current": "FAILED"}, "time": {"start": 5}, "steps": [step]}
    job["exit_code"] = {"signal": {"signal_id": 9}}
    [claim] = claims(server.lists(BOOKS, [job]).read_accounting(0)).values()
    assert (claim.has_zero_step, claim.outcome) == (True, "FAILED, signal 9")


def test_each_version_is_asked_in_its_own_words(server):
    server.replay(OLD).read_accounting(1_700_000_000.5)
    old = server.requests[-1][1]
    assert set(old) == {"state", "start_time", "end_time"}
    assert (old["start_time"], len(old["state"])) == (["uts1700000000"], 1)
    server.replay(NEW).read_accounting(1_700_000_000.5)
    new = server.requests[-1][1]
    assert (new["start_time"], new["disable_truncate_usage_time"]) == (["1700000000"], ["true"])
    assert {"COMPLETED", "REQUEUED", "RESIZING"} <= set(new["state"])
    assert "step" not in new


@pytest.mark.parametrize(
    ("version", "sent"), [(38, ["7,8"]), (40, None), (41, ["7", "8"]), (45, ["7", "8"])]
)
def test_lists_are_sent_only_in_a_form_that_the_version_is_known_to_take(server, version, sent):
    server.version = version
    server.lists(BOOKS, []).read_accounting(0, ["7", "8"])
    query = server.requests[-1][1]
    assert (query.get("step"), "state" in query) == (sent, sent is not None)


def test_no_ended_job_is_no_error(server):
    error = {"description": "Nothing found", "error_number": 9003, "source": "slurmdb_jobs_get"}
    server.answers[BOOKS] = 200, json.dumps({"errors": [error], "jobs": []})
    assert server.client().read_accounting(0).runs == []


@pytest.mark.parametrize(
    ("raw", "number"),
    [
        ("120", 120),
        ('{"set":true,"infinite":false,"number":120}', 120),
        ('{"set":false,"infinite":false,"number":0}', None),
        ('{"set":true,"infinite":true,"number":0}', None),
        *((raw, None) for raw in ("null", "NaN", "Infinity", "-1", "4294967294")),
    ],
)
def test_numbers(raw, number):
    assert rest_values.number(rest_values.DECODER.decode(f'{{"time":{raw}}}'), "time") == number


def test_job_states_and_bad_records(server):
    states = ["RUNNING", ["RUNNING", "POWER_UP_NODE"], ["FAILED", "COMPLETING"], ["TIMEOUT"]]
    jobs = [{"job_id": n, "job_state": state, "user_id": 7} for n, state in enumerate(states, 1)]
    cut = {"job_id": 5, "job_state": ["PENDING"], "array_task_string": "1,4-6,10...%2"}
    bad = [7, {"job_id": 8, "job_state": ["SUNNY"]}, {"job_id": [], "job_state": "RUNNING"}]
    listing = server.lists(JOBS, [*jobs, cut, *bad]).list_jobs()
    assert listing.counts == {"running": 2, "finished": 2, "pending": 4}
    assert [job.outcome for job in listing.jobs.values()] == [None, None, None, "TIMEOUT"]
    assert by_id(listing.jobs)["1"].user == "7"
    assert [error.reason for error in listing.skipped] == ["malformed"] * 3
    assert failure(server.lists(JOBS, bad).list_jobs).reason == "malformed"


@pytest.mark.parametrize("later", [38, 42, 52])
def test_version_is_kept_until_a_404(server, later):
    client = server.lists(JOBS, [])
    client.list_jobs()
    assert len(server.requests) == 1
    server.version = later
    client.list_jobs()
    server.requests.clear()
    client.list_jobs()
    assert [path for path, _, _ in server.requests] == [f"/slurm/v0.0.{later}/jobs"]


def test_missing_accounting_api_leaves_the_listings_alone(server):
    client = server.lists(JOBS, [])
    assert failure(client.read_accounting, 0).reason == "api_version"
    assert client.list_jobs().jobs == {}


@pytest.mark.parametrize(
    ("recording", "status", "name", "token", "reason"),
    [
        (NEW, 401, "rest-auth-missing.txt", TOKEN, "unauthorized"),
        (NEW, 511, "rest-auth-expired.txt", TOKEN, "unauthorized"),
        (NEW, 200, "rest-auth-expired.txt", TOKEN, "unauthorized"),
        (NEW, 200, "rest-auth-expired-ping.txt", TOKEN, "malformed"),
        (OLD, 500, "rest-auth-expired.txt", EXPIRED, "unauthorized"),
        (OLD, 500, "rest-auth-expired.txt", TOKEN, "refused"),
        (OLD, 200, "rest-auth-expired.txt", TOKEN, "refused"),
        (OLD, 200, "rest-auth-missing.txt", TOKEN, "malformed"),
        (OLD, 503, "rest-jobs.json", TOKEN, "http_status"),
    ],
)
def test_refusal_is_never_an_empty_queue(server, recording, status, name, token, reason):
    server.token_file.write_text(token)
    server.answers[JOBS] = status, recorded(recording, name)
    assert failure(server.client().list_jobs).reason == reason
    assert len(server.requests) == 1


def test_token_is_read_for_each_request(server):
    server.lists(JOBS, [])
    client = server.client("--slurm.rest.user=alice")
    client.list_jobs()
    server.token_file.write_text(rotated := jwt(2**41))
    client.list_jobs()
    sent = [(h["X-SLURM-USER-TOKEN"], h["X-SLURM-USER-NAME"]) for _, _, h in server.requests]
    assert sent == [(TOKEN, "alice"), (rotated, "alice")]
    server.token_file.unlink()
    assert failure(client.list_jobs).reason == "missing"


@pytest.mark.parametrize("content", ["", f"{TOKEN}\n{TOKEN}", f"é{TOKEN}"])
def test_file_without_a_token_is_neither_sent_nor_quoted(server, content):
    server.token_file.write_text(content, "utf-8")
    error = failure(server.client().list_jobs)
    assert (error.reason, server.requests) == ("unauthorized", [])
    assert TOKEN not in error.text.full


@pytest.mark.parametrize(
    "answer",
    [(400, f"bad header {TOKEN}"), lambda handler: handler.wfile.write(f"{TOKEN}\r\n".encode())],
)
def test_echoed_token_reaches_no_message(server, caplog, answer):
    caplog.set_level(logging.DEBUG)
    server.answers[JOBS] = answer
    error = failure(server.client().list_jobs)
    told = error.text.full + "".join(traceback.format_exception(SourceError, error, None))
    assert "TOKEN" in told
    assert TOKEN not in told + caplog.text


def test_neither_proxy_nor_redirect_is_followed(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "")
    paths = []
    server.answers[NODES] = lambda handler: paths.append(handler.path)
    assert failure(server.client().list_nodes).reason == "unreachable"
    assert paths == ["/slurm/v0.0.45/nodes?flags=ALL"]
    server.answers[JOBS] = 307, ""
    assert failure(server.client().list_jobs).reason == "http_status"
    assert len(server.requests) == 2


def test_reply_that_is_too_large(server, monkeypatch):
    monkeypatch.setattr(rest_api, "MAX_REPLY_BYTES", 1000)
    assert failure(server.replay(NEW).list_jobs).reason == "too_large"


def test_trickling_reply_times_out_and_holds_one_thread(server, cleanup):
    done = threading.Event()
    cleanup.callback(done.set)

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
        while not done.wait(0.05):
            handler.wfile.write(b" ")

    server.answers[JOBS] = trickle
    client, started = server.client(timeout=1), time.monotonic()
    assert [failure(client.list_jobs).reason for _ in range(2)] == ["timeout"] * 2
    assert time.monotonic() - started < 10
    assert len(server.requests) == 1


def test_three_threads_negotiate_at_once(server):
    client = server.replay(OLD)
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(client.list_jobs), pool.submit(client.list_nodes)]
        asked.append(pool.submit(client.read_accounting, 0))
    jobs, nodes, books = (future.result() for future in asked)
    assert (len(jobs.jobs), len(nodes.nodes), len(books.runs)) == (10, 2, 2)


def test_controller_shows_a_refusal(server):
    server.lists(NODES, [])
    server.answers[JOBS] = 511, recorded(NEW, "rest-auth-expired.txt")
    page = Controller("--scheduler=slurm", "--collect=jobs", *server.flags).poll()
    assert page.value("source_up", source="slurmrestd_nodes") == 1
    assert page.value("source_up", source="slurmrestd_jobs") == 0
    assert page.by("reason", "source_errors_total", source="slurmrestd_jobs") == {"unauthorized": 1}
    assert page.by("state", "scheduler_jobs") == {}


def test_time_used_is_by_the_controllers_clock(server):
    job = {"job_id": 1, "job_state": "RUNNING", "start_time": 1000}
    job |= {"suspend_time": 0, "pre_sus_time": 0}
    server.answers[JOBS] = 200, json.dumps({"jobs": [job], "last_update": 1090})
    assert [run.elapsed for run in server.client().list_jobs().jobs.values()] == [90]


def ended(**fields):
    times = {"submission": 2_000_000, "eligible": 2_000_000, "start": 2_000_000, "end": 2_000_060}
    return {"job_id": 9, "state": {"current": "FAILED"}, "time": times, **fields}


def test_run_has_the_listings_names_and_its_allocation(server):
    amounts = [("cpu", None, 4), ("mem", "", 100), ("gres", "gpu", 2), ("energy", "", -2)]
    record = ended(
        user="carol",
        qos="long",
        array={"job_id": 7, "task_id": 0},
        het={"job_id": 0, "job_offset": None},
        tres={"allocated": [dict(zip(("type", "name", "count"), each)) for each in amounts]},
    )
    server.lists(JOBS, [{"job_id": 1, "job_state": "PENDING", "user_name": "Carol"}])
    client = server.lists(BOOKS, [record])
    client.list_jobs()
    [(_, run)] = client.read_accounting(0).runs
    assert (run.user, run.qos, run.array_id, run.het_id) == ("Carol", "long", "7_0", None)
    assert (run.cpus, run.memory, run.gpus) == (4, 100 * 2**20, 2)


@pytest.mark.parametrize(("version", "step", "kept"), [(38, 1, 0), (38, 0, 1), (41, 1, 1)])
def test_version_that_hides_resizes_gives_no_run_from_a_later_size(server, version, step, kept):
    server.version = version
    record = ended(steps=[{"step": {"id": step}, "state": "FAILED"}])
    assert len(server.lists(BOOKS, [record]).read_accounting(0).runs) == kept


@pytest.mark.parametrize(("version", "mark"), [(40, "uts"), (41, "uts"), (42, "")])
def test_window_is_marked_as_an_epoch_time_where_a_bare_one_is_refused(server, version, mark):
    server.version = version
    server.lists(BOOKS, []).read_accounting(1_700_000_000)
    assert server.requests[-1][1]["start_time"] == [f"{mark}1700000000"]

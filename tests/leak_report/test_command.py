"""`rusage-exporter leak-report` against a real Prometheus."""

import html
import re
from dataclasses import replace
from html.parser import HTMLParser

import bcrypt
import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.demo.children import Children, free_address, local_session
from rusage_exporter.leak_report.history import Daemon
from rusage_exporter.leak_report.prometheus import Grid, Prometheus
from rusage_exporter.text import printable
from tests.support import histories
from tests.support.certificates import Authority
from tests.support.exporters import eventually, run
from tests.support.histories import DAY, HOUR, MINUTE, START, Plan

PLAN = Plan(length=2 * DAY, step=5 * MINUTE, onset=12 * HOUR, restart_every=6 * HOUR)
HEALTHY = replace(PLAN, leak=None)
END = START + 2 * DAY
ODD = '"} or x{a="\\|`<script>alert(1)</script>*[a](b)&amp;\n# é😀'
LONG = Grid(START - 30_000, 1, 12_000)


def simulated(plan, cluster, instance="head:10118", daemon="slurmctld"):
    scheduler = "htcondor" if daemon.startswith("condor") else "slurm"
    return histories.simulate(plan, Daemon(cluster, instance, scheduler, daemon)).history


def memory_only(history):
    return replace(history, jobs=None, calls_by_type={}, calls_by_user={})


def site():
    yield from histories.series(simulated(PLAN, "a"))
    # On the host of a's counts, which are not its own.
    smaller = replace(PLAN, base=PLAN.base / 4)
    yield from histories.series(memory_only(simulated(smaller, "a", daemon="slurmdbd")))
    backup = simulated(smaller, "a", "backup:10118")
    yield from histories.series(replace(backup, standby=[True] * backup.grid.size))
    yield from histories.series(simulated(replace(HEALTHY, base=10 * PLAN.base), "b"))

    odd = simulated(smaller, ODD, ODD)
    odd.calls_by_user[ODD] = odd.calls_by_user.pop("mallory")
    odd.calls_by_type[ODD] = odd.calls_by_type.pop(PLAN.culprit)
    odd.versions = {ODD: odd.versions["26.05.2"]}
    yield from histories.series(odd)

    for name, culprit in (("one", "REQUEST_PING"), ("two", "REQUEST_KILL_JOB")):
        plan = replace(smaller, seed=name, culprit=culprit)
        schedd = simulated(plan, "pool", "ap:10118", f"condor_schedd:{name}")
        yield from histories.series(replace(schedd, calls_by_user={}), f"{name}@ap.example.org")

    # The demo's pace: all of it in 48 minutes, and long before the end of the range.
    yield from histories.series(simulated(replace(smaller, speedup=60), "brief"))
    yield "long", {}, LONG, list(range(LONG.size))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Children(tmp_path_factory.mktemp("history")) as children:
        histories.backfill(children.directory, site())
        yield histories.serve(children)


@pytest.fixture
def report(url, capsys):
    def write(*flags, status=0):
        found = main(["leak-report", f"--prometheus.url={url}", f"--until={END}", *flags])
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return write


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_with_no_choice_it_reports_the_daemon_that_leaks_most(url):
    result = run("leak-report", "--prometheus.url", url, "--until", "2026-01-07T01:00:00+01:00")
    text = result.stdout.decode()
    assert (result.returncode, result.stderr) == (0, b"")
    assert text.startswith("# Leak report: `slurmctld` on `head:10118` in `a`\n")
    for expected in (
        r"Memory leaks (9\d\.\d|1[01]\d) MiB an hour, and runs out in 1\d",
        r"matches `REQUEST_UPDATE_JOB` \([\d.]+ KiB a call\), and the calls of `mallory`",
        "That is a correlation",
        r"Onset:\*\* about 2026-01-05 1[12]:",
        r"Restarts:\*\* 8, typically 6 hours apart",
        r"Version:\*\* `26.05.2`, unchanged",
        r"Explained by jobs:\*\* \d+%",
        "to 2026-01-07 00:00 UTC",
        "Not covered: .*`slurmdbd`",
    ):
        assert re.search(expected, text), expected


def test_the_page_needs_no_other_file(report, tmp_path):
    assert report("--cluster=a", f"--output={tmp_path / 'leak.HTML'}") == ""
    text = (tmp_path / "leak.HTML").read_text(encoding="utf-8")
    page = Parsed(text)
    assert page.tags.count("svg") == 5
    assert not page.attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|<script|\bnan\b|\binf\b", text)


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_masked_users(report, form):
    text = report("--cluster=a", "--mask-users", f"--format={form}")
    assert re.search("the calls of (`|<code>)user-1", text)
    assert not re.search(rf"\b({'|'.join(['mallory', *histories.USERS])})\b", text)


def test_another_cluster_with_the_same_host_name_is_kept_apart(report):
    assert "No leak shows" in report("--cluster=b")


@pytest.mark.parametrize(
    ("flag", "reason"),
    [("--daemon=slurmdbd", "describe another daemon"), ("--instance=backup:10118", "a backup")],
)
def test_memory_is_never_set_against_the_counts_of_another(report, flag, reason):
    text = report(flag)
    assert "Memory leaks" in text
    assert "**Explained by jobs:** unknown" in text
    assert reason in text
    assert "REQUEST_" not in text


@pytest.mark.parametrize(("name", "culprit"), [("one", "PING"), ("two", "KILL_JOB")])
def test_two_schedds_on_one_host(report, name, culprit):
    text = report(f"--daemon=condor_schedd:{name}")
    assert f"The growth matches `REQUEST_{culprit}`" in text
    assert re.search(r"Explained by jobs:\*\* \d+%", text)


def test_a_kind_of_daemon_matches_each_of_them(report):
    assert "Not covered: `condor_schedd:" in report("--daemon=condor_schedd")


def test_a_brief_history_in_a_long_range_is_seen_in_detail(report):
    text = report("--cluster=brief")
    assert "The growth matches `REQUEST_UPDATE_JOB`" in text
    assert "There are no samples in the 47.2 hours after" in text
    assert "**When last seen, at 2026-01-05 00:48 UTC, memory leaked" in text


def test_a_short_range_is_too_little_data(report):
    assert "too little data" in report("--cluster=a", "--since=1h")


def test_names_stay_text(report):
    flags, shown = (f"--cluster={ODD}", f"--instance={ODD}"), printable(ODD)
    page = Parsed(report(*flags, "--format=html"))
    assert "script" not in page.tags
    assert page.texts.count(shown) == 9
    text = report(*flags)
    assert html.unescape(text).count(shown) == 7
    assert not re.search(r"[<>\[\]\\]", text)
    assert {line.count("|") for line in text.splitlines()} == {0, 5, 7}


def test_a_range_beyond_the_limit_on_points_is_read_whole(url):
    with local_session() as session:
        whole = {"query": "long", "start": LONG.start, "end": LONG.end, "step": 1}
        assert "11,000 points" in session.get(f"{url}/api/v1/query_range", params=whole).text
        assert Prometheus(url, session).series("long", {}, (), LONG) == {(): list(range(LONG.size))}


def test_a_year(report):
    assert "The growth matches `REQUEST_UPDATE_JOB`" in report("--cluster=a", "--since=1y")


def test_a_low_limit_on_samples_makes_the_queries_smaller(children):
    histories.backfill(children.directory, [("long", {}, LONG, list(range(LONG.size)))])
    url = histories.serve(children, "--query.max-samples=1000")
    with local_session() as session:
        assert Prometheus(url, session).series("long", {}, (), LONG) == {(): list(range(LONG.size))}


def test_tls_and_a_password(children, tmp_path, capsys):
    histories.backfill(tmp_path, histories.series(memory_only(simulated(PLAN, ""))))
    authority = Authority(tmp_path)
    certificate, key = authority.issue("prometheus")
    (tmp_path / "web.yml").write_text(
        f"tls_server_config: {{cert_file: {certificate}, key_file: {key}}}\n"
        f"basic_auth_users: {{ana: '{bcrypt.hashpw(b'made-up', bcrypt.gensalt(4)).decode()}'}}\n"
    )
    address = free_address()
    flags = [f"--web.config.file={tmp_path / 'web.yml'}", f"--web.listen-address={address}"]
    children.start("prometheus", [*histories.server_command(tmp_path), *flags])

    def attempt(config):
        children.check()
        (tmp_path / "client.yml").write_text(config)
        given = [f"--http.config.file={tmp_path / 'client.yml'}", f"--until={END}"]
        main(["leak-report", f"--prometheus.url=https://{address}", *given])
        return "".join(capsys.readouterr())

    trust = f"tls_config: {{ca_file: {authority.file}}}\n"
    password = "basic_auth: {username: ana, password: made-up}\n"
    eventually(lambda: "Memory leaks" in attempt(trust + password))
    assert "answered 401; give credentials" in attempt(trust)
    assert "TLS failed" in attempt(password)


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--since=week", 2, "--since: expected a duration such as"),
        ("--since=0", 2, "--since: expected a duration from 1m to 1y"),
        ("--until=2026-01-07T00:00:00", 2, "--until: expected epoch seconds, or a time and zone"),
        ("--until=2026-13-07T00:00:00Z", 2, "--until: month"),
        ("--prometheus.url=http://ana:secret@localhost", 2, "belongs in an http_config file"),
        ("--http.config.file=/nonexistent.yml", 2, "/nonexistent.yml"),
        ("--until=1000000000", 1, "has no rusage_daemon_anon_bytes in the 7 days before 2001-"),
        ("--daemon=slurmd", 1, "--daemon slurmdbd --instance head:10118 --cluster a"),
    ],
)
def test_errors_name_their_cause(report, flag, status, message):
    assert message in report(flag, status=status)


def test_a_failure_leaves_the_old_report_alone(report, url, tmp_path):
    (old := tmp_path / "leak.md").write_text("kept")
    for wrong in (f"{url}/nowhere", f"http://{free_address()}"):
        error = report(f"--prometheus.url={wrong}", f"--output={old}", status=1)
        assert "is --prometheus.url right?" in error
    assert old.read_text() == "kept"
    assert "cannot write" in report("--daemon=slurmdbd", f"--output={tmp_path}", status=1)


def test_a_redirect_is_named(report, url):
    # Prometheus redirects a path with two slashes in it. Some clients merge them at its start.
    error = report(f"--prometheus.url={url}/site//prometheus", status=1)
    assert "redirects to /site/prometheus/api/v1/query_range; " in error

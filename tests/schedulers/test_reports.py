import json
import os

import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import reports
from rusage_exporter.schedulers.client import AccountedUsage
from tests.support.exporters import Controller, settings
from tests.support.machine import MIB


def line(jobid="42", host="n1", **usages):
    entries = [{"resname": name, "value": value} for name, value in usages.items()]
    return json.dumps({"scheduler": "xce", "jobid": jobid, "host": host, "usages": entries})


def parse(*lines, flags=()):
    names = reports.vocabulary(settings("controller", *flags))
    return reports.parse(lines, "books", names)


def claims(*lines, flags=()):
    return {key.jobid: reports.add_up(it) for key, it in parse(*lines, flags=flags).lines.items()}


def test_both_vocabularies():
    workers = line("1", cpu_time_sec=5, memory_rss=7, memory_swap=-1, tasks_current=2**64 - 1)
    found = parse(workers, line("2", cputime=5, mem=7), line("3", cputime=0, cpu_time_sec=5, mem=7))
    assert ([*map(reports.add_up, found.lines.values())], found.skipped) == (
        [AccountedUsage(5, 7)] * 3,
        [],
    )


def test_last_line_wins_and_hosts_are_summed():
    lines = [line(cputime=1, mem=9), line(host="n2", cputime=10), line(cputime=2)]
    assert claims(*lines) == {"42": AccountedUsage(cpu=12, memory=None)}


def test_configured_names_and_units():
    flags = [f"--reports.resource={r}" for r in ("rss=memory:KiB", "cputime=cpu:ms", "gpu=ignored")]
    found = parse(line(rss=2, cputime=1500, gpu="n/a"), flags=flags)
    assert ([*map(reports.add_up, found.lines.values())], found.unknown) == (
        [AccountedUsage(1.5, 2048)],
        {},
    )


@pytest.mark.parametrize(
    "bad",
    [
        "{",
        "[]",
        "[" * 50_000,
        '{"scheduler": "xce"}',
        line(jobid=12.10),
        *(line(mem=value) for value in (-1, float("nan"), "lots", True, 10**400)),
        line(**{"x" * 70_000: 1}),
        line(host="X", mem=1).replace("X", "é" * 40_000),
        line(mem=1).replace('"value"', '"Value": 2, "value"'),
    ],
    ids=lambda text: text[-20:],
)
def test_bad_line_is_skipped_with_its_number(bad):
    found = parse(line("1", mem=1), "", bad, line("2", mem=2))
    assert [key.jobid for key in found.lines] == ["1", "2"]
    assert [str(error).partition(":")[0] for error in found.skipped] == ["books line 3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(mem=1).replace("value", "valeu"), "unknown key 'valeu'; did you mean value?"),
        (line(mem=1).replace("jobid", "job_id"), "unknown key 'job_id'; did you mean jobid?"),
        ('{"shedd": "s", ' + line(mem=1)[1:], "did you mean schedd?"),
        (line(mem=1).replace("xce", "xc\u00e9"), "scheduler must be a name"),
        ("[", "on a line of its own"),
    ],
)
def test_a_slip_is_named(text, cause):
    assert cause in str(parse(text).failures[0])


def test_a_sites_own_keys_are_passed_over():
    text = '{"scheduled": 5, "user": "al", "hosts": 2, ' + line(mem=1)[1:]
    assert parse(text) == parse(line(mem=1))


def test_limits_are_named(tmp_path, monkeypatch):
    assert "line 1: longer than 65536 bytes" in str(parse("x" * 70_000).failures[0])
    monkeypatch.setattr(reports, "MAX_BAD_LINES", 50)
    with pytest.raises(SourceError, match="over 50 bad lines, such as books line 2: not JSON"):
        parse(line(mem=1), *["x"] * 51)
    with (tmp_path / "books").open("wb") as file:
        file.truncate(reports.MAX_FILE_BYTES + 1)
    with pytest.raises(SourceError, match="is over 268435456 bytes; rotate it"):
        reports.ReportReader(settings("controller", f"--reports.file={file.name}"), 60).read()


def test_a_huge_line_in_a_file_costs_only_itself(tmp_path):
    (tmp_path / "books").write_text(f"{'x' * 10**6}\nx\n{line(mem=1)}")
    found = reports.ReportReader(
        settings("controller", f"--reports.file={tmp_path}/books"), 60
    ).read()
    causes = [str(error).partition("books ")[2][:19] for error in found.skipped]
    assert (causes, len(found.lines)) == (["line 1: longer than", "line 2: not JSON at"], 1)


def test_no_message_quotes_a_lines_text():
    found = parse('"alice"', line(host=["alice"]), line(mem="alice"), line(mem={"alice": 1}))
    messages = [str(error) for error in (*found.skipped, *found.failures)]
    assert (len(messages), "alice" in str(messages)) == (4, False)


@pytest.fixture
def poll(machine, served_node):
    machine.usage("xcecd-worker-42.service", cpu=100)
    machine.members("xcecd-worker-42.service", 10)
    machine.process(10, "work", uid=42001)
    flags = ["--scheduler=none", "--collect=jobs,audit", "--audit.grace=0s"]
    return lambda *more: Controller(
        *flags, f"--node.target=n1={served_node(machine)}", *more
    ).poll()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_people_save_it(tmp_path, poll, encoding):
    text = (
        "\r\n  "
        + line(42, CPUtime="99", mem=100 * MIB).replace("usages", "Usages").replace("xce", "XCE")
        + " \r\n"
    )
    (tmp_path / "books").write_bytes(text.encode(encoding))
    page = poll(f"--reports.file={tmp_path}/books")
    assert page.value("cluster_job_accounted_cpu_seconds", jobid="42") == 99
    assert page.by("resource", "audit_jobs", verdict="agrees") == {"cpu": 1, "memory": 1}


def test_unknown_name_is_counted_and_the_nearest_is_logged(commands, poll, caplog):
    lines = [line(cputime=0, memory_rs=5), line(host="n2", memory_rs=5)]
    commands.shell("books", "test \"$1\" = 'a;b c' && cat <<'END'\n" + "\n".join(lines) + "\nEND")
    page = poll("--reports.command=books 'a;b c'")
    assert page.by("name", "audit_unknown_resources", scheduler="xce") == {"memory_rs": 2}
    assert "'memory_rs', which nothing maps; the nearest known name is 'memory_rss'" in caplog.text
    assert page.value("audit_jobs", resource="cpu", verdict="zero") == 1
    assert page.value("audit_jobs", resource="memory", verdict="missing") == 1


@pytest.mark.parametrize("kind", ["missing", "unreadable", "malformed"])
def test_source_that_fails_accuses_no_job(tmp_path, poll, kind):
    if kind == "unreadable":
        os.mkfifo(tmp_path / "books")
    elif kind == "malformed":
        (tmp_path / "books").write_text("jobid,mem\n42,0\n")
    page = poll(f"--reports.file={tmp_path}/books")
    assert page.value("source_up", source="reports") == 0
    assert page.value("source_errors_total", source="reports", reason=kind) >= 1
    assert page.by("resource", "audit_jobs", verdict="pending") == {"cpu": 1, "memory": 1}


def test_reports_do_not_speak_for_other_schedulers(tmp_path, machine, poll):
    machine.slurm_job(1, cpu=100)
    (tmp_path / "books").write_text(line(cputime=100, mem=100 * MIB))
    page = poll(f"--reports.file={tmp_path}/books")
    assert {sample.labels["scheduler"] for sample in page.find("audit_jobs")} == {"xce"}

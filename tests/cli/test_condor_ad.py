import io
import json
import socket

import pytest

from rusage_exporter.cli.condor_ad import MAX_BYTES
from rusage_exporter.cli.main import main
from tests.support.exporters import run
from tests.support.machine import FIXTURES

ADS = FIXTURES / "condor-ads"
AT_EXIT = (ADS / "8.0-stdin.ad").read_text()
AT_START = (ADS / "8.0-job.ad").read_text()
HISTORY = json.loads((ADS / "condor_history.json").read_text())
USED = {"cpu_time_sec": 24, "memory_rss": 114188 * 1024}


@pytest.fixture
def convert(monkeypatch, capsys):
    def convert(text, status=0):
        raw = text.encode(errors="surrogateescape")
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(raw)))
        assert main(["condor-ad"]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else None, err

    return convert


def usages(line):
    return {usage["resname"]: usage["value"] for usage in line["usages"]}


def test_an_exit_hooks_ad_becomes_one_line():
    result = run("condor-ad", input=AT_EXIT.encode())
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == (
        b'{"scheduler": "htcondor", "jobid": "8.0", "schedd": "localhost", "host": "localhost", '
        b'"usages": [{"resname": "cpu_time_sec", "value": 24.0}, '
        b'{"resname": "memory_rss", "value": 116928512}]}\n'
    )


@pytest.mark.parametrize("ad", [HISTORY[0], HISTORY[:1]])
def test_a_schedds_ad_gives_the_raw_value_and_the_last_host(convert, ad):
    line, warnings = convert(json.dumps(ad))
    assert (usages(line), line["host"], warnings) == (USED, "localhost", "")


@pytest.mark.parametrize("earlier_run", [1, 100000, 900000])
def test_a_raw_value_that_the_starter_did_not_refresh_is_ignored(convert, earlier_run):
    line, _ = convert(f"{AT_EXIT}ResidentSetSize_RAW = {earlier_run}\n")
    assert usages(line) == USED


def test_raw_wins_over_its_own_rounding_in_a_starters_ad(convert):
    line, _ = convert(AT_EXIT.replace("= 114188", "= 125000\nResidentSetSize_RAW = 114188"))
    assert usages(line) == USED


@pytest.mark.parametrize("extra", ["", "ResidentSetSize_RAW = 5000\n"])
def test_an_oom_killed_job_has_no_memory_figure(convert, extra):
    line, warnings = convert((ADS / "6.0-stdin.ad").read_text() + extra)
    assert usages(line) == {"cpu_time_sec": 4}
    assert "memory_rss is left out" in warnings
    assert "start-time" not in warnings


def test_cpu_time_is_user_and_system(convert):
    line, _ = convert((ADS / "7.0-stdin.ad").read_text().replace("\n", "\r\n"))
    assert usages(line) == {"cpu_time_sec": 7, "memory_rss": 19072 * 1024}


@pytest.mark.parametrize(
    "earlier_run", ["", "ResidentSetSize = 5000\nJobCurrentStartExecutingDate = 1798185000\n"]
)
def test_a_start_time_ad_gives_a_warning_and_no_figures(convert, earlier_run):
    line, warnings = convert(AT_START + earlier_run)
    assert (line["jobid"], line["usages"]) == ("8.0", [])
    assert "start-time ad" in warnings


def test_an_ad_cut_down_to_a_few_attributes(convert):
    line, _ = convert("ClusterId = 12\nProcId = 3\nRemoteUserCpu = 1.5\nJunk = \udcff\n")
    assert (line["jobid"], line["host"]) == ("12.3", socket.gethostname())
    assert "schedd" not in line


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\n", "is empty"),
        ("\x1b[2J\udcff", "not a job ad"),
        ('Name = "slot1@n1"', "no GlobalJobId or ClusterId"),
        ("[{", "not a job ad in JSON"),
        ("[" * 100000, "not a job ad in JSON"),
        ("[]", "found 0"),
        (json.dumps(HISTORY), "found 2"),
        (f"{AT_EXIT}\n{AT_START}", "found 2"),
        ("x" * (MAX_BYTES + 1), "is over"),
    ],
    ids=range(9),
)
def test_bad_input(convert, text, complaint):
    line, error = convert(text, status=1)
    assert line is None
    assert complaint in error
    assert error.rstrip("\n").isprintable()

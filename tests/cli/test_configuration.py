import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.config import values
from rusage_exporter.config.values import Address
from tests.support.exporters import settings

FLAGS = [
    "--web.listen-address=[::1]:9000",
    "--poll.interval=1m30s",
    "--collect=jobs",
    "--node.target=no=a:1",
    "--node.target=n2=b:2",
    "--jobs.limit=10",
    "--once",
]
DOTTED = """\
web.listen-address: "[::1]:9000"
poll.interval: 1m30s
collect: jobs
node.target: [no=a:1, n2=b:2]
jobs.limit: 10
once: true
"""
NESTED = """\
web: {listen-address: "[::1]:9000"}
poll:
  interval: 90s   # a comment
collect: [Jobs]
node:
  target:
    - no = a:1
    - n2=b:2
jobs: {limit: "10"}
Once: Yes
log:
#  level: debug
"""


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "c.yml").write_bytes(text.encode(encoding))
        return f"--config.file={tmp_path / 'c.yml'}"

    return write


def test_defaults():
    node, controller = settings("node"), settings("controller")
    assert (node.listen_address, controller.listen_address) == (
        Address("", 10117),
        Address("", 10118),
    )
    assert (node.cgroup_mount, node.linger) == ("/sys/fs/cgroup", 300)
    assert (controller.poll_interval, controller.jobs_limit, controller.node_port) == (
        60,
        5000,
        10117,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [DOTTED, NESTED, NESTED.replace("\n", "\r\n")])
def test_file_equals_flags(config, text, encoding):
    assert settings("controller", config(text, encoding)) == settings("controller", *FLAGS)


def test_flags_win(config):
    found = settings("controller", config(DOTTED), "--poll.interval=5s", "--node.target=x=y:3")
    assert (found.poll_interval, found.jobs_limit) == (5, 10)
    assert found.node_targets == (("x", Address("y", 3)),)


def test_empty_file(config):
    assert settings("node", config("# nothing yet\n")) == settings("node")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\npoll.intervall: 5s",
            "c.yml:2: unknown key 'poll.intervall'; did you mean poll.interval?",
        ),
        ("linger: 5s\nlinger: 6s", "c.yml:2: linger is set twice"),
        ("poll.interval: 5s\npoll: {interval: 6s}", "c.yml:2: poll.interval is set twice"),
        ("linger: 5s\nLinger: 6s", "c.yml:2: linger is set twice"),
        ("log.level: no", "c.yml:1: log.level: expected one of debug"),
        ("slurm.rest.url: http://me:s3/c@ret@host", "found 'http://***@host'"),
        ("slurm.rest.url: me:s3cret@host", "found '***@host'"),
        ("linger: 1:30", "c.yml:1: linger: expected a duration such as"),
        ("linger: 60", "found '60'"),
        ("linger:", "c.yml:1: linger needs a value"),
        ("linger: [1s, 2s]", "takes one value, not a list"),
        ("unit: a=b", "unit is a key of 'node', not of 'controller'"),
        ("- linger", "c.yml:1: expected 'key: value' lines"),
        ("a: [", "not valid YAML"),
        ("a: \0", "not valid YAML"),
        ("node.target: [a=b:1, a=c:1]", "a is both b:1 and c:1"),
    ],
)
def test_bad_file(config, capsys, text, message):
    assert main(["controller", config(text)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("node --config.file=/nonexistent", "/nonexistent: No such file or directory"),
        ("node --unit=x=job.service", "--unit: expected NAME=PATTERN with one {jobid}"),
        ("node --web.listen-address=10117", "expected HOST:PORT"),
        ("node --web.listen-address=:99999", "up to 65535"),
        ("controller --poll.interval=0s", "above 0"),
        ("controller --node.target=host:1", "expected NAME=HOST:PORT"),
        ("controller --collect=job", "expected one of daemons, jobs"),
        ("controller --jobs.limit=-1", "whole number"),
        ("controller --daemon=/usr/sbin/slurmctld", "without its directory"),
        ("controller --scheduler=none,slurm", "stand alone"),
        ("demo --speedup=0", "expected 1 to 300"),
    ],
)
def test_bad_flag(capsys, arguments, message):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h5m", 3900), ("2d", 172800), ("0", 0)]
)
def test_durations(text, seconds):
    assert values.duration(text) == seconds


def test_check_reads_every_file_and_starts_nothing(config, tmp_path, capsys):
    web, client, state = (tmp_path / name for name in ("web.yml", "http.yml", "state"))
    flag = config(f"web.config.file: {web}\nnode.http.config.file: {client}\nstate.dir: {state}")
    for path in (web, client):
        assert main(["controller", flag, "--config.check"]) == 2
        assert f"{path}: No such file" in capsys.readouterr().err
        path.touch()
    assert main(["controller", flag, "--config.check"]) == 0
    assert capsys.readouterr().out == f"{tmp_path}/c.yml: ok\n{web}: ok\n{client}: ok\n"
    assert not state.exists()
    assert main(["node", "--config.check"]) == 0
    assert capsys.readouterr().out == "flags: ok\n"

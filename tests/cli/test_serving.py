"""Running exporters: reloads, TLS between them, and descriptors running out."""

import os
import resource
import signal
import socket

import bcrypt
import psutil
import pytest
import requests

from rusage_exporter.cli.main import main
from rusage_exporter.demo.children import free_address
from rusage_exporter.web.client import Credentials
from tests.support.certificates import Authority
from tests.support.exporters import eventually, get, promtool_findings, run
from tests.support.service import Service

RELOADED = "exporter_config_last_reload_successful"
RELOADED_AT = "exporter_config_last_reload_success_timestamp_seconds"


@pytest.fixture
def start(tmp_path, machine, cleanup):
    def started(command, text=""):
        return cleanup.enter_context(Service(tmp_path, command, *machine.flags, text=text))

    return started


@pytest.fixture
def secure(tmp_path):
    """Writes web.yml, which wants a certificate and a password, and http.yml, which has both."""
    Authority(tmp_path).issue("host", "127.0.0.1", "127.0.0.2")
    identity = "cert_file: host.crt, key_file: host.key"
    (tmp_path / "web.yml").write_text(
        f"tls_server_config: {{{identity}, client_ca_file: ca.crt,"
        " client_auth_type: RequireAndVerifyClientCert}\n"
        f"basic_auth_users: {{prom: {bcrypt.hashpw(b's3cret', bcrypt.gensalt(4)).decode()}}}"
    )
    (tmp_path / "http.yml").write_text(
        f"tls_config: {{{identity}, ca_file: ca.crt}}\n"
        "basic_auth: {username: prom, password: s3cret}"
    )
    return tmp_path / "web.yml", tmp_path / "http.yml"


def polling(node):
    return f"scheduler: none\ncollect: jobs\npoll.interval: 200ms\nnode.target: n1={node.address}\n"


def test_a_bad_file_keeps_the_old_configuration(start, machine):
    machine.slurm_job(1)
    node = start("node")
    before = node.scrape()
    assert before.value(RELOADED) == 1
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for text, cause in {
            "hide-users: true\nlingre: 1m": "node.yml:2: unknown key 'lingre'",
            "hide-users: true\nweb.config.file: /nonexistent": "No such file",
            "hide-users: true\nonce: true": "once: a running exporter",
            f"hide-users: true\nweb.listen-address: 127.0.0.1:{taken.getsockname()[1]}": "in use",
        }.items():
            assert not node.reload(text)
            assert cause in node.log
            page = node.scrape()
            assert (page.value(RELOADED), page.users()) == (0, {"1": "alice"})
            assert page.value(RELOADED_AT) == before.value(RELOADED_AT)
    assert node.reload("")
    after = node.scrape()
    assert (after.value(RELOADED), after.value(RELOADED_AT) > before.value(RELOADED_AT)) == (1, 1)
    assert promtool_findings(after.text.encode()) == (0, "")


def test_a_reload_moves_the_server_and_turns_tls_on(start, secure):
    node = start("node")
    old = node.address
    assert node.reload(f"web: {{listen-address: 127.0.0.2:0, config.file: {secure[0]}}}")
    with pytest.raises(requests.ConnectionError):
        get(old)
    node.credentials = Credentials.load(str(secure[1]))
    assert node.scrape().value("exporter_web_config_valid") == 1
    secure[0].write_text("")
    assert node.scrape().value("exporter_web_config_valid") == 0
    assert node.reload("web.listen-address: 127.0.0.2:0\nlog.format: json")
    assert get(node.address).ok
    assert node.log.endswith('"msg": "reloaded the configuration"}\n')


def test_emptied_passwords_are_logged_at_a_reload_and_at_a_start(start, secure):
    text = f"web.config.file: {secure[0]}"
    node = start("node", text)
    assert node.reload(text)
    assert "basic_auth_users" not in node.log
    secure[0].write_text(secure[0].read_text().partition(" {prom:")[0])
    assert node.reload(text)
    controller = start("controller", f"{text}\ncollect: daemons")
    assert controller.reload(f"{text}\ncollect: daemons")
    warning = "has an empty basic_auth_users, so passwords are off"
    assert (node.log.count(warning), controller.log.count(warning)) == (1, 2)


def test_a_node_takes_up_new_keys_and_keeps_lingering_jobs(start, machine):
    ended = machine.slurm_job(1, cpu=42)
    machine.slurm_job(2)
    machine.usage("system.slice/work-3.service")
    machine.members("system.slice/work-3.service", 30)
    machine.process(30, "work", uid=42002)
    node = start("node")
    assert node.scrape().jobids() == {"1", "2"}
    descriptors = []
    machine.remove(ended)
    machine.kill(10, 11)
    for minutes in (6, 7, 8):
        assert node.reload(f"unit: 'mine=work-{{jobid}}.service'\nlinger: {minutes}m")
        page = node.scrape()
        assert page.jobids() == {"1", "2", "3"}
        assert page.value("job_cpu_seconds_total", jobid="1", mode="user") == 42
        descriptors.append(len(psutil.Process(node.process.pid).open_files()))
    assert descriptors[0] >= descriptors[-1]


@pytest.mark.parametrize("stores", [(False, False), (True, True), (False, True), (True, False)])
def test_a_controller_takes_up_new_keys_and_keeps_its_totals(start, machine, tmp_path, stores):
    ended = machine.slurm_job(1, cpu=42)
    machine.slurm_job(2, cpu=8)
    node = start("node", "linger: 0")
    before, after = (polling(node) + f"state.dir: {tmp_path}/state\n" * on for on in stores)
    controller = start("controller", before)
    total = eventually(lambda: controller.scrape().value("user_cpu_seconds_total"))
    machine.remove(ended)
    machine.kill(10, 11)
    assert node.scrape().jobids() == {"2"}

    assert controller.reload(after + "jobs.limit: 0")
    assert controller.scrape().value("user_cpu_seconds_total") == total == 50
    machine.slurm_job(2, cpu=9)
    eventually(lambda: controller.scrape().value("user_cpu_seconds_total") != total)
    page = controller.scrape()
    assert (page.value("user_cpu_seconds_total"), page.jobids()) == (51, set())
    assert page.value("source_up", source="state") == (1 if stores[1] else None)


def test_a_reload_keeps_a_dead_daemon_down_and_leaves_no_threads(start, machine):
    machine.process(5, "slurmctld")
    text = "collect: daemons,jobs\nscheduler: none\npoll.interval: {}ms"
    controller = start("controller", text.format(100))
    eventually(lambda: controller.scrape().value("daemon_up"))
    machine.kill(5)
    eventually(lambda: controller.scrape().value("daemon_up") == 0)
    for interval in range(101, 111):
        assert controller.reload(text.format(interval))
    eventually(lambda: controller.scrape().value("source_up", source="procfs"))
    assert controller.scrape().value("daemon_up") == 0
    assert psutil.Process(controller.process.pid).num_threads() < 10
    assert controller.reload("collect: daemons")
    assert controller.get("/api/v1/job?id=1").status_code == 404


def test_tls_and_passwords_from_the_node_to_the_commands(start, machine, secure):
    web, client = secure
    machine.slurm_job(1)
    common = f"web.config.file: {web}\nlog.level: debug\n"
    node = start("node", common)
    controller = start("controller", f"{common}{polling(node)}node.http.config.file: {client}")
    controller.credentials = Credentials.load(str(client))
    eventually(lambda: controller.scrape().jobids())

    def job(*flags):
        result = run("job", "1", f"--controller.url={controller.url}", *flags, text=True)
        return result.returncode, result.stdout + result.stderr

    status, printed = job(f"--http.config.file={client}")
    assert (status, "alice" in printed) == (0, True)
    assert "TLS failed: certificate verify failed" in job()[1]
    doctor = ["doctor", *machine.flags, "--scheduler=none", f"--node.target=n1={node.address}"]
    assert b"1 node answered" in run(*doctor, f"--node.http.config.file={client}").stdout
    assert b"HTTP 400; if it expects TLS" in run(*doctor).stdout
    client.write_text(client.read_text().replace("s3cret", "s3cret-not"))
    assert "refused access" in job(f"--http.config.file={client}")[1]
    eventually(lambda: "401" in controller.log)
    assert "s3cret" not in node.log + controller.log


def test_the_server_outlives_a_lack_of_descriptors(start, machine, cleanup):
    machine.slurm_job(1)
    node = start("node")
    assert node.scrape().jobids() == {"1"}
    process = psutil.Process(node.process.pid)
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    cleanup.enter_context(socket.create_connection(node.address.split(":"), 60))
    eventually(lambda: "web: descriptors" in node.log)
    process.rlimit(resource.RLIMIT_NOFILE, limits)
    page = node.scrape()
    assert page.jobids() == {"1"}
    # It tries ten times a second. Spinning would be some 100,000 times.
    assert 1 <= page.value("source_errors_total", source="web", reason="descriptors") < 2000


def test_a_node_gives_up_its_held_files_to_accept_a_scrape(start, machine):
    for jobid in range(1, 21):
        machine.slurm_job(jobid)
    node = start("node")
    assert len(node.scrape().jobids()) == 20
    process = psutil.Process(node.process.pid)
    eventually(lambda: process.num_threads() <= 3)
    assert process.num_fds() > 80
    taken = {int(name) for name in os.listdir(f"/proc/{process.pid}/fd")}
    limit = min(set(range(len(taken) + 1)) - taken)
    process.rlimit(resource.RLIMIT_NOFILE, (limit, limit))
    eventually(lambda: len(node.scrape().jobids()) == 20)


def test_threads_and_descriptors_are_bounded(start, cleanup):
    node = start("node")
    address = node.address.split(":")
    for _ in range(400):
        client = cleanup.enter_context(socket.create_connection(address, 60))
        client.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
        assert client.recv(1) == b"H"
    assert node.get().ok
    process = psutil.Process(node.process.pid)
    assert max(process.num_threads(), process.num_fds()) < 280


@pytest.mark.parametrize(("command", "keys"), [("node", ""), ("controller", "scheduler: none")])
def test_a_sighup_during_the_start_is_taken_up_after_it(tmp_path, machine, command, keys):
    os.mkfifo(file := tmp_path / "slow.yml")
    text = f"web.listen-address: 127.0.0.1:0\n{keys}"
    with Service(tmp_path, command, *machine.flags, f"--config.file={file}") as service:
        # It opens once the exporter is reading its configuration.
        with file.open("w") as pipe:
            file.unlink()
            file.write_text(text)
            service.process.send_signal(signal.SIGHUP)
            pipe.write(text)
        assert service.url
        eventually(lambda: "reloaded the configuration" in service.log)


@pytest.mark.parametrize(
    "arguments",
    [
        "job 1 --controller.url={url} --http.config.file={file}",
        "leak-report --prometheus.url={url} --http.config.file={file}",
        "controller --config.check --slurm.rest.url={url} --slurm.rest.http.config.file={file} "
        "--slurm.rest.token-file={file}",
    ],
)
def test_a_tls_config_is_never_dropped_for_a_plain_url(secure, capsys, arguments):
    url = f"http://{free_address()}"
    assert main([each.format(url=url, file=secure[1]) for each in arguments.split()]) == 2
    assert f"http.yml has a tls_config, but {url} is not https://" in capsys.readouterr().err

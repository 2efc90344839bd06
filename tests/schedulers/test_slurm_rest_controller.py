"""slurmrestd's diag and ping, and its TLS."""

import json
import ssl
import threading

import pytest

from rusage_exporter.health import SourceError
from tests.schedulers.test_slurm_rest import NEW, OLD, TOKEN, VERSIONS, Slurmrestd, recorded
from tests.support.certificates import Authority
from tests.support.exporters import Controller


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def server(tmp_path, authority):
    """It wants a client certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.file)
    context.load_cert_chain(*authority.issue("server"))
    context.verify_mode = ssl.CERT_REQUIRED
    with Slurmrestd(tmp_path / "token") as started:
        started.socket = context.wrap_socket(started.socket, server_side=True)
        started.flags[0] = started.flags[0].replace("http://", "https://")
        threading.Thread(target=started.serve_forever, args=(0.02,), daemon=True).start()
        yield started
        started.shutdown()


def credentials(directory, trusted, issuer):
    certificate, key = issuer.issue("client")
    files = {"ca_file": trusted.file, "cert_file": certificate, "key_file": key}
    document = {"tls_config": files, "basic_auth": {"username": "gate", "password": "way"}}
    (directory / "client.yml").write_text(json.dumps(document, default=str))
    return f"--slurm.rest.http.config.file={directory}/client.yml"


@pytest.mark.parametrize("recording", [NEW, OLD])
def test_rpcs_and_role_over_tls(server, authority, tmp_path, recording):
    server.version = VERSIONS[recording]
    for name in ("diag", "ping"):
        server.answers[f"slurm/{name}"] = 200, recorded(recording, f"rest-{name}.json")
    flags = [*server.flags, credentials(tmp_path, authority, authority)]
    page = Controller("--scheduler=slurm", "--collect=jobs", "--once", *flags).poll()
    assert page.value("scheduler_user_rpcs_total", user="alice") == 14
    assert page.value("controller_active") == 1
    shown = {(h["Authorization"], h["X-SLURM-USER-TOKEN"]) for _, _, h in server.requests}
    assert shown == {("Basic Z2F0ZTp3YXk=", TOKEN)}


def test_token_is_not_sent_to_a_server_that_is_not_trusted(server, authority, tmp_path):
    for flags in ([], [credentials(tmp_path, Authority(tmp_path, "other"), authority)]):
        with pytest.raises(SourceError, match="CERTIFICATE_VERIFY_FAILED"):
            server.client(*flags).list_nodes()
    assert server.requests == []

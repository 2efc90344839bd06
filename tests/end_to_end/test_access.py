"""A real Prometheus as the client of a node that wants TLS, a certificate and a password."""

import json

import bcrypt

from rusage_exporter.demo.monitoring import query
from tests.support.certificates import Authority
from tests.support.exporters import eventually
from tests.support.service import Service

WEB = """\
tls_server_config:
  cert_file: server.crt
  key_file: server.key
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: ca.crt
  client_allowed_sans: [prometheus.example.org]
basic_auth_users:
  prom: {hash}
"""


def scrape_job(address, certificate="client", password="s3cret", scheme="https", **tls):
    identity = {"cert_file": f"{certificate}.crt", "key_file": f"{certificate}.key"}
    return {
        "scheme": scheme,
        "tls_config": {"ca_file": "ca.crt", **(identity if certificate else {}), **tls},
        **({"basic_auth": {"username": "prom", "password": password}} if password else {}),
        "static_configs": [{"targets": [address]}],
    }


def test_only_the_right_credentials_scrape(tmp_path, machine, children, cleanup):
    authority, foreign = Authority(tmp_path), Authority(tmp_path, "foreign-ca")
    authority.issue("server")
    authority.issue("client", "prometheus.example.org")
    authority.issue("other", "other.example.org")
    foreign.issue("foreign", "prometheus.example.org")
    # htpasswd writes $2y$.
    hashed = bcrypt.hashpw(b"s3cret", bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
    (tmp_path / "web.yml").write_text(WEB.format(hash=hashed))
    machine.slurm_job(1)
    text = f"web.config.file: {tmp_path}/web.yml\nlog.level: debug"
    node = cleanup.enter_context(Service(tmp_path, "node", *machine.flags, text=text))
    clients = {
        "right": {},
        "tls-1.2": {"max_version": "TLS12"},
        "wrong-password": {"password": "s3cret-not"},
        "no-password": {"password": None},
        "no-certificate": {"certificate": None},
        "other-name": {"certificate": "other"},
        "foreign-certificate": {"certificate": "foreign"},
        "plain": {"scheme": "http"},
        "trusts-the-next": {"ca_file": "foreign-ca.crt"},
    }
    jobs = [{"job_name": name, **scrape_job(node.address, **how)} for name, how in clients.items()]
    file = tmp_path / "prometheus.yml"
    file.write_text(json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}))
    arguments = ["prometheus", f"--config.file={file}", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = children.serve("prometheus", arguments, "/-/ready")

    def jobs_with(expression):
        return {labels["job"] for labels, _ in query(prometheus, expression)}

    eventually(lambda: jobs_with("count_over_time(up[1h]) > 1") == clients.keys())
    eventually(lambda: jobs_with("rusage_job_info") >= {"right", "tls-1.2"})
    assert jobs_with("max_over_time(up[1h]) == 1") == {"right", "tls-1.2"}
    refusals = 'rusage_source_errors_total{source="web", job="right"} > 0'
    reasons = {"handshake", "forbidden", "unauthorized"}
    eventually(lambda: {labels["reason"] for labels, _ in query(prometheus, refusals)} >= reasons)

    foreign.issue("server")
    eventually(lambda: jobs_with("up == 1") == {"trusts-the-next"})
    assert "s3cret" not in node.log
    assert hashed not in node.log

"""TLS and passwords on the server."""

import base64
import contextlib
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

import bcrypt
import pytest
import requests

from rusage_exporter.cli.main import main
from rusage_exporter.health import Source
from rusage_exporter.web import access
from rusage_exporter.web.client import Credentials
from rusage_exporter.web.server import Reply
from tests.support.certificates import Authority
from tests.support.exporters import eventually, get, serving

TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
MUTUAL = TLS + "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n"


def users(**words):
    hashes = {n: bcrypt.hashpw(w.encode(), bcrypt.gensalt(4)).decode() for n, w in words.items()}
    return "basic_auth_users:\n" + "".join(f"  {n}: {h}\n" for n, h in hashes.items())


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


class Site:
    def __init__(self, directory, cleanup):
        self.directory, self._cleanup = directory, cleanup
        self.authority = Authority(directory)
        self.authority.issue("server")
        self.file = directory / "web.yml"
        self.source = Source("web")

    def serve(self, text):
        self.file.write_text(text)
        self.watched = access.watch_file(str(self.file))
        routes = {"/metrics": lambda request: Reply(b"jobs\n")}
        options = {"policy": self.watched.get, "source": self.source, "timeout": 600}
        self.address = self._cleanup.enter_context(serving(routes, **options))

    def credentials(self, keys=""):
        (self.directory / "http.yml").write_text(f"tls_config: {{ca_file: ca.crt, {keys}}}")
        return Credentials.load(str(self.directory / "http.yml"))

    def get(self, keys="", certificate=None):
        if certificate:
            keys += f"cert_file: {certificate}.crt, key_file: {certificate}.key"
        with self.credentials(keys).session() as session:
            return session.get(f"https://{self.address}/metrics", timeout=60)

    def status(self, pair):
        return get(self.address, Authorization=basic(pair)).status_code

    def handshake(self, keys=""):
        with (
            socket.create_connection(self.address, 60) as plain,
            self.credentials(keys)
            .ssl_context()
            .wrap_socket(plain, server_hostname="localhost") as s,
        ):
            return s.getpeercert()["serialNumber"], s.cipher()[0]


@pytest.fixture
def site(tmp_path, cleanup):
    return Site(tmp_path, cleanup)


def test_tls_never_answers_in_plain(site):
    site.serve(TLS)
    assert site.get().text == "jobs\n"
    plain = get(site.address)
    assert (plain.status_code, "HTTPS" in plain.text, "jobs" in plain.text) == (400, True, False)


def test_client_certificates(site):
    site.authority.issue("prometheus", "prometheus.example.org")
    site.authority.issue("by-address", "2001:db8::1")
    site.authority.issue("other", "other.example.org")
    Authority(site.directory, "foreign").issue("stranger", "prometheus.example.org")
    site.serve(MUTUAL + "  client_allowed_sans: [prometheus.example.org, '2001:db8::1']")
    statuses = [site.get(certificate=n).status_code for n in ("prometheus", "by-address", "other")]
    assert statuses == [200, 200, 403]
    for certificate in (None, "stranger"):
        with pytest.raises(requests.RequestException):
            site.get(certificate=certificate)
    eventually(lambda: site.source.state().errors == {"forbidden": 1, "handshake": 2})


def test_optional_client_certificate(site):
    Authority(site.directory, "foreign").issue("stranger")
    site.serve(MUTUAL.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven"))
    assert site.get().ok
    with pytest.raises(requests.RequestException):
        site.get(certificate="stranger")


def test_versions_ciphers_and_headers(site):
    site.serve(
        TLS + "  cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]\n  max_version: TLS12\n"
        "http_server_config:\n  http2: false\n  headers: {X-Frame-Options: deny}"
    )
    assert site.handshake()[1] == "ECDHE-ECDSA-AES128-GCM-SHA256"
    assert site.get().headers["X-Frame-Options"] == "deny"
    with pytest.raises(ssl.SSLError):
        site.handshake("min_version: TLS13")


def test_a_new_certificate_is_taken_up_and_a_broken_one_is_not(site, caplog):
    site.serve(TLS)
    first = site.handshake()
    site.authority.issue("server")
    second = site.handshake()
    assert (second != first, site.watched.problem) == (True, None)

    certificate, key = site.authority.issue("next")
    certificate.replace(site.directory / "server.crt")
    assert (site.handshake(), site.handshake()) == (second, second)
    assert "key_file as its key" in site.watched.problem
    assert caplog.text.count("keeping the previous settings") == 1
    key.replace(site.directory / "server.key")
    assert (site.handshake() != second, site.watched.problem) == (True, None)


def test_an_open_connection_does_not_outlive_its_tls_settings(site):
    site.serve(TLS)
    context = site.credentials().ssl_context()
    with contextlib.closing(HTTPSConnection(*site.address, context=context)) as connection:
        connection.connect()
        site.file.write_text(MUTUAL)
        connection.request("GET", "/metrics")
        assert connection.getresponse().will_close


@pytest.mark.parametrize("text", ["", TLS, MUTUAL, "tls_server_config: ["])
def test_no_edit_turns_protection_off(site, text):
    site.authority.issue("client")
    site.serve(MUTUAL + users(prom="right"))
    site.file.write_text(text)
    assert get(site.address).status_code == 400
    assert site.get(certificate="client").status_code == 401
    assert site.watched.problem


def test_passwords(site, caplog):
    caplog.set_level("DEBUG", "rusage_exporter")
    site.serve(users(prom="s3cret:ü", long="x" * 72))
    refused = get(site.address, "/-/healthy")
    assert (refused.status_code, refused.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert (site.status("prom:s3cret:ü"), site.status("long:" + "x" * 100)) == (200, 200)
    for pair in ("prom:s3cret", "prom:", "prom", "nobody:s3cret:ü", "s3cret:\0", ":"):
        assert site.status(pair) == 401
    for header in (
        "Basic",
        "Basic !",
        "Basic é",
        basic("prom:s3cret:ü").replace("Basic", "Bearer"),
    ):
        assert get(site.address, "/s3cret?s3cret", Authorization=header).status_code == 401

    site.file.write_text(users(prom="new"))
    statuses = [site.status(pair) for pair in ("prom:new", "prom:s3cret:ü", "long:" + "x" * 72)]
    assert statuses == [200, 401, 401]
    assert "s3cret" not in caplog.text


def test_the_toolkits_kind_of_hash(site):
    site.serve(users(prom="right").replace("$2b$", "$2y$"))
    assert site.status("prom:right") == 200


def test_wrong_passwords_do_not_hold_up_a_known_one(site, monkeypatch):
    release, calls, checkpw = threading.Event(), [], bcrypt.checkpw

    def slow_for_guesses(password, hashed):
        calls.append(password)
        assert password == b"right" or release.wait(120)
        return checkpw(password, hashed)

    monkeypatch.setattr(bcrypt, "checkpw", slow_for_guesses)
    monkeypatch.setattr(access, "MAX_WAITING_PER_HOST", 3)
    site.serve(users(prom="right"))
    assert site.status("prom:right") == 200
    with ThreadPoolExecutor(8) as pool:
        guesses = [pool.submit(site.status, f"prom:{number}") for number in range(8)]
        try:
            eventually(lambda: sum(guess.done() for guess in guesses) == 5)
            assert site.status("prom:right") == 200
        finally:
            release.set()
    assert sorted(guess.result() for guess in guesses) == [401] * 3 + [429] * 5
    assert len(calls) == 4


def test_unfinished_handshakes_do_not_hold_up_a_scrape(site, cleanup):
    site.serve(TLS)
    for number in range(200):
        client = cleanup.enter_context(socket.create_connection(site.address, 60))
        client.sendall(b"\x16\x03\x01"[: number % 4])
    assert site.get().ok


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tls_server_config:\n  cert_file: server.crt", "web.yml:2: cert_file: needs key_file"),
        ("tls_server_config:\n  key_file: server.key", "web.yml:2: key_file: needs cert_file"),
        ("tls_server_config:\n  min_version: TLS13", "needs cert_file and key_file"),
        ("tls_server_config:", "needs cert_file and key_file"),
        ("tls_config: {}", "did you mean tls_server_config?"),
        (TLS.replace("server.key", "gone.key"), "gone.key: No such file"),
        (TLS + "  cert: text", "give cert or cert_file, not both"),
        (TLS + "  client_ca_file: ca.crt", "web.yml:4: client_ca_file: needs client_auth_type"),
        (TLS + "  client_allowed_sans: [a]", "needs client_auth_type"),
        (MUTUAL + "  client_allowed_sans: []", "needs a name"),
        (TLS + "  client_auth_type: RequireAndVerifyClientCert", "needs client_ca_file"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "expected one of NoClientCert"),
        (TLS + "  curve_preferences: [X25519]", "curve_preferences is not supported"),
        (TLS + "  cipher_suites: [RC4]", "expected one of TLS_"),
        (TLS + "  min_version: TLS13\n  max_version: TLS12", "is below min_version"),
        ("rate_limit: {burst: 1}", "rate_limit is not supported"),
        ("http_server_config: {headers: {Set-Cookie: a}}", "unknown key 'Set-Cookie'"),
        ('http_server_config: {headers: {X-XSS-Protection: "1\\nA: b"}}', "one line of ASCII"),
        ("basic_auth_users: {prom: s3cret}", "prom: expected a bcrypt hash"),
        ("basic_auth_users: {prom:s3cret}", "with a space after the colon"),
        ("basic_auth_users: {prom s3cret}", "with a space after the colon"),
        ("tls_server_config: {key s3cret}", "unknown key without a value"),
        ("basic_auth_users:\n  prom:s3cret", "expected 'key: value' lines"),
    ],
)
def test_a_bad_file_stops_the_start(site, capsys, text, message):
    site.file.write_text(text)
    assert main(["node", "--once", f"--web.config.file={site.file}"]) == 2
    printed = capsys.readouterr().err
    assert message in printed
    assert "s3cret" not in printed


def test_without_bcrypt_only_passwords_are_refused(site, monkeypatch):
    text = users(prom="right")
    monkeypatch.setitem(sys.modules, "bcrypt", None)
    with pytest.raises(ValueError, match=r"pip install 'rusage-exporter\[auth\]'"):
        site.serve(text)
    site.serve(TLS)
    assert site.get().ok

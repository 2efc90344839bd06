"""Credentials, against the standard library's server."""

import asyncio
import base64
import http.server
import ssl
import threading

import pytest
import requests

from rusage_exporter.web.client import Credentials
from tests.support.certificates import Authority


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write(self.headers.get("Authorization", "nobody").encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def serve(authority):
    servers = []

    def start(*identities, wants_certificate=False):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue("server", *identities))
        if wants_certificate:
            context.load_verify_locations(authority.file)
            context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"https://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "http.yml").write_text(text)
        return Credentials.load(str(tmp_path / "http.yml"))

    return write_and_load


def get(credentials, url):
    with credentials.session() as session:
        return session.get(url, timeout=30)


def test_no_file_is_plain_and_trusts_only_the_system(serve):
    credentials = Credentials.load(None)
    assert (credentials.scheme, credentials.headers()) == ("http", {})
    with pytest.raises(requests.exceptions.SSLError):
        get(credentials, serve())


def test_a_certificate_and_a_password_are_presented(serve, load, authority):
    url = serve(wants_certificate=True)
    with pytest.raises(requests.RequestException):
        get(load("tls_config: {ca_file: ca.crt}"), url)
    authority.issue("client")
    credentials = load(
        "tls_config: {ca_file: ca.crt, cert_file: client.crt, key_file: client.key}\n"
        "basic_auth: {username: prom, password: ' no:ü '}"
    )
    assert credentials.scheme == "https"
    assert base64.b64decode(get(credentials, url).text[6:]).decode() == "prom: no:ü "
    assert len(credentials.ssl_context().get_ca_certs()) == 1


def test_pem_may_stand_in_the_file(serve, load, authority):
    files = zip(("ca", "cert", "key"), (authority.file, *authority.issue("client")))
    text = ", ".join(f'{key}: "{path.read_text()!r}"'.replace("'", "") for key, path in files)
    assert get(load(f"tls_config: {{{text}}}"), serve(wants_certificate=True)).ok


def test_the_name_is_checked_unless_told_otherwise(serve, load):
    url = serve("node.example.org")
    with pytest.raises(requests.exceptions.SSLError):
        get(load("tls_config: {ca_file: ca.crt}"), url)
    assert get(load("tls_config: {insecure_skip_verify: true}"), url).ok
    credentials = load("tls_config: {ca_file: ca.crt, server_name: node.example.org}")
    assert get(credentials, url).ok

    async def connect():
        port = int(url.rpartition(":")[2])
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=credentials.ssl_context())
        writer.close()
        return writer.get_extra_info("ssl_object").server_hostname

    assert asyncio.run(connect()) == "node.example.org"


def test_proxies_are_ignored_and_redirects_not_followed(serve, load, monkeypatch):
    url = serve()
    monkeypatch.setenv("https_proxy", serve().replace("https", "http"))
    monkeypatch.setenv("no_proxy", "")
    assert get(load("tls_config: {ca_file: ca.crt}"), f"{url}/moved").status_code == 302


def test_a_secret_is_read_again_and_a_bad_one_keeps_the_last(load, tmp_path, caplog):
    token = tmp_path / "token"
    token.write_text("\ufeffone\r\n")
    credentials = load("authorization: {credentials_file: token}")
    assert credentials.headers() == {"Authorization": "Bearer one"}
    token.write_text("two")
    assert credentials.headers() == {"Authorization": "Bearer two"}
    token.write_text("s3cret\nand more")
    assert credentials.headers() == {"Authorization": "Bearer two"}
    assert "as one line" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tls_config: {cert_file: ca.crt}", ":1: cert_file: needs key_file"),
        ("tls_config:\n  ca_file: nowhere", ":2: ca_file: .*nowhere: No such file"),
        ("tls_config: {ca_file: http.yml}", "holds no certificate"),
        ("tls_config: {cert_file: ca.crt, key: s3cret}", "not a certificate in PEM with key"),
        ("tls_config: {cert_file: ca.crt, key_file: '-----s3cret'}", "not its content"),
        ("tls_config: {min_version: TLS10}", "expected one of TLS12, TLS13"),
        ("tls_config: {server_name: .a}", "expected a host name"),
        ("tls_confg: {}", "did you mean tls_config"),
        ("proxy_url: http://a:s3cret@b", "proxy_url is not supported"),
        ("follow_redirects: true", "only false"),
        ("basic_auth: {password: s3cret}", "needs a username"),
        ("basic_auth: {username: a, password:s3cret}", "did you mean password"),
        ("basic_auth: {username: a, password s3cret}", "did you mean password"),
        ("basic_auth: {password s3cret username: a}", "unknown key 'password...'"),
        ("basic_auth: {username: a, password: with,s3cret}", "unknown key without a value"),
        ("basic_auth: {username: a, password: s3cret, password_file: b}", "not both"),
        ("basic_auth:\n  password: *s3cret", ":2: .*needs quotes"),
        ("basic_auth:\n  password: !s3cret", ":2: .*needs quotes"),
        ('basic_auth:\n  password: "s3cret', "not valid YAML"),
        ("basic_auth: {username: a}\nbearer_token: s3cret", "only one of"),
        ("authorization: {type: Basic, credentials: s3cret}", "use basic_auth"),
    ],
)
def test_a_bad_file_is_explained_without_its_secrets(load, authority, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        load(text)
    assert "s3cret" not in str(caught.value)

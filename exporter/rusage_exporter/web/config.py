"""--web.config.file, in the format of Prometheus's exporter-toolkit."""

from __future__ import annotations

import contextlib
import ipaddress
import re
import ssl
from functools import partial

from rusage_exporter import yaml_file
from rusage_exporter.web import tls
from rusage_exporter.web.policy import Policy
from rusage_exporter.web.watched import Watch, Watched
from rusage_exporter.yaml_file import Value

_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users")
_TLS_KEYS = (
    *("cert", "cert_file", "key", "key_file", "client_ca", "client_ca_file"),
    *("client_auth_type", "client_allowed_sans", "min_version", "max_version"),
    *("cipher_suites", "prefer_server_cipher_suites"),
)
# Go's other two types take a certificate without checking it, which Python's ssl cannot do.
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
# Go's names for the suites that it holds to be secure, to OpenSSL's.
_CIPHERS = {
    f"TLS_ECDHE_{key}_WITH_{go}": f"ECDHE-{key}-{openssl}"
    for key in ("ECDSA", "RSA")
    for go, openssl in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        ("AES_128_CBC_SHA", "AES128-SHA"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
    )
}
# As in Go, these may be listed and are always on.
_TLS13_CIPHERS = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
)
_HEADERS = {
    "Content-Security-Policy": (),
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
}
_SAN_KINDS = ("DNS", "IP Address", "email", "URI")


def watch_file(path: str) -> Watched[Policy]:
    """Raises ValueError with a message for the user."""
    return Watched(partial(_read, path))


def _read(path: str, watch: Watch, previous: Policy | None) -> Policy:
    keys = yaml_file.read(watch(path)).mapping(_KEYS, unsupported=("rate_limit",))
    policy = Policy()
    if "tls_server_config" in keys:
        policy = _tls_policy(keys["tls_server_config"], watch)
    if "http_server_config" in keys:
        policy = policy._replace(headers=_headers(keys["http_server_config"]))
    if "basic_auth_users" in keys and any(keys["basic_auth_users"].entries()):
        # Imported here, since bcrypt is an extra.
        from rusage_exporter.web.passwords import Passwords

        known = previous.passwords if previous else None
        policy = policy._replace(passwords=Passwords(keys["basic_auth_users"], known))
    # A file that is caught half written must not open the door.
    if previous is not None and (lost := _protections(previous) - _protections(policy)):
        raise ValueError(f"{path}: turning off {min(lost)} takes a SIGHUP or a restart")
    return policy


def _protections(policy: Policy) -> set[str]:
    present = {
        "TLS": policy.context,
        "client certificates": policy.context and policy.context.verify_mode == ssl.CERT_REQUIRED,
        "client_allowed_sans": policy.allows_peer,
        "passwords": policy.passwords,
    }
    return {name for name, is_on in present.items() if is_on}


def _tls_policy(section: Value, watch: Watch) -> Policy:
    keys = section.mapping(_TLS_KEYS, unsupported=("curve_preferences",))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not tls.load_identity(context, keys, watch):
        raise section.error("needs cert_file and key_file")
    tls.limit_versions(context, keys)
    _choose_ciphers(context, keys)
    if "client_auth_type" in keys:
        context.verify_mode = _CLIENT_AUTH[keys["client_auth_type"].choice(_CLIENT_AUTH)]
    verifies = context.verify_mode != ssl.CERT_NONE
    has_authority = tls.load_authority(context, keys, "client_ca", watch)
    if verifies and not has_authority:
        raise keys["client_auth_type"].error("needs client_ca_file")
    for key in ("client_ca", "client_ca_file", "client_allowed_sans"):
        if key in keys and not verifies:
            raise keys[key].error("needs client_auth_type: RequireAndVerifyClientCert")
    if "client_allowed_sans" not in keys:
        return Policy(context)
    names = {_canonical(item.text()) for item in keys["client_allowed_sans"].items()}
    if not names:
        raise keys["client_allowed_sans"].error("needs a name, or no client could connect")
    return Policy(context, partial(_has_name, names))


def _choose_ciphers(context: ssl.SSLContext, keys: tls.Keys) -> None:
    preference = keys.get("prefer_server_cipher_suites")
    if preference is not None and not preference.boolean():
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    items = keys["cipher_suites"].items() if "cipher_suites" in keys else []
    chosen = [item.choice([*_CIPHERS, *_TLS13_CIPHERS]) for item in items]
    if older := [_CIPHERS[name] for name in chosen if name in _CIPHERS]:
        try:
            context.set_ciphers(":".join(older))
        except ssl.SSLError:
            raise keys["cipher_suites"].error("this system's OpenSSL has none of them") from None
    elif chosen:
        # No suite of TLS 1.2 is allowed.
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _has_name(allowed: set[str], connection: ssl.SSLSocket) -> bool:
    names = (connection.getpeercert() or {}).get("subjectAltName", ())
    return any(name[0] in _SAN_KINDS and _canonical(str(name[1])) in allowed for name in names)


def _canonical(name: str) -> str:
    """An IPv6 address has many spellings."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(name.strip()))
    return name.strip()


def _headers(section: Value) -> tuple[tuple[str, str], ...]:
    keys = section.mapping(("http2", "headers"))
    if "http2" in keys:
        # Every client that would use HTTP/2 also speaks HTTP/1.1.
        keys["http2"].boolean()
    headers = []
    for name, value in (keys["headers"].mapping(_HEADERS) if "headers" in keys else {}).items():
        if value.content and (text := value.text().strip()):
            if not re.fullmatch(r"[ -~]+", text):
                raise value.error("expected one line of ASCII")
            headers.append((name, value.choice(_HEADERS[name]) if _HEADERS[name] else text))
    return tuple(headers)

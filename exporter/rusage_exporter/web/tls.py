"""The TLS settings that servers and clients share. Only Python's ssl module speaks TLS here."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from typing import NoReturn

from rusage_exporter.config.yaml_file import Value
from rusage_exporter.web.watched import Watch

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# ssl names it from Python 3.10.
_PARTIAL_CHAIN = 0x80000

Keys = Mapping[str, Value]


def text_or_file(keys: Keys, name: str, file_key: str = "") -> tuple[Value | None, Value | None]:
    """Most settings can stand in the file itself or in one that it names, but not in both."""
    file_key = file_key or f"{name}_file"
    if name in keys and file_key in keys:
        raise keys[file_key].error(f"give {name} or {file_key}, not both")
    return keys.get(name), keys.get(file_key)


def limit_versions(context: ssl.SSLContext, keys: Keys) -> None:
    lowest, highest = (
        _VERSIONS[keys[key].choice(_VERSIONS) if key in keys else default]
        for key, default in (("min_version", "TLS12"), ("max_version", "TLS13"))
    )
    if highest < lowest:
        raise keys["max_version"].error("is below min_version")
    context.minimum_version, context.maximum_version = lowest, highest


def load_authority(context: ssl.SSLContext, keys: Keys, name: str, watch: Watch) -> bool:
    """False if the keys name none."""
    with _pem(keys, name, watch) as found:
        if found is None:
            return False
        value, path = found
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise value.error(f"holds no certificate in PEM ({_reason(error)})") from None
        # As in Go, an intermediate authority can be trusted without its root.
        context.verify_flags |= _PARTIAL_CHAIN
        return True


def load_identity(context: ssl.SSLContext, keys: Keys, watch: Watch) -> bool:
    """Loads the certificate and its key. False if the keys name neither."""
    with _pem(keys, "cert", watch) as certificate, _pem(keys, "key", watch) as key:
        if certificate is None or key is None:
            half = certificate or key
            if half is not None:
                raise half[0].error(f"needs {'key' if certificate else 'cert'}_file beside it")
            return False
        key_value = key[0]

        # Without this, OpenSSL would ask on the terminal.
        def refuse_passphrase() -> NoReturn:
            raise key_value.error("the key has a passphrase, which is not supported")

        try:
            context.load_cert_chain(certificate[1], key[1], refuse_passphrase)
        except OSError as error:
            cause = f"not a certificate in PEM with {key_value.name} as its key ({_reason(error)})"
            raise certificate[0].error(cause) from None
        return True


@contextlib.contextmanager
def _pem(keys: Keys, name: str, watch: Watch) -> Iterator[tuple[Value, str] | None]:
    """OpenSSL wants a path, so text gets a file that lives only in memory."""
    text, file = text_or_file(keys, name)
    if text is not None:
        try:
            memory = open(os.memfd_create(name), "wb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise text.error(_reason(error)) from error
        with memory:
            memory.write(text.text().encode(errors="replace"))
            yield text, f"/proc/self/fd/{memory.fileno()}"
    elif file is not None:
        read_named_file(file, watch, max_bytes=0)
        yield file, file.path()
    else:
        yield None


def read_named_file(value: Value, watch: Watch, max_bytes: int) -> bytes:
    path = value.path()
    if "\n" in path or "-----" in path:
        raise value.error("expected a file's path, not its content")
    try:
        with open(watch(path), "rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        raise value.error(f"{path}: {error.strerror}") from error


def _reason(error: OSError) -> str:
    return re.sub(r"^\[.*?\] | \(_ssl\.c:\d+\)$", "", error.strerror or str(error))

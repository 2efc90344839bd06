"""The token that slurmrestd is shown. No message here quotes it, or the file that holds it."""

from __future__ import annotations

import base64
import json
import re
import time

from rusage_exporter.health import SourceError

_MOST_BYTES = 2**16
# requests would quote a header value that it cannot send, so nothing but a JWT gets that far.
_CONTENT = re.compile(rb"(?:export +)?(?:SLURM_JWT=)?([\w=-]+\.[\w=-]+\.[\w=-]+)")


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES)
    except OSError as error:
        raise SourceError.from_os_error(error, path) from error
    match = _CONTENT.fullmatch(content.strip())
    if match is None:
        raise SourceError("unauthorized", f"{path} holds no token as `scontrol token` prints it")
    return match[1].decode()


def has_expired(token: str) -> bool:
    """By the token's own word. It only explains a refusal, since clocks may differ."""
    try:
        payload = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return bool(payload["exp"] <= time.time())
    except (ValueError, KeyError, TypeError):
        return False

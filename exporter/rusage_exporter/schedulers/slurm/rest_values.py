"""The forms that values take in slurmrestd's JSON, which differ by field and version."""

from __future__ import annotations

import json

from rusage_exporter.text import valid_text

# Slurm's "no value" and "unlimited" are the two highest numbers of 32 or 64 bits.
_NO_VALUE_32 = (2**32 - 2, 2**32 - 1)
_MOST = 2**62


def _unwrap(fields: dict[str, object]) -> object:
    if "set" in fields and ("infinite" in fields or "number" in fields):
        return fields.get("number") if fields["set"] and not fields.get("infinite") else None
    return fields


# It gives every number in its plain form.
DECODER = json.JSONDecoder(object_hook=_unwrap, strict=False)


def at(record: object, *path: str) -> object:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def number(record: object, *path: str) -> int | None:
    value = at(record, *path)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise ValueError(f"{'.'.join(path)} is no number")
    return int(value) if 0 <= value < _MOST and value not in _NO_VALUE_32 else None


def number_if_any(record: object, *path: str) -> int | None:
    """For a field that a record can do without."""
    try:
        return number(record, *path)
    except ValueError:
        return None


def digits_if_any(record: object, *path: str) -> str:
    value = number_if_any(record, *path)
    return "" if value is None else str(value)


def text_if_any(record: object, *path: str) -> str:
    value = at(record, *path)
    return valid_text(value) if isinstance(value, str) else ""


def digits(record: object, *path: str) -> str:
    """A number as a command prints it: empty when there is none."""
    value = number(record, *path)
    return "" if value is None else str(value)


def text(record: object, *path: str) -> str:
    value = at(record, *path)
    if value is not None and not isinstance(value, str):
        raise ValueError(f"{'.'.join(path)} is no text")
    # JSON can spell half a surrogate pair, which no page could be encoded with.
    return valid_text(value or "")


def items(record: object, *path: str) -> list[object]:
    value = at(record, *path)
    if value is not None and not isinstance(value, list):
        raise ValueError(f"{'.'.join(path)} is no list")
    return value or []


def words(record: object, *path: str) -> list[str]:
    """A state and its flags: one word in older versions, and a list in newer ones."""
    value = at(record, *path)
    listed = value if isinstance(value, list) else [value]
    return [word.upper() for word in listed if isinstance(word, str)]

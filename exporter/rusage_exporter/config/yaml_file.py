"""Reads a YAML file that a person wrote, within limits, and says where each value stands.

Values stay the text that was typed, so YAML's own guesses (`no` as false, `1:30` as 90) never
apply. No message from here quotes a value, since some of these files hold secrets.
"""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple, Union

import yaml

from rusage_exporter.errors import UsageError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
# Counted as if each alias were written out, which is how a small file can become a huge one.
MAX_ALIASED_VALUES = 10_000

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_Content = Union[None, str, "list[Value]", "tuple[tuple[Value, Value], ...]"]


class YamlError(UsageError):
    """Its message names the file, the line and the cause."""


class Value(NamedTuple):
    """A scalar, a list or a mapping, or nothing. Each method raises YamlError for another kind."""

    file: str
    line: int
    content: _Content
    # The key that it stands under.
    name: str = ""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.content, tuple)

    def error(self, cause: str) -> YamlError:
        return YamlError(": ".join(filter(None, (self.where, self.name, cause))))

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.error("needs a value" if self.content is None else "takes one value")
        return self.content

    def boolean(self) -> bool:
        return _BOOLEANS[self.choice(_BOOLEANS)]

    def choice(self, choices: Collection[str]) -> str:
        """The choice as it is spelled in `choices`, whatever its letter case in the file."""
        typed = self.text().strip().lower()
        for choice in choices:
            if choice.lower() == typed:
                return choice
        raise self.error(f"expected one of {', '.join(choices)}")

    def path(self) -> str:
        """A relative one starts at the file's own directory."""
        text = self.text().strip()
        if not text or "\0" in text:
            raise self.error("expected a path")
        return os.path.join(os.path.dirname(self.file), text)

    def items(self) -> list[Value]:
        """A list's items. A single value stands for a list of one."""
        if isinstance(self.content, list):
            return [item._replace(name=self.name) for item in self.content]
        return [] if self.content is None else [self]

    def entries(self) -> Iterator[tuple[str, Value]]:
        """A mapping's keys as they were typed. Each value has its key's line."""
        if not isinstance(self.content, tuple):
            if self.content is None:
                return
            raise self.error("expected 'key: value' lines")
        own: dict[str, Value] = {}
        for key, value in self.content:
            if not isinstance(key.content, str):
                raise key.error("expected a key")
            name = key.content.strip()
            if name in own:
                raise key.error(f"{_shown(name)} is set twice")
            own[name] = value._replace(line=key.line, name=_shown(name))
        if "<<" in own:
            for source in own.pop("<<").items():
                own = {**dict(source.entries()), **own}
        yield from own.items()

    def mapping(
        self, known: Collection[str], unsupported: Collection[str] = ()
    ) -> dict[str, Value]:
        """The values by their keys' spelling in `known`. Any other key is refused."""
        spellings = {name.lower(): name for name in known}
        found: dict[str, Value] = {}
        for typed, value in self.entries():
            key = spellings.get(typed.lower())
            if key is None:
                if typed.lower() in unsupported:
                    cause = f"{typed} is not supported"
                elif value.content is None:
                    # In braces, what follows a comma in a secret becomes such a key.
                    cause = f"unknown key without a value; {_nearest(_shown(typed), known)}"
                else:
                    cause = unknown_key(typed, known)
                raise YamlError(f"{value.where}: {cause}")
            if key in found:
                raise YamlError(f"{value.where}: {key} is set twice")
            found[key] = value
        return found


def unknown_key(key: str, known: Collection[str]) -> str:
    return f"unknown key {_shown(key)!r}; {_nearest(re.split('[:=]', key)[0], known)}"


def _nearest(key: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(key[:80].lower(), known, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]}?" if nearest else f"expected one of {', '.join(known)}"


def _shown(key: str) -> str:
    """`{password:secret}` and `{password secret}` are each all one key."""
    return re.sub(r"(?s)[:=\s].*", "...", key)[:80]


def read(path: str) -> Value:
    """The file's one document. Raises YamlError."""
    try:
        with open(path, "rb") as file:
            return parse(file.read(MAX_BYTES + 1), path)
    except OSError as error:
        raise YamlError(f"{path}: {error.strerror}") from error


def parse(content: bytes, path: str) -> Value:
    if len(content) > MAX_BYTES:
        raise YamlError(f"{path}: larger than {MAX_BYTES} bytes")
    try:
        events = yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Composer(path, events).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r" '!.*", "", error.problem or "")
        problem += _advice(content.splitlines()[:line])
        # The library's own error quotes the line.
        raise YamlError(f"{path}:{line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise YamlError(f"{path}:{line}: not valid YAML: {error.reason}; save as UTF-8") from None
    except (UnicodeError, OverflowError):
        raise YamlError(f"{path}: not valid YAML: an escape names no character") from None


def _advice(lines_so_far: list[bytes]) -> str:
    """For causes that the parser's own words hide."""
    for number, line in enumerate(lines_so_far, 1):
        if ":\N{NO-BREAK SPACE}".encode() in line:
            return f"; line {number} has a no-break space after its colon"
    last = lines_so_far[-1] if lines_so_far else b""
    if last.startswith(b"```"):
        return "; remove the lines with ```"
    return "; indent with spaces, not tabs" if b"\t" in last else ""


class _Size(NamedTuple):
    values: int
    depth: int


class _Composer:
    """Works on the parser's events, so that it can refuse before the rest has been parsed."""

    def __init__(self, path: str, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str | None, tuple[Value, _Size]] = {}
        self._aliased_values = 0

    def document(self) -> Value:
        found = Value(self._path, 1, None)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value, _ = self._compose(event, 1)
                if value.content is not None:
                    if found.content is not None:
                        raise value.error("a second YAML document; remove the '---' before it")
                    found = value
        return found

    def _compose(self, event: yaml.NodeEvent, depth: int) -> tuple[Value, _Size]:
        value = Value(self._path, event.start_mark.line + 1 if event.start_mark else 1, None)
        size = _Size(1, 0)
        if depth > MAX_DEPTH:
            raise value.error(f"nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            return self._resolve(event, value, depth)
        tag = getattr(event, "tag", None)
        if tag is not None and not tag.startswith("tag:yaml.org,2002:"):
            raise value.error("a value that starts with ! needs quotes")
        if isinstance(event, yaml.ScalarEvent):
            if event.style or tag or event.value not in _NULLS:
                value = value._replace(content=event.value)
            # A long text weighs as much as many short ones.
            size = _Size(1 + len(event.value) // 1024, 0)
        else:
            items = []
            while isinstance(inner := next(self._events), yaml.NodeEvent):
                item, inside = self._compose(inner, depth + 1)
                items.append(item)
                size = _Size(size.values + inside.values, max(size.depth, inside.depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = value._replace(
                content=items if is_list else tuple(zip(items[::2], items[1::2]))
            )
        if event.anchor is not None:
            self._anchors[event.anchor] = value, size
        return value, size

    def _resolve(self, alias: yaml.AliasEvent, place: Value, depth: int) -> tuple[Value, _Size]:
        if alias.anchor not in self._anchors:
            raise place.error("an alias without an anchor; a value that starts with * needs quotes")
        value, size = self._anchors[alias.anchor]
        self._aliased_values += size.values
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise place.error(f"aliases stand for more than {MAX_ALIASED_VALUES} values")
        if depth + size.depth > MAX_DEPTH:
            raise place.error(f"nested more than {MAX_DEPTH} deep")
        return value, size

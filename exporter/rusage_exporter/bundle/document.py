"""Changes values in a shipped YAML file, and leaves its comments and layout alone."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Callable, Mapping

import yaml


def entries(node: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in node.value}


def at(node: yaml.Node, *steps: str | int) -> yaml.Node:
    for step in steps:
        node = node.value[step] if isinstance(step, int) else entries(node)[step]
    return node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Lists are indented under their key, as in the shipped files."""
        super().increase_indent(flow, False)


def dump(data: object) -> str:
    text: str = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
    return text


class Document:
    def __init__(self, text: str) -> None:
        self._text = text
        (root,) = yaml.compose_all(text, yaml.SafeLoader)
        self.root: yaml.Node = root
        # By where they start, so that a value which aliases share is changed once.
        self._edits: dict[int, tuple[int, str]] = {}

    def __str__(self) -> str:
        text = self._text
        for start, (end, replacement) in sorted(self._edits.items(), reverse=True):
            text = text[:start] + replacement + text[end:]
        return text

    def set(self, scalar: yaml.Node, value: str) -> None:
        if value != scalar.value:
            start, end = self._start(scalar), self._end(scalar)
            self._edits[start] = end, json.dumps(value, ensure_ascii=False)

    def change(self, scalar: yaml.Node, edit: Callable[[str], str]) -> None:
        """A block stays a block, so `edit` must not mind its indentation or add lines."""
        if getattr(scalar, "style", None) in ("|", ">"):
            start, end = self._text.index("\n", self._start(scalar)), self._end(scalar)
            self._edits[start] = end, edit(self._text[start:end])
        else:
            self.set(scalar, edit(scalar.value))

    def replace(self, mapping: yaml.Node, key: str, new: Mapping[str, object]) -> None:
        """Puts any number of entries in the place of one, in a block mapping."""
        name, value = next(pair for pair in mapping.value if pair[0].value == key)
        block = textwrap.indent(dump(dict(new)), " " * name.start_mark.column)
        self._edits[name.start_mark.index] = self._end(value), block.strip(" \n")

    def prepend(self, sequence: yaml.Node, item: object) -> None:
        """To a block sequence, above the comments on its first item."""
        lines = self._text[: sequence.start_mark.index].split("\n")[:-1]
        while lines[-1].lstrip().startswith("#"):
            lines.pop()
        start = len("\n".join(lines)) + 1
        self._edits[start] = start, textwrap.indent(dump([item]), " " * sequence.start_mark.column)

    def _start(self, node: yaml.Node) -> int:
        """After its anchor, which must stay."""
        start: int = node.start_mark.index
        if self._text[start] == "&":
            return len(self._text) - len(self._text[start:].split(None, 1)[1])
        return start

    def _end(self, node: yaml.Node) -> int:
        """The library's end of a block takes in the blank lines and comments after it."""
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            last = node.value[-1]
            return self._end(last[1] if isinstance(node, yaml.MappingNode) else last)
        return len(self._text[: node.end_mark.index].rstrip())

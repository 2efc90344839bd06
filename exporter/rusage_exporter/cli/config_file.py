"""Reads the YAML configuration file.

Values are taken as the text that was typed and go through the flags' parsers, so YAML's own
guesses (`no` as false, `1:30` as 90) never apply.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping

import yaml

from rusage_exporter.cli.errors import UsageError
from rusage_exporter.cli.options import BY_COMMAND, Option

_MOST_BYTES = 4 * 2**20
_NULL = "tag:yaml.org,2002:null"


def read(path: str, command: str) -> dict[str, list[tuple[str, str]]]:
    """Each flag's name to its values, each with the place where it stands."""
    options = {option.flag: option for option in BY_COMMAND[command]}
    found: dict[str, list[tuple[str, str]]] = {}
    for key, where, node in _entries(path, _compose(path), "", options):
        if key not in options:
            raise UsageError(f"{where}: {_explain_unknown(key, command)}")
        if key in found:
            raise UsageError(f"{where}: {key} is set twice")
        found[key] = _texts(path, where, options[key], node)
    return found


def _compose(path: str) -> yaml.Node | None:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise UsageError(f"{path}: larger than {_MOST_BYTES} bytes")
        document: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}:{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    return document


def _place(path: str, node: yaml.Node) -> str:
    return f"{path}:{node.start_mark.line + 1}"


def _entries(
    path: str, node: yaml.Node | None, prefix: str, options: Mapping[str, Option]
) -> Iterator[tuple[str, str, yaml.Node]]:
    """`web.listen-address: x` and `web: {listen-address: x}` are the same."""
    if node is None or node.tag == _NULL:
        return
    if not isinstance(node, yaml.MappingNode):
        raise UsageError(f"{_place(path, node)}: expected 'key: value' lines")
    for key_node, value in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise UsageError(f"{_place(path, key_node)}: expected a key")
        key = prefix + key_node.value
        if isinstance(value, yaml.MappingNode) and any(f.startswith(f"{key}.") for f in options):
            yield from _entries(path, value, f"{key}.", options)
        else:
            yield key, _place(path, key_node), value


def _texts(path: str, where: str, option: Option, node: yaml.Node) -> list[tuple[str, str]]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(item, yaml.ScalarNode) and item.tag != _NULL for item in items):
        raise UsageError(f"{where}: {option.flag} needs a value: {option.metavar or 'true'}")
    texts = [(item.value.strip(), f"{_place(path, item)}: {option.flag}") for item in items]
    if option.repeatable or not isinstance(node, yaml.SequenceNode):
        return texts
    if option.metavar != "LIST":
        raise UsageError(f"{where}: {option.flag} takes one value, not a list")
    return [(",".join(text for text, _ in texts), f"{where}: {option.flag}")]


def _explain_unknown(key: str, command: str) -> str:
    flags = {name: [option.flag for option in options] for name, options in BY_COMMAND.items()}
    for other, known in flags.items():
        if key in known:
            return f"{key} is a key of '{other}', not of '{command}'"
    nearest = difflib.get_close_matches(key.lower(), flags[command], n=1, cutoff=0.5)
    return f"unknown key {key!r}" + (f"; did you mean {nearest[0]}?" if nearest else "")

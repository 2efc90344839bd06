"""Reads the configuration file, whose values go through the flags' parsers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rusage_exporter import yaml_file
from rusage_exporter.cli.errors import UsageError
from rusage_exporter.cli.options import BY_COMMAND, Option
from rusage_exporter.yaml_file import Value, YamlError


def read(path: str, command: str) -> dict[str, list[tuple[str, str]]]:
    """Each flag's name to its values, each with the place where it stands."""
    options = {option.flag: option for option in BY_COMMAND[command]}
    found: dict[str, list[tuple[str, str]]] = {}
    try:
        for typed, value in _entries(yaml_file.read(path), "", options):
            key = typed.lower()
            if key not in options:
                raise UsageError(f"{value.where}: {_explain_unknown(typed, command)}")
            if key in found:
                raise UsageError(f"{value.where}: {key} is set twice")
            found[key] = _texts(options[key], value)
    except YamlError as error:
        raise UsageError(str(error)) from error
    return found


def _entries(
    mapping: Value, prefix: str, options: Mapping[str, Option]
) -> Iterator[tuple[str, Value]]:
    """`web.listen-address: x` and `web: {listen-address: x}` are the same."""
    for name, value in mapping.entries():
        key = prefix + name
        is_section = any(flag.startswith(f"{key.lower()}.") for flag in options)
        # All of a section's lines may be commented out.
        is_empty = value.content is None and key.lower() not in options
        if is_section and (value.is_mapping or is_empty):
            yield from _entries(value, f"{key}.", options)
        else:
            yield key, value


def _texts(option: Option, value: Value) -> list[tuple[str, str]]:
    items = value.items() if value.is_list else [value]
    if not all(isinstance(item.content, str) for item in items):
        raise UsageError(f"{value.where}: {option.flag} needs a value: {option.metavar or 'true'}")
    texts = [(item.text().strip(), f"{item.where}: {option.flag}") for item in items]
    if option.repeatable or not value.is_list:
        return texts
    if option.metavar != "LIST":
        raise UsageError(f"{value.where}: {option.flag} takes one value, not a list")
    return [(",".join(text for text, _ in texts), f"{value.where}: {option.flag}")]


def _explain_unknown(key: str, command: str) -> str:
    flags = {name: [option.flag for option in options] for name, options in BY_COMMAND.items()}
    for other, known in flags.items():
        if key.lower() in known:
            return f"{key} is a key of '{other}', not of '{command}'"
    return yaml_file.unknown_key(key, flags[command])

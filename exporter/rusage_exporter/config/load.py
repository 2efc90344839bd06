"""Makes Settings from defaults, the configuration file and flags. The later of these wins."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from rusage_exporter import schedulers
from rusage_exporter.config import values
from rusage_exporter.config.flags import BOTH, Flag
from rusage_exporter.config.settings import FLAGS, Settings, flags_of
from rusage_exporter.errors import UsageError

if TYPE_CHECKING:
    from rusage_exporter.config.yaml_file import Value
    from rusage_exporter.web.server import Policy
    from rusage_exporter.web.watched import Watched

# Values as they were typed, each with the place where it stands.
_Texts = list[tuple[str, str]]


class Configuration(NamedTuple):
    settings: Settings
    web: Watched[Policy] | None
    # http or https, by each client file. All else in those files is taken up as it changes.
    client_schemes: tuple[str, ...]


def describe(flag: Flag) -> str:
    askable = schedulers.askable()
    graces = (f"{each.remote.policy.grace / 60:g}m for {each.title}" for each in askable.values())
    text = flag.help.replace("{schedulers}", ", ".join(askable))
    return text.replace("{graces}", ", ".join(graces)) + (" Repeatable." if flag.repeatable else "")


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument(
        "--config.file",
        dest="config_file",
        metavar="FILE",
        help="A YAML file with these flags as its keys. A flag overrides the file.",
    )
    if command in BOTH:
        parser.add_argument(
            "--config.check",
            dest="config_check",
            action="store_true",
            help="Check the flags, the file and the TLS and credential files, and exit.",
        )
    for field, flag in flags_of(command).items():
        shape: dict[str, Any] = {"action": "append_const", "const": "true"}
        text = describe(flag)
        if flag.metavar:
            shape = {"action": "append", "metavar": flag.metavar}
            text += f" Default: {default}" if (default := flag.default(command)) else ""
        parser.add_argument(f"--{flag.name}", dest=field, help=text, **shape)


def configuration(arguments: argparse.Namespace) -> Configuration:
    """Reads and checks every file. The readers are imported only where there is one to read."""
    settings = _merge(arguments)
    web, schemes = None, []
    if settings.web_config_file is not None:
        from rusage_exporter.web import access

        web = access.watch_file(settings.web_config_file)
    for path, url in _client_files(settings):
        from rusage_exporter.web.client import Credentials

        schemes.append(Credentials.load(path, url).scheme)
    return Configuration(settings, web, tuple(schemes))


def checked(arguments: argparse.Namespace, settings: Settings) -> str:
    """What --config.check prints once `configuration` has found no fault."""
    clients = (path for path, _ in _client_files(settings))
    paths = (arguments.config_file, settings.web_config_file, *clients)
    return "\n".join(f"{path}: ok" for path in paths if path) or "flags: ok"


def _client_files(settings: Settings) -> list[tuple[str, str | None]]:
    """Each with the URL that it is for. The nodes have none: their file chooses the scheme."""
    files = (
        (settings.node_http_config_file, None),
        (settings.slurm_rest_http_config_file, settings.slurm_rest_url),
    )
    return [(path, url) for path, url in files if path is not None]


def _merge(arguments: argparse.Namespace) -> Settings:
    command, path = arguments.command, arguments.config_file
    in_file = {} if path is None else read_file(path, command)
    fields: dict[str, Any] = {}
    for field, flag in flags_of(command).items():
        defaults = [] if (default := flag.default(command)) is None else [(default, "default")]
        typed = [(text, f"--{flag.name}") for text in getattr(arguments, field) or ()]
        # The file is checked even where a flag overrides it.
        from_file = _parse(flag, in_file.get(flag.name, defaults))
        parsed = _parse(flag, typed) or from_file
        if flag.repeatable:
            fields[field] = tuple(dict.fromkeys(parsed))
        elif parsed:
            fields[field] = parsed[-1]
    settings = Settings(**fields)
    _check(settings)
    return settings


def _parse(flag: Flag, texts: _Texts) -> list[object]:
    parse, parsed = flag.parse, []
    if flag is FLAGS["schedulers"]:
        parse = values.some_of("auto", "none", *schedulers.askable())
    for text, where in texts:
        try:
            parsed.append(parse(text))
        except ValueError as error:
            shown = values.without_password(text)
            raise UsageError(f"{where}: {error}; found {shown!r:.200}") from error
    return parsed


def _check(settings: Settings) -> None:
    addresses = dict(settings.node_targets)
    for name, address in settings.node_targets:
        if address != addresses[name]:
            raise UsageError(f"node.target: {name} is both {address} and {addresses[name]}")
    if bool(settings.slurm_rest_url) != bool(settings.slurm_rest_token_file):
        raise UsageError("slurm.rest.url and slurm.rest.token-file go together")
    if settings.slurm_rest_http_config_file and not settings.slurm_rest_url:
        raise UsageError("slurm.rest.http.config.file needs slurm.rest.url")
    if settings.reports_file and settings.reports_command:
        raise UsageError("give reports.file or reports.command, not both")
    if "audit" in settings.collect and "jobs" not in settings.collect:
        raise UsageError("collect: audit needs jobs, whose totals it compares")
    if len(settings.schedulers) > 1 and settings.schedulers & {"auto", "none"}:
        raise UsageError("scheduler: auto and none each stand alone")


def read_file(path: str, command: str) -> dict[str, _Texts]:
    """By each flag's name."""
    # Imported here, so that a node without a file does not load PyYAML.
    from rusage_exporter.config import yaml_file

    flags = {flag.name: flag for flag in flags_of(command).values()}
    found: dict[str, _Texts] = {}
    for typed, value in _entries(yaml_file.read(path), "", flags):
        key = typed.lower()
        if key not in flags:
            owners = [owner for f in FLAGS.values() if f.name == key for owner in f.defaults]
            cause = owners and f"{typed} is a key of '{owners[0]}', not of '{command}'"
            raise UsageError(f"{value.where}: {cause or yaml_file.unknown_key(typed, flags)}")
        if key in found:
            raise UsageError(f"{value.where}: {key} is set twice")
        found[key] = _texts(flags[key], value)
    return found


def _entries(mapping: Value, prefix: str, names: Collection[str]) -> Iterator[tuple[str, Value]]:
    """`web.listen-address: x` and `web: {listen-address: x}` are the same."""
    for name, value in mapping.entries():
        key = prefix + name
        is_section = any(each.startswith(f"{key.lower()}.") for each in names)
        # All of a section's lines may be commented out.
        is_empty = value.content is None and key.lower() not in names
        if is_section and (value.is_mapping or is_empty):
            yield from _entries(value, f"{key}.", names)
        else:
            yield key, value


def _texts(flag: Flag, value: Value) -> _Texts:
    items = value.items() if value.is_list else [value]
    if not all(isinstance(item.content, str) for item in items):
        raise UsageError(f"{value.where}: {flag.name} needs a value: {flag.metavar or 'true'}")
    texts = [(item.text().strip(), f"{item.where}: {flag.name}") for item in items]
    if flag.repeatable or not value.is_list:
        return texts
    if flag.metavar != "LIST":
        raise UsageError(f"{value.where}: {flag.name} takes one value, not a list")
    return [(",".join(text for text, _ in texts), f"{value.where}: {flag.name}")]

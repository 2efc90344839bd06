"""Makes Settings from defaults, the configuration file and flags. The later of these wins."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from rusage_exporter.cli import values
from rusage_exporter.cli.errors import UsageError
from rusage_exporter.cli.options import BY_COMMAND, Option
from rusage_exporter.settings import Settings

if TYPE_CHECKING:
    from rusage_exporter.web.policy import Policy
    from rusage_exporter.web.watched import Watched


class Configuration(NamedTuple):
    settings: Settings
    web: Watched[Policy] | None
    # http or https, by each client file. All else in those files is taken up as it changes.
    client_schemes: tuple[str, ...]


def describe(option: Option) -> str:
    return option.help + (" Repeatable." if option.repeatable else "")


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument(
        "--config.file", dest="config_file", metavar="FILE", help="YAML with these flags as keys."
    )
    if command != "doctor":
        parser.add_argument(
            "--config.check",
            dest="config_check",
            action="store_true",
            help="Check the flags, the file and the TLS and credential files, and exit.",
        )
    for option in BY_COMMAND[command]:
        shape: dict[str, Any] = {"action": "append_const", "const": "true"}
        text = describe(option)
        if option.metavar:
            shape = {"action": "append", "metavar": option.metavar}
            text += f" Default: {option.default}" if option.default else ""
        parser.add_argument(f"--{option.flag}", dest=option.field, help=text, **shape)


def settings_from(arguments: argparse.Namespace) -> Settings:
    return load(arguments).settings


def load(arguments: argparse.Namespace) -> Configuration:
    """Reads and checks every file. The readers are imported only where there is one to read."""
    settings = _merge(arguments)
    web, schemes = None, []
    try:
        if settings.web_config_file is not None:
            from rusage_exporter.web import config

            web = config.watch_file(settings.web_config_file)
        for path, url in _client_files(settings):
            from rusage_exporter.web.client import Credentials

            schemes.append(Credentials.load(path, url).scheme)
    except ValueError as error:
        raise UsageError(str(error)) from error
    return Configuration(settings, web, tuple(schemes))


def checked(arguments: argparse.Namespace, settings: Settings) -> str:
    """What --config.check prints once `load` has found no fault."""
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
    in_file = {}
    if arguments.config_file is not None:
        from rusage_exporter.cli import config_file

        in_file = config_file.read(arguments.config_file, arguments.command)
    fields: dict[str, Any] = {}
    for option in BY_COMMAND[arguments.command]:
        defaults = [] if option.default is None else [(option.default, "default")]
        flags = [(text, f"--{option.flag}") for text in getattr(arguments, option.field) or ()]
        # The file is checked even where a flag overrides it.
        from_file = _parse(option, in_file.get(option.flag, defaults))
        parsed = _parse(option, flags) or from_file
        if option.repeatable:
            fields[option.field] = tuple(dict.fromkeys(parsed))
        elif parsed:
            fields[option.field] = parsed[-1]
    settings = Settings(**fields)
    _check(settings)
    return settings


def _parse(option: Option, texts: list[tuple[str, str]]) -> list[object]:
    parsed = []
    for text, where in texts:
        try:
            parsed.append(option.parse(text))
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

"""ClassAds, as far as their literal values go. An expression is an unknown value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import sum_known
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import AccountedUsage

USAGE_ATTRIBUTES = ("RemoteUserCpu", "RemoteSysCpu", "ResidentSetSize", "ResidentSetSize_RAW")
_ATTRIBUTE = re.compile(r"^(\w+) *=(.*)$", re.MULTILINE)
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ADDRESS = re.compile(r"<(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):\d+")
# GLOBAL_JOB_ID_WITH_TIME=false leaves out the last part.
_GLOBAL_JOB_ID = re.compile(r"(.{1,255})#([0-9]{1,10}\.[0-9]{1,10})(?:#[0-9]+)?")
_NO_QUEUE_HAS_JOBS = "All queues are empty"


class Ad:
    """Attribute names are not case-sensitive."""

    def __init__(self, attributes: Mapping[str, object]) -> None:
        self._attributes = {name.lower(): value for name, value in attributes.items()}

    def only(self, names: Iterable[str]) -> Ad:
        return Ad({name: self._attributes.get(name.lower()) for name in names})

    def text(self, name: str) -> str | None:
        value = self._attributes.get(name.lower())
        # JSON output wraps what it did not evaluate as "/Expr(...)/".
        return value if isinstance(value, str) and value and value[:6] != "/Expr(" else None

    def positive(self, name: str) -> float | None:
        return self.number(name) or None

    def number(self, name: str) -> float | None:
        value = self._attributes.get(name.lower())
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            return None
        return value if 0 <= value < 2**63 else None

    def is_true(self, name: str) -> bool:
        return self._attributes.get(name.lower()) is True

    def is_empty(self, name: str) -> bool:
        """An empty string, which `text` does not tell from no attribute."""
        return self._attributes.get(name.lower()) == ""

    def accounted(self) -> AccountedUsage:
        """The usage of the job's present or last run, as the schedd has it."""
        # The schedd rounds the plain attribute up, by as much as a quarter.
        raw = self.number("ResidentSetSize_RAW")
        kib = self.number("ResidentSetSize") if raw is None else raw
        return AccountedUsage(
            cpu=sum_known(map(self.number, ("RemoteUserCpu", "RemoteSysCpu"))),
            memory=None if kib is None else kib * 1024,
            start_time=self.positive("JobCurrentStartDate"),
        )

    def host(self) -> str | None:
        """Of the daemon's address."""
        match = _ADDRESS.match(self.text("MyAddress") or "")
        return match and (match[1] or match[2])

    def job(self) -> tuple[str, str] | None:
        """The schedd's name and ClusterId.ProcId, which job ads and slot ads both carry."""
        match = _GLOBAL_JOB_ID.fullmatch(self.text("GlobalJobId") or "")
        return (match[1], match[2]) if match else None


def parse_long(output: str) -> Ad:
    """One ad in the `Name = value` form of .job.ad and of `-long`."""
    attributes: dict[str, object] = {}
    for name, padded in _ATTRIBUTE.findall(output):
        value = padded.strip()
        if string := _STRING.fullmatch(value):
            attributes[name] = string[1].replace('\\"', '"')
        elif _NUMBER.fullmatch(value):
            attributes[name] = float(value)
    return Ad(attributes)


def parse_json(output: str) -> list[Ad]:
    """The output of `-json`, which is nothing at all when no ad matches. Raises ValueError."""
    try:
        ads = json.loads(output.strip() or "[]", strict=False)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(ads, list) or not all(isinstance(ad, dict) for ad in ads):
        raise ValueError("expected a list of ads")
    return [Ad(ad) for ad in ads]


def run_tool(arguments: list[str], timeout: float) -> str:
    environment = command.clean_environment("CONDOR_", "_CONDOR_", "_condor_", "X509_", "BEARER_")
    return command.run(arguments, environment, timeout)


def query(arguments: list[str], attributes: Sequence[str], timeout: float) -> list[Ad]:
    # JSON, because `-af` does not escape the newlines that users can put in their ads.
    projection = ["-attributes", ",".join(attributes)] if attributes else []
    output = run_tool([*arguments, "-json", *projection], timeout)
    try:
        return [] if output.strip() == _NO_QUEUE_HAS_JOBS else parse_json(output)
    except ValueError as error:
        message = f"{arguments[0]}: {error}"
        raise SourceError(Reason.MALFORMED, message, excerpt=repr(output[:100])) from error

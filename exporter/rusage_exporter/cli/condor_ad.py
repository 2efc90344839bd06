"""`rusage-exporter condor-ad`."""

from __future__ import annotations

import argparse
import json
import re
import socket
import sys
from collections import Counter

from rusage_exporter.errors import CommandError
from rusage_exporter.resources import RSS, sum_known
from rusage_exporter.schedulers.htcondor import HTCONDOR, ads
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.text import printable

MAX_BYTES = 2**20
_CPU = "cpu_time_sec"
_ATTRIBUTES = {_CPU: "RemoteUserCpu or RemoteSysCpu", RSS: "ResidentSetSize"}
_ID_LINE = re.compile(r"^(GlobalJobId|ClusterId) *=", re.MULTILINE | re.IGNORECASE)
_RUNNING = 2
_KIB = 1024


def run(arguments: argparse.Namespace) -> None:
    ad = _parse(_read())
    schedd, jobid = _job(ad)
    usages = _usages(ad)
    if _is_from_start(ad, has_usage=bool(usages)):
        usages = {}
        _warn(
            f"this is a start-time ad of job {jobid}, with no usage of this run. .job.ad is never "
            "refreshed: pass on the ad that a hook gets on its standard input"
        )
    else:
        for name, attribute in _ATTRIBUTES.items():
            if name not in usages:
                _warn(f"job {jobid} has no {attribute} above 0, so {name} is left out")
    slot = ad.text("RemoteHost") or ad.text("LastRemoteHost")
    line = {
        "scheduler": HTCONDOR.name,
        "jobid": jobid,
        **({"schedd": schedd} if schedd else {}),
        "host": slot.rpartition("@")[2] if slot else socket.gethostname(),
        "usages": [{"resname": name, "value": value} for name, value in usages.items()],
    }
    print(json.dumps(line))


def _warn(message: str) -> None:
    print(f"rusage-exporter condor-ad: warning: {message}", file=sys.stderr)


def _read() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise CommandError("expected a job ad on standard input, from a pipe or a file")
    try:
        raw = sys.stdin.buffer.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"standard input: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise CommandError(f"standard input is over {MAX_BYTES} bytes; expected one job ad")
    return raw.decode("utf-8-sig", errors="replace").strip()


def _parse(text: str) -> Ad:
    if not text:
        raise CommandError("standard input is empty; expected one job ad")
    if text[0] not in "[{":
        # Read as one, several ads would give one job's figures to another.
        names = Counter(name.lower() for name in _ID_LINE.findall(text))
        _expect_one(max(names.values(), default=1))
        return ads.parse_long(text)
    try:
        found = ads.parse_json(text if text[0] == "[" else f"[{text}]")
    except ValueError as error:
        raise CommandError(printable(f"not a job ad in JSON: {error}")) from error
    _expect_one(len(found))
    return found[0]


def _expect_one(count: int) -> None:
    if count != 1:
        raise CommandError(f"expected one job ad, found {count}")


def _job(ad: Ad) -> tuple[str, str]:
    """The schedd's name, which is empty where the ad lacks it, and the id."""
    if job := ad.job():
        return job
    if cluster := ad.positive("ClusterId"):
        return "", f"{cluster:.0f}.{ad.positive('ProcId') or 0:.0f}"
    raise CommandError(
        "not a job ad: found no GlobalJobId or ClusterId in 'Name = value' lines or JSON"
    )


def _usages(ad: Ad) -> dict[str, float]:
    usages = {}
    # The Cumulative attributes cover earlier runs too, and are still 0 in the starter's ad.
    if cpu := sum_known(map(ad.positive, ("RemoteUserCpu", "RemoteSysCpu"))):
        usages[_CPU] = round(cpu, 6)
    if resident := _resident_kib(ad):
        usages[RSS] = round(resident * _KIB)
    return usages


def _resident_kib(ad: Ad) -> float | None:
    plain, raw = ad.positive("ResidentSetSize"), ad.positive("ResidentSetSize_RAW")
    if not _is_from_starter(ad):
        return raw or plain
    # The starter overwrites the plain name, unrounded, and leaves _RAW as the schedd sent it:
    # from an earlier run. So _RAW counts only while the plain value still looks like its rounding.
    is_rounded = plain and raw and plain % 250 == 0 and raw <= plain <= 1.5 * raw
    return raw if is_rounded else plain


def _is_from_starter(ad: Ad) -> bool:
    return bool(ad.text("JobState") or ad.positive("JobPid"))


def _is_from_start(ad: Ad, *, has_usage: bool) -> bool:
    if _is_from_starter(ad) or ad.positive("JobStatus") not in (None, _RUNNING):
        return False
    # A job that runs again starts with the figures of its last run, and with that run's date.
    executing = ad.positive("JobCurrentStartExecutingDate")
    matched = ad.positive("JobCurrentStartDate")
    return not has_usage or bool(executing and matched and executing < matched)

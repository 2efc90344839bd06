"""How busy a schedd is, and the commands that it has handled, which are HTCondor's RPCs."""

from __future__ import annotations

import json
import re
import time
from functools import partial

from rusage_exporter.background import fan_out
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel import this_host
from rusage_exporter.schedulers.client import BY_TYPE, Calls, RpcTable, Statistics
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.attendance import is_refusal, is_unreachable
from rusage_exporter.schedulers.htcondor.pool import Pool

_COMMAND = re.compile(r"DCCommand_([A-Z0-9_]+)")
_CONCURRENT_SCHEDDS = 16


def read(settings: Settings, known: Pool) -> Statistics:
    timeout, wanted = settings.command_timeout, settings.htcondor_schedds
    try:
        listed = known.schedds(timeout)
    except SourceError as error:
        if not is_refusal(error):
            raise
        # The listing of jobs reports a daemon that will not have us.
        return Statistics(skipped=[error.stripped()])
    pool = {name: it.ad for name, it in listed.items() if it.is_own or name in wanted}
    local = [name for name, ad in pool.items() if _is_local(ad, settings.rootfs)]
    # Beside a schedd, another's figures would be set against this one's memory.
    schedds = local or [name for name in pool if name in wanted or not wanted]
    if not schedds and (wanted or not listed):
        raise SourceError(Reason.MISSING, "the collector knows no schedd to ask")
    statistics = Statistics()
    deadline = time.monotonic() + 2 * timeout
    answers = fan_out(partial(_ask, pool, timeout), schedds, _CONCURRENT_SCHEDDS, deadline)
    for schedd, answer in answers.items():
        if isinstance(answer, SourceError):
            is_closed = is_refusal(answer) or (schedd not in local and is_unreachable(answer))
            (statistics.skipped if is_closed else statistics.failures).append(
                answer.of(schedd, schedd)
            )
            continue
        statistics.tables[schedd, BY_TYPE], ad = answer
        if schedd in local and (jobs := ad.number("TotalJobAds")) is not None:
            statistics.local_jobs[schedd] = jobs
        # The attribute without `Recent` is the mean of the daemon's whole life.
        if (duty := ad.number("RecentDaemonCoreDutyCycle")) is not None:
            statistics.load.duty_cycles[schedd] = duty
    return statistics


def _is_local(ad: Ad, rootfs: str) -> bool:
    host = ad.host()
    return this_host.is_named(ad.text("Machine") or "", rootfs) or bool(
        host and this_host.has_address(host)
    )


def _ask(pool: dict[str, Ad], timeout: float, schedd: str) -> tuple[RpcTable, Ad]:
    # The collector's copy has no figures by command. An address needs no name that DNS knows.
    address = pool[schedd].text("MyAddress") or schedd
    found, output = _query(["-direct", address, "-statistics", "DC:2"], timeout)
    if not found:
        raise SourceError(Reason.MISSING, "it sent no ad")
    ad, rows = found[0], {}
    # An Ad forgets the case of its attributes' names, which tells a count from its runtime.
    for attribute in json.loads(output, strict=False)[0]:
        if (name := _COMMAND.fullmatch(attribute)) and (calls := ad.number(attribute)) is not None:
            rows[name[1]] = Calls(name[1], int(calls), ad.number(f"{attribute}Runtime"))
    if not rows:
        raise SourceError(Reason.MISSING, "its ad has no DCCommand_ statistics")
    # Most of the commands that it knows are never used, and need no series.
    used = {name: row for name, row in rows.items() if row.calls}
    return RpcTable(used, ad.number("DaemonStartTime")), ad


def _query(arguments: list[str], timeout: float) -> tuple[list[Ad], str]:
    output = ads.run_tool(["condor_status", "-schedd", *arguments, "-json"], timeout)
    try:
        return ads.parse_json(output), output
    except ValueError as error:
        raise SourceError(Reason.MALFORMED, f"condor_status: {error}") from error

"""The settings by which a site lets the usage in running jobs' ads lag by more than the grace."""

from __future__ import annotations

import time
from collections.abc import Mapping

from rusage_exporter.background import fan_out
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import SourceError
from rusage_exporter.resources import ESSENTIAL
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import Restriction, Restrictions
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.pool import Pool

# The starter tells the shadow, which tells the schedd.
_DEFAULTS = {"STARTER_UPDATE_INTERVAL": 300, "SHADOW_QUEUE_UPDATE_INTERVAL": 900}
_MAX_SCHEDDS = 16


def restrictions(settings: Settings, default_grace: float) -> Restrictions:
    """By this machine's files and the schedds'. Those of the nodes are taken to be the same."""
    timeout, wanted = settings.command_timeout, settings.htcondor_schedds
    addresses = [
        address
        for name, schedd in Pool().schedds(timeout).items()
        if (name in wanted if wanted else schedd.is_own)
        and (address := schedd.ad.text("MyAddress"))
    ]

    def read(address: str) -> dict[str, str]:
        where = ["-address", address] if address else []
        output = ads.run_tool(["condor_config_val", *where, "-dump", "UPDATE_INTERVAL"], timeout)
        return command.parse_settings(output)

    places = ["", *addresses[:_MAX_SCHEDDS]]
    answers = fan_out(read, places, len(places), time.monotonic() + 2 * timeout).values()
    configurations = [each for each in answers if not isinstance(each, SourceError)]
    longest = {
        name: max([default, *(_seconds(each, name) for each in configurations)])
        for name, default in _DEFAULTS.items()
    }
    grace = default_grace if settings.audit_grace is None else settings.audit_grace
    raised = [f"{name}={it}" for name, it in longest.items() if it > _DEFAULTS[name]]
    if sum(longest.values()) <= grace:
        raised = []
    return Restrictions([Restriction(setting, name) for setting in raised for name in ESSENTIAL])


def _seconds(configuration: Mapping[str, str], name: str) -> int:
    """An expression, such as 60 * 60, is not evaluated."""
    text = configuration.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0

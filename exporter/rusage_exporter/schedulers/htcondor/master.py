"""Which daemons this machine's condor_master is meant to run, and which it leaves off."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.pool import negotiators
from rusage_exporter.schedulers.scheduler import Intent

# The master adds itself and condor_shared_port to DAEMON_LIST, so that list says nothing of them.
_LISTED = {
    f"condor_{name.lower()}": name for name in ("COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD")
}
_SETTINGS = ("DAEMON_LIST", "MASTER_HA_LIST", "HAD_CONTROLLEE")


def intents(running: Collection[str], timeout: float) -> dict[str, Intent]:
    """For daemons that do not run. One about which nothing is known is left out."""
    if _LISTED.keys() <= set(running):
        return {}
    config: dict[str, str] = {}
    with contextlib.suppress(SourceError):
        dump = ads.run_tool(["condor_config_val", "-dump", "-expand", *_SETTINGS], timeout)
        config = command.parse_settings(dump)
    listed, shared, controlled = (
        set(config.get(name, "").upper().replace(",", " ").split()) for name in _SETTINGS
    )
    listed |= shared
    if "condor_had" in running:
        shared |= controlled or {"NEGOTIATOR"}
    # Otherwise these are not the master's files, as in a container with its own.
    is_its_list = listed and listed >= {_LISTED[name] for name in running if name in _LISTED}
    found = {}
    for daemon, name in _LISTED.items():
        if daemon in running:
            continue
        if name in shared:
            is_replaced = name == "NEGOTIATOR" and _pool_has_negotiator(timeout)
            found[daemon] = Intent.REPLACED if is_replaced else Intent.STANDBY
        elif is_its_list and name not in listed:
            found[daemon] = Intent.UNLISTED
        elif name == "STARTD" and _is_held(name, timeout):
            # A pool can spare a machine. It stops without any of the others, whoever held them.
            found[daemon] = Intent.HELD
        elif is_its_list:
            found[daemon] = Intent.RUN
    return found


def _pool_has_negotiator(timeout: float) -> bool:
    try:
        return bool(negotiators(timeout))
    except SourceError:
        return False


def _is_held(name: str, timeout: float) -> bool:
    """As after condor_off. A daemon that crashed and waits for its next start is `Dead`."""
    try:
        return ads.parse_long(ads.run_tool(["condor_who", "-quick"], timeout)).text(name) == "Hold"
    except SourceError:
        return False

"""Which slurmctld answer, from `scontrol ping` or slurmrestd."""

from __future__ import annotations

import re

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import ControllerStatus
from rusage_exporter.schedulers.slurm import rest_values
from rusage_exporter.schedulers.slurm.commands import KEPT_VARIABLES

_LINE = re.compile(r"Slurmctld\(\w+\) at (\S+) is (UP|DOWN)\b")


def ask_scontrol(timeout: float) -> list[ControllerStatus]:
    controllers = []
    environment = command.clean_environment(*KEPT_VARIABLES)
    try:
        with command.stream(["scontrol", "ping"], environment, timeout) as lines:
            for line in lines:
                if found := _LINE.match(line):
                    controllers.append(ControllerStatus(found[1], found[2] == "UP"))
    except SourceError as error:
        # From 23.11 it exits with 1 when every controller is down, which is an answer.
        if error.reason != Reason.EXIT_STATUS or not controllers:
            raise
    if not controllers:
        raise SourceError(Reason.MALFORMED, "scontrol ping named no controller")
    return controllers


def parse_json(pings: list[object]) -> list[ControllerStatus]:
    controllers = []
    for ping in pings:
        host = rest_values.at(ping, "hostname")
        # The field has had three names.
        states = [rest_values.at(ping, field) for field in ("responding", "pinged", "ping")]
        if not isinstance(host, str) or states.count(None) == len(states):
            raise SourceError(Reason.MALFORMED, "slurmrestd's ping lacks a host or its state")
        controllers.append(ControllerStatus(host, up=True in states or "UP" in states))
    if not controllers:
        raise SourceError(Reason.MALFORMED, "slurmrestd's ping named no controller")
    return controllers

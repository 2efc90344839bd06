"""Whether a node is in service, off on purpose or lost, from sinfo's words or slurmrestd's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from rusage_exporter.schedulers.client import Cpus, ListedNode, NodeListing
from rusage_exporter.schedulers.slurm import records, values

# Reason is free text, so it comes last.
FIELDS = ("NodeList", "NodeAddr", "StateLong", "PartitionName", "CPUsState", "Reason")
# Allocated, idle, other and total.
_CPUS_STATE = re.compile(r"([0-9]{1,9})/([0-9]{1,9})/([0-9]{1,9})/[0-9]+")
_STATE_LONG = re.compile(r"([a-z_+]+)([*~#!%$@^-]*)")
# What sinfo's words and suffixes stand for, by slurmrestd's names. The others are the same in both.
_MEANINGS = {
    "draining": "drain allocated",
    "drained": "drain",
    "failing": "fail allocated",
    "inval": "invalid_reg",
    "maint": "maintenance",
    "reboot": "reboot_requested",
    "~": "powered_down",
    "#": "powering_up",
    "%": "powering_down",
    "!": "power_down",
    "$": "maintenance",
    "@": "reboot_requested",
    "^": "reboot_issued",
}
_BUSY = {"allocated", "mixed", "completing"}
# A node with one of these runs its jobs to their end, and may be switched off after that.
_LEAVING = {"drain", "fail", "maintenance", "reboot_requested", "power_down", "power_drain"}
_OFF = {
    *("powered_down", "powering_up", "powering_down", "reboot_issued", "future", "unknown"),
    *("invalid", "invalid_reg", "error"),
}
# slurmctld gives these reasons when it has set a node down itself.
_FAILED_TO_RESUME = "ResumeTimeout reached"
_LOST_TOUCH = ("Not responding", _FAILED_TO_RESUME, "reboot timed out")


def parse(lines: Iterable[str]) -> NodeListing:
    listing = NodeListing()
    listing.skipped = records.take_each(
        "sinfo line", _rows(lines), lambda line: _add_line(listing, line)
    )
    return listing


def _rows(lines: Iterable[str]) -> Iterable[str]:
    """Without the further lines of a reason that has several."""
    is_open = False
    for line in records.filled(lines):
        if not is_open or line.count("|") >= len(FIELDS):
            yield line
            is_open = line.count("|") >= len(FIELDS) - 1
        is_open = is_open and not line.rstrip().endswith("|")


def _add_line(listing: NodeListing, line: str) -> None:
    cells = [cell.strip() for cell in line.split("|", len(FIELDS) - 1)]
    state = _STATE_LONG.fullmatch(cells[2].lower()) if len(cells) == len(FIELDS) else None
    if state is None:
        raise ValueError("expected a node's name and state")
    signs = (*state[1].split("+"), *state[2])
    flags = [flag for sign in signs for flag in _MEANINGS.get(sign, sign).split()]
    add(listing, dict(zip(FIELDS, cells)), flags)
    # A node has a line for each of its partitions.
    if cpus := _CPUS_STATE.fullmatch(cells[4]):
        add_cpus(listing, cells[0], cells[3], Cpus(*map(int, cpus.groups())))


def add_cpus(listing: NodeListing, node: str, partition: str, cpus: Cpus) -> None:
    if values.text(partition) not in (None, "n/a"):
        listing.cpus.setdefault(partition, {})[node] = cpus


def add(listing: NodeListing, row: Mapping[str, str], state: Iterable[str]) -> None:
    """`state` is the base state and the flags."""
    name, flags = row["NodeList"], {word.lower() for word in state}
    if not (name and flags):
        raise ValueError("expected a node's name and state")
    if "external" in flags:
        # It has no slurmd, and its jobs no cgroups.
        listing.nodes[name] = ListedNode(None, up=False)
        return
    is_off = bool(flags & _OFF or (flags & _LEAVING and not flags & _BUSY))
    # One that only does not respond is up, until slurmctld sets it down. One that fails to resume
    # is also marked as powered down.
    reasons = _FAILED_TO_RESUME if is_off else _LOST_TOUCH
    lost = "down" in flags and row["Reason"].startswith(reasons) and not flags & _LEAVING
    host = values.text(row["NodeAddr"]) or name
    listing.nodes[name] = ListedNode(host, up=not (is_off or "down" in flags), lost=lost)

"""A node's state, in each of the words of Slurm's node_state_string and of slurmrestd."""

import pytest

from rusage_exporter.schedulers.client import NodeListing
from rusage_exporter.schedulers.slurm import nodes, rest_client

UP, OFF, LOST = (True, False), (False, False), (False, True)
# sinfo's word, slurmrestd's words, the reason, and what the node is.
STATES = [
    ("idle", "IDLE CLOUD", "", UP),
    ("mixed-", "MIXED PLANNED", "", UP),
    ("allocated+", "ALLOCATED COMPLETING", "", UP),
    ("mixed*", "MIXED NOT_RESPONDING", "", UP),
    ("reserved", "IDLE RESERVED", "", UP),
    ("blocked", "IDLE BLOCKED", "", UP),
    ("draining", "IDLE COMPLETING DRAIN", "disk", UP),
    ("failing", "ALLOCATED FAIL", "disk", UP),
    ("mixed$", "MIXED MAINTENANCE RESERVED", "", UP),
    ("allocated@", "ALLOCATED REBOOT_REQUESTED", "", UP),
    ("mixed!", "MIXED POWER_DOWN", "", UP),
    ("maint", "IDLE MAINTENANCE RESERVED", "", OFF),
    ("maint*", "IDLE MAINTENANCE NOT_RESPONDING", "", OFF),
    ("down$", "DOWN MAINTENANCE NOT_RESPONDING", "Not responding", OFF),
    ("reboot", "IDLE REBOOT_REQUESTED", "", OFF),
    ("reboot^", "DOWN REBOOT_ISSUED NOT_RESPONDING", "Not responding", OFF),
    ("drained", "IDLE DRAIN", "disk", OFF),
    ("drained*", "DOWN DRAIN NOT_RESPONDING", "Not responding", OFF),
    ("fail*", "IDLE FAIL NOT_RESPONDING", "disk", OFF),
    ("idle!", "IDLE POWER_DOWN", "", OFF),
    ("idle%", "IDLE POWERING_DOWN NOT_RESPONDING", "", OFF),
    ("idle~", "IDLE CLOUD POWERED_DOWN NOT_RESPONDING", "", OFF),
    ("allocated#", "ALLOCATED POWERING_UP NOT_RESPONDING", "", OFF),
    ("down~", "DOWN POWERED_DOWN", "Not responding", OFF),
    ("down*", "DOWN NOT_RESPONDING", "new DIMMs | ticket 12", OFF),
    ("future", "FUTURE", "", OFF),
    ("inval", "IDLE DRAIN INVALID_REG", "Low RealMemory", OFF),
    ("down*", "DOWN NOT_RESPONDING", "Not responding", LOST),
    ("down~", "DOWN POWERED_DOWN", "ResumeTimeout reached", LOST),
]


@pytest.mark.parametrize(("word", "flags", "reason", "expected"), STATES)
def test_state(word, flags, reason, expected):
    listing, (base, *rest) = NodeListing(), flags.split()
    rest_client.add_node(listing, {"name": "new", "state": [base, *rest], "reason": reason})
    old = {"name": "old", "state": base.lower(), "state_flags": rest, "reason": reason}
    rest_client.add_node(listing, old)
    listing.nodes |= nodes.parse([f"cli|10.0.0.1|{word}|p|0/4/0/4|{reason or 'none'}|"]).nodes
    assert [(node.up, node.lost) for node in listing.nodes.values()] == [expected] * 3


def test_external_node_has_nothing_to_poll():
    listing = NodeListing()
    rest_client.add_node(listing, {"name": "far", "state": ["ALLOCATED", "EXTERNAL"]})
    assert listing.nodes == {"far": (None, False, False)}


def test_reason_of_several_lines_costs_no_node():
    listing = nodes.parse(["n1|n1|drained|||NHC said:", "a|b", "failed|", "n2|n2|idle||||", "bad"])
    assert (list(listing.nodes), len(listing.skipped)) == (["n1", "n2"], 1)

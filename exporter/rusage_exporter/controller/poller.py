"""Polls the node exporters, all at once and under one deadline."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial

import requests

from rusage_exporter import report
from rusage_exporter.fanout import fan_out
from rusage_exporter.health import SourceError
from rusage_exporter.report import NodeReport
from rusage_exporter.settings import Address

MISSES_UNTIL_STALE = 3
# Some 25,000 jobs on one node.
MOST_REPLY_BYTES = 16 * 2**20
_WORKERS = 128
# So that a worker stuck on a dead node gets to others before the deadline.
_CONNECT_TIMEOUT, _READ_TIMEOUT = 3.0, 10.0


class NodePoller:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._misses: dict[str, int] = {}
        self._in_flight: set[Address] = set()

    def poll(
        self, targets: Mapping[str, Address]
    ) -> tuple[dict[str, NodeReport], list[SourceError]]:
        """The reports by node name, and an error for each address that gave none."""
        # Nodes that answered last time go first, so that dead ones cannot use up the deadline.
        order = sorted(targets, key=lambda name: self._misses.get(name, 0))
        addresses = list(dict.fromkeys(targets[name] for name in order))
        deadline = time.monotonic() + self._timeout
        answers = fan_out(partial(self._ask, deadline), addresses, _WORKERS, deadline)
        reports = {
            name: answer
            for name, address in sorted(targets.items())
            if isinstance(answer := answers[address], NodeReport)
        }
        # A node that has left the targets is no longer asked, and so goes stale like any other.
        misses = {name: count + 1 for name, count in self._misses.items()}
        self._misses = {
            **dict.fromkeys(targets, MISSES_UNTIL_STALE),
            **{name: n for name, n in misses.items() if n < MISSES_UNTIL_STALE},
            **dict.fromkeys(reports, 0),
        }
        errors = [
            SourceError(answer.reason, f"{address}: {answer}")
            for address, answer in answers.items()
            if isinstance(answer, SourceError)
        ]
        return reports, errors

    def fresh(self) -> set[str]:
        return {name for name, count in self._misses.items() if count < MISSES_UNTIL_STALE}

    def _ask(self, deadline: float, address: Address) -> NodeReport:
        # A node that trickles its reply outlasts any socket timeout. It gets one thread at most.
        if address in self._in_flight:
            raise SourceError("timeout", "still answering an earlier poll")
        self._in_flight.add(address)
        try:
            return report.decode(_fetch(address, deadline))
        except ValueError as error:
            raise SourceError("malformed", str(error)) from error
        finally:
            self._in_flight.discard(address)


def _fetch(address: Address, deadline: float) -> bytes:
    remaining = max(0.01, deadline - time.monotonic())
    timeouts = (min(remaining, _CONNECT_TIMEOUT), min(remaining, _READ_TIMEOUT))
    url, body = f"http://{address}{report.ROUTE}", bytearray()
    try:
        with requests.Session() as session:
            # A site's proxy variables are for the internet, not for its own nodes.
            session.trust_env = False
            with session.get(url, timeout=timeouts, stream=True, allow_redirects=False) as reply:
                if reply.status_code != requests.codes.ok:
                    raise SourceError("http_status", f"HTTP {reply.status_code}")
                for chunk in reply.iter_content(2**16):
                    body += chunk
                    if len(body) > MOST_REPLY_BYTES:
                        raise SourceError("too_large", f"reply over {MOST_REPLY_BYTES} bytes")
    except requests.Timeout as error:
        raise SourceError("timeout", "no answer in time") from error
    except requests.RequestException as error:
        raise SourceError("unreachable", _root_cause(error)) from error
    return bytes(body)


def _root_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three layers of object addresses."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(error)

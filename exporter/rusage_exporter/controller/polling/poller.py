"""Polls the node exporters under one deadline, and remembers which of them answer."""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rusage_exporter import packed_reply, protocol
from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.controller.polling.exchange import NodeRequest
from rusage_exporter.controller.polling.held_shares import HeldShares
from rusage_exporter.controller.polling.poll_round import PollRound
from rusage_exporter.controller.polling.resolver import Resolver
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel.files import raise_descriptor_limit
from rusage_exporter.packed_reply import PackedReply
from rusage_exporter.state import State
from rusage_exporter.web.client import Credentials

MISSES_UNTIL_STALE = 3
# After an outage, the backlog comes in pages, so that no poll holds all of it.
_ENDED_PARTS_PER_POLL, _MIN_PAGE, _MAX_PAGE = 100_000, 20, 5000
# Every fourth poll is within the five minutes for which a node of 0.2 keeps an ended job's usage.
_MAX_SKIPPED_POLLS = 3
_SIGNS_OF_DEATH = (Reason.TIMEOUT, Reason.UNREACHABLE)
_MAX_CONNECTIONS, _MAX_LOOKUPS = 2048, 1024
# A node's clock may be this far from this one's before its times are corrected.
_SKEW_SECONDS = 10.0


class _Answer(NamedTuple):
    reply: PackedReply
    skew: float


class _Answering:
    def __init__(self) -> None:
        # How many polls in a row each node has missed.
        self.misses: dict[str, int] = {}


class NodePoller:
    def __init__(self, settings: Settings, state: State) -> None:
        self._timeout = settings.nodes_timeout
        self._credentials = Credentials.load(settings.node_http_config_file)
        descriptors = raise_descriptor_limit(2 * (_MAX_CONNECTIONS + _MAX_LOOKUPS))
        # Half are left for scrapes, commands and the store. A look-up holds a socket too.
        self._connections = max(1, min(_MAX_CONNECTIONS, descriptors // 3))
        self._resolver = state.keep(Resolver, max(1, min(_MAX_LOOKUPS, descriptors // 6)))
        # poll() would go through every node that hangs at each tick.
        self._sockets = select.epoll()
        self._answering = state.keep(_Answering)
        self._held = state.keep(HeldShares)
        # For how many polls in a row each address has shown no sign of life. A reload forgets
        # this on purpose, since the new settings may be the cure.
        self._dead_for: dict[Address, int] = {}
        self._behind: set[Address] = set()
        # By how much the clock of each node of the last poll is ahead, where that matters.
        self.skews: dict[str, float] = {}

    def poll(
        self, targets: Mapping[str, Address], cursors: Mapping[str, str] = {}, within: float = 0
    ) -> tuple[dict[str, PackedReply], list[SourceError]]:
        """The replies by node name, and an error for each address that was asked and gave none.

        Each node is asked for the ended parts after its cursor, or of the last `within` seconds.
        """
        # Those that had more to say share as many again, or a busy one would never catch up.
        behind = self._behind
        usual, large = (_page_size(len(sharing)) for sharing in (targets, behind))
        # Names that share an address share an exporter, and get the same replies.
        after = {address: cursors[name] for name, address in targets.items() if name in cursors}

        def path(address: Address) -> str:
            query = protocol.query(
                after.get(address), within, large if address in behind else usual
            )
            return f"{protocol.ROUTE}?{query}&{packed_reply.PARAMETER}={packed_reply.FORM}"

        answers = self._ask(self._due(targets), path)
        self._note_deaths(targets, answers)
        good = {
            name: answer
            for name, address in sorted(targets.items())
            if isinstance(answer := answers.get(address), _Answer)
        }
        self._behind = {targets[name] for name, answer in good.items() if answer.reply.more}
        self.skews = {name: answer.skew for name, answer in good.items() if answer.skew}
        # A node that has left the targets is no longer asked, and so goes stale like any other.
        misses = {name: count + 1 for name, count in self._answering.misses.items()}
        self._answering.misses = {
            **dict.fromkeys(targets, MISSES_UNTIL_STALE),
            **{name: n for name, n in misses.items() if n < MISSES_UNTIL_STALE},
            **dict.fromkeys(good, 0),
        }
        errors = [
            answer.of(address, answer.subject)
            for address, answer in answers.items()
            if isinstance(answer, SourceError)
        ]
        replies = {name: answer.reply for name, answer in good.items()}
        self._held.admit(replies, self.fresh())
        return replies, errors

    def fresh(self) -> set[str]:
        return {
            name for name, count in self._answering.misses.items() if count < MISSES_UNTIL_STALE
        }

    def _due(self, targets: Mapping[str, Address]) -> list[Address]:
        """The addresses to ask this time, in order."""
        # If the deadline is too short for all, those that were left out go first next time.
        names = sorted(targets, key=lambda name: -self._answering.misses.get(name, 0))
        addresses = dict.fromkeys(targets[name] for name in names)
        dead = [address for address in addresses if address in self._dead_for]
        # When none answers, the fault is probably on this side, and there is nobody to starve.
        if len(dead) < len(addresses):
            dead = [address for address in dead if _is_due(self._dead_for[address])]
        # The dead take longest, so they start first, but only on half of the connections.
        early = self._connections // 2
        return [*dead[:early], *(it for it in addresses if it not in self._dead_for), *dead[early:]]

    def _ask(
        self, addresses: list[Address], path: Callable[[Address], str]
    ) -> Mapping[Address, _Answer | SourceError]:
        # Anew for each poll, since certificates and tokens are renewed.
        credentials = self._credentials
        tls = credentials.ssl_context() if credentials.scheme == "https" else None
        request = NodeRequest(path, credentials.headers(), tls)
        poll_round = PollRound(
            request, self._resolver, self._read, self._connections, self._sockets
        )
        return poll_round.run(addresses, time.monotonic() + self._timeout)

    def _read(self, body: bytes, seconds: float) -> _Answer:
        now = time.time()
        try:
            found = packed_reply.decode(body)
        except protocol.NewerFormatError as error:
            raise SourceError(Reason.NEWER_FORMAT, str(error)) from error
        except ValueError as error:
            raise SourceError(Reason.MALFORMED, str(error)) from error
        # The node read its clock at some time between the question and the answer.
        skew = found.time - min(max(found.time, now - seconds), now)
        return _Answer(found, skew if abs(skew) > _SKEW_SECONDS else 0.0)

    def _note_deaths(
        self, targets: Mapping[str, Address], answers: Mapping[Address, _Answer | SourceError]
    ) -> None:
        before, self._dead_for = self._dead_for, {}
        for address in targets.values():
            answer = answers.get(address)
            if isinstance(answer, SourceError):
                self._resolver.doubt(address)
            if answer is None or (
                isinstance(answer, SourceError) and answer.reason in _SIGNS_OF_DEATH
            ):
                self._dead_for[address] = before.get(address, 0) + 1


def _page_size(nodes: int) -> int:
    return min(_MAX_PAGE, max(_MIN_PAGE, _ENDED_PARTS_PER_POLL // (nodes or 1)))


def _is_due(dead_for: int) -> bool:
    """At every poll until it is stale, then after one poll's rest, and then after three."""
    return dead_for < MISSES_UNTIL_STALE or dead_for % (_MAX_SKIPPED_POLLS + 1) == 0

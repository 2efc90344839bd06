"""Gives every node its turn within one deadline, however many of them hang."""

from __future__ import annotations

import select
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rusage_exporter.config.values import Address
from rusage_exporter.controller.polling.exchange import NodeRequest, Steps, exchange
from rusage_exporter.controller.polling.resolver import Resolver
from rusage_exporter.health import Reason, SourceError

# Of all the replies that are on their way. Past it, the largest is dropped.
MAX_HELD_BYTES = 128 * 2**20
# New connections between two looks at the open ones, so that no answer lies unread for long.
_BATCH = 32
_TICK_SECONDS = 0.02
_Answer = TypeVar("_Answer")


class _Call:
    __slots__ = ("address", "descriptor", "expires", "received", "started", "steps")

    def __init__(self, address: Address, steps: Steps[bytes], received: bytearray) -> None:
        self.address, self.steps, self.received = address, steps, received
        self.started = self.expires = time.monotonic()
        self.descriptor: int | None = None


class PollRound(Generic[_Answer]):
    """`read` is given each body and how many seconds it took, and may raise SourceError."""

    def __init__(
        self,
        request: NodeRequest,
        resolver: Resolver,
        read: Callable[[bytes, float], _Answer],
        max_open: int,
        poller: select.epoll,
    ) -> None:
        self._request, self._resolver, self._read = request, resolver, read
        self._max_open = max_open
        self._answers: dict[Address, _Answer | SourceError] = {}
        self._untried: deque[Address] = deque()
        # Those that had to make room. They are tried again if there is time.
        self._displaced: deque[Address] = deque()
        # By descriptor, and in the order in which they began.
        self._waiting: dict[int, _Call] = {}
        self._open: dict[Address, _Call] = {}
        self._held_bytes = 0
        self._poller = poller

    def run(
        self, addresses: Sequence[Address], deadline: float
    ) -> dict[Address, _Answer | SourceError]:
        self._untried.extend(self._resolver.begin(addresses))
        tick = 0.0
        try:
            while len(self._answers) < len(addresses) and (now := time.monotonic()) < deadline:
                self._start_some()
                more = (self._untried or self._displaced) and len(self._open) < self._max_open
                looked = time.monotonic()
                for descriptor, _ in self._poller.poll(0 if more else _TICK_SECONDS):
                    if call := self._waiting.get(descriptor):
                        self._advance(call)
                if now >= tick:
                    tick = now + _TICK_SECONDS
                    self._untried += self._resolver.tend()
                    self._expire(looked)
                    self._make_room(looked, deadline)
            asked = {*self._open, *self._displaced}
        finally:
            for call in list(self._open.values()):
                self._close(call)
        late = SourceError(Reason.TIMEOUT, "no answer by the deadline")
        unasked = SourceError(Reason.DEADLINE, "not asked by the deadline; raise --poll.timeout")
        unnamed = SourceError(Reason.TIMEOUT, "no answer from the name service", "name")
        causes = {**dict.fromkeys(asked, late), **dict.fromkeys(self._untried, unasked)}
        return {it: self._answers.get(it) or causes.get(it, unnamed) for it in addresses}

    def _start_some(self) -> None:
        for _ in range(_BATCH):
            queue = self._untried or self._displaced
            if not queue or len(self._open) >= self._max_open:
                return
            address, received = queue.popleft(), bytearray()
            try:
                endpoints = self._resolver.endpoints(address)
            except SourceError as error:
                self._answers[address] = error.stripped()
                continue
            steps = exchange(self._request, address, endpoints, received)
            self._open[address] = _Call(address, steps, received)
            self._advance(self._open[address])

    def _advance(self, call: _Call, *, timed_out: bool = False) -> None:
        self._stop_waiting(call)
        before = len(call.received)
        try:
            try:
                wait = call.steps.throw(TimeoutError()) if timed_out else next(call.steps)
            except StopIteration as finished:
                self._finish(call, self._read(finished.value, time.monotonic() - call.started))
            else:
                call.descriptor, call.expires = wait.descriptor, time.monotonic() + wait.seconds
                self._waiting[wait.descriptor] = call
                self._poller.register(wait.descriptor, wait.events)
        except SourceError as error:
            self._fail(call, error)
        except Exception as error:
            self._fail(call, SourceError.from_fault(error))
        self._held_bytes += len(call.received) - before
        if self._held_bytes > MAX_HELD_BYTES:
            largest = max(self._open.values(), key=lambda each: len(each.received))
            message = f"the largest of replies that add up to over {MAX_HELD_BYTES} bytes"
            self._fail(largest, SourceError(Reason.TOO_LARGE, message))

    def _fail(self, call: _Call, error: SourceError) -> None:
        if error.reason == Reason.DESCRIPTORS and len(self._open) > 1:
            # Go on with fewer, and leave some for scrapes and commands.
            self._close(call)
            self._max_open = max(1, len(self._open) // 2)
            self._untried.appendleft(call.address)
        else:
            self._finish(call, error.stripped())

    def _finish(self, call: _Call, answer: _Answer | SourceError) -> None:
        self._close(call)
        self._answers[call.address] = answer

    def _close(self, call: _Call) -> None:
        self._stop_waiting(call)
        call.steps.close()
        self._held_bytes -= len(call.received)
        del self._open[call.address]

    def _stop_waiting(self, call: _Call) -> None:
        if call.descriptor is not None:
            self._poller.unregister(call.descriptor)
            del self._waiting[call.descriptor]
            call.descriptor = None

    def _expire(self, looked: float) -> None:
        """As of the last look, since the time that this process spent since is no node's fault."""
        for call in [call for call in self._open.values() if call.expires < looked]:
            if call.address in self._open:
                self._advance(call, timed_out=True)

    def _make_room(self, now: float, deadline: float) -> None:
        """With every connection taken, the oldest has had its share of the time that is left."""
        if self._untried and len(self._open) >= self._max_open:
            turns = len(self._untried) / self._max_open + 1
            share = (deadline - now) / turns / 2
            for call in list(self._open.values())[: len(self._untried)]:
                if now - call.started < share:
                    return
                self._close(call)
                self._displaced.append(call.address)

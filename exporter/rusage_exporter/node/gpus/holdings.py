"""Follows which job holds which GPU, from one reading to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.gpus import matching
from rusage_exporter.node.gpus.devices import Device, GpuReading
from rusage_exporter.node.jobs import REFRESH_SECONDS, Part
from rusage_exporter.resources import Usage, sum_known, sum_of_all
from rusage_exporter.schedulers.layout import CLAIMED, PARTIAL, RECORDED, GpuAssignment


class Portion(NamedTuple):
    # 1 over the number of holders.
    share: float
    utilization: float | None
    memory: float | None
    # Whether it is among those that divide the energy.
    pays: bool


def divide(
    device: Device, holders: Collection[Part], owners: Mapping[int, Part]
) -> Iterator[tuple[Part, Portion]]:
    """Divides a device's figures so that none counts twice. `owners` has the job of each pid."""
    processes = device.processes or ()
    users = {owners[p.pid] for p in processes if p.pid in owners}
    # Work that no job accounts for may be any holder's: a container's, or an MPS server's.
    is_clear = device.processes is not None and all(
        p.pid in owners or not p.computes for p in processes
    )
    for part in holders:
        is_idle = is_clear and part not in users
        utilization = None
        if len(holders) == 1 or (is_clear and users == {part}):
            utilization = device.utilization
        elif is_idle and device.utilization is not None:
            utilization = 0.0
        own = sum_of_all(p.memory for p in processes if owners.get(p.pid) is part)
        pays = not (is_idle and users)
        yield part, Portion(1 / len(holders), utilization, 0 if is_idle else own, pays)


class Holding:
    """One job and one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        # None once the job has ended or lost the device.
        self.portion: Portion | None = None
        # Whether the device was in the last reading.
        self.is_fresh = False
        self.energy: float | None = None


class _Tenant:
    def __init__(self, now: float) -> None:
        self.given = GpuAssignment(frozenset(), PARTIAL)
        self.first_seen = self.due = now
        # The devices that it has run on, which stay its own until another job takes them.
        self.used: set[str] = set()
        self.holdings: dict[str, Holding] = {}

    def ask(self, part: Part, procfs: Procfs, now: float) -> None:
        """The answer is kept, since it outlives the processes whose environment gave it."""
        # A record changes when a job is resized. An environment, only when its owner changes it.
        if self.given.certainty == CLAIMED or now < self.due:
            return
        found = part.layout.gpus(matching.location_of(part, procfs), part.identity.jobid)
        if found is not None and found.certainty >= self.given.certainty:
            earlier = self.given.names if found.certainty == PARTIAL else frozenset()
            self.given = found._replace(names=found.names | earlier)
        is_starting = self.given.certainty == PARTIAL and now - self.first_seen < REFRESH_SECONDS
        self.due = now if is_starting else now + REFRESH_SECONDS


class Holdings:
    def __init__(self) -> None:
        self._tenants: dict[Part, _Tenant] = {}

    def of(self, part: Part) -> Iterable[Holding]:
        return self._tenants[part].holdings.values() if part in self._tenants else ()

    def update(
        self, parts: Sequence[Part], reading: GpuReading | None, procfs: Procfs, now: float
    ) -> None:
        """`parts` run or linger. Without a reading, who holds what is remembered."""
        self._tenants = {part: self._tenants.get(part) or _Tenant(now) for part in parts}
        for part in parts:
            for holding in self.of(part):
                holding.is_fresh = False
                holding.portion = holding.portion if part.end_time is None else None
        if reading is None or not reading.devices:
            return
        running = {part: t for part, t in self._tenants.items() if part.end_time is None}
        pids = {process.pid for device in reading.devices for process in device.processes or ()}
        owners = matching.owners(pids, running, procfs)
        users = {
            device.uuid: {owners[p.pid] for p in device.processes or () if p.pid in owners}
            for device in reading.devices
        }
        named = defaultdict(list)
        for part, tenant in running.items():
            tenant.used = {
                uuid
                for uuid, present in users.items()
                if part in present or (uuid in tenant.used and not present)
            }
            with procfs.source.contained():
                tenant.ask(part, procfs, now)
                for uuid in matching.resolve(tenant.given, reading, tenant.used):
                    named[uuid].append(part)
        for device in reading.devices:
            holders = self._holders(device.uuid, named[device.uuid], running) | users[device.uuid]
            self._settle(device, dict(divide(device, holders, owners)))

    @staticmethod
    def _holders(uuid: str, named: list[Part], running: Mapping[Part, _Tenant]) -> set[Part]:
        """The scheduler's record displaces what an environment says, and either a past use."""
        recorded = {part for part in named if running[part].given.certainty == RECORDED}
        return recorded or set(named) or {part for part, t in running.items() if uuid in t.used}

    def _settle(self, device: Device, portions: Mapping[Part, Portion]) -> None:
        # Only those that held it at both readings, so that no job pays for the one before it.
        payers = []
        for part, tenant in self._tenants.items():
            portion = portions.get(part)
            if portion is not None and device.uuid not in tenant.holdings:
                tenant.holdings[device.uuid] = Holding(device)
            if holding := tenant.holdings.get(device.uuid):
                if portion and portion.pays and holding.portion:
                    payers.append(holding)
                holding.portion, holding.is_fresh = portion, True
        if device.energy is not None:
            for holding in payers:
                # The counter starts again when the driver is reloaded.
                before = holding.device.energy
                gain = 0.0 if before is None else max(0.0, device.energy - before)
                holding.energy = round((holding.energy or 0) + gain / len(payers), 6)
        for part in portions:
            holding = self._tenants[part].holdings[device.uuid]
            holding.device = device
            if holding.energy is None and device.energy is not None:
                holding.energy = 0.0

    def totals(self, part: Part) -> Usage:
        """For the controller. A sum that lacks one device's figure is unknown, not smaller."""
        holdings = list(self.of(part))
        held = [(h.portion, h.is_fresh) for h in holdings if h.portion is not None]
        busy = sum_of_all(portion.utilization if fresh else None for portion, fresh in held)
        values = {
            resources.GPUS: sum_known(portion.share for portion, _ in held),
            resources.GPU_UTILIZATION: busy and busy / len(held),
            resources.GPU_MEMORY: sum_of_all(p.memory if fresh else None for p, fresh in held),
            # 0 only marks where the count begins.
            resources.GPU_ENERGY: sum_of_all(holding.energy for holding in holdings) or None,
        }
        return {key: value for key, value in values.items() if value is not None}

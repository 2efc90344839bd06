"""Reads the GPUs for each request, and keeps what the jobs hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Source
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.gpus.devices import GpuReading
from rusage_exporter.node.gpus.driver import Driver
from rusage_exporter.node.gpus.gpu_series import GpuPublisher
from rusage_exporter.node.gpus.holdings import Holdings
from rusage_exporter.node.gpus.jobstats_series import JobstatsGpuPublisher
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.node.series import Publisher

# How long a request waits for the driver. The controller gives a node at least twice as long.
PATIENCE_SECONDS = 1.0
# The same for a collection that is the only one. Without persistence mode, GPUs wake slowly.
ONCE_SECONDS = 20.0


class GpuMeter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.holdings = Holdings()
        self._clock = clock
        self._driver = Driver(clock)
        self._source = Source("nvml")
        self._is_resting = False

    def sources(self) -> list[Source]:
        """One that is not asked is neither up nor stale."""
        return [] if self._is_resting else [self._source]

    def read(self, *, has_jobs: bool, is_only: bool) -> GpuReading | None:
        """Waits for the driver. With no jobs it is let go of, so that a GPU can be reset."""
        self._is_resting = not has_jobs and self._source.up is True
        reading = None
        if not self._is_resting:
            with self._source.attempt():
                reading = self._driver.read(ONCE_SECONDS if is_only else PATIENCE_SECONDS)
                for error in reading.errors:
                    self._source.count(error)
        if not has_jobs and self._source.up:
            self._driver.stop()
        return reading

    def attribute(
        self, jobs: Sequence[NodeJob], reading: GpuReading | None, procfs: Procfs
    ) -> None:
        parts = [part for job in jobs for part in job.parts.values()]
        with self._source.contained():
            self.holdings.update(parts, reading, procfs, self._clock())

    def publishers(self, settings: Settings) -> Iterator[Publisher]:
        yield GpuPublisher(self.holdings)
        if settings.compat == "jobstats":
            yield JobstatsGpuPublisher(self.holdings)

    def close(self) -> None:
        self._driver.stop()

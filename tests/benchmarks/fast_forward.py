"""A controller exporter in this process, on a simulated cluster whose hours pass in seconds."""

import contextlib
import os
import time
from unittest import mock

from rusage_exporter.demo.children import Children
from rusage_exporter.web.exposition import Format
from tests.benchmarks.simulated_cluster import SimulatedCluster, Turn, Wave
from tests.support.exporters import Controller

POLLS_PER_WAVE = 2


class FastForward:
    """Every job runs for so many polls, and then another takes its place."""

    def __init__(self, cluster, controller, poll_seconds, polls_per_wave):
        self._cluster, self.controller = cluster, controller
        self._poll_seconds, self._polls_per_wave = poll_seconds, polls_per_wave
        self._start, self._polls = int(time.time()) - poll_seconds // 2, 0
        self.ahead = 0

    def _wave(self, number):
        length = self._poll_seconds * self._polls_per_wave
        start = self._start + number * length
        return Wave(number, start, start + length) if number >= 0 else None

    def poll(self):
        """The page after the next poll."""
        number, within = divmod(self._polls, self._polls_per_wave)
        self.ahead += self._start + (self._polls + 0.5) * self._poll_seconds - time.time()
        self._polls += 1
        ended = self._wave(number - 1)
        turn = Turn(self._wave(number), None if within else ended, ended, self.ahead)
        self._cluster.add(turn, time.time())
        self.controller.exporter.collect_once()
        return self.controller.exporter.metrics(Format())


@contextlib.contextmanager
def fast_forward(directory, nodes, *flags, poll_seconds=400, polls_per_wave=POLLS_PER_WAVE):
    cluster, wall, steady = SimulatedCluster(directory, nodes), time.time, time.monotonic
    flags += ("--scheduler=slurm", f"--node.port={cluster.port}", f"--state.dir={directory}/state")
    with Children(directory) as children, mock.patch.dict(os.environ, PATH=cluster.path):
        cluster.start_nodes(children)
        with Controller(*flags) as controller:
            running = FastForward(cluster, controller, poll_seconds, polls_per_wave)
            with mock.patch.multiple(
                time,
                time=lambda: wall() + running.ahead,
                monotonic=lambda: steady() + running.ahead,
            ):
                yield running

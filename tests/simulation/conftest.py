import pytest

from tests.simulation.slurm import Slurm
from tests.simulation.world import World


@pytest.fixture
def make_world(tmp_path, monkeypatch, cleanup):
    def make(scheduler=Slurm, *, nodes=1, v1=False, **options):
        world = World(tmp_path, monkeypatch, scheduler, **options)
        cleanup.callback(world.close)
        for _ in range(nodes):
            world.add_node(v1=v1)
        return world

    return make

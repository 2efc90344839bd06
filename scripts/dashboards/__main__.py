"""`python -m scripts.dashboards [DIRECTORY]` writes the dashboards, by default to grafana/."""

import sys
from pathlib import Path

from . import board, controller, data_quality, job, overview, usage

DASHBOARDS = {
    "overview": overview.build,
    "usage": usage.build,
    "job": job.build,
    "controller": controller.build,
    "data-quality": data_quality.build,
}

if __name__ == "__main__":
    directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "grafana"
    for name, build in DASHBOARDS.items():
        (directory / f"{name}.json").write_text(board.to_json(build()))

"""The release that the benchmarks measure beside this tree, taken from the project's history."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support.exporters import COMMAND

COMMIT = "8d80960"
THIS = "this tree"
_ROOT = Path(__file__).parents[2]


def commands(directory):
    """How to start each release, by its name. Both run on the same interpreter and libraries."""
    archive = subprocess.run(
        ["git", "-C", str(_ROOT), "archive", COMMIT, "exporter"], capture_output=True, check=False
    )
    if archive.returncode:
        sys.exit(f"commit {COMMIT} is needed, so use a full clone: {archive.stderr.decode()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory)
    return {COMMIT: ["env", f"PYTHONPATH={directory}/exporter", *COMMAND], THIS: COMMAND}

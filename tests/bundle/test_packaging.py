"""An installed package works away from the checkout."""

import filecmp
import shutil
import subprocess
import sys
from functools import partial

import pytest

from rusage_exporter import bundle
from tests.support.page import Page

TOP = bundle.root()
SOURCES = ("pyproject.toml", "README.md", ".gitignore", "exporter", "alerts", "grafana", "deploy")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def wheels_then_no_index(python, work):
    """The offline install of docs/install.md."""
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", work / "wheels", TOP)
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--find-links",
        work / "wheels",
        "rusage-exporter",
    )


def git_url(python, work):
    """From a repository of the tree as it is now, committed or not."""
    repository = work / "repository"
    repository.mkdir()
    # Git ignores bytecode, and other tests may be writing it.
    copy_folder = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))
    for name in SOURCES:
        (copy_folder if (TOP / name).is_dir() else shutil.copy)(TOP / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        run(*git, *step)
    run(python, "-m", "pip", "install", f"git+file://{repository}")
    shutil.rmtree(repository)


@pytest.mark.parametrize("install", [wheels_then_no_index, git_url])
def test_installed_command(tmp_path, machine, install):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    install(tmp_path / "venv/bin/python", tmp_path)
    command = tmp_path / "venv/bin/rusage-exporter"
    machine.slurm_job(5)
    machine.process(9, "slurmdbd")
    assert Page(run(command, "node", "--once", *machine.flags, cwd="/")).users() == {"5": "alice"}
    daemons = run(command, "controller", "--once", "--collect=daemons", *machine.flags, cwd="/")
    assert Page(daemons).by("daemon", "daemon_up") == {"slurmdbd": 1}
    run(command, "bundle", tmp_path / "out", cwd="/")
    shipped = [str(path) for path in bundle.files()]
    assert {"alerts/usage.rules.yml", "grafana/overview.json"} <= set(shipped)
    assert filecmp.cmpfiles(TOP, tmp_path / "out", shipped, shallow=False)[0] == shipped

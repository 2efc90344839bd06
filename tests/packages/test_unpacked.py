"""What `make packages` left in dist/ runs with nothing but a bare Python."""

import subprocess
import sys

import pytest

from rusage_exporter import __version__, bundle
from tests.support.bundles import accepted
from tests.support.page import Page

TOP = bundle.root()
UNPACK = {
    "deb": 'dpkg-deb --extract "$0" .',
    "rpm": 'rpm2archive - <"$0" | tar --extract --gzip --preserve-permissions',
}
CONFIGURATION = [
    f"/etc/rusage-exporter/{name}" for name in ("controller.yml", "job-mail", "node.yml")
]


def package(kind):
    (path,) = TOP.glob(f"dist/rusage-exporter?{__version__}-*.{kind}")
    return path


@pytest.fixture(scope="module", params=UNPACK)
def root(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    accepted("sh", "-c", UNPACK[request.param], package(request.param), cwd=root)
    return root


@pytest.fixture(scope="module", params=["this", "3.9"])
def python(request):
    if request.param == "this":
        return [sys.executable, "-BIS"]
    return [accepted(TOP / "scripts/find-python", request.param).strip(), "-BIS"]


@pytest.fixture
def run(root, python):
    return lambda *words: subprocess.check_output(
        [*python, root / "usr/bin/rusage-exporter", *words], cwd="/"
    )


def test_both_exporters_measure(run, machine):
    machine.slurm_job(5)
    machine.process(9, "slurmdbd")
    assert Page(run("node", "--once", *machine.flags)).users() == {"5": "alice"}
    daemons = run("controller", "--once", "--collect=daemons", *machine.flags)
    assert Page(daemons).by("daemon", "daemon_up") == {"slurmdbd": 1}


def test_every_module_and_extra_can_be_imported(root, python):
    program = """
import importlib, pkgutil, sys
sys.path.append(sys.argv[1])
import bcrypt, pynvml, rusage_exporter
for module in pkgutil.walk_packages(rusage_exporter.__path__, "rusage_exporter."):
    if not module.name.endswith("__main__"):
        print(importlib.import_module(module.name).__name__)
"""
    imported = accepted(*python, "-c", program, root / "usr/lib/rusage-exporter")
    assert "rusage_exporter.node.gpus.nvml" in imported.split()


def test_the_units_and_settings_are_those_of_the_bundle(root, run, tmp_path):
    (tmp_path / "site.yml").write_text("program: /usr/bin/rusage-exporter")
    run("bundle", tmp_path)
    units = {path.name: path for path in root.glob("usr/lib/systemd/system/*")}
    assert set(units) == {path.name for path in TOP.glob("deploy/systemd/rusage-*")}
    for name, path in units.items():
        assert path.read_text() == (tmp_path / "deploy/systemd" / name).read_text()
    for path in (root / name[1:] for name in CONFIGURATION):
        assert path.read_text() == (tmp_path / "deploy" / path.name).read_text()


def test_every_account_may_read_it_and_no_file_names_the_clone(root):
    for path in root.rglob("*"):
        assert path.stat().st_mode & 0o7777 in (0o644, 0o755), path
        assert path.is_dir() or f"file://{TOP}".encode() not in path.read_bytes(), path


def test_an_upgrade_would_keep_the_settings():
    conffiles = accepted("dpkg-deb", "--info", package("deb"), "conffiles")
    assert sorted(conffiles.split()) == CONFIGURATION
    query = "--queryformat=[%{FILENAMES} %{FILEFLAGS:fflags}\n]"
    flags = accepted("rpm", "--query", "--package", query, package("rpm")).splitlines()
    assert [line[:-3] for line in flags if line.endswith(" cn")] == CONFIGURATION

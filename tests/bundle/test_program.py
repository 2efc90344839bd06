"""`bundle` warns of units that could not start."""

import os
import pwd
import sys
import tempfile
from pathlib import Path

import pytest

from rusage_exporter.bundle import program
from tests.support.bundles import Folder


def make(path):
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    path.touch()
    path.chmod(0o755)
    return path


@pytest.fixture
def top(monkeypatch):
    """An installation that is open to all, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top = Path(name).resolve()
        top.chmod(0o755)
        monkeypatch.setattr(sys, "argv", [str(make(top / "venv/bin/rusage-exporter"))])
        (top / "venv/bin/python").symlink_to(make(top / "python/bin/python3"))
        monkeypatch.setattr(sys, "executable", str(top / "venv/bin/python"))
        monkeypatch.setattr(os, "__file__", str(make(top / "python/lib/os.py")))
        monkeypatch.setattr(program, "__file__", str(make(top / "clone/program.py")))
        monkeypatch.setattr(program, "_ACCOUNT", "not-made-yet")
        yield top


def message(top, site=None):
    outcome = Folder(top / "out").run(site=site)
    assert outcome.status == 0
    return outcome.message


def test_an_open_installation_gets_no_warning(top):
    assert "warning" not in message(top)


@pytest.mark.parametrize(
    ("closed", "mode"),
    [
        ("venv", 0o700),
        ("venv", 0o754),
        ("venv/bin/rusage-exporter", 0o744),
        ("venv/bin/rusage-exporter", 0o711),
        ("python/bin", 0o750),
        ("python/lib", 0o700),
        ("clone/program.py", 0o600),
    ],
)
def test_the_warning_names_what_is_closed(top, closed, mode):
    (top / closed).chmod(mode)
    assert (
        f"warning: the units start {sys.argv[0]}, which the account not-made-yet cannot run, "
        f"because {top / closed} has mode {mode:o}. Install the package"
    ) in message(top)


def test_a_folder_need_not_be_listable(top):
    (top / "venv").chmod(0o711)
    assert "warning" not in message(top)


def test_every_link_is_followed(top):
    """As from /usr/local/bin to ~/.local/bin, and from there to pipx's environment."""
    make(top / "home/bin/other")
    (top / "home/bin/rusage-exporter").symlink_to("../../venv/bin/rusage-exporter")
    sys.argv[0] = str(top / "rusage-exporter")
    os.symlink("home/bin/rusage-exporter", sys.argv[0])
    assert "warning" not in message(top)
    (top / "home").chmod(0o700)
    assert f"because {top / 'home'} has mode 700" in message(top)


@pytest.mark.parametrize(
    ("is_owner", "mode", "warns"),
    [(True, 0o700, False), (False, 0o750, False), (False, 0o705, True)],
)
def test_the_account_may_be_the_owner_or_in_the_group(top, monkeypatch, is_owner, mode, warns):
    (top / "venv").chmod(mode)
    status = (top / "venv").stat()
    uid = status.st_uid if is_owner else status.st_uid + 1
    account = pwd.struct_passwd(("not-made-yet", "x", uid, status.st_gid, "", "/", ""))
    monkeypatch.setattr(pwd, "getpwnam", lambda name: account)
    assert ("warning" in message(top)) == warns


def test_a_program_from_the_site_file_is_judged_alone_and_only_if_it_is_here(top):
    (top / "python").chmod(0o700)
    other = top / "other/rusage-exporter"
    assert "warning" not in message(top, f"program: {other}")
    make(other)
    assert "warning" not in message(top)
    other.chmod(0o700)
    assert f"because {other} has mode 700" in message(top)


def test_an_installation_without_a_command_is_warned_of(top, monkeypatch):
    (top / "venv/bin/rusage-exporter").unlink()
    monkeypatch.setattr(program, "SHIPPED", str(top / "opt"))
    assert f"the units start {top / 'opt'}, which does not exist" in message(top)

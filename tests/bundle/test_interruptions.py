"""However a run of `bundle` ends, the next one tidies up, loses nothing and blames nobody."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest

from rusage_exporter import bundle
from rusage_exporter.bundle import record
from rusage_exporter.bundle.folder import ChangedFilesError
from tests.support.bundles import Folder
from tests.support.interrupted_bundle import EDITABLE, RELEASES, write

MINE = b"mine"
# Named like temporary files, but not of any file of the bundle.
LOOKALIKES = ("out/alerts/.own.0123abcd.tmp", "elsewhere/.own.0123abcd.tmp")


def start(number, event, step, directory, *rest):
    command = [sys.executable, "-m", "tests.support.interrupted_bundle", number.name, event]
    return subprocess.Popen([*command, str(step), directory, *rest], cwd=bundle.root())


def interrupt(*arguments):
    return start(*arguments).wait(60)


def files(top):
    return {
        name: content for name, content in Folder(top).snapshot().items() if content is not None
    }


def temporary(top):
    return {name for name in files(top) if name.endswith(".tmp")} - set(LOOKALIKES)


@pytest.fixture
def copy(tmp_path):
    numbers = itertools.count()
    return lambda top: shutil.copytree(top, tmp_path / str(next(numbers)), symlinks=True)


@pytest.fixture
def top(tmp_path):
    """The old release in `out`, with an edited file and a link that leads out of the folder."""
    top = tmp_path / "top"
    write(top / "out", "old")
    (top / "out" / EDITABLE).write_bytes(MINE)
    (top / "elsewhere").mkdir()
    (top / "out/alerts/linked").rename(top / "elsewhere/real")
    (top / "out/alerts/linked").symlink_to("../../elsewhere/real")
    for name in LOOKALIKES:
        (top / name).write_bytes(MINE)
    return top


@pytest.fixture
def each_step(top, copy):
    def interrupted(number, *flags, origin=top, release="new"):
        for step in itertools.count(1):
            place = copy(origin)
            status = interrupt(number, "any", step, place / "out", release, *flags)
            if status == 0:
                assert step > 15
                return
            assert status == -number
            yield place

    return interrupted


def assert_recovers(place, release):
    write(place / "out", release)
    found = files(place)
    assert temporary(place) == set()
    assert [found.pop(name) for name in LOOKALIKES] == [MINE, MINE]
    assert found.pop("elsewhere/real") == f"alerts/linked of {release}".encode()
    assert found.pop("out/site.yml") == f"# {release}".encode()
    assert found.pop(f"out/{record.NAME}")
    # The user's version is in its place or, after --force, in a saved copy.
    current = f"{EDITABLE} of {release}".encode()
    if release != "old" and found[f"out/{EDITABLE}"] == MINE:
        assert f"out/{EDITABLE}.new" in found
    assert found.pop(f"out/{EDITABLE}.new", current) == current
    versions = {found.pop(f"out/{EDITABLE}"), found.pop(f"out/{EDITABLE}.saved-1", current)}
    assert versions - {current} == {MINE}
    rules = set(RELEASES[release]) - {EDITABLE}
    assert found == {f"out/{name}": f"{name} of {release}".encode() for name in rules}


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT], ids=lambda number: number.name
)
def test_a_signal_waits_until_the_write_is_complete(top, copy, each_step, number):
    complete = copy(top)
    write(complete / "out", "new")
    for place in each_step(number):
        assert files(place) == files(complete)


@pytest.mark.parametrize("flags", [(), ("--force",)], ids=["plain", "force"])
def test_any_release_recovers_from_a_kill_at_any_step(copy, each_step, flags):
    for place in each_step(signal.SIGKILL, *flags):
        for release in RELEASES:
            assert_recovers(copy(place), release)


def test_a_kill_during_the_recovery_is_recovered_from(top, each_step):
    assert interrupt(signal.SIGKILL, "os.rename", 5, top / "out", "new") == -signal.SIGKILL
    for place in each_step(signal.SIGKILL, release="other"):
        assert_recovers(place, "old")


def test_a_first_run_may_be_killed(tmp_path, each_step):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "complete/out", "other")
    for place in each_step(signal.SIGKILL, origin=tmp_path / "empty"):
        write(place / "out", "other")
        assert files(place) == files(tmp_path / "complete")


def test_an_edit_after_a_kill_is_protected_and_is_the_only_one_named(each_step):
    for place in each_step(signal.SIGKILL):
        rule = place / "out/alerts/rule"
        rule.write_bytes(MINE)
        with pytest.raises(ChangedFilesError) as refusal:
            write(place / "out", "other")
        assert (refusal.value.paths, rule.read_bytes()) == ([rule], MINE)
        rule.unlink()
        assert_recovers(place, "other")


def test_an_own_file_under_a_name_that_was_never_written_stays(top):
    interrupt(signal.SIGKILL, "os.rename", 1, top / "out", "new")
    (top / "out/added/rule").write_bytes(MINE)
    write(top / "out", "old")
    assert (top / "out/added/rule").read_bytes() == MINE


def test_a_journal_that_a_power_loss_cut_short_is_removed(top):
    (top / f"out/.{record.NAME}.0123abcd.tmp").write_bytes(b'{"format": 1, "fil\0\0')
    assert_recovers(top, "new")


def test_what_a_release_without_a_journal_left_is_recovered_from(top, copy):
    """It staged every file, the record last, and only then began to rename them."""
    complete = copy(top)
    write(complete / "out", "new")
    for name in ("alerts/rule", record.NAME):
        path = top / "out" / name
        os.link(path, path.with_name(f".{path.name}.00000000.tmp"))
        shutil.copy(complete / "out" / name, path.with_name(f".{path.name}.ffffffff.tmp"))
    (top / "out/alerts/.rule.ffffffff.tmp").replace(top / "out/alerts/rule")
    assert_recovers(top, "other")


def test_a_failed_write_that_cannot_be_undone_is_recovered_from(top, monkeypatch):
    real, calls = os.replace, itertools.count()

    def fail_from_the_fourth(*arguments):
        if next(calls) >= 3:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_from_the_fourth)
        with pytest.raises(OSError, match="Input/output error"):
            write(top / "out", "new")
    assert_recovers(top, "other")


def test_each_step_is_on_the_disk_before_the_next(top, monkeypatch):
    """So a power loss can leave only what a kill can."""
    steps = []
    fsync, replace = os.fsync, os.replace

    def syncing(descriptor):
        steps.append(("sync", os.readlink(f"/proc/self/fd/{descriptor}")))
        fsync(descriptor)

    def replacing(source, target):
        assert ("sync", str(source)) in steps
        steps.append(("rename", str(target.parent)))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", replacing)
    write(top / "out", "new", force=True)
    assert record.NAME in steps[0][1]
    assert steps[1] == ("sync", str(top / "out"))
    renames = [(step[1], then) for step, then in zip(steps, steps[1:]) if step[0] == "rename"]
    assert len(renames) == 7
    assert all(then == ("sync", directory) for directory, then in renames)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_the_command_recovers_under_a_changed_site_file(tmp_path, number):
    folder = Folder(tmp_path).write(site="selectors: {env: one}")
    before = folder.snapshot()
    (folder / "site.yml").write_text("selectors: {env: two}")
    assert interrupt(number, "os.rename", 4, folder.path, "shipped") == -number
    assert bool(temporary(folder.path)) == (number == signal.SIGKILL)
    assert folder.write(site="selectors: {env: one}").snapshot() == before


def test_a_second_run_is_refused_and_leaves_the_first_alone(tmp_path):
    folder = Folder(tmp_path / "out")
    first = start(signal.SIGSTOP, "os.rename", 4, folder.path, "shipped")
    try:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        before = folder.snapshot()
        outcome = folder.run("--force")
        assert (outcome.status, folder.snapshot()) == (1, before)
        assert "Another run of bundle is using this folder; nothing was written" in outcome.message
    finally:
        first.send_signal(signal.SIGCONT)
        status = first.wait(60)
    assert (status, temporary(folder.path)) == (0, set())


def test_a_file_system_without_locks_is_written(top, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert_recovers(top, "new")


def test_a_run_that_fails_leaves_no_new_folder(tmp_path):
    assert Folder(tmp_path / "a/b").run("--site.file", tmp_path / "absent").status == 2
    assert list(tmp_path.iterdir()) == []

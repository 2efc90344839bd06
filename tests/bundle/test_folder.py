"""Running `bundle` again loses nothing."""

import errno
import json
import os
import shutil

import pytest

from rusage_exporter import bundle
from rusage_exporter.bundle import record
from tests.support.bundles import Folder
from tests.support.machine import FIXTURES

RULES, ROUTING = "alerts/usage.rules.yml", "alerts/alertmanager.yml"
SCRAPES = "deploy/prometheus.yml"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    elsewhere = "directory: /etc/rusage-exporter\n"
    return Folder(tmp_path_factory.mktemp("fresh")).write(site=elsewhere)


@pytest.fixture
def folder(fresh, tmp_path):
    return Folder(shutil.copytree(fresh.path, tmp_path / "out"))


@pytest.fixture
def unrecorded(fresh, tmp_path):
    path = shutil.copytree(FIXTURES / "bundle-without-record", tmp_path / "out")
    shutil.copy(fresh / "site.yml", path)
    return Folder(path)


def edit(path):
    path.write_bytes(path.read_bytes() + b"# mine\n")
    return path.read_bytes()


def written_earlier(folder, name, content):
    """As if another release had written it."""
    (folder / name).write_bytes(content)
    digests = {**record.read(folder.path, force=False).digests, name: record.digest(content)}
    (folder / record.NAME).write_bytes(record.encode(record.Record(digests)))


def test_a_first_run_lists_what_it_wrote_and_a_second_writes_nothing(tmp_path):
    folder = Folder(tmp_path / "a/b")
    first = folder.run()
    files = {name for name, content in folder.snapshot().items() if content is not None}
    assert set(first.written) == files - {record.NAME}
    status, written, message = folder.run()
    assert (status, written) == (0, [])
    # A warning follows if this Python is in a private home.
    assert message.startswith(f"rusage-exporter bundle: {folder.path} is up to date\n")


def test_without_settings_every_shipped_file_is_written_as_it_is(tmp_path):
    site = "directory: /etc/rusage-exporter\nprogram: /opt/rusage-exporter/bin/rusage-exporter"
    written = Folder(tmp_path).write(site=site).snapshot()
    shipped = {
        str(path): (bundle.root() / path).read_bytes()
        for path in bundle.matching("alerts/**/*", "grafana/**/*", "deploy/**/*")
        if (bundle.root() / path).is_file() and "tests" not in path.parts
    }
    del shipped["deploy/site.yml"]
    assert [name for name in shipped if written.get(name) != shipped[name]] == []


def test_the_record_of_format_1_is_read(tmp_path):
    (tmp_path / "alerts").mkdir()
    (tmp_path / RULES).write_bytes(b"abc")
    digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    (tmp_path / ".rusage-bundle.json").write_text(
        json.dumps({"format": 1, "files": {RULES: digest}})
    )
    assert RULES in Folder(tmp_path).run().written


def test_a_setting_can_be_made_and_taken_back(folder, fresh):
    site = (fresh / "site.yml").read_text()
    assert RULES in folder.run(site=site + "selectors: {env: prod}").written
    assert folder.write(site=site).snapshot() == fresh.snapshot()


def test_a_changed_rule_stops_everything(folder):
    edit(folder / RULES)
    (folder / "site.yml").write_text("cluster: other")
    before = folder.snapshot()
    outcome = folder.run()
    assert (outcome.status, folder.snapshot()) == (1, before)
    assert outcome.message.endswith(f":\n  {folder / RULES}\n")
    (folder / RULES).unlink()
    assert {RULES, SCRAPES} <= set(folder.run().written)


def test_force_saves_each_version_with_its_mode_and_spares_the_site_file(folder, fresh):
    site = edit(folder / "site.yml")
    (folder / ROUTING).chmod(0o640)
    for copy in (f"{ROUTING}.saved-1", f"{ROUTING}.saved-2"):
        mine = edit(folder / ROUTING)
        assert str(folder / copy) in folder.run("--force").message
        assert (folder / copy).read_bytes() == mine
        assert {(folder / name).stat().st_mode & 0o777 for name in (copy, ROUTING)} == {0o640}
    assert (folder / ROUTING).read_bytes() == (fresh / ROUTING).read_bytes()
    assert (folder / "site.yml").read_bytes() == site


def test_changed_configuration_is_kept_and_holds_up_nothing(folder):
    routing, scrapes = edit(folder / ROUTING), edit(folder / SCRAPES)
    outcome = folder.run(site="selectors: {env: prod}")
    assert (outcome.status, RULES in outcome.written) == (0, True)
    assert [(folder / name).read_bytes() for name in (ROUTING, SCRAPES)] == [routing, scrapes]
    assert list(folder.path.rglob("*.new")) == [folder / f"{SCRAPES}.new"]
    assert "prod" in (folder / f"{SCRAPES}.new").read_text()


def test_changes_that_wait_to_be_merged_are_mentioned_until_their_file_goes(folder):
    edit(folder / SCRAPES)
    new = folder / f"{SCRAPES}.new"
    assert str(new) in folder.run(site="cluster: one").message
    assert str(new) in folder.run().message
    new.unlink()
    assert ".new" not in folder.run().message


def test_a_half_merged_file_is_saved(folder):
    edit(folder / SCRAPES)
    mine = edit(folder.write(site="cluster: one") / f"{SCRAPES}.new")
    assert (folder.write(site="cluster: two") / f"{SCRAPES}.new.saved-1").read_bytes() == mine


def test_a_folder_from_before_the_record_upgrades_without_force(unrecorded, fresh):
    assert unrecorded.write().snapshot() == fresh.snapshot()


def test_such_a_folder_keeps_its_receivers(unrecorded, fresh):
    mine = edit(unrecorded / ROUTING)
    expected = {**fresh.snapshot(), ROUTING: mine, f"{ROUTING}.new": (fresh / ROUTING).read_bytes()}
    assert unrecorded.write().snapshot() == expected


def test_such_a_folder_keeps_its_changed_rules(unrecorded):
    edit(unrecorded / "alerts/daemon-memory.rules.yml")
    before = unrecorded.snapshot()
    assert (unrecorded.run().status, unrecorded.snapshot()) == (1, before)


def test_only_an_untouched_file_that_is_no_longer_shipped_is_removed(folder):
    (folder / "alerts/own.rules.yml").write_text("groups: []")
    for name in ("gone", "changed"):
        written_earlier(folder, f"alerts/{name}.rules.yml", b"groups: []\n")
    mine = edit(folder / "alerts/changed.rules.yml")
    assert folder.run().message.endswith(f":\n  {folder.path}/alerts/changed.rules.yml\n")
    after = folder.write("--force").snapshot()
    assert after.keys().isdisjoint({"alerts/gone.rules.yml", "alerts/changed.rules.yml"})
    assert after["alerts/changed.rules.yml.saved-1"] == mine
    assert after["alerts/own.rules.yml"] == b"groups: []"


def test_an_untouched_site_file_follows_the_release(tmp_path):
    folder = Folder(tmp_path).write()
    written_earlier(folder, "site.yml", b"# cluster: main\n")
    assert folder.run().written == ["site.yml"]


def test_a_site_file_elsewhere_wins(folder, tmp_path):
    (tmp_path / "other.yml").write_text("cluster: elsewhere")
    folder.write("--site.file", tmp_path / "other.yml", site="cluster: here")
    assert "elsewhere" in (folder / SCRAPES).read_text()
    assert (folder / "site.yml").read_text() == "cluster: here"


def test_a_site_file_elsewhere_is_remembered_until_another_is_named(folder, fresh, tmp_path):
    other = tmp_path / "other.yml"
    other.write_text("cluster: elsewhere")
    again = folder.write("--site.file", other).run()
    assert (again.status, again.written, str(other) in again.message) == (0, [], True)
    other.unlink()
    assert folder.run() == (2, [], f"rusage-exporter bundle: {other}: No such file or directory\n")
    assert folder.write("--site.file", folder / "site.yml").snapshot() == fresh.snapshot()


def test_a_link_stays_a_link(folder, tmp_path):
    (folder / SCRAPES).rename(tmp_path / "real.yml")
    (folder / SCRAPES).symlink_to(tmp_path / "real.yml")
    assert (folder.write(site="cluster: linked") / SCRAPES).is_symlink()
    assert "linked" in (tmp_path / "real.yml").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 2}', "a later release wrote this folder"),
        ('{"format": 1, "files": {"alerts/', "damaged"),
        ('{"format": 1, "files": {"../outside": ""}}', "damaged"),
    ],
)
def test_a_record_that_cannot_be_used_needs_force(folder, fresh, text, cause):
    (folder / record.NAME).write_text(text)
    outcome = folder.run()
    assert (outcome.status, cause in outcome.message) == (1, True)
    assert folder.write("--force").snapshot() == fresh.snapshot()


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_disk_that_fills_up_leaves_all_as_it_was(unrecorded, monkeypatch, call):
    real, calls = getattr(os, call), []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    before = unrecorded.snapshot()
    monkeypatch.setattr(os, call, fail_once)
    outcome = unrecorded.run()
    assert (outcome.status, outcome.written, unrecorded.snapshot()) == (1, [], before)
    assert f"{unrecorded.path}/alerts/" in outcome.message
    assert "No space left on device; nothing was written" in outcome.message


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_something_else_in_a_files_place_is_named(folder, make):
    (folder / RULES).unlink()
    make(folder / RULES)
    assert f"{folder / RULES}: Not a regular file" in folder.run("--force").message

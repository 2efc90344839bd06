"""A folder that `rusage-exporter bundle` writes, and the tools that judge it."""

import contextlib
import io
import subprocess
from typing import NamedTuple

import yaml

from rusage_exporter.cli.main import main


class Outcome(NamedTuple):
    status: int
    written: list
    message: str


class Folder:
    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def run(self, *flags, site=None):
        if site is not None:
            self.path.mkdir(exist_ok=True)
            (self / "site.yml").write_bytes(site if isinstance(site, bytes) else site.encode())
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(["bundle", str(self.path), *map(str, flags)])
        names = [line.removeprefix(f"{self.path}/") for line in out.getvalue().splitlines()]
        return Outcome(status, names, err.getvalue())

    def write(self, *flags, site=None):
        outcome = self.run(*flags, site=site)
        assert outcome.status == 0, outcome.message
        return self

    def load(self, name):
        return yaml.safe_load((self / name).read_bytes())

    def snapshot(self):
        return {
            str(path.relative_to(self.path)): path.read_bytes() if path.is_file() else None
            for path in self.path.rglob("*")
        }

    def rule_files(self):
        return sorted(self.path.glob("alerts/**/*.rules.yml"))

    def rules(self):
        groups = (g for path in self.rule_files() for g in self.load(path)["groups"])
        return [rule for group in groups for rule in group["rules"]]

    def alerts(self):
        return {rule["alert"]: rule for rule in self.rules() if "alert" in rule}


def accepted(*command, **options):
    """All that a tool printed, if it succeeded."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr

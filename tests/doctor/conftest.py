import json

import pytest

from rusage_exporter import logs
from rusage_exporter.cli.main import main
from rusage_exporter.schedulers.client import Accounting
from rusage_exporter.schedulers.htcondor.commands import HTCondorClient
from rusage_exporter.schedulers.slurm.commands import SlurmClient


class Checks(dict):
    def having(self, status):
        return {name for name, check in self.items() if check["status"] == status}

    @property
    def trouble(self):
        return {name: status for status in ("warn", "fail") for name in self.having(status)}


@pytest.fixture
def doctor(commands, monkeypatch, capsys):
    """Runs the command on a machine, with nothing on PATH but the test's own commands."""
    monkeypatch.setenv("PATH", str(commands.directory))
    # It would replace pytest's handlers for the tests that follow.
    monkeypatch.setattr(logs, "set_up", lambda *arguments, **options: None)
    # The clients' own tests cover how the books are read.
    for client in (SlurmClient, HTCondorClient):
        monkeypatch.setattr(
            client, "read_accounting", lambda self, since, jobids=(): Accounting(), raising=False
        )

    def examine(machine, *flags):
        status = main(["doctor", "--json", *machine.flags, *flags])
        result = json.loads(capsys.readouterr().out)
        checks = Checks({check["name"]: check for check in result["checks"]})
        assert len(checks) == len(result["checks"]), "a name appears twice"
        assert (status, result["ok"]) == ((1, False) if checks.having("fail") else (0, True))
        assert all(checks[name]["fix"] for name in checks.trouble)
        return checks

    return examine

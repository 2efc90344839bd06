import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command


@pytest.mark.parametrize(
    ("arguments", "reason"), [(["yes"], "too_large"), (["no-such-command"], "missing")]
)
def test_failure_has_a_reason(monkeypatch, arguments, reason):
    monkeypatch.setattr(command, "MOST_OUTPUT_BYTES", 2**20)
    with pytest.raises(SourceError) as caught:
        command.run(arguments, command.clean_environment(), 60)
    assert caught.value.reason == reason


def test_much_on_both_pipes_does_not_deadlock():
    script = "head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero"
    assert len(command.run(["sh", "-c", script], command.clean_environment(), 60)) == 200_000

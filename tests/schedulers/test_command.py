from collections import Counter

import psutil
import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command


@pytest.mark.parametrize(
    ("arguments", "reason"), [(["yes"], "too_large"), (["no-such-command"], "missing")]
)
def test_failure_has_a_reason(monkeypatch, arguments, reason):
    monkeypatch.setattr(command, "MAX_OUTPUT_BYTES", 2**20)
    with pytest.raises(SourceError) as caught:
        command.run(arguments, command.clean_environment(), 60)
    assert caught.value.reason == reason


def test_much_on_both_pipes_does_not_deadlock():
    script = "head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero"
    assert len(command.run(["sh", "-c", script], command.clean_environment(), 60)) == 200_000


def stream(script):
    return command.stream(["sh", "-c", script], command.clean_environment(), 60)


def test_lines_come_while_the_command_runs_and_it_dies_with_the_reader():
    with stream("trap '' TERM; echo $$; exec sleep 600") as lines:
        process = psutil.Process(int(next(lines)))
        assert process.is_running()
    assert not process.is_running()


def test_lines_are_whole_wherever_the_pipe_cuts_them():
    # 7 bytes a line, so that the cuts fall at every place in one, also inside a character.
    with stream("yes '€€' | head -n 100000; printf last") as lines:
        assert Counter(lines) == {"€€": 100_000, "last": 1}


def test_flood_of_complaints_is_cut_short(monkeypatch):
    monkeypatch.setattr(command, "MAX_OUTPUT_BYTES", 2**20)
    with pytest.raises(SourceError, match="printed over"), stream("yes >&2") as lines:
        list(lines)

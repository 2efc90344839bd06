"""The scorer of the leak alerts, on rules so simple that their score can be worked out by hand."""

from tests.benchmarks.leak_score import engine
from tests.benchmarks.leak_score.scenario import HOUR, LENGTH, Scenario
from tests.benchmarks.leak_score.score import Outcome, tally

RULES = """
groups:
  - name: thresholds
    rules:
      - {alert: Ticket, expr: rusage_daemon_anon_bytes >= 160, labels: {severity: warning}}
      - {alert: Page, expr: rusage_daemon_anon_bytes >= 400, labels: {severity: critical}}
"""


def run(memory, onset=None, limit=10_000):
    used = [memory(minute) for minute in range(LENGTH) if memory(minute) < limit]
    return Scenario("family", {"rusage_daemon_anon_bytes": used}, used, limit, onset)


def test_score_of_plain_thresholds(tmp_path):
    def leak(minutes_a_byte):
        return lambda minute: 100 + max(0, minute - HOUR) // minutes_a_byte

    scenarios = [
        run(lambda minute: 100),
        run(lambda minute: 200),
        run(lambda minute: 500),
        run(leak(1), HOUR, limit=800),
        run(leak(2), HOUR, limit=600),
        run(leak(10), HOUR),
        run(leak(100), HOUR),
        run(lambda minute: 200, HOUR),
    ]
    rules = tmp_path / "rules.yml"
    rules.write_text(RULES)
    assert tally(list(map(Outcome.of, scenarios, engine.firing(rules, scenarios)))) == {
        "false page": "1 of 3",
        "false alert": "2 of 3",
        "before onset": "1 of 5",
        "found": "3 of 5",
        "after": "2.0 h",
        "paged": "3 of 5",
        "paged after": "10.0 h",
        "within a day": "2 of 3",
        "half left": "1 of 2",
    }

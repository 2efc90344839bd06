import re

import pytest

from tests.support.bundles import Folder


@pytest.mark.parametrize(
    ("thresholds", "pairs"),
    [
        ("{}", set()),
        ("{daemon_down_for: 9m}", set()),
        (
            "{daemon_down_for: 600s}",
            {("ControllerSourceStale", "DaemonDown"), ("NoNegotiator", "DaemonDown")},
        ),
        ("{daemon_down_for: 15m, source_stale_for: 1h, no_negotiator_for: 20m}", set()),
        ("{controller_down_for: 2m}", {("ControllerExporterDown", "NoData")}),
        (
            "{nodes_zero_for: 1h}",
            {(f"Node{kind}AlwaysZero", f"Cluster{kind}AlwaysZero") for kind in ("Cpu", "Memory")},
        ),
        (
            "{totals_zero_for: 25m}",
            {("CoverageFalling", f"{kind}TotalsAlwaysZero") for kind in ("Cpu", "Memory")},
        ),
    ],
)
def test_an_effect_that_would_fire_before_its_cause(tmp_path, thresholds, pairs):
    folder = Folder(tmp_path / "bundle")
    # Also when there is nothing left to write.
    for _ in range(2):
        outcome = folder.run(site=f"thresholds: {thresholds}")
        found = re.findall(r"warning: Rusage(\w+) .* its cause, Rusage(\w+)", outcome.message)
        assert (outcome.status, set(found)) == (0, pairs)


def test_the_warning_names_both_settings(tmp_path):
    message = Folder(tmp_path / "bundle").run(site="thresholds: {daemon_down_for: 1h}").message
    assert "(source_stale_for: 10m)" in message
    assert "(daemon_down_for: 1h)" in message

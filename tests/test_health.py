"""What a source logs as it fails and recovers."""

import logging

import pytest

from rusage_exporter.health import Reason, Source, SourceError


@pytest.mark.parametrize("reason", [Reason.TIMEOUT, Reason.VANISHED])
def test_each_outage_is_logged_once_and_then_its_end(caplog, reason):
    caplog.set_level(logging.INFO)
    source = Source("listing")
    for fails in (True, True, False, False, True, True, False):
        with source.attempt():
            if fails:
                raise SourceError(reason, "no answer")
    assert caplog.messages == [f"listing: {reason}: no answer", "listing: recovered"] * 2
    assert source.state().errors == {reason: 4}

import pytest

from rusage_exporter.controller.totals.folds import Peak, TimeWeightedMean


@pytest.mark.parametrize(
    ("rates", "peak", "duration"),
    [
        ([1, 1, 1], 1, 30),
        ([96, 97, 100, 99, 50], 100, 40),
        # The new peak leaves the start of the stretch more than 5% behind.
        ([94, 96, 98, 100], 100, 30),
        ([98, 94, 98, 100], 100, 20),
        ([100, 10, 96, 96, 96], 100, 30),
        ([5, 5, 5, 100], 100, 10),
        ([100, None, 100], 100, 10),
        ([None], None, None),
        ([1 + step / 1e5 for step in range(500)], 1.00499, 5000),
    ],
)
def test_peak_and_its_duration(rates, peak, duration):
    tracker = Peak()
    for rate in rates:
        tracker.add(rate, 10)
    assert (tracker.value, tracker.duration) == (peak, duration)


def test_mean_is_weighted_by_time_and_skips_gaps():
    mean = TimeWeightedMean()
    for when, sample in [(0, 100), (90, 100), (100, 300), (110, None), (500, 900)]:
        mean.add(when, sample)
    assert mean.value == (90 * 100 + 10 * 200) / 100

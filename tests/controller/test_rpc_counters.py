import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter.controller.rpcs import RpcCounters
from rusage_exporter.schedulers.client import Calls, RpcTable

TOP = 2**32


class Daemon:
    """A table that is read and scraped every minute. A call takes 1 s, unless a time is given."""

    def __init__(self):
        self.counters, self.now, self.since = RpcCounters(), 0, 1000

    def read(self, scrape=True, **rows):
        self.now += 60
        pairs = {name: v if isinstance(v, tuple) else (v, v) for name, v in rows.items()}
        table = {name: Calls(name, *pair) for name, pair in pairs.items()}
        self.counters.update(RpcTable(table, self.since), self.now)
        return {name: calls for name, calls, _ in self.counters.scrape()} if scrape else None


def test_totals_from_before_the_exporter_are_no_increase():
    daemon = Daemon()
    assert daemon.read(a=9_000_000) == {"a": 0}
    assert daemon.read(a=9_000_007) == {"a": 7}
    assert daemon.counters.scrape() == [("a", 7, 7)]


@pytest.mark.parametrize(
    ("since_moves", "after", "gains"),
    [
        pytest.param(1, {"a": 5007, "b": 901, "c": 10}, (7, 1, 0), id="midnight"),
        pytest.param(1, {"a": 3, "b": 2}, (3, 2, 0), id="restart"),
        pytest.param(1, {"a": 3, "c": 12}, (3, 0, 12), id="restart, and one row is higher"),
        pytest.param(1, {}, (0, 0, 0), id="sdiag --reset"),
        pytest.param(1, {"a": 5007, "b": 2, "c": 10}, (7, 2, 0), id="one row starts again"),
        pytest.param(0, {"a": 4999, "b": 901, "c": 10}, (0, 1, 0), id="one row falls"),
        pytest.param(0, {"b": 901, "c": 10}, (0, 1, 0), id="one row vanishes"),
        pytest.param(-1, {"a": 4000, "b": 80_000}, (0, 0, 0), id="an older controller"),
        pytest.param(1, {"a": 10**9, "b": 901, "c": 10}, (0, 1, 0), id="an impossible step"),
    ],
)
def test_only_real_calls_are_counted(since_moves, after, gains):
    daemon = Daemon()
    daemon.read(a=5000, b=900, c=10)
    daemon.since += since_moves
    assert daemon.read(**after) == dict(zip("abc", gains))
    later = {name: count + 1 for name, count in after.items()}
    assert daemon.read(**later) == {n: gain + (n in after) for n, gain in zip("abc", gains)}


@pytest.mark.parametrize("at_midnight", [0, 1])
def test_wrap_at_32_bits(at_midnight):
    daemon = Daemon()
    daemon.read(a=TOP - 5)
    daemon.since += at_midnight
    assert daemon.read(a=(3, TOP + 3)) == {"a": 8}


def test_restart_near_the_top_is_no_wrap():
    daemon = Daemon()
    daemon.read(a=TOP - 5000)
    daemon.since += 1
    assert daemon.read(a=3) == {"a": 3}


def test_row_that_was_unreadable_once_brings_no_spike():
    daemon = Daemon()
    daemon.read(a=90_000)
    daemon.read()
    assert daemon.read(a=90_004) == {"a": 4}


def test_burst_in_a_new_row_waits_until_its_zero_has_been_scraped():
    daemon = Daemon()
    daemon.read(a=1)
    daemon.read(scrape=False, a=1, burst=500)
    assert daemon.read(a=1, burst=510)["burst"] == 0
    assert daemon.read(a=1, burst=510)["burst"] == 510


def test_calls_do_not_pile_up_behind_a_zero_that_nobody_scrapes():
    daemon = Daemon()
    for minute in range(100):
        daemon.read(scrape=False, a=minute)
    assert [daemon.read(a=100), daemon.read(a=101)] == [{"a": 100}, {"a": 101}]


def test_user_whose_name_is_lost_brings_no_spike():
    counters = RpcCounters()
    for now, row in enumerate([Calls("ana", 9000, None), *[Calls("5001", 9002, None)] * 2]):
        counters.update(RpcTable({"5001": row}, 1), now * 60)
        shown = counters.scrape()
    assert shown == [("5001", 2, None), ("ana", 0, None)]


@pytest.mark.parametrize("cleared", [0, 1])
def test_names_that_have_gone_are_forgotten(cleared):
    daemon = Daemon()
    for minute in range(500):
        daemon.since += cleared
        shown = daemon.read(**{f"user{minute}": 1})
    assert len(shown) == 61
    assert len(daemon.counters._rows) <= 61


MINUTES = st.tuples(
    st.sampled_from(["", "midnight", "restart"]),
    st.dictionaries(st.sampled_from("abc"), st.integers(1, 10_000)),
)


@given(st.integers(1, TOP), st.lists(MINUTES, max_size=20))
def test_counters_never_fall_and_never_exceed_the_calls_made(start, minutes):
    daemon, table, made = Daemon(), {"a": start}, dict.fromkeys("abc", 0)
    shown = daemon.read(a=(start % TOP, start))
    for event, calls in minutes:
        daemon.since += bool(event)
        table = {} if event == "restart" else table
        for name, count in calls.items():
            table[name] = table.get(name, 0) + count
            made[name] += count
        before, shown = shown, daemon.read(**{n: (c % TOP, c) for n, c in table.items()})
        assert all(before.get(name, 0) <= count <= made[name] for name, count in shown.items())

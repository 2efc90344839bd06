"""What `leak-report` makes of heap scans and the backlog, against a real Prometheus."""

import itertools
import re

import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.demo.children import Children
from tests.support import histories, scanned_histories
from tests.support.histories import DAY, HOUR, MIB, MINUTE, START, Plan
from tests.support.scanned_histories import LEAK, LOAD, UPDATE, Calls, Run, steady

END = START + 2 * DAY
NAMED = "one 4,064-byte list for each `REQUEST_UPDATE_JOB`"
BY_ALICE = f"{NAMED}, probably most of them by `alice`."
ODD = "<script>|x"
LATE = LEAK._replace(rate=steady(1, since=HOUR))
TWIN = Calls("REQUEST_NODE_INFO", "chen", steady(1))


def with_load(*calls, **settings):
    return Run((*calls, *LOAD), **settings)


def bursts(*seconds):
    return lambda second: 100 * any(0 <= second - each < 20 for each in seconds)


RUNS = {
    "hour": Run(),
    "five scans": Run(first_scan=0),
    "scanned before counted": Run(first_scan=0, length=20 * MINUTE),
    "restart before a scan": Run(restart=34 * MINUTE),
    "restart after a scan": Run(restart=21 * MINUTE),
    "just restarted": with_load(
        LEAK._replace(rate=steady(1, since=5 * MINUTE)),
        length=40 * MINUTE,
        restart=34 * MINUTE + 30,
    ),
    "counters restart too": Run(counters_restart=(28 * MINUTE,)),
    "exporter restarts": Run(counters_restart=(42 * MINUTE,)),
    "reconfigure": Run(keeps_start=True),
    "near rates": with_load(
        LEAK, TWIN._replace(rate=steady(0.85)), Calls("REQUEST_KILL_JOB", "bob", steady(1.15))
    ),
    **{f"sampled {seed}": Run(error=0.04, seed=seed) for seed in range(4)},
    "sampled for hours": Run(error=0.02, length=12 * HOUR),
    "alone": Run((LEAK, LOAD[-1])),
    "twin": with_load(LEAK, TWIN),
    "twin all along": with_load(LATE, TWIN, length=2 * HOUR),
    "two users": with_load(LEAK, *(Calls(f"REQUEST_{n}", "chen", steady(0.5)) for n in "AB")),
    "crowd": with_load(*(LEAK._replace(user=f"u{n}", rate=steady(0.2)) for n in range(5))),
    "busy user": with_load(LATE._replace(user="bob"), TWIN, length=2 * HOUR),
    "background": with_load(LATE, Calls(UPDATE, "root", steady(0.7)), length=2 * HOUR),
    "no match": with_load(LEAK._replace(rate=steady(0.35), loses=4)),
    "three each": with_load(LATE._replace(loses=3), length=2 * HOUR),
    "bursts": with_load(LEAK._replace(rate=bursts(19 * MINUTE + 35, 40 * MINUTE)), seed=3),
    "first burst": with_load(LEAK._replace(rate=bursts(40 * MINUTE))),
    # Over the hour, chen makes about as many calls as leak, and alice twice as many.
    "storms": with_load(
        LEAK,
        Calls("REQUEST_JOB_INFO", "alice", bursts(10 * MINUTE)),
        Calls("REQUEST_JOB_INFO", "chen", lambda second: 5 * (second % 300 < 60)),
    ),
    "two kinds": with_load(LEAK, Calls("REQUEST_KILL_JOB", "bob", steady(3), 1, (500, ""))),
    "odd": with_load(LEAK._replace(type=ODD, user=ODD, kind=(4064, ODD))),
    "cured": with_load(LEAK._replace(rate=steady(1, until=HOUR)), length=3 * HOUR),
    "one scan": Run(length=19 * MINUTE, first_scan=14 * MINUTE),
    "healthy": with_load(),
    "backlog": with_load(backlog=lambda second: 10 * second, restart=None),
    "old leak": Run(restart=None, lost_before=200_000),
    "scanned only after a restart": Run(
        length=4 * HOUR, restart=4 * HOUR - 3 * MINUTE, first_scan=4 * HOUR - 2 * MINUTE
    ),
    "scanned and then restarted": Run(
        length=4 * HOUR, restart=4 * HOUR - 3 * MINUTE, first_scan=4 * HOUR - 17 * MINUTE
    ),
    "beside a database": Run(length=4 * HOUR, restart=None, available=140 * MIB),
    "last hour of two days": with_load(
        LEAK._replace(rate=steady(1, since=47 * HOUR)), TWIN, length=2 * DAY
    ),
}


def site():
    for name, run in RUNS.items():
        yield from scanned_histories.series(run, name, END)
    # More daemons than are examined, all of which grow far more than the one that loses blocks.
    for cluster, n in itertools.product(("hour", "just restarted"), range(5)):
        daemon = histories.Daemon(cluster, f"other{n}", "slurm", "slurmdbd")
        grown = histories.simulate(Plan(length=2 * DAY, step=10 * MINUTE), daemon).history
        yield from list(histories.series(grown))[:3]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Children(tmp_path_factory.mktemp("scans")) as children:
        histories.backfill(children.directory, site())
        yield histories.serve(children)


@pytest.fixture
def report(url, capsys):
    def write(name, *flags):
        given = [f"--prometheus.url={url}", f"--until={END}", f"--cluster={name}", *flags]
        assert main(["leak-report", *given]) == 0
        return capsys.readouterr().out

    return write


def verdict(text):
    return text.split("\n\n")[1]


def test_an_hour_with_a_restart_names_the_block_the_rpc_and_the_user(report):
    text = report("hour")
    assert text.startswith("# Leak report: `slurmctld` on `head:10118`")
    assert re.match(rf"\*\*The heap loses 13\.\d MiB an hour: {BY_ALICE}", verdict(text))
    assert "rests on the totals alone" in verdict(text)
    assert "no suspect" not in verdict(text)
    for expected in (
        r"Heap lost:\*\* 4\.85 MiB at the last scan, 2026-01-06 23:50 UTC",
        r"Heap live:\*\* 10\.\d MiB",
        r"Backlog for slurmdbd:\*\* 0 messages",
        r"1,252 of 4,064 bytes \(`list_t`\)",
        r"In 3 intervals with RPC counts, 2,143 blocks of 4,064 bytes \(`list_t`\) were lost",
        r"`REQUEST_UPDATE_JOB` +\| one block for each call +\| 2,2\d\d +\| 0\.9",
        r"made enough calls.*`alice` \(2,4\d\d\), `bob` \(5,5\d\d\)\.",
    ):
        assert re.search(expected, text), expected


@pytest.mark.parametrize(
    "name",
    [
        "five scans",
        "scanned before counted",
        "restart before a scan",
        "restart after a scan",
        "just restarted",
        "counters restart too",
        "exporter restarts",
        "reconfigure",
        "near rates",
        *(name for name in RUNS if name.startswith("sampled")),
        "twin all along",
        "old leak",
        "last hour of two days",
    ],
)
def test_the_match_holds(report, name):
    found = verdict(report(name))
    assert NAMED in found
    assert "ambiguous" not in found
    assert "`alice`" in found


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("alone", f"{NAMED}, most of them by `alice`."),
        (
            "twin",
            "for each `REQUEST_NODE_INFO`, or one for each `REQUEST_UPDATE_JOB`. The match is",
        ),
        ("two users", f"{NAMED}; the counts cannot tell whether by `chen` or `alice`."),
        ("busy user", f"{NAMED}, probably most of them by `bob`."),
        ("background", f"{NAMED} above its usual rate, probably most of them by `alice`."),
        ("no match", "mostly in 4,064-byte lists. No RPC type matches their number."),
        ("three each", "an hour: 4,064-byte lists, about 3 for each `REQUEST_UPDATE_JOB`"),
        ("bursts", f"{NAMED}, most of them by `alice`."),
        ("first burst", f"{NAMED}, most of them by `alice`."),
        ("storms", BY_ALICE),
        ("cured", f"an hour until about 2026-01-06 22:05 UTC: {BY_ALICE}"),
        ("one scan", "found 3.01 MiB lost, mostly in 4,064-byte lists; a rate takes another scan"),
        ("scanned and then restarted", "The heap scan of 2026-01-06 23:43 UTC found 51.1 MiB lost"),
        ("beside a database", "and runs out in 10 hours without a restart"),
        ("healthy", "**No leak shows in 60 min of history. No suspect is named.**"),
    ],
)
def test_the_verdict_says_what_the_counts_support(report, name, expected):
    assert expected in verdict(report(name))


def test_a_busy_bystander_is_not_blamed_for_the_calls_of_a_crowd(report):
    found = verdict(report("crowd"))
    assert f"{NAMED}; the counts do not say by whom, though `bob` made enough calls." in found


def test_each_kind_of_block_has_its_own_match(report):
    text = report("two kinds")
    assert NAMED in verdict(text)
    assert re.search(
        r"blocks of 500 bytes were lost.\n\n.*\n.*\n\| `REQUEST_KILL_JOB` +\| one", text
    )


def test_a_backlog_is_offered_as_the_reason_for_growth(report):
    text = report("backlog")
    assert "Memory grows" in verdict(text)
    assert "The heap scans find next to nothing lost." in verdict(text)
    assert "**Backlog for slurmdbd:** 36,000 messages at the last sample\n" in text
    assert re.search(r"The backlog for slurmdbd rose by 3\d,\d+ messages", text)
    assert "Messages waiting for slurmdbd" in report("backlog", "--format=html")


def test_a_scan_of_a_new_life_does_not_speak_against_a_leak(report):
    found = verdict(report("scanned only after a restart"))
    assert "Memory leak" in found
    assert "nothing lost" not in found


def test_an_old_scan_is_not_given_as_the_present(report):
    text = report("five scans", f"--until={END + DAY}")
    assert "When last scanned, at 2026-01-07 00:00 UTC, the heap lost" in text


@pytest.mark.parametrize("name", ["hour", "alone", "two users"])
def test_masked_users(report, name):
    text = report(name, "--mask-users")
    assert "by `user-1`" in verdict(text)
    assert not re.search("alice|bob|chen|root", text)


def test_the_page_plots_the_scans_and_names_stay_text(report):
    page = report("odd", "--format=html")
    assert "Heap at each scan" in page
    assert "one 4,064-byte <code>&lt;script&gt;|x</code> block for each" in page
    assert "<script" not in page + report("odd")

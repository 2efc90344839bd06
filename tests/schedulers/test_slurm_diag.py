import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.client import Calls, ControllerStatus
from rusage_exporter.schedulers.slurm import diag, ping, rest_values
from tests.support.commands import sdiag_text
from tests.support.machine import FIXTURES

NEW, OLD = "slurm-26.05-v2", "slurm-22.05-v1"
TYPES, USERS = ("", "type"), ("", "user")


def recorded(recording, name):
    return (FIXTURES / recording / name).read_text()


def calls(table):
    return {row.name: row.calls for row in table.rows.values()}


@pytest.mark.parametrize(
    ("recording", "seconds", "users", "since"),
    [
        (NEW, 0.097341, {"root": 82, "bob": 27, "alice": 18}, 1798184251),
        (OLD, 0.410195, {"root": 101, "bob": 24, "alice": 19}, 1798185080),
    ],
)
def test_recorded_text(recording, seconds, users, since):
    statistics = diag.parse_text(recorded(recording, "sdiag-after-rejected-updates.txt"))
    by_type, by_user = statistics.tables[TYPES], statistics.tables[USERS]
    assert by_type.rows["3001"] == Calls("REQUEST_UPDATE_JOB", 10, seconds)
    assert (calls(by_user), by_user.since, statistics.skipped) == (users, since, [])
    assert sum(calls(by_type).values()) == sum(users.values())


@pytest.mark.parametrize(("recording", "seconds"), [(NEW, 0.888257), (OLD, 1.103017)])
def test_recorded_json(recording, seconds):
    reply = rest_values.DECODER.decode(recorded(recording, "rest-diag.json"))["statistics"]
    tables = diag.parse_json(reply).tables
    assert tables[USERS].rows["2001"] == Calls("alice", 14, seconds)
    assert tables[TYPES].since == diag.parse_text(recorded(recording, "sdiag.txt")).tables[TYPES][1]
    assert sum(calls(tables[TYPES]).values()) == sum(calls(tables[USERS]).values())


def test_after_midnight_the_means_are_missing():
    text = recorded(NEW, "sdiag.txt")
    bare = re.sub(r"Total cycles: \d+", "Total cycles: 0", re.sub(r"(?m)^.*[Mm]ean.*\n", "", text))
    assert bare != text
    assert diag.parse_text(bare) == diag.parse_text(text)


def test_names_stay_whole():
    users = {"ana-01": 1, "ana-02": 2, "a.very.long.name@example.org": 3, r"AD\j doe (x)": 4}
    assert calls(diag.parse_text(sdiag_text({}, users)).tables[USERS]) == users


def test_queue_fields_pending_rpcs_and_users_without_a_name():
    tables = diag.parse_text(
        "Remote Procedure Call statistics by message type\n"
        "\tREQUEST_PING ( 1008) count:4      ave_time:5      total_time:20           queued:0 "
        "     cycle_last:1      cycle_max:2      dropped:0\n\n"
        "Remote Procedure Call statistics by user\n"
        "\tnobody          (    5001) count:1      ave_time:5      total_time:5\n"
        "\tnobody          (   65534) count:3      ave_time:5      total_time:15\n\n"
        "Pending RPC statistics\n"
        "\tREQUEST_TERMINATE_JOB ( 6011) count:7     \n"
    ).tables
    assert tables[TYPES].rows == {"1008": Calls("REQUEST_PING", 4, 0.00002)}
    assert calls(tables[USERS]) == {"5001": 1, "nobody": 3}


def test_table_just_cleared_is_empty():
    statistics = diag.parse_text(
        "Remote Procedure Call statistics by message type\n\tNo RPCs recorded yet.\n"
    )
    assert (statistics.tables[TYPES].rows, statistics.failures) == ({}, [])


def test_unreadable_row_costs_only_itself_and_is_not_quoted():
    statistics = diag.parse_text(sdiag_text({}, {"ana": 1, "bob": 7}).replace("count:7", "n=7"))
    assert calls(statistics.tables[USERS]) == {"ana": 1}
    assert [str(error) for error in statistics.skipped] == [
        "sdiag: a row of RPCs by user is unreadable"
    ]


def test_unknown_format_is_no_empty_table():
    statistics = diag.parse_text(sdiag_text({"A": 1}, {"ana": 1}).replace("count:", "n="))
    assert (statistics.tables, len(statistics.failures)) == ({}, 2)
    with pytest.raises(SourceError, match="no table of RPCs"):
        diag.parse_text("")
    with pytest.raises(SourceError, match="is no list"):
        diag.parse_json({"rpcs_by_user": 3})


@pytest.mark.parametrize(
    ("taken", "seconds"),
    [
        (120, 0.00012),
        ({"set": True, "infinite": False, "number": 120}, 0.00012),
        ({"set": False, "infinite": False, "number": 0}, None),
        ({"set": True, "infinite": True, "number": 0}, None),
    ],
)
def test_forms_of_a_number_in_json(taken, seconds):
    row = {"user_id": 7, "user": None, "count": 1, "total_time": taken, "average_time": taken}
    statistics = diag.parse_json(rest_values.DECODER.decode(json.dumps({"rpcs_by_user": [row]})))
    assert statistics.tables[USERS].rows == {"7": Calls("7", 1, seconds)}


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z0-9_.@()-]{0,40}", fullmatch=True),
        st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 2**63)),
    )
)
def test_any_table_is_read_back(users):
    table = diag.parse_text(sdiag_text({}, users)).tables[USERS]
    assert calls(table) == {name: count for name, (count, _) in users.items()}


@pytest.mark.parametrize("recording", [NEW, OLD])
def test_recorded_pings(commands, recording):
    commands.prints("scontrol", recorded(recording, "scontrol-ping.txt"))
    pings = json.loads(recorded(recording, "rest-ping.json"))["pings"]
    assert ping.ask_scontrol(60) == ping.parse_json(pings) == [ControllerStatus("lab", up=True)]


def test_every_controller_down_is_an_answer_and_an_error_is_not(commands):
    commands.ping(a=False, b=False, c=False)
    assert ping.ask_scontrol(60) == [ControllerStatus(host, up=False) for host in "abc"]
    commands.shell("scontrol", "echo 'fatal: no configuration' >&2; exit 1")
    with pytest.raises(SourceError) as raised:
        ping.ask_scontrol(60)
    assert "no configuration" in raised.value.text.full
    with pytest.raises(SourceError, match="lacks a host or its state"):
        ping.parse_json([{"hostname": "a"}])

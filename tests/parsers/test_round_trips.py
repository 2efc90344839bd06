"""Each parser gives back what was written in its format."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter import protocol, resources
from rusage_exporter.config import values as flags
from rusage_exporter.kernel import cgroup_files, procfs
from rusage_exporter.schedulers import reports
from rusage_exporter.schedulers.client import BY_USER, AccountedUsage
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.slurm import diag, values
from tests.support.fake_nodes import encode_reply

AMOUNT = st.integers(0, 2**50)
SPANS = st.lists(st.tuples(st.integers(0, 120), st.integers(0, 4)), min_size=1, max_size=3)
WORD = st.text("abcxyz_-.", min_size=1, max_size=8)


def spans_text(spans, width=0):
    ends = ((low, low + more) if more else (low,) for low, more in spans)
    return ",".join("-".join(str(end).zfill(width) for end in span) for span in ends)


@given(AMOUNT, AMOUNT, AMOUNT, st.permutations(range(5)))
def test_memory_stat_in_any_order(anon, shmem, cache, order):
    lines = [f"anon {anon}", f"shmem {shmem}", f"file {shmem + cache}", "anon_thp 1", "x_file 2"]
    found = cgroup_files.parse_v2_memory_stat("\n".join(lines[index] for index in order).encode())
    assert found == {resources.RSS: anon, resources.SHMEM: shmem, resources.CACHE: cache}


@given(st.lists(st.tuples(AMOUNT, AMOUNT), max_size=4))
def test_io_stat_sums_its_devices(devices):
    text = "".join(f"8:{n} rbytes={r} wbytes={w} dbytes=7\n" for n, (r, w) in enumerate(devices))
    found = cgroup_files.parse_io_stat(text.encode())
    assert found[resources.IO_READ] == sum(read for read, _ in devices)
    assert found[resources.IO_WRITTEN] == sum(written for _, written in devices)


@given(SPANS)
def test_cpu_lists_and_arrays(spans):
    count, text = sum(more + 1 for _, more in spans), spans_text(spans)
    assert (
        cgroup_files.cpu_list_size(f"{text}\n".encode()) == values.array_size(f"{text}%2") == count
    )


@given(st.text("() \nS1", max_size=15), st.integers(1, 2**22), AMOUNT)
def test_stat_whatever_the_name(name, parent, started):
    line = f"7 ({name}) S {parent} 7 8 0 -1 0{' 0' * 10} 1 0 {started} 0 0\n"
    assert procfs.parse_stat(line.encode())[:7] == (7, name, parent, 8, started, False, False)


@given(st.lists(st.lists(st.tuples(WORD, SPANS), max_size=2), max_size=3), st.integers(0, 4))
def test_host_lists(patterns, width):
    texts, expected = [], []
    for pattern in patterns:
        texts.append("".join(f"{w}[{spans_text(spans, width)}]" for w, spans in pattern) + "z")
        choices = (
            [f"{word}{str(low + n).zfill(width)}" for low, more in spans for n in range(more + 1)]
            for word, spans in pattern
        )
        expected += ("".join(pieces) + "z" for pieces in itertools.product(*choices))
    assert list(values.hosts(",".join(texts))) == expected


@given(st.integers(0, 10**12) | st.integers(0, 10**8))
def test_durations(milliseconds):
    whole, fraction = divmod(milliseconds, 1000)
    days, hours, minutes, seconds = whole // 86400, whole // 3600 % 24, whole // 60 % 60, whole % 60
    text = f"{days}-" * bool(days) + f"{hours:02}:" * bool(days or hours)
    text += f"{minutes:02}:{seconds:02}.{fraction:03}"
    prometheus = f"{days}d{hours}h{minutes}m{seconds}s{fraction}ms"
    assert values.duration(text) == pytest.approx(milliseconds / 1000, rel=0, abs=1e-4)
    assert flags.duration(prometheus) == pytest.approx(milliseconds / 1000, rel=0, abs=1e-4)


@given(st.integers(1, 2**20), st.sampled_from("KMGTP"))
def test_sizes(quarters, unit):
    expected, text = quarters * 1024 ** ("KMGTP".index(unit) + 1) // 4, f"{quarters / 4:.2f}{unit}"
    assert values.size(text) == values.used_size(text) == expected
    assert (values.size(str(quarters)), values.used_size(str(quarters))) == (
        quarters << 20,
        quarters,
    )


@given(st.text('ab ="#é', min_size=1), AMOUNT, st.sampled_from(["\n", "\r\n"]))
def test_an_ad_in_both_forms(owner, amount, newline):
    quoted = owner.replace('"', '\\"')
    long = ads.parse_long(f'Owner = "{quoted}"{newline}CPUS={amount}{newline}')
    (short,) = ads.parse_json(json.dumps([{"Owner": owner, "CPUS": amount}]))
    for ad in (long, short):
        assert (ad.text("owner"), ad.number("Cpus"), ad.number("Owner")) == (owner, amount, None)


@given(st.lists(st.tuples(st.sampled_from("ab"), AMOUNT), min_size=1), st.booleans())
def test_report_lines_sum_each_hosts_last(entries, is_untidy):
    lines = []
    for host, amount in entries:
        entry = {"resname": "mem", "value": str(amount) if is_untidy else amount}
        line = json.dumps({"scheduler": "x", "jobid": "1", "host": host, "usages": [entry]})
        lines += [f" {line.upper()} \r", ""] if is_untidy else [line]
    found = reports.parse(lines, "file", {"mem": ("memory", 1)})
    total = reports.add_up(found.lines_of(resources.JobKey("x", "1")))
    assert total == AccountedUsage(None, sum(dict(entries).values()))


@given(st.text(max_size=9), st.none() | st.text(max_size=9), st.floats(0, 2**60), st.booleans())
def test_node_replies(jobid, user, amount, flag):
    part = protocol.PartReading(
        "x", jobid, "", flag, not flag, user, "/", "1", amount, None, {resources.RSS: amount}, flag
    )
    sent = protocol.NodeReply("machine", amount, 1, [part])
    assert protocol.decode(encode_reply(sent)) == sent


@given(st.dictionaries(st.integers(0, 2**31), st.tuples(WORD, st.integers(0, 2**31)), max_size=4))
def test_sdiag(users):
    rows = (
        f"\t{name:<6}({uid:>8}) count:{calls:<6} ave_time:1      total_time:{calls * 1000000}"
        for uid, (name, calls) in users.items()
    )
    found = diag.parse_text("\n".join(["Remote Procedure Call statistics by user", *rows]))
    expected = {str(uid): (name, calls, calls) for uid, (name, calls) in users.items()}
    assert found.tables["", BY_USER][0] == expected

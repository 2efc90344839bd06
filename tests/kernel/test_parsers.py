import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter import resources
from rusage_exporter.kernel import cgroup_files, procfs


def test_keys_are_matched_whole_and_in_any_order():
    raw = b"anon_thp 1\nfile_mapped 2\nactive_anon 3\nshmem 30\nfile 20\nanon 10\n"
    assert cgroup_files.parse_v2_memory_stat(raw) == {
        resources.RSS: 10,
        resources.SHMEM: 30,
        resources.CACHE: 0,
    }


def test_old_kernel_cannot_tell_cache_from_shared_memory():
    assert cgroup_files.parse_v1_memory_stat(b"total_cache 9\ntotal_rss 5\n") == {resources.RSS: 5}
    assert cgroup_files.parse_oom_control(b"oom_kill_disable 0\nunder_oom 0\n") is None


def test_units():
    assert cgroup_files.parse_v1_cpu_stat(b"throttled_time 1500000000\n") == {
        resources.CPU_THROTTLED: 1.5
    }
    assert cgroup_files.parse_cpu_max(b"250000 100000\n") == 2.5
    assert cgroup_files.parse_cpu_max(b"max 100000\n") is None


@pytest.mark.parametrize(
    "raw", [b"max\n", b"-1\n", b"9223372036854771712\n", b"9223372036854710272"]
)
def test_unlimited(raw):
    assert cgroup_files.limit(raw) is None


@pytest.mark.parametrize("raw", [b"3-1", b"0-", b"a", b"1,,2"])
def test_bad_cpu_list(raw):
    with pytest.raises(ValueError, match=r"number|backwards"):
        cgroup_files.cpu_list_size(raw)


def test_process_name_may_imitate_the_fields_after_it():
    process = procfs.parse_stat(b"7 (a) S 9 (b) R 1 7 7 0 -1 64" + b" 0" * 10 + b" 1 0 500 0 0\n")
    assert process == procfs.Process(7, "a) S 9 (b", 1, 7, 500, False, True, 1)


WORDS = [
    b"anon ",
    b"user_usec ",
    b"some ",
    b" total=",
    b"8:0 ",
    b"rbytes=",
    b"\n",
    b"7",
    b"-",
    b"x",
]


@given(st.lists(st.sampled_from(WORDS) | st.binary(max_size=4)).map(b"".join))
def test_any_content_gives_sane_values_or_a_value_error(raw):
    for file in (*cgroup_files.V1_FILES, *cgroup_files.V2_FILES):
        with contextlib.suppress(ValueError):
            assert all(value >= 0 for value in file.parse(raw).values())


def test_p24_huge_pages_are_memory_in_use():
    raw = b"anon %d\nfile 0\nshmem 0\nhugetlb %d\n" % (2**30, 60 * 2**30)
    assert cgroup_files.parse_v2_memory_stat(raw)[resources.RSS] == 61 * 2**30


def test_p25_device_without_a_name_leaves_the_others_counted():
    raw = b"8:0 rbytes=5 wbytes=7\n(unknown) rbytes=5 wbytes=7\n8:16 rbytes=1 wbytes=2\n"
    assert cgroup_files.parse_io_stat(raw) == {resources.IO_READ: 6, resources.IO_WRITTEN: 9}

"""What every parser promises for any bytes at all: sane values, or its own kind of refusal.

The property tests and the fuzzer both run these, starting from the same samples.
"""

import contextlib
import dataclasses
import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple, Union

from rusage_exporter import packed_reply, protocol
from rusage_exporter.bundle import promql, site_file
from rusage_exporter.bundle.rules import Catalogue
from rusage_exporter.bundle.site import Selector
from rusage_exporter.cli import condor_ad
from rusage_exporter.config import load, yaml_file
from rusage_exporter.config.settings import FLAGS
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel import cgroup_files, procfs
from rusage_exporter.node.gpus import matching as gpu_names
from rusage_exporter.node.gpus.devices import Device, GpuReading
from rusage_exporter.schedulers import command, layouts, reports
from rusage_exporter.schedulers.client import Accounting, JobListing, NodeListing
from rusage_exporter.schedulers.htcondor import accounting as history
from rusage_exporter.schedulers.htcondor import ads, machines, queue
from rusage_exporter.schedulers.layout import Host, JobLocation
from rusage_exporter.schedulers.slurm import accounting as claims
from rusage_exporter.schedulers.slurm import (
    diag,
    ping,
    rest_client,
    sacct,
    squeue,
    values,
)
from rusage_exporter.schedulers.slurm import nodes as slurm_nodes
from rusage_exporter.schedulers.slurm.rest_stream import ReplyStream
from rusage_exporter.state import State
from tests.support.exporters import settings
from tests.support.fake_nodes import encode_reply
from tests.support.machine import FIXTURES, Machine

SLURM, CONDOR = FIXTURES / "slurm-26.05-v2", FIXTURES / "htcondor-25.14-v2"

AWKWARD = [
    *(b"", b"-1", b"0", b"9" * 400, b"1e999", b"NaN", b"1_0", "²".encode(), "٣".encode()),
    *(b"null", b"true", b"[]", b"{}", b'""', b'"\\ud800"'),
    *(b"\n", b"|", b"\0", b"\xff", b"[" * 2000),
]


class Contract(NamedTuple):
    parsers: list[Callable[[bytes], object]]
    refusal: Union[type[Exception], tuple[()]]
    samples: list[bytes]

    def check(self, raw):
        """How many of the parsers accepted it."""
        accepted = 0
        for parse in self.parsers:
            with contextlib.suppress(self.refusal):
                assert_sane(parse(raw))
                accepted += 1
        return accepted


def assert_sane(value):
    """Every number in it could be a sample: finite, and not below zero."""
    if isinstance(value, (int, float)):
        assert 0 <= value < 2**200, value
        assert math.isfinite(value)
    elif dataclasses.is_dataclass(value):
        assert_sane(vars(value))
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            assert_sane(item)


def text(*functions):
    return [lambda raw, f=function: f(raw.decode(errors="replace")) for function in functions]


def lines(*functions):
    return text(*(lambda whole, f=function: f(whole.split("\n")) for function in functions))


def document(*functions):
    return text(
        *(
            lambda whole, f=function: f(ReplyStream(iter([whole]), "secret").document("jobs", str))
            for function in functions
        )
    )


def first(path, key=None, only=None):
    """A recording's first record. With `only`, its attributes that start so."""
    whole = json.loads(path.read_text())
    record = (whole[key] if key else whole)[0]
    if only:
        record = [{name: item for name, item in record.items() if name.startswith(only)}]
    return json.dumps(record).encode()


def use_ads(found):
    listing, books = JobListing(), Accounting()
    queue.add_jobs(listing, "schedd", found, lambda ad: True)
    history.Records(books, "schedd", lambda ad: True).add(found)
    with contextlib.suppress(SourceError):
        assert_sane(machines.parse_nodes(found))
    return listing, books


def rest_job(record):
    listing = JobListing()
    rest_client.add_job(listing, record, 1_800_000_000)
    return listing


def rest_run(record):
    runs = claims.Runs(0)
    runs.add(rest_client.job_record(record, {}))
    return runs.finish()


def rest_node(record):
    rest_client.add_node(NodeListing(), record)


def hosts(raw):
    names = values.hosts(raw)
    assert all(0 < len(name) <= 255 for name in names)
    return names


def walk(value):
    for inner in (inner for _, inner in value.entries()) if value.is_mapping else value.items():
        if inner is not value:
            walk(inner)


def node_reply(raw):
    decoded = protocol.decode(raw)
    encode_reply(decoded).decode()
    return decoded


def packed_node_reply(raw):
    decoded = packed_reply.decode(raw)
    return [decoded.row(index) for index in (*decoded.parts, *decoded.held)], decoded.job_keys()


def start_ticks(raw):
    """The other numbers are ids, and the kernel gives -1 for a dying process's."""
    return procfs.parse_stat(raw).start_ticks


def job_in_path(path):
    """Cgroups' names are partly their owners' choice."""
    place = JobLocation(path, {}, {}, [])
    return [(it.is_home(path), it.is_job(path) and it.identify(place)) for it in LAYOUTS]


def gpus_given(raw):
    """The same bytes as a job's environment, and as each scheduler's record of its GPUs."""
    gpu = Device("GPU-ab12", 0, 1, *[None] * 6)
    with tempfile.TemporaryDirectory() as root:
        files = ("proc/9/environ", "run/gpustat/GPU-ab12", "aux/7.s.env", "devices/j/devices.list")
        Machine(Path(root)).write(dict.fromkeys(files, raw.decode(errors="surrogateescape")))
        users = SimpleNamespace(is_trusted=lambda uid, account: True)
        host = Host(procfs.Procfs(f"{root}/proc", Source("procfs")), users, State())
        flags = dataclasses.replace(NODE, rootfs=root, cgroupfs=root, pbs_home="")
        place = JobLocation("/j", {}, {}, [procfs.Process(9, "work", 1, 9, 0, False, False, 1)])
        given = filter(None, (layout.gpus(place, "7") for layout in layouts(host, flags)))
        found = [gpu_names.resolve(each, GpuReading([gpu], False, []), ()) for each in given]
    assert all(each <= {gpu.uuid} for each in found)
    return found


def hook_ad(raw):
    ad = condor_ad._parse(raw.strip())
    return condor_ad._job(ad), condor_ad._usages(ad)


def in_a_file(read, *arguments):
    def parse(raw):
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(raw)
            return read(file.name, *arguments)

    return [parse]


def restricted(expression):
    """Whatever the text, none of it is lost."""
    found = promql.restrict(expression, [Selector("env", ("x",), False)], bool)
    rest = iter(found)
    assert all(character in rest for character in expression)


NOWHERE = "/nonexistent"
NODE = settings("node", f"--path.rootfs={NOWHERE}")
LAYOUTS = layouts(
    Host(
        procfs.Procfs(NOWHERE, Source("procfs")), SimpleNamespace(known_name=str, name=str), State()
    ),
    NODE,
)
PART = protocol.PartReading(
    "slurm", "7", "", True, False, "al", "/7", "1", 5, None, {"cpu_user": 1}
)
ATTRIBUTES = (
    *("Global", "Job", "Own", "Remote", "Res", "Request", "Exit", "Machine", "MyA", "State"),
    *("Last", "Server", "Entered", "QDate", "CumulativeSus", "CommittedSus"),
)
NAMES = {"cputime": ("cpu", 1), "mem": ("memory", 1024)}

CONTRACTS = {
    "cgroup": Contract(
        [
            *(file.parse for file in (*cgroup_files.V1_FILES, *cgroup_files.V2_FILES)),
            *(
                cgroup_files.parse_oom_control,
                cgroup_files.parse_cpu_max,
                cgroup_files.cpu_list_size,
            ),
        ],
        ValueError,
        [
            b"user_usec 5\nsystem_usec 6\nthrottled_usec 1\nanon 1\nfile 9\nshmem 2\noom_kill 0\n",
            b"user 5\nsystem 6\ntotal_rss 1\ntotal_cache 9\ntotal_shmem 2\nunder_oom 0\n",
            b"8:0 rbytes=1 wbytes=2\n",
            b"8:0 Read 1\n8:0 Write 2\nTotal 3\n",
            b"some avg10=0.00 total=12\n",
            b"max 100000\n",
            b"0-3,8\n",
        ],
    ),
    "proc": Contract(
        [start_ticks, lambda raw: procfs.first_number(raw, b"Uid:")],
        ValueError,
        [b"7 (a b) S 1 7 7 0 -1 64" + b" 0" * 10 + b" 1 0 500 0 0\n", b"Name:\ta\nUid:\t10\t10\n"],
    ),
    "cgroup paths": Contract(
        # No name on a file system is longer, or has a null.
        text(lambda raw: job_in_path(raw.replace("\0", "")[:4096])),
        (),
        [
            b"/slurm_n1/uid_5/job_7",
            b"/system.slice/n1_slurmstepd.scope/job_7",
            b"/htcondor/condor_var_execute_slot1_1@n1",
            b"/pbs_jobs.service/jobs/12.3",
            b"/lsf/cluster/job.12[3].45.67",
            b"/system.slice/xcecd-worker-7.service",
        ],
    ),
    "gpu assignments": Contract(
        [gpus_given],
        (),
        [
            b"SLURM_JOB_GPUS=0,2\0SLURM_STEP_ID=3\0SLURM_STEP_GPUS=0\0",
            b"CUDA_VISIBLE_DEVICES=GPU-ab12,MIG-GPU-ab12/1/0\nCUDA_DEVICE_ORDER=PCI_BUS_ID",
            b"CUDA_VISIBLE_DEVICES_ORIG=1\0",
            b"c 195:255 rwm\nc 195:1 rwm\n",
            b"7 42001\n",
        ],
    ),
    "slurm values": Contract(
        text(
            *(values.duration, values.size, values.used_size, values.epoch),
            *(values.allocation, values.array_size),
        ),
        ValueError,
        [b"1-02:03:04", b"03:04.500", b"1.50G", b"1700000000", b"cpu=2,mem=400M", b"[1,4-9:2%5]"],
    ),
    "host lists": Contract(text(hosts), ValueError, [b"gpu1,rack[1-2]n[01-03,07]"]),
    "slurm listings": Contract(
        lines(squeue.parse_jobs, slurm_nodes.parse, lambda found: sacct.parse(found, 0)),
        SourceError,
        [
            b"8|7|1|RUNNING|al|physics|batch|cpu=2,mem=4G|n[1-2]|1700000000|1700000900|"
            b"1:05|normal|15:00|1699999990|N/A|N/A|1|None|\n",
            b"8|8|N/A|COMPLETING|al|physics|batch|cpu=2|n1|1700000000|1700000065|"
            b"1:05|normal|1-00:00:00|1699999990|7|1|0|None|\n",
            b"9|9|1-5|PENDING|al|physics|a,b|cpu=2||||0:00|normal|15:00||N/A|N/A|1|a: b\nc|\n",
            b"n1|10.0.0.1|mixed*|batch|1/3/0/4|none|\n",
            b"7|RESIZING|0:0|1700000000|1700000100|2|n[1-2]|00:09.500|||"
            b"6_1|al|5|physics|batch|normal|15|1699999990|1699999990|100|cpu=2,mem=4G|\n"
            b"7.batch|COMPLETED|0:0|1700000000|1700000100|1|n1|00:09.500|9K|mem=9K|"
            b"6_1.batch|||physics||||1700000000|1700000000|100|cpu=1,mem=2G|\n"
            b"7|COMPLETED|0:0|1700000100|1700000150|1|n1|00:00:00|||"
            b"6_1|al|5|physics|batch|normal|15|1700000100|1700000100|50|cpu=1,mem=2G|\n",
        ],
    ),
    "slurmrestd": Contract(
        document(
            rest_job,
            rest_node,
            rest_run,
        ),
        ValueError,
        [
            first(SLURM / "rest-jobs.json", "jobs"),
            first(SLURM / "rest-nodes.json", "nodes"),
            first(SLURM / "rest-slurmdb-job.json", "jobs"),
        ],
    ),
    "sdiag": Contract(
        [
            *text(diag.parse_text),
            *document(diag.parse_json, lambda record: ping.parse_json([record])),
        ],
        SourceError,
        [
            b"Data since Mon (1700000000)\nRemote Procedure Call statistics by user\n"
            b"\troot (   0) count:12  ave_time:100  total_time:1200\n",
            b'{"req_time_start": 5, "rpcs_by_user": '
            b'[{"user_id": 0, "user": "root", "count": 12, "total_time": 1200}]}',
            first(SLURM / "rest-ping.json", "pings"),
        ],
    ),
    "ads": Contract(
        text(lambda raw: use_ads([ads.parse_long(raw)]), lambda raw: use_ads(ads.parse_json(raw))),
        ValueError,
        [
            b'GlobalJobId = "s#1.0#5"\nJobStatus = 2\nOwner = "a\\"b"\nRemoteHost = "slot1@n1"\n'
            b"RemoteUserCpu = 1.5\nResidentSetSize_RAW = 900\nRequestMemory = 128\n",
            *(
                first(CONDOR / f"condor_{n}.json", only=ATTRIBUTES)
                for n in ("q", "history", "status")
            ),
        ],
    ),
    "condor-ad": Contract(
        text(hook_ad),
        CommandError,
        [
            b"ClusterId = 5\nJobPid = 9\nRemoteUserCpu = 1.5\nResidentSetSize = 1000\n",
            b'{"GlobalJobId": "s#1.0#5", "RemoteSysCpu": 2, "ResidentSetSize_RAW": 900}',
        ],
    ),
    "schedulers' settings": Contract(
        text(command.parse_settings), (), [b"PrivateData = jobs\nSTARTER.BASE_CGROUP=x\n"]
    ),
    "configuration": Contract(
        in_a_file(load.read_file, "controller"),
        UsageError,
        [b"poll: {interval: 5s}\nnode.target:\n  - a=b:1\ncollect: [jobs]\nonce: no\n"],
    ),
    "site file": Contract(
        in_a_file(site_file.read, Catalogue.shipped()),
        yaml_file.YamlError,
        [
            b"cluster: a\ncontrollers: [h, '[::1]:80']\ngrafana_url: https://g/x\n"
            b"selectors: {env: {not: [test]}}\nscrape: {tls_config: {ca_file: /ca}}\n"
        ],
    ),
    "promql": Contract(
        text(restricted), (), [b'sum by (a) (rate(m{b="}"}[5m])) # c\n> on () {__name__="n"} or k']
    ),
    "reports": Contract(
        lines(lambda found: reports.parse(found, "file", NAMES)),
        SourceError,
        [
            b'{"scheduler": "xce", "jobid": 42, "host": "n1", "usages": '
            b'[{"resname": "mem", "value": "20"}, {"resname": "other", "value": 1.5}]}\n'
        ],
    ),
    "node replies": Contract(
        [node_reply], ValueError, [encode_reply(protocol.NodeReply("m", 9, 3, [PART]))]
    ),
    "packed node replies": Contract(
        [packed_node_reply],
        ValueError,
        [json.dumps(packed_reply.document(protocol.NodeReply("m", 9, 3, [PART]))).encode()],
    ),
    "yaml": Contract(
        [lambda raw: walk(yaml_file.parse(raw, "file"))],
        yaml_file.YamlError,
        [b'a: &x {b: [1, "\\u00e9"]}\nc:\n  <<: *x\n  d: !!str |\n    text\n'],
    ),
    "flags": Contract(
        text(*(flag.parse for flag in FLAGS.values())),
        ValueError,
        [b"1h30m", b"n1=[::1]:80", b"x=a-{jobid}", b"https://a:1/b", b"rss=memory:KiB", b"a 'b c'"],
    ),
}

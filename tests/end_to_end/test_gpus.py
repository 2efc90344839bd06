"""Real exporters with GPUs: the totals, the `job` command, and Jobstats' queries on Prometheus."""

import pytest
import yaml

from rusage_exporter.demo.monitoring import query
from tests.support.commands import job, node
from tests.support.exporters import COMMAND, eventually, run
from tests.support.gpus import MODEL, give
from tests.support.machine import GIB
from tests.support.service import Service


@pytest.fixture
def jobs(machine, gpus):
    """Job 7 uses one of its two GPUs. Jobs 8 and 9 share one, and job 10 has an instance."""
    for jobid in (7, 8, 9, 10):
        machine.slurm_job(jobid)
    machine.write({f"run/gpustat/{gpus[index].uuid}": "7 42001\n" for index in (0, 1)})
    gpus[0].run({71: 6 * GIB}, busy=80).set(minor=1, memory=f"{80 * GIB} {7 * GIB}")
    gpus[1].set(minor=0)
    gpus[2].run({81: 2 * GIB, 91: 3 * GIB}, busy=100)
    instance = gpus[3].set(gpm=1, gpm7=25).instance(0).run({101: GIB})
    give(machine, 101, SLURM_JOB_GPUS=3, CUDA_VISIBLE_DEVICES=instance.uuid)


@pytest.mark.parametrize("hidden", [False, True])
def test_from_the_driver_to_the_job_command(
    tmp_path, machine, gpus, jobs, commands, cleanup, hidden
):
    listed = [job(7, tres_alloc="cpu=1,gres/gpu=2"), job(8), job(9), job(10)]
    commands.slurm(listed, [node("n1")])
    flags = [*machine.flags, *["--hide-users"] * hidden]
    compute = cleanup.enter_context(Service(tmp_path, "node", *flags, "--compat=jobstats"))
    flags += ["--scheduler=slurm", "--collect=jobs", f"--node.target=n1={compute.address}"]
    head = cleanup.enter_context(Service(tmp_path, "controller", *flags, "--poll.interval=1s"))
    eventually(lambda: head.scrape().find("cluster_job_gpu_utilization_mean_ratio", jobid="7"))
    gpus[0].joules(5000 + 7200)
    gpus[2].joules(5000 + 1000)

    def totals(name):
        return head.scrape().by("jobid", f"cluster_job_{name}")

    eventually(lambda: totals("gpu_energy_joules_total") == {"7": 7200, "8": 500, "9": 500})
    assert totals("gpus") == {"7": 2, "8": 0.5, "9": 0.5, "10": 1}
    expected = (
        "  GPUs               2 allocated, 2 measured\n"
        "  GPU utilisation    40% now, 40% on average\n"
        "  GPU memory         6.00 GiB now, 6.00 GiB at most\n"
        "  GPU energy         2.0 Wh\n"
    )
    eventually(
        lambda: expected in run("job", "7", f"--controller.url={head.url}", text=True).stdout
    )
    page = eventually(lambda: (text := compute.get().text).count("nvidia_gpu_jobId{") == 5 and text)
    assert ('"42001"' in page, "alice" in page) == (not hidden, not hidden)


def test_jobstats_queries_on_a_real_prometheus(tmp_path, machine, gpus, jobs, children):
    address = children.serve("n1", [*COMMAND, "node", *machine.flags, "--compat=jobstats"])
    target = {"targets": [str(address)], "labels": {"cluster": "c"}}
    scraping = {"job_name": "rusage-node", "scrape_interval": "2s", "static_configs": [target]}
    config = tmp_path / "prometheus.yml"
    config.write_text(
        yaml.safe_dump({"global": {"evaluation_interval": "1s"}, "scrape_configs": [scraping]})
    )
    arguments = ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = children.serve("prometheus", arguments, "/-/ready")
    eventually(lambda: query(prometheus, "nvidia_gpu_graphics_util_percent offset 2s"))

    def by_minor(function, series, jobid):
        """With GPU_EXPORTER_JOBID, and without."""
        labelled = series.replace("{}", f"{{cluster='c',jobid='{jobid}'}}")
        joined = series.replace("{}", "{cluster='c'}") + f" and nvidia_gpu_jobId == {jobid}"
        first, second = (
            {labels["minor_number"]: value for labels, value in query(prometheus, expression)}
            for expression in (f"{function}(({each})[600s:])" for each in (labelled, joined))
        )
        assert first == second
        return first

    total, used = "nvidia_gpu_memory_total_bytes{}", "nvidia_gpu_memory_used_bytes{}"
    busy = "(nvidia_gpu_duty_cycle{} or (nvidia_gpu_graphics_util_percent{} * 100))"
    assert by_minor("max_over_time", total, 7) == {"0": 80 * GIB, "1": 80 * GIB}
    assert by_minor("max_over_time", used, 7) == {"0": GIB, "1": 7 * GIB}
    assert by_minor("avg_over_time", busy, 7) == {"0": 0, "1": 80}
    assert by_minor("max_over_time", used, 9) == {"2": 3 * GIB}
    assert by_minor("avg_over_time", busy, 9) == {}
    assert by_minor("max_over_time", total, 10) == {"3": 10 * GIB}
    assert by_minor("avg_over_time", busy, 10) == {"3": 25}
    ((labels, _),) = eventually(lambda: query(prometheus, "nvidia_gpu_duty_cycle > 0"))
    expected = {"ordinal": "0", "uuid": gpus[0].uuid, "name": MODEL, "userid": "42001"}
    assert expected.items() <= labels.items()

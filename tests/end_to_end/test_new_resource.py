"""One row in the table and one line in a parser are all that a new resource takes."""

import json
import shutil
from pathlib import Path

import rusage_exporter
from tests.support.machine import BOOT_TIME, Machine
from tests.support.site import Site

ROW = '    Resource("faults", "major_faults_total", "Major page faults."),\n'
PARSER_LINE = '    values["faults"] = field(raw, b"pgmajfault ")\n'


def insert(path, line, *, after):
    source = path.read_text()
    assert source.count(after) == 1
    path.write_text(source.replace(after, after + line))


def test_one_row_and_one_parser_line(tmp_path):
    package = tmp_path / "source/rusage_exporter"
    shutil.copytree(Path(rusage_exporter.__file__).parent, package)
    insert(package / "resources.py", ROW, after="\nTABLE = (\n")
    last_line = '(optional_field(raw, b"hugetlb ") or 0)\n'
    insert(package / "kernel/cgroup_files.py", PARSER_LINE, after=last_line)
    machine = Machine.empty(tmp_path / "machine")
    path = machine.slurm_job(7)

    def fault(count):
        machine.cgroup(path, {"memory.stat": f"anon 4096\nshmem 0\nfile 0\npgmajfault {count}\n"})

    def total(controller):
        return site.polled(controller).value("cluster_job_major_faults_total", jobid="7")

    fault(5)
    with Site(tmp_path, BOOT_TIME + 100) as site:
        site.environment["PYTHONPATH"] = f"{package.parent}:{site.environment['PYTHONPATH']}"
        node = site.node(machine)
        assert node.scrape().value("job_major_faults_total", jobid="7") == 5
        flags = ("--scheduler=none", "--collect=jobs", f"--state.dir={tmp_path}/state")
        flags += (f"--node.target=n1={node.address}",)
        controller = site.controller(machine, *flags)
        assert total(controller) == 5
        with site.step(60):
            machine.usage(path, populated=0)
            fault(8)
            for members in (machine.cgroups / path).rglob("cgroup.procs"):
                members.write_text("")
            machine.kill(70, 71)
        assert total(controller) == 8

        # With the node gone, only the store can know.
        for each in (controller, node):
            each.process.kill()
            each.process.wait()
        controller = site.controller(machine, *flags)
        controller.wait_for(lambda: controller.scrape().find("cluster_job_major_faults_total"))
        assert controller.scrape().value("cluster_job_major_faults_total", jobid="7") == 8
        url = f"--controller.url=http://{controller.address}"
        job = json.loads(site.run("job", "7", "--json", url).stdout)
        assert job["state"] == "ended"
        assert job["totals"]["major_faults_total"] == 8
        assert [(it["major_faults"], it["usage_final"]) for it in job["nodes"]] == [(8, 1)]

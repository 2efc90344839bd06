"""Every name that a release gave to users is still there, and every name that is there is listed.

Each name is looked for where a user meets it: in --help, in a reply, in what `bundle` writes.
"""

import contextlib
import gc
import importlib
import itertools
import json
import pkgutil
import re
import time
from collections import defaultdict
from functools import partial

import pytest
import yaml

import rusage_exporter
from rusage_exporter.controller.lookup import MAX_TASKS
from rusage_exporter.web.server import Request
from tests.support import heaps, setups, stories
from tests.support.commands import job, node
from tests.support.exporters import Controller, Node, serving
from tests.support.gpus import Gpus, build_library
from tests.support.machine import FIXTURES, GIB, MIB, Machine, slot_ad
from tests.support.page import Page
from tests.support.site import Site
from tests.support.stored_runs import stored, write_history

LIST = FIXTURES / "promised-names.txt"
# No key is like it, so the refusal lists all that are known in place of the nearest.
UNKNOWN_KEY = "0000000000"
DIALECTS = ("jobstats", "cgroup_exporter")
FINDERS = {}


def finds(*sections):
    """For a function that yields a section, a subject in it, and names that this subject has."""

    def register(function):
        FINDERS[function] = sections
        return function

    return register


def promised():
    """By section, `subject` and `subject: name` for everything in the list."""
    sections = defaultdict(set)
    for line in LIST.read_text().splitlines():
        if line.startswith("["):
            entries = sections[line.strip("[]")]
        elif line and not line.startswith("#"):
            if not line.startswith(" "):
                subject, _, line = line.partition(": ")
            entries |= spelt_out(subject, line.split())
    return sections


def spelt_out(subject, names):
    return {subject, *(f"{subject}: {name}" for name in names)}


@finds("commands and their flags")
def command_line(site):
    def flags(text):
        # At the start of a line, since a flag's help may name others.
        heads = re.findall(r"(?m)^  (-\S+(?: \S+)*)", text)
        return [flag for head in heads for flag in re.findall(r"(?:^|, )(--?[\w.-]+)", head)]

    overview = site.run("--help").stdout
    yield "commands and their flags", "rusage-exporter", flags(overview)
    for command in re.findall(r"(?m)^    ([a-z][\w-]*)", overview):
        yield "commands and their flags", command, flags(site.run(command, "--help").stdout)


def known_keys(site, arguments, *parents):
    path, content = site.directory / "keys.yml", {UNKNOWN_KEY: "1"}
    for parent in reversed(parents):
        content = {parent: content}
    path.write_text(yaml.safe_dump(content))
    refusal = site.run(*arguments[:-1], f"{arguments[-1]}={path}").stderr
    found = re.search(r"one of (.*)", refusal)
    assert found, f"expected a refusal that lists the known keys: {refusal}"
    return found[1].split(", ")


@finds("keys of --config.file")
def exporter_files(site):
    for command in ("node", "controller", "doctor"):
        yield "keys of --config.file", command, known_keys(site, [command, "--config.file"])


def nested_keys(site, section, arguments, parents):
    yield section, "top level", known_keys(site, arguments)
    for parent in parents:
        yield section, parent, known_keys(site, arguments, *parent.split("."))


@finds("keys of the site file")
def site_file(site):
    arguments = ["bundle", site.directory / "bundle", "--site.file"]
    parents = ["scrape", "scrape.tls_config", "scrape.basic_auth", "scrape.authorization"]
    parents += ["selectors.env", "thresholds", "severities", "exempt", "owner_mail"]
    return nested_keys(site, "keys of the site file", arguments, parents)


@finds("keys of --web.config.file", "keys of an http.config.file")
def access_files(site):
    arguments = ["node", "--web.listen-address=127.0.0.1:0", "--web.config.file"]
    parents = ["tls_server_config", "http_server_config", "http_server_config.headers"]
    yield from nested_keys(site, "keys of --web.config.file", arguments, parents)
    address = site.scripted_node(dict)
    arguments = ["job", "1", f"--controller.url=http://{address}", "--http.config.file"]
    parents = ["tls_config", "basic_auth", "authorization"]
    yield from nested_keys(site, "keys of an http.config.file", arguments, parents)


@finds("alerts", "recorded series")
def rules(site):
    assert site.run("bundle", site.directory / "bundle").returncode == 0
    for path in site.directory.glob("bundle/alerts/**/*.rules.yml"):
        for group in yaml.safe_load(path.read_text())["groups"]:
            for rule in group["rules"]:
                kind, section = (
                    ("alert", "alerts") if "alert" in rule else ("record", "recorded series")
                )
                yield section, rule[kind], ()


def json_keys(section, value, path="top level"):
    if isinstance(value, list):
        for item in value:
            yield from json_keys(section, item, path)
    elif isinstance(value, dict):
        yield section, path, value
        for key, child in value.items():
            yield from json_keys(section, child, key if path == "top level" else f"{path}.{key}")


@finds("JSON of condor-ad")
def condor_ad(site):
    ad = (FIXTURES / "condor-ads/8.0-stdin.ad").read_text()
    line = json.loads(site.run("condor-ad", input=ad).stdout)
    yield from json_keys("JSON of condor-ad", line)
    yield "JSON of condor-ad", "values of resname", [each["resname"] for each in line["usages"]]


@finds("columns of jobs and report")
def listings(site):
    with Controller(*write_history(site.directory / "state", [], 1)) as controller:
        controller.poll()
        with serving(controller.exporter.routes()) as address:
            for command in ("jobs", "report"):
                asked = (command, f"--controller.url=http://{address}", "--format")
                header = site.run(*asked, "csv").stdout.strip()
                yield "columns of jobs and report", command, header.split(",")
                yield (
                    "columns of jobs and report",
                    "JSON",
                    json.loads(site.run(*asked, "json").stdout),
                )


@finds("JSON of heap-scan --json")
def heap_scan(site):
    program = heaps.build(site.directory)
    with heaps.Daemon(program) as leaking, heaps.Daemon(program) as empty:
        leaking.do("lose", 10, 100, heaps.LIST)
        printed = site.run("heap-scan", "--json", f"--pid={leaking.pid}", f"--pid={empty.pid}")
    yield from json_keys("JSON of heap-scan --json", json.loads(printed.stdout))


def machine_with_gpus(site):
    recording = "slurm-26.05-v2"
    machine = Machine.recorded(site.directory / recording, recording)
    machine.load(recording, "steps")
    gpus = Gpus(machine, build_library(site.directory / "lib"))
    site.environment.update(gpus.environment)
    return machine, gpus


@finds("checks of doctor", "JSON of doctor --json")
def doctor(site):
    machine, _ = machine_with_gpus(site)
    machine.process(90001, "condor_startd")
    machine.process(90002, "condor_starter")
    machine.process(90003, "docker", parent=90002)
    commands, file = site.commands, site.directory / "file"
    file.write_text("made-up")
    commands.slurm([job(1)], [node("n1")])
    commands.sacct([])
    commands.prints("scontrol", (FIXTURES / "doctor/scontrol-26.05.txt").read_text())
    commands.recorded_condor("htcondor-25.14-v2")
    commands.condor("condor_history", ([], []))
    commands.prints("condor_config_val", "BASE_CGROUP =\nCONDOR_VERSION = 25.14.1\n")
    address = site.scripted_node(dict)
    both = ["--scheduler=slurm,htcondor", f"--reports.file={file}", f"--state.dir={file}.d"]
    rest = ["--scheduler=slurm", "--reports.command=cat", f"--slurm.rest.url=http://{address}"]
    (site.directory / "open.yml").touch()
    both += [f"--web.config.file={site.directory}/open.yml", f"--heap.dir={site.directory}"]
    for flags in (both, [*rest, f"--slurm.rest.token-file={file}"]):
        arguments = (*machine.flags, f"--node.target=n1={address}", *flags)
        result = json.loads(site.run("doctor", "--json", *arguments).stdout)
        yield from json_keys("JSON of doctor --json", result)
        yield from (("checks of doctor", check["name"], ()) for check in result["checks"])


def routes(command, exporter):
    status, landing = exporter.get("/")
    assert status == 200
    linked = re.findall(r'href="\.(/[^"]*)"', landing.decode())
    yield "routes", command, ["/", *(path for path in linked if exporter.get(path)[0] != 404)]


def metrics(page):
    (build,) = page.find("exporter_build_info")
    for sample in page.samples:
        yield f"metrics of the {build.labels['command']}", sample.name, sample.labels


def machine_with_every_figure(site):
    machine, gpus = machine_with_gpus(site)
    path = machine.slurm_job(70, limit=GIB)
    pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=5\n"
    for each in (path, f"{path}/step_batch"):
        machine.usage(each, limit=GIB)
        machine.cgroup(each, {f"{name}.pressure": pressure for name in ("cpu", "memory", "io")})
        machine.cgroup(each, {"io.stat": "8:0 rbytes=1 wbytes=2\n", "cpuset.cpus": "0-1\n"})
    gpus[0].run({701: MIB}, busy=50)
    # A job of its own, since a MIG instance has no energy, and that would make the sum unknown.
    machine.slurm_job(80)
    gpus[1].set(gpm=1, gpm3=40).instance(0, gi=3).run({801: MIB})
    machine.condor_job(None, 90100)
    ad = f'{slot_ad("8.0")}AssignedGPUs = "{gpus[2].uuid}"\n'
    machine.write({"var/lib/condor/execute/dir_90100/htcondor/.update.ad": ad})
    for pid in (90100, 90101):
        machine.io(pid, 1, 2)
    return machine, gpus


def nodes_in_each_dialect(site, machine, gpus, *flags):
    """They are returned once they have the figures that take two readings of a GPU."""
    nodes = [site.node(machine, "--slurm.steps", f"--compat={it}", *flags) for it in DIALECTS]
    joules = itertools.count(6000)

    def has_read_twice(exporter):
        gpus[0].joules(next(joules))
        is_busy = exporter.scrape().find("job_gpu_utilization_ratio", gpu="1/0")
        return is_busy and b"gpu_energy" in exporter.get("/api/v1/jobs")[1]

    for each in nodes:
        each.wait_for(partial(has_read_twice, each))
    return nodes


def dialects_on_cgroup_v1(site):
    """Only there has the kernel a count of hits on the limit of memory and swap."""
    machine = Machine.empty(site.directory / "v1").as_v1()
    machine.process(71, "work", uid=42001)
    machine.v1_job("slurm/uid_42001/job_7", 71)
    files = {f"memory.memsw.{name}": 1 for name in ("usage_in_bytes", "limit_in_bytes", "failcnt")}
    machine.cgroup("memory/slurm/uid_42001/job_7", {**files, "memory.failcnt": "unreadable"})
    for dialect in DIALECTS:
        printed = site.run("node", "--once", f"--compat={dialect}", *machine.flags).stdout
        yield Page(printed.encode())


def reply_with_an_ended_part(site):
    machine = Machine.empty(site.directory / "ended")
    path = machine.slurm_job(7)
    with contextlib.closing(Node(*machine.flags).exporter) as exporter:
        exporter.serve_jobs()
        machine.remove(path)
        return json.loads(exporter.serve_jobs(Request("", {"limit": "1"})).body)


@finds(
    *("routes", "metrics of the node", "metrics of the controller"),
    *("JSON of /api/v1/jobs", "JSON of /api/v1/job", "JSON of job --json", "JSON of /sd"),
)
def exporters(site):
    machine, gpus = machine_with_every_figure(site)
    (site.directory / "web.yml").write_text("http_server_config: {http2: false}\n")
    web = f"--web.config.file={site.directory}/web.yml"
    nodes = nodes_in_each_dialect(site, machine, gpus, web)
    for each in nodes:
        yield from metrics(each.scrape())
        yield from json_keys("JSON of /api/v1/jobs", each.json("/api/v1/jobs"))
    yield from json_keys("JSON of /api/v1/jobs", reply_with_an_ended_part(site))
    yield from routes("node", nodes[0])
    target = f"--node.target=n1={nodes[0].address}"
    controller = site.controller(machine, "--scheduler=none", target, web)
    yield from routes("controller", controller)
    yield from json_keys("JSON of /sd", controller.json("/sd"))
    yield from metrics(controller.scrape())
    for story in (stories.slurm_26, stories.htcondor, stories.gpus_on_two_nodes):
        for moment in story(site.directory / story.__name__):
            yield from metrics(moment.page)
            yield from jobs_as_json(moment)
    yield from array_as_json(site, machine)

    def new_directory(name):
        (site.directory / "setups" / name).mkdir(parents=True)
        return site.directory / "setups" / name

    for page in (*dialects_on_cgroup_v1(site), *setups.pages(new_directory)):
        yield from metrics(page)


def array_as_json(site, machine):
    """One with every reason to have other tasks: too many, some waiting, and a short history."""
    now, directory = int(time.time()), site.directory / "array"
    sizes = ("allocated_memory_bytes", "memory_used_peak_bytes")
    columns = {"wait": 600, "time_limit": 3600, **dict.fromkeys(sizes, GIB)}
    tasks = [
        stored(100 + n, now - 900, now - 300, array_id=f"7_{n}", **columns)
        for n in range(MAX_TASKS + 1)
    ]
    write_history(directory, tasks, now - 1000)
    site.commands.slurm([job(7, State="PENDING", Reason="Priority", ArrayTaskID="2000-2009")], [])
    site.commands.sacct([])
    controller = site.controller(machine, "--scheduler=slurm", f"--state.dir={directory}")
    controller.wait_for(lambda: "pending" in controller.json("/api/v1/job?id=7"))
    yield from json_keys("JSON of /api/v1/job", controller.json("/api/v1/job?id=7"))
    printed = site.run("job", "7", "--json", f"--controller.url=http://{controller.address}").stdout
    yield from json_keys("JSON of job --json", json.loads(printed))


def jobs_as_json(moment):
    ask = moment.controller.json
    replies = {jobid: ask(f"/api/v1/job?id={jobid}") for jobid in sorted(moment.page.jobids())}
    yield from json_keys("JSON of /api/v1/job", list(replies.values()))
    url = f"--controller.url=http://{moment.controller.address}"
    seen = set()
    for jobid, reply in replies.items():
        keys = {(path, key) for _, path, names in json_keys("", reply) for key in names}
        # The command takes a while to start, so it is spared the jobs that have nothing new.
        if not keys <= seen:
            seen |= keys
            printed = moment.site.run("job", jobid, "--json", url).stdout
            yield from json_keys("JSON of job --json", json.loads(printed))


@pytest.mark.parametrize("finder", FINDERS, ids=lambda finder: finder.__name__)
def test_names_are_those_promised(tmp_path, finder):
    found = defaultdict(set)
    with Site(tmp_path) as site:
        for section, subject, names in finder(site):
            found[section] |= spelt_out(subject, names)
    listed, faults = promised(), []
    for section in sorted({*FINDERS[finder], *found}):
        for name in sorted(listed[section] - found[section]):
            faults.append(f"[{section}] {name} is gone, and users rely on it: bring it back")
        for name in sorted(found[section] - listed[section]):
            faults.append(f"[{section}] {name} is new: add it to {LIST.name}")
    assert not faults, "\n".join(faults)


def test_every_section_of_the_list_is_looked_for():
    assert promised().keys() == {section for sections in FINDERS.values() for section in sections}


def test_every_declared_metric_is_listed():
    """Also one that no set-up here makes an exporter publish, and that would go unguarded."""
    for module in pkgutil.walk_packages(rusage_exporter.__path__, "rusage_exporter."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    declared = [
        each
        for each in gc.get_objects()
        if str(type(each).__module__).startswith("rusage_exporter")
        and all(hasattr(each, field) for field in ("name", "help", "labels", "is_counter"))
    ]
    assert len(declared) > 100, "the declarations were not found"
    listed = promised()
    published = listed["metrics of the node"] | listed["metrics of the controller"]
    series = {(it.name + "_count" * bool(it.buckets), it.labels) for it in declared}
    names = {name for each in series for name in spelt_out(*each)}
    unlisted = sorted(names - published)
    assert not unlisted, f"add these to {LIST.name}, and a set-up that publishes them: {unlisted}"

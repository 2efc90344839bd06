"""The settings of HTCondor on this machine that cost measurements or jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rusage_exporter.finding import FAIL, OK, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.scheduler import Checkup
from rusage_exporter.text import some


def check(checkup: Checkup) -> Iterator[Finding]:
    timeout, runs_jobs = checkup.settings.command_timeout, checkup.runs_jobs
    if not (runs_jobs or checkup.runs_daemons):
        return
    try:
        # This reads the local files and asks no daemon. Unlike a plain name, -dump does not fail
        # for a setting that is empty.
        config = {
            **_dump("HOOK_JOB_EXIT", timeout),
            **(_dump("BASE_CGROUP", timeout) if runs_jobs else {}),
        }
    except SourceError as error:
        fix = "put condor_config_val on PATH, and set CONDOR_CONFIG if the files are elsewhere"
        yield Finding(
            "htcondor.config", WARN, error.after("HTCondor's settings are unchecked: "), fix
        )
        return
    yield Finding("htcondor.config", OK, "read from condor_config_val")
    if runs_jobs:
        yield _base_cgroup(config)
    yield _exit_hooks(config)


def _dump(pattern: str, timeout: float) -> dict[str, str]:
    return command.parse_settings(ads.run_tool(["condor_config_val", "-dump", pattern], timeout))


def _base_cgroup(config: Mapping[str, str]) -> Finding:
    name, fix = "htcondor.base-cgroup", "set BASE_CGROUP = htcondor, and restart HTCondor"
    base = config.get("STARTER.BASE_CGROUP", config.get("BASE_CGROUP"))
    if not base:
        return Finding(name, FAIL, "BASE_CGROUP is empty, so jobs get no cgroups", fix)
    return Finding(name, OK, f"BASE_CGROUP is {base}")


def _exit_hooks(config: Mapping[str, str]) -> Finding:
    hooks = [name for name, value in config.items() if name.endswith("HOOK_JOB_EXIT") and value]
    if not hooks:
        return Finding("htcondor.exit-hook", OK, "no job exit hook is configured")
    return Finding(
        "htcondor.exit-hook",
        WARN,
        f"{some(hooks)} does harm even if the hook does nothing: on HTCondor 25.14, jobs that "
        "transfer files run again and again; on 23.9 with cgroup v2, the starter kills the "
        "machine's other processes",
        f"remove {some(hooks)}; the node exporter gets final usage without a hook",
    )

"""Every flag of the two exporters. The parser, the configuration file and the docs read this."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rusage_exporter.cli import values
from rusage_exporter.schedulers import SCHEDULERS

NODE_PORT = 10117
CONTROLLER_PORT = 10118


class Option(NamedTuple):
    flag: str
    # The field of Settings.
    field: str
    parse: Callable[[str], object]
    # Empty for a switch.
    metavar: str
    help: str
    default: str | None = None
    repeatable: bool = False


def _listen_address(port: int) -> Option:
    return Option(
        "web.listen-address",
        "listen_address",
        values.address,
        "HOST:PORT",
        "Where to serve. Without a host, on every interface.",
        f":{port}",
    )


COMMON = (
    Option(
        "web.config.file",
        "web_config_file",
        values.path,
        "FILE",
        "TLS and basic authentication, in the format of Prometheus's exporter-toolkit.",
    ),
    Option(
        "hide-users",
        "hide_users",
        values.boolean,
        "",
        "Leave user names out of all output.",
        "false",
    ),
    Option(
        "log.level",
        "log_level",
        values.one_of("debug", "info", "warn", "warning", "error"),
        "LEVEL",
        "debug, info, warn or error.",
        "info",
    ),
    Option(
        "log.format",
        "log_format",
        values.one_of("logfmt", "json"),
        "FORMAT",
        "logfmt or json.",
        "logfmt",
    ),
    Option("once", "once", values.boolean, "", "Collect once, print the metrics, exit.", "false"),
    Option("path.procfs", "procfs", values.path, "DIR", "The host's /proc.", "/proc"),
    Option("path.sysfs", "sysfs", values.path, "DIR", "The host's /sys.", "/sys"),
    Option(
        "path.rootfs",
        "rootfs",
        values.path,
        "DIR",
        "The host's root, for /etc/passwd, unit files and HTCondor's ads.",
        "/",
    ),
    Option(
        "linger",
        "linger",
        values.duration,
        "DURATION",
        "How long an ended job's last values stay.",
        "5m",
    ),
)

NODE = (
    _listen_address(NODE_PORT),
    Option(
        "path.cgroupfs",
        "cgroupfs",
        values.path,
        "DIR",
        "The cgroup mount, if not SYSFS/fs/cgroup. Its version is told from what is there.",
    ),
    Option(
        "unit",
        "units",
        values.unit,
        "NAME=PATTERN",
        "Jobs that are systemd units, in any slice. NAME becomes the scheduler label. "
        "In the pattern, {jobid} is the id and * is any text.",
        "xce=xcecd-worker-{jobid}.service",
        repeatable=True,
    ),
    Option(
        "slurm.node-name",
        "slurm_node_name",
        values.word,
        "NAME",
        "Of several slurmd on one machine, read only this one's jobs. "
        "Without it, a job's cgroups are summed.",
    ),
    Option(
        "htcondor.execute-dir",
        "htcondor_execute_dir",
        values.path,
        "DIR",
        "HTCondor's EXECUTE, for jobs that have no cgroup. A cgroup's name gives it away.",
        "/var/lib/condor/execute",
    ),
    Option(
        "slurm.steps",
        "slurm_steps",
        values.boolean,
        "",
        "Also publish each step of a Slurm job.",
        "false",
    ),
    Option(
        "pbs.home",
        "pbs_home",
        values.path,
        "DIR",
        "PBS_MOM_HOME, whose aux files name each job's GPUs.",
        "/var/spool/pbs",
    ),
    Option(
        "gpu",
        "gpu",
        values.one_of("auto", "nvidia", "none"),
        "KIND",
        "auto, nvidia or none. auto measures NVIDIA GPUs where their driver is loaded.",
        "auto",
    ),
    Option(
        "compat",
        "compat",
        values.one_of("none", "jobstats", "cgroup_exporter"),
        "DIALECT",
        "Also publish another exporter's series: jobstats, cgroup_exporter or none.",
        "none",
    ),
)

CONTROLLER = (
    _listen_address(CONTROLLER_PORT),
    Option(
        "collect",
        "collect",
        values.some_of("daemons", "jobs", "audit", "rpcs"),
        "LIST",
        "What to publish: daemons, jobs, audit, rpcs. jobs includes rpcs. "
        "A database host wants only daemons, and a schedd's own host daemons,rpcs.",
        "daemons,jobs,audit",
    ),
    Option(
        "scheduler",
        "schedulers",
        values.some_of("auto", "none", *SCHEDULERS),
        "LIST",
        f"Which to ask: {', '.join(SCHEDULERS)} or none. auto is those whose commands are on PATH.",
        "auto",
    ),
    Option(
        "scheduler.timeout",
        "scheduler_timeout",
        values.positive_duration,
        "DURATION",
        "How long a scheduler's command may take. Without it, the poll interval, "
        "kept between 10s and 30s.",
    ),
    Option(
        "node.target",
        "node_targets",
        values.node_target,
        "NAME=HOST:PORT",
        "A node exporter, under the scheduler's name for the node. "
        "Without any, every node that is up or runs a job, at the scheduler's address for it.",
        repeatable=True,
    ),
    Option(
        "node.port",
        "node_port",
        values.port,
        "PORT",
        "The node exporters' port on the nodes that a scheduler lists.",
        str(NODE_PORT),
    ),
    Option(
        "node.http.config.file",
        "node_http_config_file",
        values.path,
        "FILE",
        "TLS and credentials for polling the nodes, in Prometheus's http_config format.",
    ),
    Option(
        "poll.interval",
        "poll_interval",
        values.positive_duration,
        "DURATION",
        "How often to ask the scheduler and the nodes. "
        "A node that misses three polls is no longer fresh.",
        "60s",
    ),
    Option(
        "poll.timeout",
        "poll_timeout",
        values.positive_duration,
        "DURATION",
        "The deadline for polling all the nodes. Without it, half the poll interval, "
        "kept between 2s and 30s.",
    ),
    Option(
        "jobs.limit",
        "jobs_limit",
        values.count,
        "N",
        "How many jobs get series of their own, largest allocations first.",
        "5000",
    ),
    Option(
        "daemon",
        "daemons",
        values.daemon,
        "[SCHEDULER=]NAME",
        "A process to watch. Without any, the known scheduler daemons that are found.",
        repeatable=True,
    ),
    Option(
        "daemon.user",
        "daemon_users",
        values.word,
        "NAME",
        "A further account whose processes can be daemons.",
        repeatable=True,
    ),
    Option(
        "htcondor.schedd",
        "htcondor_schedds",
        values.word,
        "NAME",
        "A schedd to ask. Without any, all of the pool's.",
        repeatable=True,
    ),
    Option(
        "slurm.rest.url",
        "slurm_rest_url",
        values.url,
        "URL",
        "Ask slurmrestd here, in place of squeue, sinfo and sacct.",
    ),
    Option(
        "slurm.rest.token-file",
        "slurm_rest_token_file",
        values.path,
        "FILE",
        "The token for slurmrestd. It is read anew for each request.",
    ),
    Option(
        "slurm.rest.user",
        "slurm_rest_user",
        values.word,
        "NAME",
        "The user to name to slurmrestd, if it wants one beside the token.",
    ),
    Option(
        "slurm.rest.http.config.file",
        "slurm_rest_http_config_file",
        values.path,
        "FILE",
        "TLS and further credentials for slurmrestd, in Prometheus's http_config format.",
    ),
    Option(
        "state.dir",
        "state_dir",
        values.path,
        "DIR",
        "Where to keep running totals and ended jobs. Without it, they are lost at a restart.",
    ),
    Option(
        "state.retention",
        "state_retention",
        values.duration,
        "DURATION",
        "How long ended jobs stay in the state directory, for the job command.",
        "7d",
    ),
    Option(
        "reports.file",
        "reports_file",
        values.path,
        "FILE",
        "Any scheduler's own accounting, as JSON lines.",
    ),
    Option(
        "reports.command",
        "reports_command",
        values.command_line,
        "COMMAND",
        "A command that prints such lines. It is split into words, and no shell runs it.",
    ),
    Option(
        "reports.resource",
        "reports_resources",
        values.resource,
        "NAME=RESOURCE[:UNIT]",
        "A further name in reports, or another unit for a known one, as in rss_kb=memory:KiB.",
        repeatable=True,
    ),
    Option(
        "audit.grace",
        "audit_grace",
        values.duration,
        "DURATION",
        "How late a scheduler's figure may be. A younger job is not judged. "
        "Without it, 2m for Slurm, 25m for HTCondor and 5m for reports.",
    ),
    Option(
        "audit.interval",
        "audit_interval",
        values.positive_duration,
        "DURATION",
        "How often to run sacct and condor_history.",
        "5m",
    ),
)

BY_COMMAND = {
    "node": (*NODE, *COMMON),
    "controller": (*CONTROLLER, *COMMON),
    # It takes either exporter's flags or file, to check what that exporter would do.
    "doctor": (*NODE, *CONTROLLER[1:], *COMMON),
}

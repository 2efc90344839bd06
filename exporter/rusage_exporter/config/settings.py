"""Every flag of the two exporters, each declared once, as a field of the checked configuration."""

from __future__ import annotations

from dataclasses import dataclass, fields

from rusage_exporter.config import values
from rusage_exporter.config.flags import BOTH, CONTROLLER, NODE, Affects, Flag, flag
from rusage_exporter.config.values import Address

NODE_PORT = 10117
CONTROLLER_PORT = 10118
# Where a command looks for the controller exporter's address, if no flag gives it.
URL_VARIABLE = "RUSAGE_CONTROLLER_URL"
URL_FILE = "/etc/rusage-exporter/controller.url"
DEFAULT_URL = f"http://localhost:{CONTROLLER_PORT}"


# fmt: off
@dataclass(frozen=True)
class Settings:
    listen_address: Address = flag(
        "web.listen-address", values.address, "HOST:PORT",
        "The address to serve on. Without a host, every interface.",
        of=BOTH, default={NODE: f":{NODE_PORT}", CONTROLLER: f":{CONTROLLER_PORT}"},
        affects=Affects.SERVER,
    )

    cgroupfs: str | None = flag(
        "path.cgroupfs", values.path, "DIR",
        "The cgroup mount, if it is not SYSFS/fs/cgroup. Both v1 and v2 are detected.",
        of=NODE, marks_role=True,
    )
    units: tuple[tuple[str, str], ...] = flag(
        "unit", values.unit, "NAME=PATTERN",
        "Treat systemd units that match the pattern as jobs, with NAME as the scheduler label. "
        "In the pattern, {jobid} is the job's id and * is any text.",
        of=NODE, default="xce=xcecd-worker-{jobid}.service", repeatable=True,
    )
    slurm_node_name: str | None = flag(
        "slurm.node-name", values.word, "NAME",
        "Where several slurmd share a machine, read only this one's jobs. "
        "By default a job's cgroups are added up.",
        of=NODE, marks_role=True,
    )
    htcondor_execute_dir: str = flag(
        "htcondor.execute-dir", values.path, "DIR",
        "HTCondor's EXECUTE directory. It is needed only for jobs that have no cgroup.",
        of=NODE, default="/var/lib/condor/execute",
    )
    slurm_steps: bool = flag(
        "slurm.steps", values.boolean, "",
        "Also publish each step of a Slurm job.",
        of=NODE, default="false", affects=Affects.OUTPUT,
    )
    pbs_home: str = flag(
        "pbs.home", values.path, "DIR",
        "PBS_MOM_HOME, whose aux files name each job's GPUs.",
        of=NODE, default="/var/spool/pbs",
    )
    gpu: str = flag(
        "gpu", values.one_of("auto", "nvidia", "none"), "KIND",
        "auto, nvidia or none. auto measures NVIDIA GPUs if their driver is loaded.",
        of=NODE, default="auto", affects=Affects.OUTPUT,
    )
    compat: str = flag(
        "compat", values.one_of("none", "jobstats", "cgroup_exporter"), "DIALECT",
        "Also publish another exporter's series: jobstats, cgroup_exporter or none.",
        of=NODE, default="none", affects=Affects.OUTPUT,
    )

    collect: frozenset[str] = flag(
        "collect", values.some_of("daemons", "jobs", "audit", "rpcs"), "LIST",
        "What to publish: daemons, jobs, audit, rpcs. jobs includes rpcs. "
        "On a database host use daemons, and on a schedd's own host daemons,rpcs.",
        of=CONTROLLER, default="daemons,jobs,audit",
    )
    # `load` knows the schedulers: it checks these names, and fills in the help.
    schedulers: frozenset[str] = flag(
        "scheduler", values.names, "LIST",
        "The schedulers to ask: {schedulers} or none. auto asks those whose commands are on PATH.",
        of=CONTROLLER, default="auto",
    )
    scheduler_timeout: float | None = flag(
        "scheduler.timeout", values.positive_duration, "DURATION",
        "How long a scheduler's command may take. By default the poll interval, "
        "but at least 10s and at most 30s.",
        of=CONTROLLER,
    )
    node_targets: tuple[tuple[str, Address], ...] = flag(
        "node.target", values.node_target, "NAME=HOST:PORT",
        "A node exporter to poll. NAME is the scheduler's name for the node. By default, "
        "every node that is up or runs a job is polled, at the address that the scheduler has.",
        of=CONTROLLER, repeatable=True, marks_role=True,
    )
    node_port: int = flag(
        "node.port", values.port, "PORT",
        "The node exporters' port on the nodes that a scheduler lists.",
        of=CONTROLLER, default=str(NODE_PORT),
    )
    node_http_config_file: str | None = flag(
        "node.http.config.file", values.path, "FILE",
        "TLS and credentials for polling the nodes, in Prometheus's http_config format.",
        of=CONTROLLER,
    )
    poll_interval: float = flag(
        "poll.interval", values.positive_duration, "DURATION",
        "How often to ask the scheduler and the nodes. "
        "A node that misses three polls counts as silent.",
        of=CONTROLLER, default="60s",
    )
    poll_timeout: float | None = flag(
        "poll.timeout", values.positive_duration, "DURATION",
        "How long polling all the nodes may take. By default half the poll interval, "
        "but at least 2s and at most 30s.",
        of=CONTROLLER,
    )
    jobs_limit: int = flag(
        "jobs.limit", values.count, "N",
        "How many jobs get series of their own. The largest allocations come first.",
        of=CONTROLLER, default="5000",
    )
    daemons: tuple[tuple[str, str], ...] = flag(
        "daemon", values.daemon, "[SCHEDULER=]NAME",
        "A daemon whose memory to watch. By default, every known scheduler daemon that runs here, "
        "and for the node exporter slurmd and condor_startd.",
        of=BOTH, repeatable=True,
    )
    daemon_users: tuple[str, ...] = flag(
        "daemon.user", values.word, "NAME",
        "An account that daemons run as, besides system accounts and the schedulers' own.",
        of=BOTH, repeatable=True,
    )
    heap_dir: str | None = flag(
        "heap.dir", values.path, "DIR",
        "Where `heap-scan --output` leaves its results, which are then published.",
        of=BOTH,
    )
    htcondor_schedds: tuple[str, ...] = flag(
        "htcondor.schedd", values.word, "NAME",
        "A schedd to ask. By default, all of the pool's own, and none that flocks to it.",
        of=CONTROLLER, repeatable=True, marks_role=True,
    )
    htcondor_machines: str | None = flag(
        "htcondor.machines", values.expression, "EXPR",
        "A ClassAd expression that is true of the slots whose machines have a node exporter. "
        "Glideins and machines without Linux are always left out.",
        of=CONTROLLER, marks_role=True,
    )
    slurm_rest_url: str | None = flag(
        "slurm.rest.url", values.url, "URL",
        "Ask slurmrestd at this address, instead of running Slurm's commands.",
        of=CONTROLLER, marks_role=True,
    )
    slurm_rest_token_file: str | None = flag(
        "slurm.rest.token-file", values.path, "FILE",
        "The token for slurmrestd. The file is read again for each request.",
        of=CONTROLLER,
    )
    slurm_rest_user: str | None = flag(
        "slurm.rest.user", values.word, "NAME",
        "The user name to send to slurmrestd, if it needs one with the token.",
        of=CONTROLLER,
    )
    slurm_rest_http_config_file: str | None = flag(
        "slurm.rest.http.config.file", values.path, "FILE",
        "TLS and further credentials for slurmrestd, in Prometheus's http_config format.",
        of=CONTROLLER,
    )
    state_dir: str | None = flag(
        "state.dir", values.path, "DIR",
        "Where to keep running totals and ended jobs. Without it, a restart loses them.",
        of=CONTROLLER,
    )
    state_retention: float = flag(
        "state.retention", values.duration, "DURATION",
        "How long ended jobs stay in the state directory. It is an hour at least.",
        of=CONTROLLER, default="400d",
    )
    state_max_size: int = flag(
        "state.max-size", values.size, "SIZE",
        "How large the state file may grow. Beyond it, the oldest ended jobs are deleted first.",
        of=CONTROLLER, default="4GiB",
    )
    reports_file: str | None = flag(
        "reports.file", values.path, "FILE",
        "Audit the accounting of any scheduler from this file of JSON lines.",
        of=CONTROLLER, marks_role=True,
    )
    reports_command: tuple[str, ...] | None = flag(
        "reports.command", values.command_line, "COMMAND",
        "The same, from a command's output. The command is run without a shell.",
        of=CONTROLLER, marks_role=True,
    )
    reports_resources: tuple[tuple[str, str, float], ...] = flag(
        "reports.resource", values.resource, "NAME=RESOURCE[:UNIT]",
        "Say what a resource's name in the reports means, as in rss_kb=memory:KiB.",
        of=CONTROLLER, repeatable=True,
    )
    audit_grace: float | None = flag(
        "audit.grace", values.duration, "DURATION",
        "How far the scheduler's accounting may lag. Younger jobs are not audited. "
        "By default {graces} and 5m for reports.",
        of=CONTROLLER,
    )
    audit_interval: float = flag(
        "audit.interval", values.positive_duration, "DURATION",
        "How often to read the scheduler's accounting, with sacct or condor_history.",
        of=CONTROLLER, default="5m",
    )

    web_config_file: str | None = flag(
        "web.config.file", values.path, "FILE",
        "TLS and basic authentication, in the format of Prometheus's exporter-toolkit.",
        of=BOTH, affects=Affects.SERVER,
    )
    disable_listing: bool = flag(
        "web.disable-listing", values.boolean, "",
        "Refuse `jobs` and `report`, which show everyone's history. `job` still works.",
        of=CONTROLLER, default="false", affects=Affects.OUTPUT,
    )
    hide_users: bool = flag(
        "hide-users", values.boolean, "",
        "Leave user names out of all output.",
        of=BOTH, default="false", affects=Affects.OUTPUT,
    )
    log_level: str = flag(
        "log.level", values.one_of("debug", "info", "warn", "warning", "error"), "LEVEL",
        "debug, info, warn or error.",
        of=BOTH, default="info", affects=Affects.SERVER,
    )
    log_format: str = flag(
        "log.format", values.one_of("logfmt", "json"), "FORMAT",
        "logfmt or json.",
        of=BOTH, default="logfmt", affects=Affects.SERVER,
    )
    once: bool = flag(
        "once", values.boolean, "",
        "Collect once, print the metrics, and exit.",
        of=BOTH, default="false",
    )
    procfs: str = flag(
        "path.procfs", values.path, "DIR",
        "The host's /proc.",
        of=BOTH, default="/proc",
    )
    sysfs: str = flag(
        "path.sysfs", values.path, "DIR",
        "The host's /sys.",
        of=BOTH, default="/sys",
    )
    rootfs: str = flag(
        "path.rootfs", values.path, "DIR",
        "The host's root, for /etc/passwd, unit files and HTCondor's ads.",
        of=BOTH, default="/",
    )
    linger: float = flag(
        "linger", values.duration, "DURATION",
        "How long a job's series stay after it ends.",
        of=BOTH, default="5m", affects=Affects.OUTPUT,
    )
    ended_jobs_retention: float = flag(
        "ended-jobs.retention", values.duration, "DURATION",
        "How long the final figures of ended jobs wait for a controller exporter.",
        of=NODE, default="24h", affects=Affects.OUTPUT,
    )

    @property
    def cgroup_mount(self) -> str:
        return self.cgroupfs or f"{self.sysfs}/fs/cgroup"

    @property
    def command_timeout(self) -> float:
        return self.scheduler_timeout or min(30.0, max(10.0, self.poll_interval))

    @property
    def nodes_timeout(self) -> float:
        return self.poll_timeout or min(30.0, max(2.0, self.poll_interval / 2))

    def differs(self, other: Settings, affecting: Affects) -> bool:
        names = (name for name, declared in FLAGS.items() if declared.affects >= affecting)
        return any(getattr(self, name) != getattr(other, name) for name in names)

    def marks_role(self, command: str) -> bool:
        """Whether a flag is given that only makes sense where that exporter runs."""
        marking = (name for name, f in FLAGS.items() if f.marks_role and command in f.defaults)
        return any(getattr(self, name) for name in marking)
# fmt: on


FLAGS: dict[str, Flag] = {field.name: field.metadata["flag"] for field in fields(Settings)}


def flags_of(command: str) -> dict[str, Flag]:
    """By their fields. `doctor` takes either exporter's, to check what that one would do."""
    return {name: f for name, f in FLAGS.items() if command in f.defaults or command not in BOTH}

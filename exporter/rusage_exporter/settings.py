"""The checked configuration. `cli/options.py` has each field's flag, default and meaning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    listen_address: Address
    log_level: str
    log_format: str
    once: bool
    procfs: str
    sysfs: str
    rootfs: str
    linger: float
    web_config_file: str | None = None
    hide_users: bool = False
    cgroupfs: str | None = None
    units: tuple[tuple[str, str], ...] = ()
    slurm_node_name: str | None = None
    htcondor_execute_dir: str | None = None
    slurm_steps: bool = False
    pbs_home: str | None = None
    gpu: str = "none"
    compat: str = "none"
    collect: frozenset[str] = frozenset()
    schedulers: frozenset[str] = frozenset()
    scheduler_timeout: float | None = None
    node_targets: tuple[tuple[str, Address], ...] = ()
    node_port: int = 0
    node_http_config_file: str | None = None
    poll_interval: float = 0
    poll_timeout: float | None = None
    jobs_limit: int = 0
    daemons: tuple[tuple[str, str], ...] = ()
    daemon_users: tuple[str, ...] = ()
    htcondor_schedds: tuple[str, ...] = ()
    slurm_rest_url: str | None = None
    slurm_rest_token_file: str | None = None
    slurm_rest_user: str | None = None
    slurm_rest_http_config_file: str | None = None
    state_dir: str | None = None
    state_retention: float = 0
    reports_file: str | None = None
    reports_command: tuple[str, ...] = ()
    # A report's name for a resource, the resource, and its unit in seconds or bytes.
    reports_resources: tuple[tuple[str, str, float], ...] = ()
    audit_grace: float | None = None
    audit_interval: float = 0

    @property
    def cgroup_mount(self) -> str:
        return self.cgroupfs or f"{self.sysfs}/fs/cgroup"

    @property
    def command_timeout(self) -> float:
        return self.scheduler_timeout or min(30.0, max(10.0, self.poll_interval))

    @property
    def nodes_timeout(self) -> float:
        return self.poll_timeout or min(30.0, max(2.0, self.poll_interval / 2))

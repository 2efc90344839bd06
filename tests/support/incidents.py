"""Faults staged before real exporters. Each is a cluster of its own, and all run at once."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from rusage_exporter import bundle
from rusage_exporter.demo.monitoring import query
from rusage_exporter.demo.speedup import shorten
from tests.support import leaker, paging
from tests.support.commands import Commands, booked, job, node
from tests.support.exporters import COMMAND, eventually
from tests.support.machine import MIB, Machine

# A leak takes three hours to show and eight to be forgotten, so its rules run faster than the
# others. At that pace, those would take a busy machine's pause for an outage.
SPEEDUP, LEAK_SPEEDUP = 30, 600
PATIENCE = 600


class Incident:
    """`healthy` and `established` are queries, with %s for the cluster's matcher."""

    established = 'ALERTS{%s, alertstate="firing"}'
    scrape_interval = shorten("1m", SPEEDUP)

    def __init__(self, children, cluster):
        self.children, self.cluster, self.targets = children, cluster, {}
        self.directory = children.directory / cluster
        self.directory.mkdir()
        self.set_up()

    def serve(self, command, *flags, path=os.environ["PATH"]):
        arguments = ["env", f"PATH={path}", *COMMAND, command, *flags]
        self.targets[command] = self.children.serve(f"{self.cluster}-{command}", arguments)
        return self.targets[command]

    def scrape_configs(self):
        for command, address in self.targets.items():
            labels = {"cluster": self.cluster, "job": f"rusage-{command}"}
            yield {
                "job_name": f"{self.cluster}-{command}",
                "scrape_interval": self.scrape_interval,
                "static_configs": paging.targets([address], **labels),
            }

    def run(self, prometheus, site, stopped):
        """Health, the fault, its cure, and the time in which a straggler would be sent."""

        def wait(probe):
            eventually(lambda: stopped.is_set() or probe(), PATIENCE)

        def holds(expression):
            time.sleep(0.4)
            return query(prometheus, expression % f'cluster="{self.cluster}"')

        wait(lambda: holds(self.healthy))
        self.before = site.messages(self.cluster)
        self.begin()
        wait(lambda: site.messages(self.cluster) and holds(self.established))
        stopped.wait(paging.GROUP_INTERVAL)
        self.during = site.messages(self.cluster)
        self.cure()
        wait(lambda: not holds("ALERTS{%s}"))
        wait(lambda: site.messages(self.cluster)[-1].status == "resolved")
        stopped.wait(paging.GROUP_INTERVAL)
        return self


class Leak(Incident):
    """A real process gains 48 MiB an hour."""

    healthy = "rusage_daemon_anon_bytes{%s}"
    established = 'ALERTS{%s, alertstate="firing", alertname="RusageDaemonMemoryLeak"}'
    scrape_interval = shorten("5m", LEAK_SPEEDUP)
    # That leaves under two days, so the first evidence pages.
    base_mib, machine_mib = 20, 2048

    def set_up(self):
        arguments = ["xcectld", str(self.base_mib), str(3600 / 48 / LEAK_SPEEDUP)]
        self.pid = self.children.start(self.cluster, [sys.executable, leaker.__file__, *arguments])
        # A /proc with this one process, and as much memory as the incident needs.
        (self.directory / str(self.pid)).symlink_to(f"/proc/{self.pid}")
        shutil.copy("/proc/stat", self.directory)
        (self.directory / "meminfo").write_text(f"MemTotal: {self.machine_mib * 1024} kB\n")
        eventually(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "xcectld\n")
        paths = (f"--path.{name}={self.directory}" for name in ("procfs", "sysfs"))
        flags = ("--collect=daemons", "--scheduler=none", "--daemon=xce=xcectld")
        self.serve("controller", *flags, "--poll.interval=200ms", *paths)

    def begin(self):
        os.kill(self.pid, signal.SIGUSR1)

    def cure(self):
        os.kill(self.pid, signal.SIGUSR2)


class Runaway(Leak):
    """The same leak, on a machine that is nearly full."""

    base_mib, machine_mib = 200, 340


class ZeroBooks(Incident):
    """A job's report goes to 0 for both resources."""

    healthy = 'sum(rusage_audit_jobs{%s, verdict="agrees"}) == 2'

    def set_up(self):
        machine = Machine.empty(self.directory)
        unit = "system.slice/xcecd-worker-42.service"
        machine.usage(unit, cpu=600, anon=200 * MIB)
        machine.members(unit, 100)
        machine.process(100, "work", cgroup=unit)
        self.cure()
        self.serve(
            "controller",
            "--scheduler=none",
            f"--node.target=n1={self.serve('node', *machine.flags)}",
            f"--reports.file={self.directory / 'books'}",
            f"--audit.grace={shorten('1m', SPEEDUP)}",
            f"--poll.interval={self.scrape_interval}",
            *machine.flags,
        )

    def _book(self, **values):
        usages = [{"resname": name, "value": value} for name, value in values.items()]
        report = {"scheduler": "xce", "jobid": "42", "host": "n1", "usages": usages}
        (self.directory / "new").write_text(f"{json.dumps(report)}\n")
        (self.directory / "new").replace(self.directory / "books")

    def begin(self):
        self._book(cputime=0, mem=0)

    def cure(self):
        self._book(cputime=600, mem=200 * MIB)


class HungScheduler(Incident):
    """slurmctld runs and does not answer, so every command that asks it hangs."""

    healthy = "rusage_cluster_job_cpu_seconds_total{%s}"
    # Long enough for the stale sinfo and sdiag, and any missing totals, to have paged too.
    established = 'count_over_time(ALERTS{%s, alertstate="firing", source="squeue"}[1h]) > 6'

    def set_up(self):
        machine = Machine.empty(self.directory / "machine")
        machine.slurm_job(7)
        machine.process(10, "slurmctld")
        self.commands = Commands(self.directory)
        self.cure()
        self.serve(
            "controller",
            "--scheduler=slurm",
            f"--node.port={self.serve('node', *machine.flags).port}",
            f"--poll.interval={self.scrape_interval}",
            "--scheduler.timeout=3s",
            *machine.flags,
            path=f"{self.directory}{os.pathsep}{os.environ['PATH']}",
        )

    def begin(self):
        for name in ("squeue", "sinfo", "sdiag", "scontrol"):
            self.commands.shell(name, "exec sleep 600")

    def cure(self):
        self.commands.slurm([job(7)], [node("n1")])
        self.commands.sacct([booked("7", State="RUNNING", End="Unknown")])
        self.commands.sdiag({"REQUEST_PING": 3}, {"alice": 3})
        self.commands.ping(ctl=True)


def _rules(children, path):
    if path.name != "daemon-memory.rules.yml":
        return paging.shortened_rules(children, path, SPEEDUP)
    copy = paging.shortened_rules(children, path, LEAK_SPEEDUP)
    # The look back that rides out missed scrapes would be shorter than one scrape here, so it
    # runs at the pace of the other rules.
    short, long = (f":short[{shorten('3m', pace)}]" for pace in (LEAK_SPEEDUP, SPEEDUP))
    assert short in copy.read_text()
    copy.write_text(copy.read_text().replace(short, long))
    return copy


def stage(children, alertmanager):
    """The incidents, none begun yet, and the Prometheus that watches them."""
    kinds = (Leak, Runaway, ZeroBooks, HungScheduler)
    incidents = [kind(children, kind.__name__) for kind in kinds]
    rules = [_rules(children, path) for path in bundle.rule_files()]
    scrapes = [config for incident in incidents for config in incident.scrape_configs()]
    return incidents, paging.start_prometheus(children, scrapes, rules, alertmanager)

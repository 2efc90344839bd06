"""Whether this account sees others' processes, and finds the daemons among them."""

from __future__ import annotations

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.schedulers.scheduler import Intent


def check_access(procfs: Procfs) -> Finding:
    try:
        procfs.entries()
    except SourceError as error:
        return Finding("proc.access", FAIL, str(error), "give the host's /proc with --path.procfs")
    if not procfs.hides_processes():
        return Finding("proc.access", OK, f"{procfs.root} shows other users' processes")
    options = procfs.mount_options()
    hidepid = options["hidepid"]
    group = f"group {options['gid']}" if "gid" in options else "a group given to the mount as gid="
    return Finding(
        "proc.access",
        FAIL,
        f"{procfs.root} has hidepid={hidepid}, which hides daemons and jobs' ids and users",
        f"add this account to {group} (SupplementaryGroups= in the unit), or run as root",
    )


def check_daemons(settings: Settings, survey: Survey) -> Finding:
    named = schedulers.named_daemons(settings)
    found = [kind[1] for kind in named or schedulers.known_daemons() if kind in survey.daemons]
    wanted = named or [kind for kind, intent in survey.intents.items() if intent is Intent.RUN]
    off = {k: it for k, it in survey.intents.items() if it not in (Intent.RUN, Intent.UNLISTED)}
    if missing := [kind[1] for kind in wanted if kind not in survey.daemons and kind not in off]:
        if survey.host.procfs.hides_processes():
            return Finding("daemons", SKIP, f"hidepid may hide {', '.join(missing)}")
        fix = "start it, correct --daemon, or name the account that it runs as with --daemon.user"
        return Finding("daemons", FAIL, f"not running: {', '.join(missing)}", fix)
    if not found:
        fix = "run beside the daemons, name them with --daemon, or leave daemons out of --collect"
        return Finding("daemons", WARN, "none found, so no daemon's memory is watched", fix)
    if waiting := [name for (_, name), intent in off.items() if intent is Intent.STANDBY]:
        message = f"{', '.join(waiting)} stands by here, and is not known to run elsewhere"
        return Finding("daemons", WARN, message, "check that another host of its set runs it")
    notes = (f"{name} is off ({intent.value})" for (_, name), intent in off.items())
    return Finding("daemons", OK, "; ".join([f"found {', '.join(found)}", *notes]))

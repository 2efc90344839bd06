"""A process that writes a bundle, and signals itself just before one of its steps.

Usage: SIGNAL EVENT NUMBER DIRECTORY RELEASE. An EVENT of `any` counts every change to a file.
A RELEASE of `shipped` runs the real command. The others are small, so that every step can be tried.
"""

import os
import signal
import sys
from pathlib import Path

from rusage_exporter.bundle.folder import File, updating

EDITABLE = "deploy/scrapes.yml"
RELEASES = {
    "old": ("alerts/rule", "alerts/linked", "retired/rule", EDITABLE),
    "new": ("alerts/rule", "alerts/linked", "added/rule", EDITABLE),
    "other": ("alerts/rule", "alerts/linked", EDITABLE),
}
_CHANGES = ("os.mkdir", "os.link", "os.chmod", "os.rename", "os.remove")


def write(directory, release, force=False):
    with updating(directory, force=force) as update:
        update.offer("site.yml", f"# {release}".encode())
        update.put(
            {n: File(f"{n} of {release}".encode(), n == EDITABLE) for n in RELEASES[release]}
        )
        update.commit()


def _signal_before(number, wanted, step):
    def hook(event, arguments):
        nonlocal step
        changes = event in _CHANGES or (event == "open" and arguments[2] & os.O_EXCL)
        if changes and wanted in ("any", event):
            step -= 1
            if step == 0:
                os.kill(os.getpid(), number)

    sys.addaudithook(hook)


def _main(name, event, step, directory, release, *flags):
    sys.dont_write_bytecode = True
    # Whatever started the tests may ignore these.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _signal_before(signal.Signals[name], event, int(step))
    if release == "shipped":
        from rusage_exporter.cli.main import main

        sys.exit(main(["bundle", directory, *flags]))
    write(Path(directory), release, force="--force" in flags)


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""`rusage-exporter job-mail -s SUBJECT RECIPIENT`, as Slurm calls its MailProg.

Slurm runs up to 64 of these at once, and kills them when it shuts down. So none waits: each leaves
its letter in a spool, and one process outside Slurm's reach sends them all.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import time

from rusage_exporter.config import values
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.job_mail.courier import Courier
from rusage_exporter.job_mail.letter import Letter, slurms_variables
from rusage_exporter.job_mail.spool import Spool

# Slurm's defaults, in its order.
_PROGRAMS = ("/bin/mail", "/usr/bin/mail")
_TIMEOUT_SECONDS = 5


def run(arguments: argparse.Namespace) -> None:
    letter = _letter(arguments)
    try:
        spool = Spool(arguments.spool or f"/var/tmp/rusage-job-mail-{os.geteuid()}")
        path = spool.put(letter) if letter.tells_of_a_run else None
    except OSError as error:
        print(f"rusage-exporter job-mail: sending without figures: {error}", file=sys.stderr)
        return letter.send()
    try:
        # Any mail picks up the letters that a killed courier has left.
        if spool.paths() and spool.try_lock():
            _start_courier(spool)
    except OSError:
        if path is not None:
            path.unlink()
        path = None
    return letter.send() if path is None else None


def _letter(arguments: argparse.Namespace) -> Letter:
    if len(arguments.mail) != 2:
        raise UsageError("expected -s SUBJECT RECIPIENT, after any other flag")
    try:
        wait = values.duration(arguments.wait)
    except ValueError as error:
        raise UsageError(f"--wait: {error}") from error
    # Now, while a failure still reaches Slurm's log.
    names = [arguments.program] if arguments.program else _PROGRAMS
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        raise CommandError(f"cannot run {names[0]}; install it, or give --mail.program")
    subject, recipient = arguments.mail
    settings = (program, arguments.url, arguments.http_config_file, wait)
    return Letter(subject, recipient, slurms_variables(), time.time(), *settings)


def _start_courier(spool: Spool) -> None:
    """Returns once it has left the process group, which Slurm kills when MailProg exits."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os.read(reader, 1)
        return
    try:
        os.setsid()
        spool.take_output()
        os.close(writer)
        Courier(spool, _ask).run()
    except Exception:
        with contextlib.suppress(OSError):
            sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _ask(letter: Letter, is_last_try: bool) -> str | None:
    # Only the courier pays for these imports, and if they fail it still sends Slurm's mail.
    from rusage_exporter.cli.controller_client import ControllerClient
    from rusage_exporter.controller.lookup import JOB_ROUTE
    from rusage_exporter.job_mail import summary

    controller = ControllerClient(letter.url, letter.http_config_file)
    found = controller.get(JOB_ROUTE, summary.query(letter), _TIMEOUT_SECONDS)
    return summary.body(letter, found, is_last_try=is_last_try)

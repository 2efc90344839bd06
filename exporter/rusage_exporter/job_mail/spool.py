"""The folder in which letters wait, and the lock of the one process that sends them.

deploy/job-mail writes letters too. One is its subject, its recipient and each NAME=VALUE of its
environment, with a NUL after each.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import stat
from pathlib import Path

from rusage_exporter.job_mail.letter import Letter, slurms_variables

_MAX_LOG_BYTES = 2**20


class Spool:
    def __init__(self, directory: str) -> None:
        """Raises OSError. Whoever can write a letter can send mail as SlurmUser."""
        self.directory = Path(directory).absolute()
        self.directory.mkdir(mode=0o700, exist_ok=True)
        found = self.directory.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o22:
            raise OSError(f"{directory} is not a folder that only this user can write")
        self._lock = os.open(self.directory, os.O_RDONLY)
        self._log = os.open(self.directory / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def put(self, letter: Letter) -> Path:
        path = self.directory / f"{letter.written_at:.6f}-{secrets.token_hex(4)}.letter"
        draft = path.with_suffix(".draft")
        fields = (letter.subject, letter.recipient, *map("=".join, letter.variables.items()))
        try:
            draft.write_bytes(b"".join(os.fsencode(field) + b"\0" for field in fields))
            return draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.directory.glob("*.letter"))

    @staticmethod
    def read(path: Path) -> Letter:
        """Raises ValueError if it is damaged."""
        subject, recipient, *entries, _ = os.fsdecode(path.read_bytes()).split("\0")
        variables = slurms_variables(dict(entry.split("=", 1) for entry in entries))
        return Letter(subject, recipient, variables, path.stat().st_mtime)

    def try_lock(self) -> bool:
        """A child inherits it, and the kernel lifts it when the last holder dies."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def take_output(self) -> None:
        """Slurm waits for whatever holds its pipe open."""
        for descriptor in (1, 2):
            os.dup2(self._log, descriptor)

    def trim_log(self) -> None:
        if os.fstat(self._log).st_size > _MAX_LOG_BYTES:
            os.ftruncate(self._log, 0)

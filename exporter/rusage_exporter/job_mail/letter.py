"""One mail that Slurm wants sent, and its delivery."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from rusage_exporter.errors import CommandError
from rusage_exporter.text import printable

# Slurm's own, MAIL_PROG_TIMEOUT.
_TIMEOUT_SECONDS = 120
# Slurm passes --mail-user on unchecked, and mailx takes these for an option, a pipe or a file.
_NO_ADDRESS = re.compile(r"(^|[\s,<])(-|\+[^@]*($|[\s,]))|[|/]")
_FROM_SLURM = ("SLURM_", "SPANK_")


class Letter(NamedTuple):
    subject: str
    recipient: str
    # What Slurm says of the job.
    variables: dict[str, str]
    written_at: float

    @property
    def is_for_array(self) -> bool:
        return self.subject.startswith("Slurm Array Summary ")

    @property
    def tells_of_a_run(self) -> bool:
        """A job that was cancelled while it waited has no nodes."""
        has_nodes = self.variables.get("SLURM_JOB_NODELIST") not in ("", "(null)")
        return (
            self.variables.get("SLURM_JOB_MAIL_TYPE") in ("Ended", "Failed")
            and "SLURM_JOB_ID" in self.variables
            and (has_nodes or self.is_for_array)
        )

    def send(self, program: str, body: str = "") -> None:
        """With no body, this is what Slurm would have done. Raises CommandError."""
        recipient = self.recipient
        if not _is_address(recipient):
            recipient = self.variables.get("SLURM_JOB_USER", "")
            if not _is_address(recipient):
                raise CommandError(printable(f"{self.recipient!r} is no mail address"))
        own = {name: it for name, it in os.environ.items() if not name.startswith(_FROM_SLURM)}
        try:
            # Not into a pipe, which a mail server that it starts would hold open.
            subprocess.run(
                [program, "-s", printable(self.subject), recipient],
                input=body.encode(),
                env={**own, **self.variables},
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise CommandError(printable(str(error))) from error


def slurms_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: it for name, it in environment.items() if name.startswith(_FROM_SLURM)}


def _is_address(text: str) -> bool:
    return bool(text) and text.isprintable() and not _NO_ADDRESS.search(text)

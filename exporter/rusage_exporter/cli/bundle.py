"""`rusage-exporter bundle DIR`."""

from __future__ import annotations

import argparse
from pathlib import Path

from rusage_exporter import bundle
from rusage_exporter.cli.errors import CommandError


def run(arguments: argparse.Namespace) -> None:
    directory = Path(arguments.directory)
    try:
        contents = {directory / p: (bundle.root() / p).read_bytes() for p in bundle.files()}
        differing = [str(p) for p, new in contents.items() if p.exists() and p.read_bytes() != new]
        if differing and not arguments.force:
            raise CommandError(
                "nothing was written, because these files differ from this release's "
                f"(--force overwrites them): {', '.join(differing)}"
            )
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            print(path)
    except OSError as error:
        raise CommandError(f"{error.filename or directory}: {error.strerror}") from error

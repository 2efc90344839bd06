"""`rusage-exporter bundle DIR`."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from pathlib import Path

from rusage_exporter.bundle import contents, order, program, site_file
from rusage_exporter.bundle.folder import ChangedFilesError, updating
from rusage_exporter.bundle.record import RecordError
from rusage_exporter.bundle.rules import Catalogue
from rusage_exporter.bundle.site import Site
from rusage_exporter.config.yaml_file import YamlError
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.text import printable

_SITE_FILE = "site.yml"


def run(arguments: argparse.Namespace) -> None:
    for given in (arguments.directory, arguments.site_file):
        if given is not None and not (given and os.path.abspath(given).isprintable()):
            raise UsageError(f"expected a printable path; found {given!r}")
    directory = Path(arguments.directory)
    catalogue = Catalogue.shipped()
    try:
        with updating(directory, force=arguments.force) as update:
            # Remembered, or an upgrade without the flag would silently undo every setting.
            if arguments.site_file:
                path = os.path.abspath(arguments.site_file)
                update.site_file = None if path == os.path.abspath(directory / _SITE_FILE) else path
            elif update.site_file:
                update.notes.append(f"read {update.site_file}, as the last run did")
            site = _site(arguments.site_file or update.site_file, directory, catalogue)
            if update.site_file is None:
                update.offer(_SITE_FILE, site_file.example(catalogue).encode())
            here = dataclasses.replace(site, program=site.program or program.own())
            update.put(contents.render(here, catalogue))
            update.commit()
    except ChangedFilesError as error:
        raise CommandError(
            "nothing was written, because you have changed these files. Move the changes to "
            f"{update.site_file or directory / _SITE_FILE} or to files of your own, and then "
            "delete these. Or use --force, which replaces your configuration files as well, and "
            "saves a copy of each:" + "".join(f"\n  {path}" for path in error.paths)
        ) from error
    except RecordError as error:
        raise CommandError(str(error)) from error
    except OSError as error:
        cause = f"{error.filename or directory}: {error.strerror}"
        raise CommandError(f"{cause}; nothing was written") from error
    for written in update.written:
        print(written)
    for note in update.notes or ([] if update.written else [f"{directory} is up to date"]):
        print(f"rusage-exporter bundle: {printable(note)}", file=sys.stderr)
    for warning in (*order.warnings(site, catalogue), *program.warnings(site.program)):
        print(f"rusage-exporter bundle: warning: {printable(warning)}", file=sys.stderr)


def _site(path: str | None, directory: Path, catalogue: Catalogue) -> Site:
    if path is None and os.path.lexists(directory / _SITE_FILE):
        path = str(directory / _SITE_FILE)
    try:
        site = Site() if path is None else site_file.read(path, catalogue)
    except YamlError as error:
        raise UsageError(printable(str(error))) from error
    return dataclasses.replace(site, directory=site.directory or os.path.abspath(directory))

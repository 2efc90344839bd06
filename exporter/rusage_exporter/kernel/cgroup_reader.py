"""Reads one cgroup's usage again and again, at the least cost.

Every file is read at every call. The saving comes from keeping the files open, while the
descriptor budget lasts, and from parsing only those whose bytes have changed.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Union

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import cgroup_files
from rusage_exporter.kernel.cgroup_files import CgroupFile
from rusage_exporter.kernel.files import CHUNK, DescriptorBudget, read_bytes, read_chunk
from rusage_exporter.resources import LASTING, Usage

# On a hybrid mount a v1 controller comes first, and the unified tree fills the gaps.
FILES = sorted((*cgroup_files.V1_FILES, *cgroup_files.V2_FILES), key=lambda file: not file.held)
_NOTHING: Usage = {}
_Reading = Union[bytes, OSError]


class CgroupGoneError(Exception):
    """The cgroup was removed while it was being read."""


@cache
def _provided_by(files: tuple[CgroupFile, ...]) -> frozenset[str]:
    """One set for all the cgroups that have these files."""
    return frozenset(file.provides for file in files)


class CgroupReader:
    def __init__(
        self,
        directories: Mapping[str, str],
        budget: DescriptorBudget,
        source: Source,
        files: Sequence[CgroupFile] = FILES,
    ) -> None:
        """Of `files`, those that are held open must come first."""
        self._budget = budget
        self._source = source
        self._directories = directories
        self._files: list[CgroupFile] = []
        self._lacking: list[CgroupFile] = []
        # Set when a file has gone and the cgroup has not: its controller was turned off.
        self.has_lost_files = False
        self._choose(files)
        self.provides = _provided_by(tuple(self._files))
        self._holdable = sum(file.held for file in self._files)
        self._descriptors = self._hold_open()
        self._not_held = self._paths(self._files[len(self._descriptors) :])
        self._readings: Sequence[_Reading | None] = [None] * len(self._files)
        self._parsed = [_NOTHING] * len(self._files)
        self._errors: dict[int, SourceError] = {}
        self._usage = _NOTHING

    def _path(self, file: CgroupFile) -> str:
        """Made when needed: kept for every file, paths would be a tenth of a job's memory."""
        return f"{self._directories[file.controller]}/{file.name}"

    def _paths(self, files: Sequence[CgroupFile]) -> list[str]:
        return list(map(self._path, files))

    def _choose(self, files: Sequence[CgroupFile]) -> None:
        provided = set()
        for file in files:
            if file.controller in self._directories and file.provides not in provided:
                if os.access(self._path(file), os.F_OK):
                    self._files.append(file)
                    provided.add(file.provides)
                else:
                    self._lacking.append(file)

    def _hold_open(self) -> list[int]:
        """All the files or none: without descriptors, each read opens its file anew."""
        descriptors: list[int] = []
        if self._budget.take(self._holdable):
            paths = self._paths(self._files[: self._holdable])
            try:
                descriptors.extend(os.open(path, os.O_RDONLY) for path in paths)
            except OSError:
                self._budget.give_back(self._holdable)
                while descriptors:
                    os.close(descriptors.pop())
        return descriptors

    def close(self) -> None:
        self._budget.give_back(len(self._descriptors))
        self._not_held = self._paths(self._files)
        while self._descriptors:
            os.close(self._descriptors.pop())

    @property
    def has_errors(self) -> bool:
        """Whether the last reading lacks a file's values."""
        return bool(self._errors)

    def could_improve(self) -> bool:
        """Whether a new reader would find more files, or descriptors to hold them with."""
        if not self._descriptors and 0 < self._holdable <= self._budget.available:
            return True
        return any(os.access(path, os.F_OK) for path in self._paths(self._lacking))

    def read(self) -> Usage:
        """The usage now. While nothing changes, the same object comes back."""
        readings = self._read_all()
        if readings != self._readings:
            usage: dict[str, float] = {}
            for index, (reading, previous) in enumerate(zip(readings, self._readings)):
                if reading != previous:
                    self._parsed[index] = self._parse(index, reading)
                usage.update(self._parsed[index])
            self._readings = readings
            self._usage = usage
        for error in self._errors.values():
            self._source.count(error)
        return self._usage

    def read_if_empty(self) -> Usage | None:
        """The figures that outlast a job, if no process is left. None too if it is too late.

        An empty cgroup may be removed at any moment, so this takes only files that are open, and
        parses afterwards.
        """
        held = list(enumerate(self._files[: len(self._descriptors)]))
        # cgroup.events first: what is read after it says "empty" is final.
        wanted = [i for i, file in held if file.provides == cgroup_files.POPULATED]
        # Only its parser knows all that a file holds, so go by what it last gave.
        wanted += (
            i for i, file in held if not LASTING.isdisjoint((file.provides, *self._parsed[i]))
        )
        try:
            chunks = [os.pread(self._descriptors[index], CHUNK, 0) for index in wanted]
            usage: dict[str, float] = {}
            for index, chunk in zip(wanted, chunks):
                if len(chunk) < CHUNK:
                    usage.update(self._files[index].parse(chunk))
        except (OSError, ValueError):
            return None
        return usage if usage.get(cgroup_files.POPULATED) == 0 else None

    def keys_never_held(self) -> list[str]:
        """What the files that are never held open last gave, which `read_if_empty` goes without."""
        return [key for parsed in self._parsed[self._holdable :] for key in parsed]

    def _read_all(self) -> Sequence[_Reading]:
        try:
            chunks = list(map(os.pread, self._descriptors, repeat(CHUNK), repeat(0)))
            chunks += map(read_chunk, self._not_held)
            if CHUNK not in map(len, chunks):
                return chunks
        except OSError:
            pass
        # One of them failed or is long. Take each alone, so that the others are kept.
        return [self._read_one(path) for path in self._paths(self._files)]

    def _read_one(self, path: str) -> _Reading:
        try:
            return read_bytes(path)
        except OSError as error:
            # A removed cgroup gives ENODEV on read and ENOENT on open.
            if error.errno == errno.ENODEV or not os.path.isdir(os.path.dirname(path)):
                self._source.count(
                    SourceError(Reason.VANISHED, f"{path} was removed during a read")
                )
                raise CgroupGoneError from error
            self.has_lost_files |= error.errno == errno.ENOENT
            return error

    def _parse(self, index: int, reading: _Reading) -> Usage:
        file = self._files[index]
        self._errors.pop(index, None)
        if isinstance(reading, OSError):
            # Pressure files exist, and refuse to be read, on kernels booted with psi=0.
            if reading.errno != errno.EOPNOTSUPP:
                self._errors[index] = SourceError.from_os_error(
                    reading, self._path(file), file.name
                )
            return _NOTHING
        try:
            return file.parse(reading)
        except ValueError as error:
            reason = Reason.MALFORMED if reading.strip() else Reason.EMPTY
            self._errors[index] = SourceError(reason, f"{self._path(file)}: {error}", file.name)
            return _NOTHING

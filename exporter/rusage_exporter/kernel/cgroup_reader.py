"""Reads one cgroup's usage again and again, at the least cost.

Every file is read at every call. The saving comes from keeping the files open, while the
descriptor budget lasts, and from keeping little else: at this rate, memory that is touched
costs more than parsing does.
"""

from __future__ import annotations

import errno
import os
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeVar, Union

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import cgroup_files
from rusage_exporter.kernel.cgroup_files import CgroupFile
from rusage_exporter.kernel.files import CHUNK, DescriptorBudget, read_small
from rusage_exporter.resources import LASTING, Usage

# cgroup.events is first: what is read after it says "empty" is final. On a hybrid mount a v1
# controller comes before the unified tree, which fills the gaps.
FILES = sorted(
    (*cgroup_files.V1_FILES, *cgroup_files.V2_FILES),
    key=lambda file: (not file.is_vital, file.provides != cgroup_files.POPULATED),
)
_T = TypeVar("_T")
_SIZES, _OFFSETS = repeat(CHUNK), repeat(0)
_POPULATED = b"populated 1\n"
_Reading = Union[bytes, OSError]


class CgroupGoneError(Exception):
    """The cgroup was removed while it was being read."""


_copies: dict[Any, Any] = {}


def _shared(value: _T) -> _T:
    """One copy for all the cgroups that have the same files."""
    first: _T = _copies.setdefault(value, value)
    return first


class CgroupReader:
    __slots__ = (
        *(
            "has_errors",
            "has_lost_files",
            "is_as_before",
            "provides",
            "_budget",
            "_source",
            "_directories",
        ),
        *(
            "_files",
            "_parsers",
            "_lacking",
            "_vital",
            "_descriptors",
            "_not_held",
            "_keys",
            "_size",
        ),
    )

    def __init__(
        self,
        directories: Mapping[str, str],
        budget: DescriptorBudget,
        source: Source,
        files: Sequence[CgroupFile] = FILES,
    ) -> None:
        """Of `files`, the vital ones must come first."""
        self._budget = budget
        self._source = source
        self._directories = directories
        # Whether the last reading lacks a file's values.
        self.has_errors = False
        # Set when a file has gone and the cgroup has not: its controller was turned off.
        self.has_lost_files = False
        # Whether the last reading has the same figures as the one before it.
        self.is_as_before = False
        self._descriptors = array("i")
        self._choose(files)
        self.provides = _shared(frozenset(file.provides for file in self._files))
        self._vital = sum(file.is_vital for file in self._files)
        if self._hold_open(self._files[: self._vital], budget.take):
            self._hold_open(self._files[self._vital :], budget.take_spare)
        self._not_held = self._paths(self._files[len(self._descriptors) :])

    def _path(self, file: CgroupFile) -> str:
        """Made when needed: kept for every file, paths would be a tenth of a job's memory."""
        return f"{self._directories[file.controller]}/{file.name}"

    def _paths(self, files: Sequence[CgroupFile]) -> list[str]:
        return list(map(self._path, files))

    def _choose(self, files: Sequence[CgroupFile]) -> None:
        chosen: dict[str, CgroupFile] = {}
        lacking = []
        for file in files:
            if file.controller in self._directories and file.provides not in chosen:
                if os.access(self._path(file), os.F_OK):
                    chosen[file.provides] = file
                else:
                    lacking.append(file)
        self._lacking = _shared(tuple(lacking))
        self._use(tuple(chosen.values()))

    def _use(self, files: tuple[CgroupFile, ...]) -> None:
        self._files, self._parsers = _shared(files), _shared(tuple(it.parse for it in files))
        # What each file last gave, since only its parser knows all that it holds, and how many.
        self._keys: tuple[tuple[str, ...], ...] = ((),) * len(files)
        self._size = -1

    def _hold_open(self, files: Sequence[CgroupFile], take: Callable[[int], bool]) -> bool:
        """All of these or none: without descriptors, each read opens its file anew."""
        if not take(len(files)):
            return False
        opened: list[int] = []
        try:
            opened.extend(os.open(path, os.O_RDONLY) for path in self._paths(files))
        except OSError:
            self._budget.give_back(len(files))
            for descriptor in opened:
                os.close(descriptor)
            return False
        self._descriptors.extend(opened)
        return True

    def close(self) -> None:
        self._budget.give_back(len(self._descriptors))
        self._not_held = self._paths(self._files)
        while self._descriptors:
            os.close(self._descriptors.pop())

    def could_improve(self) -> bool:
        """Whether a new reader would find more files, or descriptors to hold them with."""
        if not self._descriptors and 0 < self._vital <= self._budget.available:
            return True
        return any(os.access(path, os.F_OK) for path in self._paths(self._lacking))

    @property
    def holds_files(self) -> bool:
        return bool(self._descriptors)

    def read(self, *, is_populated: bool = False) -> dict[str, float]:
        """The usage now. Raises CgroupGoneError. `is_populated` spares a held cgroup.events."""
        try:
            descriptors = self._descriptors[1:] if is_populated else self._descriptors
            chunks = [_POPULATED] if is_populated else []
            chunks += map(os.pread, descriptors, _SIZES, _OFFSETS)
            is_whole = CHUNK not in map(len, chunks)
            if self._not_held:
                chunks += map(read_small, self._not_held)
        except OSError:
            is_whole = False
        if not is_whole:
            return self._parse_each(self._read_each())
        usage: dict[str, float] = {}
        try:
            for parse, chunk in zip(self._parsers, chunks):
                usage |= parse(chunk)
        except ValueError:
            return self._parse_each(chunks)
        self.is_as_before = len(usage) == self._size
        return usage if self.is_as_before else self._parse_each(chunks)

    def read_if_empty(self) -> Usage | None:
        """The figures that outlast a job, if no process is left. None too if it is too late.

        An empty cgroup may be removed at any moment, so this takes only files that are open, and
        parses afterwards.
        """
        held = list(enumerate(self._files[: min(self._vital, len(self._descriptors))]))
        wanted = [i for i, file in held if file.provides == cgroup_files.POPULATED]
        wanted += (i for i, file in held if not LASTING.isdisjoint((file.provides, *self._keys[i])))
        try:
            chunks = [os.pread(self._descriptors[index], CHUNK, 0) for index in wanted]
            usage: dict[str, float] = {}
            for index, chunk in zip(wanted, chunks):
                if len(chunk) < CHUNK:
                    usage.update(self._files[index].parse(chunk))
        except (OSError, ValueError):
            return None
        return usage if usage.get(cgroup_files.POPULATED) == 0 else None

    def keys_not_vital(self) -> list[str]:
        """What the files that `read_if_empty` goes without last gave."""
        return [key for keys in self._keys[self._vital :] for key in keys]

    def _read_each(self) -> list[_Reading]:
        """One of them failed or is long. Take each alone, so that the others are kept."""
        readings = list(map(self._read_one, self._paths(self._files)))
        # After them, since the paths may by now lead to another cgroup of the same name.
        if self._descriptors and all(map(_is_removed, self._descriptors)):
            raise self._gone(self._path(self._files[0]))
        self.has_lost_files |= any(map(_is_removed, self._descriptors))
        for index in reversed(range(self._vital, len(readings))):
            reading = readings[index]
            # Pressure files exist, and refuse to be read, on kernels booted with psi=0.
            if isinstance(reading, OSError) and reading.errno == errno.EOPNOTSUPP:
                del readings[index]
                self._drop(index)
        return readings

    def _drop(self, index: int) -> None:
        self._use(self._files[:index] + self._files[index + 1 :])
        if index < len(self._descriptors):
            os.close(self._descriptors.pop(index))
            self._budget.give_back(1)
        self._not_held = self._paths(self._files[len(self._descriptors) :])

    def _read_one(self, path: str) -> _Reading:
        try:
            return read_small(path)
        except OSError as error:
            # A removed cgroup gives ENODEV on read and ENOENT on open.
            if error.errno == errno.ENODEV or not os.path.isdir(os.path.dirname(path)):
                raise self._gone(path) from error
            self.has_lost_files |= error.errno == errno.ENOENT
            return error

    def _gone(self, path: str) -> CgroupGoneError:
        self._source.count(SourceError(Reason.VANISHED, f"{path} was removed during a read"))
        return CgroupGoneError()

    def _parse_each(self, readings: Sequence[_Reading]) -> dict[str, float]:
        self.has_errors = self.is_as_before = False
        parsed = list(map(self._parse, self._files, readings))
        usage = {key: value for values in parsed for key, value in values.items()}
        self._keys = _shared(tuple(map(tuple, parsed)))
        self._size = -1 if self.has_errors else len(usage)
        return usage

    def _parse(self, file: CgroupFile, reading: _Reading) -> Usage:
        if isinstance(reading, OSError):
            if reading.errno == errno.EOPNOTSUPP:
                return {}
            failure = SourceError.from_os_error(reading, self._path(file), file.name)
        else:
            try:
                return file.parse(reading)
            except ValueError as error:
                reason = Reason.MALFORMED if reading.strip() else Reason.EMPTY
                failure = SourceError(reason, f"{self._path(file)}: {error}", file.name)
        self.has_errors = True
        self._source.count(failure)
        return {}


def _is_removed(descriptor: int) -> bool:
    try:
        os.pread(descriptor, 1, 0)
    except OSError as error:
        return error.errno == errno.ENODEV
    return False

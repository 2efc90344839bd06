"""Finds the jobs' cgroups at every scrape, remembering what each directory turned out to be."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Mapping, Sequence

from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.cgroup_files import UNIFIED
from rusage_exporter.kernel.cgroup_tree import find_hierarchies
from rusage_exporter.schedulers.layout import JobLayout

# Device, inode and modification time of a cgroup's directory in each hierarchy that has it.
Stamp = tuple[tuple[int, int, int], ...]

# A job may be in any one of these alone. They are in order of how fully they hold its processes.
SEARCHED = (UNIFIED, "freezer", "systemd", "memory", "cpuset", "cpuacct")
_MAX_DEPTH = 16


def may_hold_jobs(path: str) -> bool:
    # Below user@UID.service, users make cgroups with whatever names they like.
    return not path.rpartition("/")[2].startswith("user@") and path.count("/") < _MAX_DEPTH


class _Directory:
    """A cgroup that is no job, but may hold some."""

    __slots__ = ("children", "is_home", "jobs", "listing", "path")

    def __init__(self, path: str, *, is_home: bool = False) -> None:
        self.path = path
        self.is_home = is_home
        self.listing: list[str] = []
        self.children: dict[str, _Directory] = {}
        # Name to path. The path is None for a job that another exporter is to read.
        self.jobs: dict[str, str | None] = {}

    def job_names(self) -> Iterator[str]:
        yield from self.jobs
        for child in self.children.values():
            yield from child.job_names()


class CgroupFinder:
    def __init__(self, mount: str, layouts: Sequence[JobLayout], source: Source) -> None:
        self._mount = mount
        self._layouts = layouts
        self._source = source
        self._roots: dict[str, _Directory] = {}
        self._known: Mapping[str, Stamp] = {}
        self.hierarchies: dict[str, str] = {}
        self.schedulers_present: set[str] = set()

    def scan(self, known: Mapping[str, Stamp]) -> dict[str, Stamp]:
        """Each job's cgroup by its path below the root. Raises rather than miss known jobs.

        The stamps that are `known` are taken on trust, for the jobs that are still listed.
        """
        self._known = known
        self.hierarchies = find_hierarchies(self._mount)
        roots = (self.hierarchies[name] for name in SEARCHED if name in self.hierarchies)
        self._roots = {root: self._roots.get(root) or _Directory("") for root in roots}
        stamps: dict[str, Stamp] = {}
        for root, directory in self._roots.items():
            self._visit(root, directory, stamps)
        return stamps

    def stamp(self, path: str) -> Stamp | None:
        """What `scan` gives for one cgroup where there is only the unified tree. None if gone."""
        try:
            status = os.stat(self.hierarchies[UNIFIED] + path)
        except (OSError, KeyError):
            return None
        return ((status.st_dev, status.st_ino, status.st_mtime_ns),)

    def layout_of(self, path: str) -> JobLayout | None:
        """The first that matches, so that a cgroup which several patterns match is one job."""
        return next((layout for layout in self._layouts if layout.is_job(path)), None)

    def job_names(self) -> set[str]:
        """The last component of every job's cgroup, other exporters' too."""
        return {name for root in self._roots.values() for name in root.job_names()}

    def _visit(self, root: str, directory: _Directory, stamps: dict[str, Stamp]) -> None:
        try:
            self._read(root, directory, stamps)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                failure = SourceError.from_os_error(error, root + directory.path, "directory")
                holds_jobs = not directory.path or directory.is_home or any(directory.job_names())
                if holds_jobs or error.errno != errno.EACCES:
                    raise failure from error
                self._source.count(failure)
            return
        for child in directory.children.values():
            self._visit(root, child, stamps)

    def _read(self, root: str, directory: _Directory, stamps: dict[str, Stamp]) -> None:
        # Most cgroups have no children, and the link count says so without a listing.
        if os.stat(root + directory.path).st_nlink == 2:
            directory.listing, directory.children, directory.jobs = [], {}, {}
            return
        descriptor = os.open(root + directory.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if os.listdir(descriptor) != directory.listing:
                self._classify(descriptor, directory)
            for name, path in directory.jobs.items():
                if path is not None and path in self._known:
                    stamps[path] = self._known[path]
                elif path is not None:
                    try:
                        status = os.stat(name, dir_fd=descriptor)
                    except FileNotFoundError:
                        continue
                    mark = (status.st_dev, status.st_ino, status.st_mtime_ns)
                    stamps[path] = (*stamps[path], mark) if path in stamps else (mark,)
        finally:
            os.close(descriptor)

    def _classify(self, descriptor: int, directory: _Directory) -> None:
        entries = list(os.scandir(descriptor))
        names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        jobs, children = {}, {}
        for name in names:
            path = f"{directory.path}/{name}"
            if name in directory.jobs:
                jobs[name] = directory.jobs[name]
            elif name in directory.children:
                children[name] = directory.children[name]
            else:
                with self._source.contained():
                    if layout := self.layout_of(path):
                        jobs[name] = path if layout.is_wanted(path) else None
                    elif may_hold_jobs(path):
                        homes = {it.scheduler for it in self._layouts if it.is_home(path)}
                        self.schedulers_present |= homes
                        children[name] = _Directory(path, is_home=bool(homes))
        directory.listing = [entry.name for entry in entries]
        directory.jobs, directory.children = jobs, children

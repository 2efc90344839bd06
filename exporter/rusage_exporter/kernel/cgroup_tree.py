"""The cgroup tree: a mount's hierarchies, and the directories and processes below one cgroup."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel.cgroup_files import UNIFIED, number, parse_oom_control
from rusage_exporter.kernel.files import opened, read_small

_V1_HIERARCHIES = {"blkio", "cpu", "cpuacct", "cpuset", "freezer", "memory", "pids", "systemd"}


def find_hierarchies(mount: str) -> dict[str, str]:
    """Map each controller's name, and UNIFIED, to the root of its hierarchy."""
    if os.path.exists(f"{mount}/cgroup.controllers"):
        return {UNIFIED: mount}
    try:
        names = sorted(os.listdir(mount))
    except OSError as error:
        raise SourceError.from_os_error(error, mount) from error
    hierarchies = {}
    for name in names:
        # `cpu` and `cpuacct` are usually links to `cpu,cpuacct`.
        for controller in name.split(","):
            if controller in _V1_HIERARCHIES or controller == UNIFIED:
                hierarchies[controller] = os.path.realpath(f"{mount}/{name}")
    if not hierarchies:
        raise SourceError(Reason.MISSING, f"{mount} is no cgroup mount; check --path.cgroupfs")
    return hierarchies


# Jobs with delegated cgroups can make any number. A real job has a few for each task.
_MAX_DIRECTORIES = 8192
_GONE = (errno.ENOENT, errno.ENODEV)


def _subdirectories(descriptor: int, links: int, most: int | None) -> list[str]:
    """A directory's link count is 2 plus its subdirectories, where the file system keeps it."""
    if links >= 2:
        most = links - 2 if most is None else min(most, links - 2)
    with os.scandir(descriptor) as entries:
        # In two steps, because the first runs no Python code for a cgroup's 50 files.
        candidates = filter(os.DirEntry.is_dir, entries)
        return list(islice((it.name for it in candidates if not it.is_symlink()), most))


def children(directory: str, most: int | None = None) -> list[str]:
    """The names of a cgroup's children. One that cannot be listed has none."""
    try:
        with opened(directory) as descriptor:
            return _subdirectories(descriptor, os.fstat(descriptor).st_nlink, most)
    except OSError:
        return []


# Jobs are much alike. By a path below a job and its link count: the children last listed there.
_usual_children: dict[tuple[str, int], list[str]] = {}
_MAX_GUESSES, _MAX_GUESSED_PARENTS = 8, 64


def _with_links(root: int, paths: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Those that are directories, each with its link count."""
    for path in paths:
        try:
            status = os.stat(f".{path}", dir_fd=root, follow_symlinks=False)
        except OSError as error:
            if error.errno in _GONE:
                continue
            raise
        if stat.S_ISDIR(status.st_mode):
            yield path, status.st_nlink


def _guess(root: int, path: str, links: int, most: int) -> list[tuple[str, int]]:
    """A directory's children without a listing, if its link count proves that they are all."""
    found = list(_with_links(root, _usual_children.get((path, links), ())))
    return found if len(found) == links - 2 <= most else []


class Subtree:
    """Methods raise OSError or ValueError where they cannot know the answer."""

    __slots__ = ("_gap", "_links", "_occupied", "_witness", "root")

    def __init__(self, root: str) -> None:
        self.root = root
        # Each directory's path below the root ("" or "/a/b") and its link count.
        self._links: dict[str, int] = {}
        # Why some directories are not among those, as OSError's arguments.
        self._gap: tuple[int | None, str | None] | None = None
        self._witness = ""
        self._occupied: Sequence[str] = ()

    def _directories(self, root: int) -> Iterable[str]:
        """A listing is some 50 names a directory, so it is repeated only if the tree changed."""
        # Only a count that is too high cannot pass without a change in the links.
        may_have_passed = self._gap is not None and self._gap[0] != errno.E2BIG
        if not self._links or may_have_passed or not self._unchanged(root):
            self._links, self._gap = {}, None
            self._links = self._walk(root)
        return self._links

    def _unchanged(self, root: int) -> bool:
        try:
            for path, links in self._links.items():
                if links < 2 or os.stat(f".{path}", dir_fd=root).st_nlink != links:
                    return False
        except OSError:
            return False
        return True

    def _walk(self, root: int) -> dict[str, int]:
        """From the top down, so that what a job makes cannot crowd out the scheduler's own."""
        found, queue = {}, [("", os.fstat(root).st_nlink)]
        for path, links in queue:
            found[path] = links
            if links == 2:
                continue
            try:
                most = _MAX_DIRECTORIES - len(queue)
                queue += _guess(root, path, links, most) or self._below(root, path, links, most)
            except OSError as error:
                if not path and error.errno != errno.E2BIG:
                    raise
                if error.errno not in _GONE:
                    self._gap = (error.errno, error.strerror)
        return dict(sorted(found.items()))

    def _below(self, root: int, path: str, links: int, most: int) -> list[tuple[str, int]]:
        descriptor = os.open(f".{path}", os.O_RDONLY | os.O_DIRECTORY, dir_fd=root)
        try:
            names = _subdirectories(descriptor, links, most + 1)
        finally:
            os.close(descriptor)
        if len(names) > most:
            raise OSError(errno.E2BIG, f"more than {_MAX_DIRECTORIES} child cgroups")
        paths = [f"{path}/{name}" for name in names]
        if len(paths) <= _MAX_GUESSES:
            if len(_usual_children) >= _MAX_GUESSED_PARENTS:
                _usual_children.clear()
            _usual_children[path, links] = paths
        return list(_with_links(root, paths))

    def read_everywhere(self, name: str, *, whole: bool = True) -> dict[str, bytes]:
        """One file of every directory. Steps come and go, so one that lacks it is passed over."""
        with opened(self.root) as root:
            directories = self._directories(root)
            if whole and self._gap is not None:
                raise OSError(*self._gap)
            return self._read_in(root, directories, name, whole=whole)

    def _read_in(
        self, root: int, directories: Iterable[str], name: str, *, whole: bool
    ) -> dict[str, bytes]:
        contents = {}
        for path in directories:
            try:
                contents[path] = read_small(f".{path}/{name}", root)
            except OSError as error:
                # A threaded cgroup refuses cgroup.procs; its parent lists the processes.
                is_jobs_doing = path and error.errno in (errno.EACCES, errno.ENAMETOOLONG)
                if error.errno not in (*_GONE, errno.EOPNOTSUPP) and (whole or not is_jobs_doing):
                    raise
        if not contents:
            raise FileNotFoundError(errno.ENOENT, f"no {name}")
        return contents

    def processes(self, *, whole: bool = True) -> dict[str, list[int]]:
        """The pids in each directory that has any. Unless `whole`, of those within reach."""
        contents = self.read_everywhere("cgroup.procs", whole=whole)
        found = {path: pids for path, raw in contents.items() if (pids := _pids(raw))}
        self._witness = next(iter(found), "")
        self._occupied = [path for path in self._links if path in found or path not in contents]
        return found

    def some_processes(self) -> list[int]:
        """Pids from one directory; none only if there are none anywhere. Usually one read."""
        try:
            raw = read_small(f"{self.root}{self._witness}/cgroup.procs")
        except OSError:
            raw = b""
        pids = _pids(raw)
        return pids or next(iter((self.processes(whole=False) or self.processes()).values()), [])

    def count_threads(self, name: str) -> int:
        """In the directories that last listed processes, or refused to. No other has any."""
        if not self._occupied:
            return 0
        with opened(self.root) as root:
            contents = self._read_in(root, self._occupied, name, whole=True)
        return sum(len(raw.split()) for raw in contents.values())


def _pids(raw: bytes) -> list[int]:
    return list(map(number, raw.split()))


class LegacyOomKills:
    """Adds up v1's OOM kills, which each directory counts for itself and takes with it."""

    def __init__(self, memory_directory: str) -> None:
        self._subtree = Subtree(memory_directory)
        self._seen: dict[str, int] = {}
        self.total = 0

    def read(self) -> int | None:
        counts = {}
        for path, raw in self._subtree.read_everywhere("memory.oom_control").items():
            count = parse_oom_control(raw)
            if count is None:
                return None
            before = self._seen.get(path, 0)
            self.total += count - before if count >= before else count
            counts[path] = count
        self._seen = counts
        # A step can be killed and removed between two reads: with children, 0 proves nothing.
        return self.total if self.total or len(counts) == 1 else None

"""Whether a name or an address that a scheduler gives is this machine's."""

from __future__ import annotations

import socket

import psutil

from rusage_exporter.kernel.files import read_optional
from rusage_exporter.text import short_host


def names(rootfs: str) -> list[str]:
    """In a container, the kernel gives the container's name and the host's file gives its own."""
    written = read_optional(f"{rootfs.rstrip('/')}/etc/hostname") if rootfs.strip("/") else None
    lines = (line.strip() for line in (written or b"").decode(errors="replace").splitlines())
    return [socket.gethostname(), *(line for line in lines if line and line[0] != "#")]


def is_named(name: str, rootfs: str) -> bool:
    return any(_same_host(name.lower(), own.lower()) for own in names(rootfs))


def has_address(address: str) -> bool:
    interfaces = psutil.net_if_addrs().values()
    return any(own.address == address for interface in interfaces for own in interface)


def _same_host(one: str, other: str) -> bool:
    """Either may lack its domain. Two that have different domains are different hosts."""
    return one in (other, short_host(other)) or other == short_host(one)

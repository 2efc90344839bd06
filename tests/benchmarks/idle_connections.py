"""How long a scrape of 256 jobs takes beside 200 idle or slow connections: `make bench`."""

import argparse
import contextlib
import os
import platform
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil

from rusage_exporter.web.client import Credentials
from rusage_exporter.web.server import TIMEOUT_SECONDS
from tests.support.certificates import Authority
from tests.support.machine import MIB, Machine
from tests.support.service import Service

JOBS = 256
ENDLESS_REQUEST = b"GET /metrics HTTP/1.1\r\nX-Slow: "
# The header of a TLS record of 16 KiB, whose body then trickles.
ENDLESS_HANDSHAKE = b"\x16\x03\x01\x40\x00\x01\x00\x3f\xfc"


@contextlib.contextmanager
def crowd(service, kind, count):
    """`idle` ones send nothing. The others send a byte a second of something that never ends."""
    is_tls, done = service.url.startswith("https"), threading.Event()
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(0 if kind == "none" else count):
            client = stack.enter_context(socket.create_connection(service.address.split(":"), 60))
            if is_tls and kind == "slow request":
                context = service.credentials.ssl_context()
                client = context.wrap_socket(client, server_hostname="localhost")
                stack.enter_context(client)
            if kind != "idle":
                client.sendall(ENDLESS_REQUEST if kind == "slow request" else ENDLESS_HANDSHAKE)
                clients.append(client)

        def trickle():
            while not done.wait(1):
                for client in clients:
                    client.sendall(b"x")

        sender = threading.Thread(target=trickle)
        sender.start()
        stack.callback(sender.join)
        stack.callback(done.set)
        yield


def scrape_seconds(service):
    """On a new connection, so that the accept and the handshake count."""
    began = time.perf_counter()
    reply = service.get()
    seconds = time.perf_counter() - began
    assert reply.content.count(b"\nrusage_job_info{") == JOBS
    return seconds


def measure(service, kind, connections, seconds):
    process = psutil.Process(service.process.pid)
    descriptors = process.num_fds()
    with crowd(service, kind, connections):
        # The first scrape comes right behind the crowd's arrival.
        times, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            times.append(1000 * scrape_seconds(service))
        threads, resident = process.num_threads(), process.memory_info().rss / MIB
        held = process.num_fds() - descriptors
        assert kind == "none" or held >= connections - 1, "the crowd was gone before the end"
    return len(times), statistics.median(times), max(times), threads, resident


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=5, choices=range(1, int(TIMEOUT_SECONDS)))
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} CPUs")
    print("        beside           scrapes     median    slowest   threads     memory")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        directory = Path(name)
        machine = Machine.empty(directory / "machine")
        for jobid in range(1, JOBS + 1):
            machine.slurm_job(jobid)
        Authority(directory).issue("host")
        web, http = directory / "web.yml", directory / "http.yml"
        web.write_text("tls_server_config: {cert_file: host.crt, key_file: host.key}")
        http.write_text("tls_config: {ca_file: ca.crt}")
        for scheme, text, kinds in (
            ("plain", "", ("none", "idle", "slow request")),
            ("TLS", f"web.config.file: {web}", ("none", "idle", "slow handshake", "slow request")),
        ):
            for kind in kinds:
                with Service(directory, "node", *machine.flags, text=text) as service:
                    service.credentials = Credentials.load(str(http))
                    scrape_seconds(service)
                    figures = measure(service, kind, arguments.connections, arguments.seconds)
                row = "{:9}{:8.1f} ms{:8.1f} ms{:10}{:7.1f} MiB".format(*figures)
                print(f"{scheme:8}{kind:15}{row}", flush=True)


if __name__ == "__main__":
    main()

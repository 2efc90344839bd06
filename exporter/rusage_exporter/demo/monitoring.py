"""A real Prometheus and Alertmanager on loopback, with the bundled rules and routing."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from rusage_exporter import bundle
from rusage_exporter.bundle import rules
from rusage_exporter.bundle.site import Site
from rusage_exporter.config.values import Address
from rusage_exporter.demo.children import ChildError, Children, local_session
from rusage_exporter.demo.speedup import shorten, shorten_document

# With the default, the leak's page would take nine minutes, or depend on this machine's memory.
_SITE = Site(thresholds={"leak_page_after_hours": "0"})


def scrape_interval(speedup: int) -> str:
    return shorten("1m", speedup)


def _program(*names: str) -> str:
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise ChildError(
            f"{names[0]} is not on PATH. On Debian or Ubuntu: apt-get install prometheus "
            "prometheus-alertmanager. For other systems, see https://prometheus.io/download/"
        )
    return program


def _shortened(text: str, speedup: int) -> Any:
    return shorten_document(yaml.safe_load(text), speedup)


def _rule_files(children: Children, speedup: int) -> list[Path]:
    catalogue = rules.Catalogue.shipped()
    texts = {p.name: rules.apply(p.read_text(), _SITE, catalogue) for p in bundle.rule_files()}
    return [_write(children, name, _shortened(text, speedup)) for name, text in texts.items()]


def _write(children: Children, name: str, document: object) -> Path:
    path = children.directory / name
    path.write_text(yaml.safe_dump(document))
    return path


def start_alertmanager(children: Children, webhook_url: str, speedup: int) -> Address:
    config = _shortened((bundle.root() / "alerts/alertmanager.yml").read_text(), speedup)
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": webhook_url}]
    arguments = [
        _program("alertmanager", "prometheus-alertmanager"),
        f"--config.file={_write(children, 'alertmanager.yml', config)}",
        f"--storage.path={children.directory / 'alertmanager'}",
        # Otherwise it listens for peers on every interface.
        "--cluster.listen-address=",
    ]
    return children.serve("alertmanager", arguments, "/-/ready")


def start_prometheus(
    children: Children,
    targets: Mapping[str, Sequence[Address]],
    speedup: int,
    alertmanager: Address | None = None,
) -> Address:
    """`targets` is the exporters' addresses by scrape job."""
    scrapes = [
        {"job_name": job, "static_configs": [{"targets": list(map(str, addresses))}]}
        for job, addresses in targets.items()
    ]
    return start_scraping(children, scrapes, speedup, alertmanager)


def start_scraping(
    children: Children,
    scrape_configs: Sequence[Mapping[str, object]],
    speedup: int,
    alertmanager: Address | None = None,
) -> Address:
    interval = scrape_interval(speedup)
    config: dict[str, object] = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [path.name for path in _rule_files(children, speedup)],
        "scrape_configs": list(scrape_configs),
    }
    if alertmanager is not None:
        config["alerting"] = {
            "alertmanagers": [{"static_configs": [{"targets": [str(alertmanager)]}]}]
        }
    arguments = [
        _program("prometheus"),
        f"--config.file={_write(children, 'prometheus.yml', config)}",
        f"--storage.tsdb.path={children.directory / 'prometheus'}",
    ]
    return children.serve("prometheus", arguments, "/-/ready")


def query(prometheus: Address, expression: str) -> list[tuple[dict[str, str], float]]:
    with local_session() as session:
        reply = session.post(f"http://{prometheus}/api/v1/query", {"query": expression}, timeout=30)
    reply.raise_for_status()
    return [(row["metric"], float(row["value"][1])) for row in reply.json()["data"]["result"]]

"""A real Prometheus and Alertmanager with the shipped files, and the messages that they send."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import yaml

from rusage_exporter import bundle
from rusage_exporter.demo.speedup import shorten, shorten_document

ALERTS = bundle.root() / "alerts"
# A minute of the rules takes a second.
SPEEDUP = 60
# A little more than the shortened one, in seconds.
GROUP_INTERVAL = 6


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    """Keeps what is posted to it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.posts = f"127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def bodies(self, cluster):
        hooked = (body for path, body in self.posts if path == "/webhook")
        return [body for body in hooked if body["commonLabels"].get("cluster") == cluster]

    def messages(self, cluster):
        def names(body):
            return {
                a["labels"]["alertname"] for a in body["alerts"] if a["status"] == body["status"]
            }

        return [Message(b["receiver"], b["status"], names(b)) for b in self.bodies(cluster)]

    def texts(self, cluster):
        """The same messages, as the shipped template words them for a chat."""
        shown = [body["attachments"][0] for path, body in self.posts if path == "/chat"]
        return [f"{m['title']}\n{m['text']}" for m in shown if f"] {cluster}: " in m["title"]]


class Message(NamedTuple):
    receiver: str
    status: str
    alerts: set


def once(receiver, *alerts):
    """One message, and its all-clear."""
    return [Message(receiver, status, set(alerts)) for status in ("firing", "resolved")]


def routing_with_examples():
    """The shipped routing, with its example integrations no longer comments."""
    head, receivers, tail = re.split(
        r"(?ms)(^receivers:.*?\n\n)", (ALERTS / "alertmanager.yml").read_text()
    )
    return yaml.safe_load(head + receivers.replace("    # ", "    ") + tail)


def write(children, name, document):
    path = children.directory / name
    path.write_text(yaml.safe_dump(document))
    return path


def start_alertmanager(children, site):
    config = shorten_document(routing_with_examples(), SPEEDUP)
    # It counts from the evaluation's start, and a busy machine takes longer than the shortened wait
    # to send that evaluation's alerts. The half keeps messages between two evaluations.
    config["route"]["group_wait"] = "2500ms"
    # There, two rules send their alerts one after the other, and the wait must span both.
    (zeros,) = (each for each in config["route"]["routes"] if "AlwaysZero" in each["matchers"][0])
    zeros["group_wait"] = "10500ms"
    chat = {**config["receivers"][0]["slack_configs"][0], "api_url": f"http://{site.address}/chat"}
    webhook = {"url": f"http://{site.address}/webhook"}
    config["receivers"] = [
        {"name": receiver["name"], "webhook_configs": [webhook], "slack_configs": [chat]}
        for receiver in config["receivers"]
    ]
    for name in config["templates"]:
        shutil.copy(ALERTS / name, children.directory)
    arguments = [
        shutil.which("alertmanager") or "prometheus-alertmanager",
        f"--config.file={write(children, 'alertmanager.yml', config)}",
        f"--storage.path={children.directory / 'alertmanager'}",
        "--cluster.listen-address=",
    ]
    return children.serve("alertmanager", arguments, "/-/ready")


def shortened_rules(children, path, speedup=SPEEDUP):
    document = yaml.safe_load(path.read_text())
    for group in document["groups"]:
        group.setdefault("interval", "1m")
    return write(children, path.name, shorten_document(document, speedup))


def start_prometheus(children, scrape_configs, rule_files, alertmanager=None, flags=()):
    config = {
        "global": {"scrape_interval": shorten("1m", SPEEDUP)},
        "rule_files": list(map(str, rule_files)),
        "scrape_configs": scrape_configs,
    }
    if alertmanager:
        config["alerting"] = {"alertmanagers": [{"static_configs": targets([alertmanager])}]}
    arguments = [
        "prometheus",
        f"--config.file={write(children, 'prometheus.yml', config)}",
        f"--storage.tsdb.path={children.directory / 'prometheus'}",
        *flags,
    ]
    return children.serve("prometheus", arguments, "/-/ready")


def targets(addresses, **labels):
    return [{"targets": list(map(str, addresses)), "labels": labels}]

"""The bundled dashboards, with windows as short as the demo's, for a Grafana of the user's own."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path

from rusage_exporter import bundle
from rusage_exporter.demo.speedup import shorten_document

_HOURS_SHOWN = 18


def write(directory: Path, speedup: int) -> Path:
    """They have names of their own, so that importing them replaces none of a site's."""
    directory.mkdir()
    for path in bundle.matching("grafana/*.json"):
        text = re.sub(
            r'("uid": "|/d/)rusage-', r"\1rusage-demo-", (bundle.root() / path).read_text()
        )
        dashboard = shorten_document(json.loads(text), speedup)
        dashboard["title"] += " (demo)"
        dashboard["time"]["from"] = f"now-{math.ceil(_HOURS_SHOWN * 60 / speedup)}m"
        dashboard["refresh"] = "5s"
        (directory / path.name).write_text(json.dumps(dashboard))
    return directory

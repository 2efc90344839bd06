"""Generates grafana/*.json."""

import importlib.util
import sys

if importlib.util.find_spec("grafana_foundation_sdk") is None:
    sys.exit(
        "grafana-foundation-sdk is not installed. It needs Python 3.11 or later, as in: "
        "make PYTHON=python3.11 VENV=.venv-3.11 dashboards"
    )

"""The rules, runbooks and dashboards that ship with the package."""

from __future__ import annotations

from pathlib import Path

_PATTERNS = ("alerts/*.yml", "alerts/runbooks/*.md", "grafana/*.json")


def root() -> Path:
    """Inside the package when it is installed, and the top of the tree in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parent.parent


def files() -> list[Path]:
    """Relative to the root."""
    top = root()
    return sorted(path.relative_to(top) for pattern in _PATTERNS for path in top.glob(pattern))


def rule_files() -> list[Path]:
    return sorted(root().glob("alerts/*.rules.yml"))

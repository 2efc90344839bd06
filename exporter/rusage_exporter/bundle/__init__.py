"""The rules, runbooks, dashboards and server configuration that ship with the package."""

from __future__ import annotations

from pathlib import Path

_PATTERNS = (
    "alerts/*.yml",
    "alerts/*.tmpl",
    "alerts/optional/*.yml",
    "alerts/runbooks/*.md",
    "grafana/*.json",
)


def root() -> Path:
    """Inside the package when it is installed, and the top of the tree in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parent.parent


def matching(*patterns: str) -> list[Path]:
    """Relative to the root."""
    top = root()
    return sorted(path.relative_to(top) for pattern in patterns for path in top.glob(pattern))


def files() -> list[Path]:
    """Those that name no path or address, and so are right anywhere. Relative to the root."""
    return matching(*_PATTERNS)


def rule_files() -> list[Path]:
    return sorted(root().glob("alerts/*.rules.yml"))


def optional_rule_files() -> list[Path]:
    return sorted(root().glob("alerts/optional/*.rules.yml"))

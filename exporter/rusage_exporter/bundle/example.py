"""The site file that a first run leaves, with every setting commented out."""

from __future__ import annotations

import textwrap

from rusage_exporter import bundle
from rusage_exporter.bundle.rules import Catalogue


def optional_rule_names() -> list[str]:
    return [path.name.removesuffix(".rules.yml") for path in bundle.optional_rule_files()]


def site_file(catalogue: Catalogue) -> str:
    thresholds = "".join(
        _comment(f"In {', '.join(threshold.rules)}.") + f"  # {name}: {threshold.default}\n"
        for name, threshold in catalogue.thresholds.items()
    )
    severities = "".join(f"  # {alert}: {value}\n" for alert, value in catalogue.severities.items())
    return (
        (bundle.root() / "deploy/site.yml")
        .read_text("utf-8")
        .replace("optional_rules: []", f"optional_rules: [{', '.join(optional_rule_names())}]")
        .replace("\nthresholds:\n", f"\nthresholds:\n{thresholds}")
        .replace("\nseverities:\n", f"\nseverities:\n{severities}")
    )


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ## ", subsequent_indent="  ## ") + "\n"

"""Whether a site's waits still let each cause fire before the alerts that it suppresses."""

from __future__ import annotations

from collections.abc import Iterator

from rusage_exporter.bundle.rules import Catalogue
from rusage_exporter.bundle.site import Site
from rusage_exporter.config import values


def warnings(site: Site, catalogue: Catalogue) -> Iterator[str]:
    def wait(alert: str) -> tuple[float, str]:
        setting, default = catalogue.waits[alert]
        text = site.thresholds.get(setting or "", default)
        return values.duration(text), f"{alert} ({setting or 'for'}: {text})"

    for effect in catalogue.waits:
        for cause in catalogue.causes_of(effect):
            (effect_seconds, effect_text), (cause_seconds, cause_text) = wait(effect), wait(cause)
            if effect_seconds <= cause_seconds:
                yield (
                    f"{effect_text} can fire before its cause, {cause_text}, and one fault would "
                    "then notify twice; give the cause the shorter wait"
                )

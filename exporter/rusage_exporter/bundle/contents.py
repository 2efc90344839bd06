"""Every file of a site's bundle."""

from __future__ import annotations

from rusage_exporter import bundle
from rusage_exporter.bundle import dashboards, rules, servers
from rusage_exporter.bundle.folder import File
from rusage_exporter.bundle.site import Site

# The site file cannot say all that belongs in these, so people are expected to edit them.
_EDITABLE = [name for name in servers.RENDERERS if name.endswith(".yml")]


def render(site: Site, catalogue: rules.Catalogue) -> dict[str, File]:
    """By their paths within the folder."""
    root = bundle.root()
    texts = {str(path): (root / path).read_text("utf-8") for path in bundle.files()}
    for name in texts:
        if name.endswith(".rules.yml"):
            texts[name] = rules.apply(texts[name], site, catalogue)
        elif name.endswith(".json"):
            texts[name] = dashboards.apply(texts[name], site)
    for name, renderer in servers.RENDERERS.items():
        texts[name] = renderer((root / name).read_text("utf-8"), site)
    loaded = [str(path.relative_to(root)) for path in bundle.rule_files()]
    loaded += [f"alerts/optional/{name}.rules.yml" for name in site.optional_rules]
    texts["deploy/prometheus-rule.yml"] = rules.prometheus_rule(
        map(texts.__getitem__, loaded), site
    )
    return {name: File(text.encode(), name in _EDITABLE) for name, text in texts.items()}

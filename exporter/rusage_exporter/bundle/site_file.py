"""The site file of `bundle`: its reader, and the example that a first run leaves."""

from __future__ import annotations

import difflib
import math
import os
import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from rusage_exporter import bundle
from rusage_exporter.bundle import owners
from rusage_exporter.bundle.rules import Catalogue, Threshold
from rusage_exporter.bundle.site import OwnerMail, Selector, Site
from rusage_exporter.config import values, yaml_file
from rusage_exporter.config.settings import CONTROLLER_PORT
from rusage_exporter.config.yaml_file import Value
from rusage_exporter.controller import metrics as controller
from rusage_exporter.daemons import sampler
from rusage_exporter.node import series as node
from rusage_exporter.web import exposition

_T = TypeVar("_T")
_ALERTMANAGER_PORT, _SMTP_PORT = 9093, 25
_DOMAIN = r"[A-Za-z0-9]+([.-]+[A-Za-z0-9]+)*"
_ROUTED_SEVERITIES = ("critical", "warning")
# Some series have each of these, and `up` has none.
_PARTIAL_LABELS = {"jobid", "schedd", "node", "mode"}.union(
    *(m.labels for m in (*node.PER_JOB, *node.PER_NODE, *exposition.METRICS)),
    *(m.labels for m in (*controller.CLUSTER, *controller.AUDIT, *sampler.DAEMONS)),
    controller.INFO.metric.labels,
)
_SCRAPE_KEYS = {
    "tls_config": ("ca_file", "cert_file", "key_file", "server_name", "insecure_skip_verify"),
    "basic_auth": ("username", "password_file"),
    "authorization": ("type", "credentials_file"),
}
_SCRAPE_NEEDS = {
    "basic_auth": ("username", "password_file"),
    "authorization": ("credentials_file",),
}
_KUBERNETES_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"


def read(path: str, catalogue: Catalogue) -> Site:
    """Raises YamlError."""
    readers: dict[str, Callable[[Value], object]] = {
        "cluster": _text,
        "controllers": partial(_addresses, port=CONTROLLER_PORT),
        "daemon_hosts": partial(_addresses, port=CONTROLLER_PORT),
        "alertmanagers": partial(_addresses, port=_ALERTMANAGER_PORT),
        "runbook_url": _runbook_url,
        "grafana_url": _url,
        "grafana_datasource": _matching(r"[\w-]{1,40}", "a data source's uid, and not its name"),
        "prometheus_url": _url,
        "scrape": _scrape,
        "optional_rules": _optional_rules,
        "exempt": _exempt,
        "owner_mail": _owner_mail,
        "selectors": _selectors,
        "thresholds": partial(_thresholds, catalogue=catalogue),
        "severities": partial(_severities, catalogue=catalogue),
        "directory": _absolute_path,
        "program": _program,
        "operator_namespace": _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace"),
        "operator_labels": _operator_labels,
    }
    given = yaml_file.read(path).mapping(readers)
    fields: dict[str, Any] = {key: readers[key](value) for key, value in given.items()}
    site = Site(**fields)
    if not site.controllers:
        raise given["controllers"].error("needs at least one address")
    if twice := set(site.controllers) & set(site.daemon_hosts):
        raise given["daemon_hosts"].error(f"{min(twice)} is also among the controllers")
    for selector in site.selectors:
        if selector.label == "cluster" and site.cluster and not selector.admits(site.cluster):
            raise given["selectors"].error(f"no rule would see the cluster {site.cluster!r}")
    return site


def _text(value: Value) -> str:
    text = value.text().strip()
    if not text or not text.isprintable():
        raise value.error("expected one line of text")
    return text


def _parsed(value: Value, parse: Callable[[str], _T]) -> _T:
    text = _text(value)
    try:
        return parse(text)
    except ValueError as error:
        raise value.error(str(error)) from error


def _matching(pattern: str, expected: str) -> Callable[[Value], str]:
    def parse(value: Value) -> str:
        text = _text(value)
        if not re.fullmatch(pattern, text, re.ASCII):
            raise value.error(f"expected {expected}")
        return text

    return parse


def _url(value: Value) -> str:
    """No braces, since an annotation is a template, and no query, since a path is appended."""
    expected = "http://HOST/PATH or https://HOST/PATH, with no password, query, space or brace"
    return _matching(r"(?i)https?://[^\s/@?#{}]+(/[^\s?#{}]*)?", expected)(value).rstrip("/")


def _runbook_url(value: Value) -> str:
    if "{" not in _text(value):
        return f"{_url(value)}/{{name}}.md"
    pattern = r"(?i:https?)://[^\s/@?#{}]+/[^\s{}]*\{name\}[^\s{}]*"
    return _matching(pattern, "https://HOST/PATH, with {name} once and no other brace")(value)


def _addresses(value: Value, port: int) -> tuple[str, ...]:
    def parse(text: str) -> str:
        address = values.address(text if re.search(r":[0-9]+$", text) else f"{text}:{port}")
        if not address.host or not address.port:
            raise ValueError("expected HOST or HOST:PORT")
        return str(address)

    shape = _matching(r"[^/,\s]+", "HOST or HOST:PORT, with no http://; write several as [a, b]")
    for item in value.items():
        shape(item)
    return tuple(dict.fromkeys(_parsed(item, parse) for item in value.items()))


def _absolute_path(value: Value) -> str:
    """The servers that use it may be on other machines, and do not start where we did."""
    return os.path.normpath(_matching("/.*", "an absolute path")(value))


def _program(value: Value) -> str:
    _matching(r"""[^"'\\]*""", "a path without quotes or backslashes, as systemd demands")(value)
    return _absolute_path(value)


def _optional_rules(value: Value) -> tuple[str, ...]:
    names = optional_rule_names()
    if isinstance(value.content, str) and value.content.lower() in ("true", "yes", "false", "no"):
        return tuple(names) if value.boolean() else ()
    return tuple(dict.fromkeys(item.choice(names) for item in value.items()))


def _exempt(section: Value) -> tuple[Selector, ...]:
    given = section.mapping(("partitions", "accounts", "users"))
    found = (Selector(key.removesuffix("s"), _literals(value)) for key, value in given.items())
    return tuple(selector for selector in found if selector.values)


def _owner_mail(section: Value) -> OwnerMail:
    given = {"domain": section}
    if section.is_mapping:
        given = section.mapping(("domain", "from", "smarthost", "require_tls"))
    if "domain" not in given:
        raise section.error("needs domain")
    domain = _matching(_DOMAIN, "a mail domain, such as example.org")(given["domain"])
    sender, smarthost = f"rusage-exporter@{domain}", f"localhost:{_SMTP_PORT}"
    if "from" in given:
        sender = _matching(rf"[\w.+-]+@{_DOMAIN}", "an address, as hpc@example.org")(given["from"])
    if "smarthost" in given:
        _text(given["smarthost"])
        (smarthost,) = _addresses(given["smarthost"], _SMTP_PORT)
    is_local = smarthost.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
    require_tls = given["require_tls"].boolean() if "require_tls" in given else not is_local
    return OwnerMail(domain, sender, smarthost, require_tls)


def _scrape(value: Value) -> dict[str, dict[str, object]]:
    sections = value.mapping(_SCRAPE_KEYS)
    if sections.keys() >= _SCRAPE_NEEDS.keys():
        raise sections["authorization"].error("give only one of basic_auth and authorization")
    return {name: _scrape_section(name, section) for name, section in sections.items()}


def _scrape_section(name: str, section: Value) -> dict[str, object]:
    for key, value in section.entries():
        if f"{key.lower()}_file" in _SCRAPE_KEYS[name]:
            raise value.error(f"use {key.lower()}_file, since anyone may read the bundle")
    given = section.mapping(_SCRAPE_KEYS[name])
    pair = ("cert_file", "key_file")
    needed = pair if given.keys() & set(pair) else _SCRAPE_NEEDS.get(name, ())
    if missing := [key for key in needed if key not in given]:
        raise section.error(f"needs {' and '.join(missing)}")
    if "type" in given and _text(given["type"]).lower() == "basic":
        raise given["type"].error("for Basic, use basic_auth")
    readers: dict[str, Callable[[Value], object]] = {"insecure_skip_verify": Value.boolean}
    return {
        key: readers.get(key, _absolute_path if key.endswith("_file") else _text)(value)
        for key, value in given.items()
    }


def _selectors(section: Value) -> tuple[Selector, ...]:
    selectors = []
    for label, value in section.entries():
        if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", label):
            raise value.error("expected a label's name, as in 'env: prod'")
        negated = value.is_mapping
        listed = value.mapping(["not"]).get("not") if negated else value
        texts = _literals(listed) if listed else ()
        if not texts:
            raise value.error("needs a value")
        if label in _PARTIAL_LABELS and not negated:
            raise value.error(
                "only some series have this label, and rules on the others would go blind; "
                "select by a label of the scrape targets, or exclude with {not: VALUE}"
            )
        selectors.append(Selector(label, texts, negated))
    return tuple(selectors)


def _literals(value: Value) -> tuple[str, ...]:
    texts = tuple(dict.fromkeys(map(_text, value.items())))
    if any(re.search(r"\*|\.\+|\w\|\w", text) for text in texts):
        raise value.error("values are text and not patterns; write several as [a, b]")
    return texts


def _thresholds(section: Value, catalogue: Catalogue) -> dict[str, str]:
    return {
        name: _parsed(value, partial(_threshold, catalogue.thresholds[name]))
        for name, value in section.mapping(catalogue.thresholds).items()
    }


def _threshold(threshold: Threshold, text: str) -> str:
    if threshold.is_duration:
        seconds = values.duration(text)
        if seconds > values.duration("1y") or not (seconds or threshold.only_in_for):
            raise ValueError(f"expected a duration above 0 and up to 1y; found {text!r}")
        return text if seconds else "0s"
    is_number = re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text)
    if not is_number or not math.isfinite(number := float(text)):
        raise ValueError(f"expected a number, 0 or more, like {threshold.default}; found {text!r}")
    if 0 < float(threshold.default) < 1 < number:
        raise ValueError(f"expected a share from 0 to 1, like {threshold.default}; found {text!r}")
    # Written anew, since PromQL reads 010 as 8.
    return repr(number).removesuffix(".0")


def _severities(section: Value, catalogue: Catalogue) -> dict[str, str]:
    given = section.mapping(catalogue.severities)
    for name in owners.NEVER_CRITICAL:
        if name in given and _severity(given[name]) == "critical":
            raise given[name].error("this alert is for a job's owner, and never pages")
    return {name: _severity(value) for name, value in given.items()}


def _severity(value: Value) -> str:
    """A site may have its own words. A slip in one of ours would silently stop a page."""
    text = _matching(r"[\w.-]+", "one word, such as critical or warning")(value)
    if text.lower() in _ROUTED_SEVERITIES:
        return text.lower()
    if nearest := difflib.get_close_matches(text.lower(), _ROUTED_SEVERITIES, n=1, cutoff=0.75):
        raise value.error(f"found {text!r}; did you mean {nearest[0]}?")
    return text


def _operator_labels(section: Value) -> dict[str, str]:
    for key, value in section.entries():
        if not re.fullmatch(rf"([a-z0-9.-]+/)?{_KUBERNETES_NAME}", key):
            raise value.error("expected the name of a Kubernetes label")
    parse = _matching(_KUBERNETES_NAME, "the value of a Kubernetes label")
    return {key: parse(value) for key, value in section.entries()}


def optional_rule_names() -> list[str]:
    return [path.name.removesuffix(".rules.yml") for path in bundle.optional_rule_files()]


def example(catalogue: Catalogue) -> str:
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

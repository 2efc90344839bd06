"""Prometheus is told to keep all that the rules read."""

import re
from datetime import timedelta

import promql_parser as promql
import pytest
import yaml

from rusage_exporter import bundle

TOP = bundle.root()


def reach(node):
    """How far before its evaluation an expression reads."""
    inner = list(getattr(node, "args", []))
    inner += filter(None, (getattr(node, part, None) for part in ("expr", "lhs", "rhs")))
    if isinstance(node, promql.MatrixSelector):
        inner.append(node.vector_selector)
    own = (getattr(node, part, None) or timedelta() for part in ("range", "offset"))
    return sum(own, max(map(reach, inner), default=timedelta()))


@pytest.fixture(scope="module")
def needed():
    return max(
        reach(promql.parse(str(rule["expr"])))
        for path in TOP.glob("alerts/**/*.rules.yml")
        for group in yaml.safe_load(path.read_text("utf-8"))["groups"]
        for rule in group["rules"]
    )


def days(path, pattern):
    return timedelta(days=int(re.search(pattern, (TOP / path).read_text("utf-8"))[1]))


@pytest.mark.parametrize("path", ["docs/install.md", "deploy/prometheus.yml"])
def test_the_stated_need_is_the_rules_longest_reach(needed, path):
    stated = days(path, r"rules need (\d+) days")
    assert stated - timedelta(days=1) <= needed < stated


@pytest.mark.parametrize("path", ["docs/install.md", "deploy/compose.yml"])
def test_the_flag_covers_it(needed, path):
    assert days(path, r"--storage.tsdb.retention.time=(\d+)d") > needed

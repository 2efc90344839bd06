"""What can be told about the dashboards without a server."""

import json
import re
import subprocess
import sys

import pytest

from rusage_exporter import bundle
from tests.support.grafana import DASHBOARDS, column_settings, panels

PERIOD = r"\${__url_time_range}|from=\${[^}]+}&to=\${[^}]+}"
# What a window of 1366 pixels gives each 24th, and what a panel's frame and scroll bar take.
PIXELS, FRAME = 55, 35

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=list(DASHBOARDS))


def variables(dashboard):
    return {variable["name"]: variable for variable in dashboard["templating"]["list"]}


def strings(node, key):
    """Every value of that key, at any depth."""
    if isinstance(node, dict):
        yield from ([node[key]] if key in node else ())
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from strings(item, key)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="grafana-foundation-sdk needs Python 3.11")
def test_files_are_what_the_generator_writes(tmp_path):
    command = [sys.executable, "-m", "scripts.dashboards", tmp_path]
    subprocess.run(command, cwd=bundle.root(), check=True)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    shipped = {path.name: path.read_text() for path in bundle.root().glob("grafana/*.json")}
    differing = [name for name in {*written, *shipped} if written.get(name) != shipped.get(name)]
    assert differing == [], "run `make dashboards`"


@each_dashboard
def test_panels_are_core_and_explain_themselves(dashboard):
    assert "__inputs" not in dashboard
    assert {source["uid"] for source in strings(dashboard, "datasource")} == {"${datasource}"}
    assert len({panel["id"] for panel in panels(dashboard)}) == len(panels(dashboard))
    for panel in panels(dashboard):
        assert panel["type"] in ("stat", "table", "timeseries")
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]


@each_dashboard
def test_what_is_missing_is_a_gap(dashboard):
    assert "vector(" not in json.dumps(dashboard)
    for panel in panels(dashboard):
        defaults = panel["fieldConfig"]["defaults"]
        assert not re.search(r"\d", defaults["noValue"])
        if panel["type"] == "timeseries":
            assert defaults["custom"]["spanNulls"] is False
        else:
            assert all(target["instant"] and not target["range"] for target in panel["targets"])


@each_dashboard
def test_no_empty_panel_reads_as_all_clear(dashboard):
    for panel in panels(dashboard):
        assert re.fullmatch(
            r"Unknown|No data(, or .+)?", panel["fieldConfig"]["defaults"]["noValue"]
        )


@each_dashboard
def test_no_query_reads_the_past_of_every_job(dashboard):
    """An hour of it is the most, and only for an instant."""
    tables = [t["expr"] for p in panels(dashboard) for t in p["targets"] if t["instant"]]
    for expr in strings(dashboard, "expr"):
        for matchers, window in re.findall(r"\brusage_(?:cluster_)?job_\w+{(.*?)}(\[.*?\])?", expr):
            if '="$jobid"' not in matchers:
                assert expr in tables
                assert window in ("", "[5m]", "[1h]"), expr


@each_dashboard
def test_titles_and_columns_fit_a_small_screen(dashboard):
    """By rule of thumb. `make dashboards-check` measures what a browser draws."""
    for panel in panels(dashboard):
        room = PIXELS * panel["gridPos"]["w"] - FRAME
        # The sign for the description follows it.
        assert 7.5 * len(panel["title"]) + 30 <= room, panel["title"]
        shown = [it for it in column_settings(panel).values() if not it.get("custom.hidden")]
        fixed = sum(column.get("custom.width", 0) for column in shown)
        # Grafana gives the others equal shares, or their least width if that is more.
        least = [column["custom.minWidth"] for column in shown if "custom.width" not in column]
        assert fixed + len(least) * max(least, default=0) <= room, panel["title"]


@each_dashboard
def test_panels_fill_their_lines_without_overlap(dashboard):
    cells = [
        (at["x"] + across, at["y"] + down)
        for at in (panel["gridPos"] for panel in dashboard["panels"])
        for across in range(at["w"])
        for down in range(at["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


@each_dashboard
def test_variables_are_used_as_grafana_escapes_them(dashboard):
    """It escapes a variable of many values for a pattern, and any other for a string."""
    for text in (*strings(dashboard, "expr"), *strings(dashboard["templating"], "query")):
        for before, name, after in re.findall(r'(=~?")?\$([a-z]+)("?)', text):
            assert (before, after) == ('=~"' if variables(dashboard)[name]["multi"] else '="', '"')


@each_dashboard
def test_links_keep_the_time_and_scope_and_name_real_variables(dashboard):
    reached = set()
    for url in strings(dashboard, "url"):
        uid, parameters = re.fullmatch(rf"/d/([\w-]+)\?(?:{PERIOD})&(.+)", url).groups()
        kept = set(re.findall(r"\${(\w+):queryparam}", parameters))
        given = set(re.findall(r"var-(\w+)=(?:\$__all|\${[\w.]+:percentencode})", parameters))
        assert len(kept | given) == len(parameters.split("&"))
        assert kept <= set(variables(dashboard))
        assert {"datasource", "cluster", "scheduler"} <= kept | given
        assert kept | given <= set(variables(DASHBOARDS[uid]))
        reached.add(uid)
    assert reached | {dashboard["uid"]} == set(DASHBOARDS)

"""Panels with a fault each, beside sound ones. They prove that the checks can fail."""

import pytest

from tests.browser.story import BEGINNING, NOW

LONG = "A title that is too long for so narrow a panel"
HOURS = 'label_replace(vector(10800), "schedd", "submit1.example.org", "", "")'
LINES = " or ".join(f'label_replace(vector({n}), "n", "line {n}", "", "")' for n in range(30))
TWO = 'vector(123456789) or label_replace(vector(987654321), "n", "other", "", "")'
SOURCE = {"type": "prometheus", "uid": "rusage-prometheus"}
GREEN = {"mode": "absolute", "steps": [{"color": "green", "value": None}]}


def panel(kind, expr, width=8, options=None, target=None, **defaults):
    return {
        "type": kind,
        "datasource": SOURCE,
        "gridPos": {"w": width, "h": 5, "x": 0},
        "targets": [{"refId": "A", "expr": expr, **(target or {})}],
        "options": options or {},
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def stat(expr, width=8, **defaults):
    options = {"reduceOptions": {"calcs": ["last"]}, "text": {"valueSize": 28}}
    options.update(colorMode="value", graphMode="none", textMode="auto")
    looks = {"unit": "none", "noValue": "Unknown", **defaults}
    return panel("stat", expr, width, options, {"instant": True, "legendFormat": "x"}, **looks)


def table(expr, width=12, **defaults):
    made = panel("table", expr, width, target={"instant": True, "format": "table"}, **defaults)
    columns = {"excludeByName": {"Time": True}}
    return {**made, "transformations": [{"id": "organize", "options": columns}]}


def graph(expr, **custom):
    options = {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"}}
    return panel("timeseries", expr, 8, options, {"legendFormat": "{{n}}"}, custom=custom)


# Each with a text that must be reported.
CUT = {
    LONG: (stat("vector(1)", 3), LONG),
    "Value": (stat("vector(123456789012345)", 3), "123456789012345"),
    "Values": (stat(TWO, 4), "987654321"),
    "Number in a cell": (table("vector(10801)", unit="s", custom={"width": 50}), "3.00 hours"),
    "Name in a cell": (table(HOURS, custom={"width": 140}), "submit1.example.org"),
    "Last column": (table(HOURS, custom={"minWidth": 340}), "10800"),
    "Legend": (graph(LINES), "line 9"),
    "Axis": (graph("vector(5000000)", axisWidth=25), "5000000"),
}
ERRORS = {
    "Syntax": (stat("sum("), "parse error"),
    "Join": (graph(f"vector(1) * on () ({TWO})"), "many-to-many"),
    "Type": (panel("piechart", "vector(1)"), "no panel of type piechart"),
}
CLAIMS = {
    "Zero": (stat("sum(up) or vector(0)"), "0"),
    "Green": (stat("up", thresholds=GREEN), "Unknown"),
    "Words": (table("ALERTS", noValue="No alert is firing"), "No alert is firing"),
    "Line": (graph('label_replace(vector(0), "n", "errors", "", "")'), "errors"),
}
SOUND = {
    "Headline": stat("vector(1)"),
    "Table": table(HOURS),
    "Rows that scroll": table(LINES),
    "Graph": graph("vector(5000000)"),
}
SILENT = {"Unknown": stat("up"), "No rows": table("up"), "No lines": graph("up")}


@pytest.fixture(scope="module")
def drawing(chromium, empty_prometheus):
    faulty = {title: it for kind in (CUT, ERRORS, CLAIMS) for title, (it, _) in kind.items()}
    panels = [
        {**it, "id": n, "title": title, "gridPos": {**it["gridPos"], "y": 5 * n}}
        for n, (title, it) in enumerate({**faulty, **SOUND, **SILENT}.items())
    ]
    variable = {"type": "query", "name": "bad", "query": "query_result(sum()", "datasource": SOURCE}
    dashboard = {
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [variable]},
        "annotations": {
            "list": [{"name": "Marks", "expr": "sum(", "enable": True, "datasource": SOURCE}]
        },
        "panels": panels,
    }
    return chromium.draw(dashboard, empty_prometheus, BEGINNING + NOW)


@pytest.mark.parametrize("title", CUT)
def test_cut_text_is_seen(drawing, title):
    assert CUT[title][1] in drawing.cut[title]


@pytest.mark.parametrize("title", ERRORS)
def test_error_of_a_panel_is_seen(drawing, title):
    assert any(it.startswith(f"{title}: ") and ERRORS[title][1] in it for it in drawing.errors)


@pytest.mark.parametrize("start", ["$bad: ", "Marks: "])
def test_error_of_a_variable_or_an_annotation_is_seen(drawing, start):
    assert any(error.startswith(start) for error in drawing.errors)


@pytest.mark.parametrize("title", CLAIMS)
def test_claim_without_data_is_seen(drawing, title):
    assert CLAIMS[title][1] in drawing.claims[title]


def test_sound_panels_pass(drawing):
    assert [
        title for title in (*SOUND, *SILENT) if drawing[title].cut + drawing[title].errors
    ] == []
    assert [title for title in SILENT if drawing[title].claims] == []

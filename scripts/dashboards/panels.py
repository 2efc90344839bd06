"""The three kinds of panel. In each, what is unknown looks unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .board import DATASOURCE
from .links import Link

BYTES, RATIO, SECONDS, COUNT, AMOUNT = "bytes", "percentunit", "s", "locale", "short"
PER_SECOND, DATE, DIGITS = "reqps", "dateTimeAsLocalNoDateIfToday", "none"
# `short` alone would print 1.23457 CPUs.
_DECIMALS = {RATIO: 0, AMOUNT: 1, COUNT: 0, DIGITS: 0}
# The pixels that a column needs for the usual values of a unit or label. Where a window has too
# few, the table scrolls, since "3.00 hours" that is cut reads ".00 hours".
_WIDTHS = {
    RATIO: 60,
    AMOUNT: 75,
    COUNT: 80,
    DIGITS: 75,
    "watth": 90,
    BYTES: 85,
    SECONDS: 100,
    DATE: 180,
    "jobid": 95,
    "array_id": 110,
    "schedd": 165,
    "instance": 170,
    "daemon": 140,
    "alertname": 290,
    "runbook": 170,
    "reason": 220,
    "source": 160,
    "scheduler": 90,
    "account": 140,
    "partition": 120,
    "name": 160,
    "host": 150,
}
_LABEL_WIDTH = 105
# Grafana 12 has another name for it.
_HIDDEN = {"custom.hidden": True, "custom.hideFrom.viz": True}

# A colour, and the value from which it holds.
Steps = Sequence[tuple[str, "float | None"]]
PLAIN: Steps = (("text", None),)
NONE_IS_GOOD: Steps = (("text", None), ("green", 0), ("red", 1))
NONE_IS_USUAL: Steps = (("text", None), ("orange", 1))
EFFICIENCY: Steps = (("text", None), ("red", 0), ("orange", 0.25), ("green", 0.6))
COVERAGE: Steps = (("text", None), ("red", 0), ("orange", 0.9), ("green", 0.99))


class GraphSteps(NamedTuple):
    """A graph's shortest step, and its most steps, which bound its cost on a wide screen."""

    least: str
    most: int


FINE = GraphSteps("1m", 720)
# For one that reads every user or node at each step. Also, the controller's counters move with
# each poll, and in a short window one poll more or less is a spike.
COARSE = GraphSteps("5m", 96)


class Line(NamedTuple):
    legend: str
    expr: str
    colour: str | None = None
    # For a bound, such as an allocation.
    dashed: bool = False


class Label(NamedTuple):
    """A column of a label's values. It appears only where some row has the label."""

    name: str
    title: str
    links: Sequence[Link] = ()
    # By the label's value.
    colours: Mapping[str, str] = {}


class Value(NamedTuple):
    title: str
    unit: str
    expr: str
    steps: Steps = PLAIN
    words: Mapping[int, tuple[str, str]] = {}
    # For a query that only orders the rows, or fills a link.
    hidden: bool = False
    # Instead of the unit's usual number.
    decimals: int | None = None


def _query(index: int, expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).ref_id(ascii_uppercase[index]).expr(expr)


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value, colour) for colour, value in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def _mappings(words: Mapping[Any, tuple[str, str]]) -> list[model.ValueMapping]:
    results = {str(value): model.ValueMappingResult(*word) for value, word in words.items()}
    return [model.ValueMap(results)] if results else []


def _settings(values: Mapping[str, Any]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(k, v) for k, v in values.items() if v not in (None, [])]


def _no_data(or_else: str) -> str:
    """An empty result may always be for want of data, so it never reads as all clear."""
    return f"No data, or {or_else}" if or_else else "No data"


def _decimals(value: Value) -> int | None:
    return _DECIMALS.get(value.unit) if value.decimals is None else value.decimals


def _width(heading: str, content: str, *, is_sorted: bool = False) -> int:
    """A heading also has padding, and perhaps the arrow of the order."""
    return max(_WIDTHS.get(content, _LABEL_WIDTH), 7 * len(heading) + 18 + 20 * is_sorted)


def headline(value: Value, description: str, *, link: Link | None = None) -> stat.Panel:
    """An instant query, since the last point of a range may be hours old."""
    panel = (
        stat.Panel()
        .title(value.title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(_query(0, value.expr).instant().legend_format(value.title))
        .unit(value.unit)
        .no_value("Unknown")
        .thresholds(_thresholds(value.steps))
        .mappings(_mappings(value.words))
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_mode(style.BigValueColorMode.VALUE)
        .text(common.VizTextDisplayOptions().value_size(28))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
    )
    if (decimals := _decimals(value)) is not None:
        panel.decimals(decimals)
    if link is not None:
        panel.data_links([dashboard.DashboardLink(link.title).url(link.url)])
    return panel


def graph(
    title: str,
    description: str,
    unit: str,
    *lines: Line,
    aligned: bool = False,
    or_else: str = "",
    steps: GraphSteps = FINE,
) -> timeseries.Panel:
    """`aligned` fixes the widths of axis and legend, so that stacked graphs share a time axis."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .no_value(_no_data(or_else))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .axis_soft_min(0)
        .line_width(2)
        .max_data_points(steps.most)
        .span_nulls(False)
        .tooltip(tooltip.sort(style.SortOrder.DESCENDING))
    )
    if aligned:
        panel.axis_width(90).legend(legend.placement(style.LegendPlacement.RIGHT).width(320))
    else:
        panel.legend(legend.placement(style.LegendPlacement.BOTTOM))
    if unit == RATIO:
        panel.axis_soft_max(1)
    if unit == COUNT:
        panel.decimals(0)
    for index, line in enumerate(lines):
        # $__rate_interval is four least steps, whatever the data source assumes of scrapes.
        query = _query(index, line.expr).range().interval(steps.least).legend_format(line.legend)
        panel.with_target(query)
        looks = {
            "color": line.colour and {"mode": "fixed", "fixedColor": line.colour},
            "custom.lineStyle": {"fill": "dash", "dash": [8, 6]} if line.dashed else None,
        }
        if settings := _settings(looks):
            panel.override_by_query(ascii_uppercase[index], settings)
    return panel


def listing(
    title: str,
    description: str,
    labels: Sequence[Label],
    values: Sequence[Value],
    *,
    hidden: Sequence[str] = (),
    or_else: str = "",
) -> table.Panel:
    """A row for each set of labels, in falling order of the first value.

    The labels in `hidden` tell rows apart and fill links, and take no room.
    """
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        # With a unit of numbers, HTCondor's job 12.10 would read 12.1, in links too.
        .unit("string")
        .no_value(_no_data(or_else))
        .cell_height(style.TableCellHeight.SM)
        # Otherwise the text for an empty table would stand in for an absent label, in links too.
        .override_by_field_type("string", _settings({"noValue": ""}))
    )
    for label in labels:
        looks = {
            "displayName": label.title,
            "links": [link._asdict() for link in label.links],
            "custom.minWidth": _width(label.title, label.name),
            "mappings": _mappings({text: (text, colour) for text, colour in label.colours.items()}),
            "custom.cellOptions": {"type": "color-text"} if label.colours else None,
        }
        panel.override_by_name(label.name, _settings(looks))
    for name in hidden:
        panel.override_by_name(name, _settings(_HIDDEN))
    fields = [f"Value #{letter}" for letter in ascii_uppercase[: len(values)]]
    if len(values) == 1:
        fields = ["Value"]
    for index, (field, value) in enumerate(zip(fields, values)):
        panel.with_target(_query(index, value.expr).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(field, _value_settings(value, is_sorted=index == 0))
    order = [*(label.name for label in labels), *fields]
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(order)},
    }
    if not values[0].hidden:
        panel.sort_by([common.TableSortByFieldState().display_name(values[0].title).desc(True)])
    # The table itself can sort only by a column that it shows.
    falling = {"sort": [{"field": fields[0], "desc": True}]}
    return panel.transformations(
        [
            model.DataTransformerConfig("merge", options={}),
            model.DataTransformerConfig("sortBy", options=falling),
            model.DataTransformerConfig("organize", options=columns),
        ]
    )


def _value_settings(value: Value, *, is_sorted: bool) -> list[model.DynamicConfigValue]:
    width = _width(value.title, value.unit, is_sorted=is_sorted)
    coloured = value.steps != PLAIN or bool(value.words)
    return _settings(
        {
            "displayName": value.title,
            "unit": value.unit,
            "decimals": _decimals(value),
            "noValue": "-",
            **(_HIDDEN if value.hidden else {}),
            "custom.minWidth": None if value.hidden else width,
            "mappings": _mappings(value.words),
            "thresholds": _thresholds(value.steps).build() if coloured else None,
            "custom.cellOptions": {"type": "color-text"} if coloured else None,
        }
    )

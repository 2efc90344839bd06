"""What the dashboards have in common: variables, navigation and layout."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import cast

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from . import links

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
# As in grafana/provisioning/datasources/.
_PROVISIONED = "rusage-prometheus"
# What a window of 1366 pixels gives each 24th, and what a table's frame and scroll bar take.
_PIXELS, _FRAME = 55, 35
_TITLES = {
    links.OVERVIEW: "Overview",
    links.USAGE: "Usage",
    links.JOB: "Job",
    links.CONTROLLER: "Controller",
    links.DATA_QUALITY: "Data quality",
}


def choice(
    label: str, title: str, series: str, *, any_value: bool = True
) -> dashboard.QueryVariable:
    """A variable of a label's values. It is multi-valued, so Grafana escapes it for `=~`.

    With `any_value`, All also selects series that lack the label. Without, only the choices.
    """
    variable = (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .current(model.VariableOption(text=["All"], value=["$__all"]))
    )
    return variable.all_value(".*") if any_value else variable


def new(
    uid: str,
    description: str,
    variables: Sequence[Builder[model.VariableModel]],
    since: str = "6h",
    refresh: str = "1m",
) -> dashboard.Dashboard:
    schedulers = (
        '{__name__=~"rusage_(node_jobs|daemon_up|cluster_jobs_omitted)", cluster=~"$cluster"}'
    )
    # Where Grafana has no such data source, it takes the first by name.
    source = model.VariableOption(text=_PROVISIONED, value=_PROVISIONED)
    sources = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    board = (
        dashboard.Dashboard(f"rusage / {_TITLES[uid]}")
        .uid(uid)
        .description(description)
        .tags(["rusage-exporter"])
        .time(f"now-{since}", "now")
        .refresh(refresh)
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables(
            [
                sources.current(source),
                choice("cluster", "Cluster", "rusage_exporter_build_info"),
                choice("scheduler", "Scheduler", schedulers),
                *variables,
            ]
        )
    )
    # Not with includeVars: `instance` is a node on one dashboard and a controller on another.
    for other, title in _TITLES.items():
        if other != uid:
            link = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK)
            board.link(link.icon("dashboard").url(links.url(other)))
    return board


class _Marks(model.AnnotationQuery):
    """With the fields of the Prometheus data source, which the SDK's model lacks."""

    extra: dict[str, object]

    def to_json(self) -> dict[str, object]:
        return {**super().to_json(), **self.extra}


def marks(
    name: str, expr: str, title: str, colour: str, *, at_value: bool = False
) -> dashboard.AnnotationQuery:
    """Marks on every graph where `expr` is above 0 or, with `at_value`, at its value in ms."""
    builder = dashboard.AnnotationQuery()
    builder._internal = query = _Marks()
    query.extra = {"titleFormat": title, "useValueForTime": at_value, "step": "1m"}
    return builder.name(name).datasource(DATASOURCE).expr(expr).icon_color(colour)


def _place(panel: Builder[model.Panel], width: int, height: int) -> None:
    """Also fixes the width of each column that needs more than an equal share on a small screen.

    Grafana would give it that too, but take it from no other column, and so cut off the last.
    """
    built = panel.build()
    built.grid_pos = model.GridPos(h=height, w=width, x=0, y=0)
    assert built.field_config is not None
    settings = (it for column in built.field_config.overrides for it in column.properties)
    needs = {it: cast(int, it.value) for it in settings if it.id_val == "custom.minWidth"}
    room = _PIXELS * width - _FRAME
    for place, setting in enumerate(sorted(needs, key=lambda it: -needs[it])):
        if needs[setting] > room / (len(needs) - place):
            setting.id_val, room = "custom.width", room - needs[setting]


def lay_out(
    board: dashboard.Dashboard, height: int, *panels: tuple[int, Builder[model.Panel]]
) -> None:
    """Adds a line of panels, each with its width out of 24."""
    for width, panel in panels:
        _place(panel, width, height)
        board.with_panel(panel)


def fold(
    board: dashboard.Dashboard, title: str, *panels: tuple[int, int, Builder[model.Panel]]
) -> None:
    """Adds a closed row of panels, each with its width and height. They query once it opens."""
    row = dashboard.Row(title)
    for width, height, panel in panels:
        _place(panel, width, height)
        row.with_panel(panel)
    board.with_row(row)


def to_json(board: dashboard.Dashboard) -> str:
    built = board.build()
    ids = itertools.count(1)
    # The SDK leaves room below a closed row for its panels.
    room = 0
    for panel in built.panels or ():
        folded = getattr(panel, "panels", ())
        for each in (panel, *folded):
            each.id_val = next(ids)
            assert each.grid_pos is not None
            each.grid_pos.y -= room
        room += sum(each.grid_pos.h for each in folded if each.grid_pos.x == 0)
    return json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"

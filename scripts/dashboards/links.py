"""Links between the dashboards. Each keeps the data source and the scope."""

from __future__ import annotations

from typing import NamedTuple

OVERVIEW, USAGE, JOB = "rusage-overview", "rusage-usage", "rusage-job"
CONTROLLER, DATA_QUALITY = "rusage-controller", "rusage-data-quality"


class Link(NamedTuple):
    title: str
    url: str


def url(uid: str, period: str = "${__url_time_range}", /, **values: str) -> str:
    """The variables in `values` are set."""
    parameters = [
        period,
        *(
            f"${{{name}:queryparam}}"
            for name in ("datasource", "cluster", "scheduler")
            if name not in values
        ),
        *(f"var-{name}={value}" for name, value in values.items()),
    ]
    return f"/d/{uid}?{'&'.join(parameters)}"


def _from_row(*labels: str) -> dict[str, str]:
    """A label that the row lacks becomes the empty value, which selects series without it."""
    return {label: f"${{__data.fields.{label}:percentencode}}" for label in labels}


_JOB_OF_ROW = _from_row("cluster", "scheduler", "schedd", "jobid")

TO_USER = Link("This user's jobs", url(OVERVIEW, **_from_row("user")))
# Without the reset, the node chosen for one job would hide the next job's nodes.
TO_JOB = Link("This job", url(JOB, **_JOB_OF_ROW, instance="$__all"))
_RUN = "from={From}&to={To}".format(**_from_row("From", "To"))
TO_RUN = Link("This job's run", url(JOB, _RUN, **_JOB_OF_ROW, instance="$__all"))
TO_JOB_ON_NODE = Link("This job on this node", url(JOB, **_JOB_OF_ROW, **_from_row("instance")))
TO_EXPORTER = Link("This exporter's data", url(DATA_QUALITY, **_from_row("cluster", "instance")))
TO_DAEMON = Link(
    "This daemon", url(CONTROLLER, **_from_row("cluster", "scheduler", "instance", "daemon"))
)
TO_CONTROLLER = Link("Controller", url(CONTROLLER))
TO_DATA_QUALITY = Link("Data quality", url(DATA_QUALITY))

"""A source that knows nothing of --hide-users still shows no user."""

import json
import logging

import pytest

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.metric import Column, Metric
from rusage_exporter.resources import JobKey
from rusage_exporter.web.exposition import Format, SeriesTable
from rusage_exporter.web.routes import json_reply
from tests.support.page import Page

PATH = "/slurm/uid_42001/job_1"


@pytest.mark.parametrize("hidden", [True, False])
def test_log(caplog, format_log, hidden):
    format_log(hide_users=hidden)
    Source("new").count(SourceError(Reason.MALFORMED, "bad line", excerpt="alice|1"))
    logging.getLogger("new").warning("cannot read %s", PATH)
    assert "bad line" in caplog.text
    assert ["alice" in caplog.text, "42001" in caplog.text] == [not hidden] * 2


def test_labels():
    metric, private = Metric("rusage_new_total", "New."), Metric("rusage_own", "", is_private=True)
    table = SeriesTable([Column("n", Metric("rusage_job_new", "New."))])
    row = table.row(JobKey("acme", "1"), username="alice", cgroup=PATH).update({"n": 1})
    samples = [(metric, {"user": "alice"}, 1), (metric, {"user": "bob"}, 2), (private, {}, 42001)]
    hiding = Format().hiding_users(True)
    page = Page(hiding.page(table.write([row], hiding), samples))
    assert [(each.labels, each.value) for each in page.samples] == [
        ({"scheduler": "acme", "jobid": "1", "cgroup": "/slurm/uid_hidden/job_1"}, 1),
        ({}, 3),
    ]
    assert Format().page(table.write([row], Format()), samples).count(b"alice") == 2


def test_json():
    document = {"new": [{"user": "alice", "place": PATH, "cpu": 1.5}]}
    hidden = {"user": None, "place": "/slurm/uid_hidden/job_1", "cpu": 1.5}
    assert json.loads(json_reply(document, hide_users=True).body) == {"new": [hidden]}
    assert json.loads(json_reply(document, hide_users=False).body) == document

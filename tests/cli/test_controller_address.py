"""Where the commands look for the controller exporter."""

from http import HTTPStatus

import pytest

from rusage_exporter.cli import controller_client
from rusage_exporter.cli.controller_client import find_url
from rusage_exporter.cli.main import main
from rusage_exporter.demo.children import free_address
from rusage_exporter.errors import UsageError
from rusage_exporter.web.server import Reply
from tests.support.exporters import serving


@pytest.fixture
def site_file(tmp_path, monkeypatch):
    monkeypatch.delenv("RUSAGE_CONTROLLER_URL", raising=False)
    monkeypatch.setattr(controller_client, "URL_FILE", str(tmp_path / "controller.url"))
    return tmp_path / "controller.url"


def test_the_flag_beats_the_variable_which_beats_the_file(site_file, monkeypatch):
    assert find_url(None)[0] == "http://localhost:10118"
    site_file.write_text("# The head node\nhttp://file:1/  # since May\n")
    monkeypatch.setenv("RUSAGE_CONTROLLER_URL", "")
    assert find_url(None)[0] == "http://file:1"
    monkeypatch.setenv("RUSAGE_CONTROLLER_URL", "http://variable:1")
    assert find_url(None)[0] == "http://variable:1"
    assert find_url("http://flag:1")[0] == "http://flag:1"


def test_a_bad_address_names_where_it_came_from(site_file, monkeypatch, capsys):
    site_file.mkdir()
    with pytest.raises(UsageError, match=r"controller\.url: Is a directory"):
        find_url(None)
    site_file.rmdir()
    site_file.write_text("http://one:1\nhttp://two:1\n")
    with pytest.raises(UsageError, match=f"{site_file}: expected http://"):
        find_url(None)
    monkeypatch.setenv("RUSAGE_CONTROLLER_URL", f"http://{free_address()}")
    assert main(["job", "1"]) == 1
    assert "is RUSAGE_CONTROLLER_URL right?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "cause"), [(404, "earlier release"), (429, "status 429"), (502, "status 502")]
)
def test_a_busy_server_is_not_taken_for_an_old_one(status, cause, capsys):
    reply = Reply(b"No\n", status=HTTPStatus(status))
    with serving({"/api/v1/runs": lambda request: reply}) as address:
        assert main(["jobs", f"--controller.url=http://{address}"]) == 1
    assert cause in capsys.readouterr().err

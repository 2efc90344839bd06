import re

import pytest

from rusage_exporter import bundle
from rusage_exporter.bundle import site_file
from rusage_exporter.bundle.rules import Catalogue
from rusage_exporter.bundle.site import Selector, Site
from rusage_exporter.config.yaml_file import YamlError
from tests.support.bundles import Folder

CATALOGUE = Catalogue.shipped()


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "site.yml").write_bytes(text.encode())
        return site_file.read(str(tmp_path / "site.yml"), CATALOGUE)

    return read


def test_the_example_sets_nothing(read):
    assert read(site_file.example(CATALOGUE)) == read("") == Site()


def test_each_line_of_the_example_can_be_switched_on_and_every_key_is_there(read):
    site = read(re.sub(r"(?m)^( *)# ", r"\1", site_file.example(CATALOGUE)))
    assert {key for key, value in vars(site).items() if not value} <= {"optional_rules"}
    assert list(site.optional_rules) == site_file.optional_rule_names()
    assert site.severities == CATALOGUE.severities
    assert site.thresholds == {name: t.default for name, t in CATALOGUE.thresholds.items()}


def test_the_manual_has_every_key_and_its_examples_work(read):
    reference = (bundle.root() / "docs/alerts.md").read_text("utf-8")
    assert [key for key in vars(Site()) if f"`{key}`" not in reference] == []
    assert read(re.search(r"(?s)```yaml\n(.*?)```", reference)[1]).thresholds
    guide = (bundle.root() / "docs/install.md").read_text("utf-8")
    added = re.search(r"(?s)>> site.yml <<EOF\n(.*?)EOF", guide)[1]
    assert read(site_file.example(CATALOGUE) + added).controllers == ("head:10118",)


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("cluster: no", "cluster", "no"),
        ("\ufeffCluster: ' 010 '\r\n", "cluster", "010"),
        ("controllers: head", "controllers", ("head:10118",)),
        ("controllers: [a, 'a:10118', '[::1]']", "controllers", ("a:10118", "[::1]:10118")),
        ("alertmanagers: [a, 'b:1']", "alertmanagers", ("a:9093", "b:1")),
        ("grafana_url: https://g/x/", "grafana_url", "https://g/x"),
        ("thresholds: {oom_jobs: 010}", "thresholds", {"oom_jobs": "10"}),
        ("thresholds: {node_share: '.5'}", "thresholds", {"node_share": "0.5"}),
        ("thresholds: {no_data_for: 1h30m}", "thresholds", {"no_data_for": "1h30m"}),
        ("thresholds: {no_data_for: 0s}", "thresholds", {"no_data_for": "0s"}),
        ("severities: {rusagenodata: Warning}", "severities", {"RusageNoData": "warning"}),
        ("severities: {RusageNoData: P1}", "severities", {"RusageNoData": "P1"}),
        ("exempt: {users: root, accounts: []}", "exempt", (Selector("user", ("root",)),)),
        ("owner_mail: a.org", "owner_mail", ("a.org", "rusage-exporter@a.org", "localhost:25", 0)),
        ("owner_mail: {domain: a, from: b@a, smarthost: m}", "owner_mail", ("a", "b@a", "m:25", 1)),
        ("selectors: {user: {not: root}}", "selectors", (Selector("user", ("root",), True),)),
    ],
)
def test_values(read, text, key, expected):
    assert getattr(read(text), key) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold: {}", "did you mean thresholds"),
        ("thresholds: {node_shar: 0.2}", "did you mean node_share"),
        ("thresholds: {node_share: 20}", "from 0 to 1"),
        ("thresholds: {coverage: 90}", "from 0 to 1"),
        ("thresholds: {node_share: 20%}", "expected a number"),
        ("thresholds: {node_share: '0,2'}", "expected a number"),
        ("thresholds: {oom_jobs: -1}", "expected a number"),
        ("thresholds: {oom_jobs: 1e999}", "expected a number"),
        ("thresholds: {oom_jobs: 5m}", "expected a number"),
        ("thresholds: {no_data_for: 5}", "duration"),
        ("thresholds: {no_data_for: 300y}", "up to 1y"),
        ("thresholds: {oom_jobs: }", "needs a value"),
        ("severities: {RusageNoDate: warning}", "did you mean RusageNoData"),
        ("severities: {RusageNoData: critcal}", "did you mean critical"),
        ("selectors: {scheduler: slurm}", "only some series have this label"),
        ("selectors: {partition: gpu}", "only some series have this label"),
        ("selectors: {a-b: c}", "a label's name"),
        ("selectors: {env: []}", "needs a value"),
        ("selectors: {cluster: 'hpc-.*'}", "not patterns"),
        ('selectors: env="prod"', "key: value"),
        ("{cluster: a, selectors: {cluster: b}}", "no rule would see the cluster 'a'"),
        ("controllers: []", "at least one"),
        ("controllers: http://head:10118", "with no http://"),
        ("controllers: a, b", r"\[a, b\]"),
        ("{controllers: a, daemon_hosts: a}", "also among the controllers"),
        ("grafana_url: grafana.example.org", "https://HOST"),
        ("grafana_datasource: Prometheus (main)", "uid, and not its name"),
        ("runbook_url: https://w/{{ .Value }}", "no other brace"),
        ("optional_rules: [nothing]", "expected one of"),
        ("severities: {RusageJobIdle: Critical}", "never pages"),
        ("exempt: {user: root}", "did you mean users"),
        ("exempt: {partitions: 'gpu-*'}", "not patterns"),
        ("owner_mail: '@example.org'", "a mail domain"),
        ("owner_mail: {from: a@b}", "needs domain"),
        ("owner_mail: {domain: a, from: '{{ . }}@a'}", "an address"),
        ("owner_mail: {domain: a, smarthost: [a, b]}", "takes one value"),
        ("directory: here", "absolute path"),
        ("scrape: {basic_auth: {username: u, password: hunter2}}", "use password_file"),
        ("scrape: {tls_config: {cert_file: /c}}", "needs key_file"),
        ("operator_labels: {a b: c}", "Kubernetes label"),
    ],
)
def test_mistakes_are_named_with_their_line(read, text, cause):
    with pytest.raises(YamlError, match=rf"site\.yml:2: .*{cause}") as error:
        read(f"# a comment\n{text}")
    assert "hunter2" not in str(error.value)


def test_a_bad_or_missing_site_file_writes_nothing(tmp_path):
    folder = Folder(tmp_path)
    assert folder.run("--site.file", tmp_path / "absent.yml").status == 2
    assert folder.run("--force", site="clutser: a").status == 2
    assert list(folder.snapshot()) == ["site.yml"]

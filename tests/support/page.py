"""A scraped page, parsed by prometheus-client."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_text

OPENMETRICS = "application/openmetrics-text; version=1.0.0"


class Page:
    def __init__(self, body):
        self.text = body.decode()
        parse = parse_openmetrics if self.text.endswith("# EOF\n") else parse_text
        self.samples = [sample for family in parse(self.text) for sample in family.samples]
        series = {(sample.name, frozenset(sample.labels.items())) for sample in self.samples}
        assert len(series) == len(self.samples), "a series appears twice"

    def find(self, name, **labels):
        """`name` is without its `rusage_`."""
        return [
            sample
            for sample in self.samples
            if sample.name == f"rusage_{name}" and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        """None if the series is absent."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def total(self, name, **labels):
        found = self.find(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, label, name, **labels):
        return {sample.labels[label]: sample.value for sample in self.find(name, **labels)}

    def users(self, name="job_info"):
        return {sample.labels["jobid"]: sample.labels.get("user") for sample in self.find(name)}

    def jobids(self):
        return {sample.labels["jobid"] for sample in self.samples if "jobid" in sample.labels}

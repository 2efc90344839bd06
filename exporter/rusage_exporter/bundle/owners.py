"""The alerts that are for a job's owner: who is exempt, and the route to the owner's mailbox."""

from __future__ import annotations

from rusage_exporter.bundle import promql
from rusage_exporter.bundle.document import Document, at
from rusage_exporter.bundle.site import Site

# The third was released with a severity that a site may raise.
NEVER_CRITICAL = ("RusageJobIdle", "RusageJobMemoryUnused")
_ALERTS = (*NEVER_CRITICAL, "RusageGpusHeldIdle")
_MARKER = "# exemptions"
_ROUTE = {
    "matchers": [
        f'alertname=~"{"|".join(_ALERTS)}"',
        # Any other name could be several addresses, or another domain's. A bare uid is nobody's.
        'user=~"[A-Za-z0-9_]+([.-][A-Za-z0-9_]+)*"',
        'user!~"[0-9]+"',
    ],
    "receiver": "owner",
    "group_by": ["user"],
    "group_wait": "10m",
    # Each new job would send a mail at the next group_interval, whatever repeat_interval is. Were
    # the two equal, every other reminder would be dropped for being a moment early.
    "group_interval": "25h",
    "repeat_interval": "24h",
}


def with_exemptions(expression: str, site: Site) -> str:
    clauses = [
        f"unless on (cluster, scheduler, schedd, jobid) "
        f"last_over_time({metric}{{{promql.matcher(selector)}}}[15m])"
        for selector in site.exempt
        for metric in ("rusage_cluster_job_info", "rusage_job_info")
        if selector.label == "user" or metric != "rusage_job_info"
    ]
    return expression.replace(_MARKER, " ".join(clauses) or _MARKER)


def routing(text: str, site: Site) -> str:
    if (mail := site.owner_mail) is None:
        return text
    email = {
        "to": f"{{{{ .GroupLabels.user }}}}@{mail.domain}",
        "from": mail.sender,
        "smarthost": mail.smarthost,
        "require_tls": mail.require_tls,
        "send_resolved": False,
        "headers": {
            "Subject": "Your jobs hold resources that they do not use",
            "Auto-Submitted": "auto-generated",
        },
        "html": "",
        "text": '{{ template "rusage.owner" . }}',
    }
    document = Document(text)
    document.prepend(at(document.root, "route", "routes"), _ROUTE)
    document.prepend(at(document.root, "receivers"), {"name": "owner", "email_configs": [email]})
    return str(document)

# Alerts on the scheduler's accounting, which the controller exporter compares with what the nodes
# measured. See docs/audit.md.
#
# The rules look back three minutes, so that a missed scrape does not resolve an alert and then send
# it again.
groups:
  - name: rusage-accounting
    rules:
      # `max`, because two exporters that audit the same scheduler count the same jobs.
      - record: verdict:rusage_audit_jobs:max
        expr: |
          max by (cluster, scheduler, resource, verdict) (last_over_time(rusage_audit_jobs[3m]))

      - record: resource:rusage_audit_jobs:judged
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict!="pending"})

      # A missing value counts as zero, because every usage report made from the accounting shows it
      # as 0.
      - record: resource:rusage_audit_jobs:zero
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict=~"zero|missing"})

      - record: resource:rusage_audit_jobs:frozen
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict="frozen"})

      # True for nearly all audited jobs, or for a smaller share with a minimum count: some faults
      # affect only the jobs that use srun. One or two jobs among many are ignored, and so is a
      # single missing record. They usually have a cause of their own, such as a crashed node.
      - record: resource:rusage_audit_jobs:too_many_zero
        expr: |
          resource:rusage_audit_jobs:zero > 0 >= resource:rusage_audit_jobs:judged * 0.9
            unless resource:rusage_audit_jobs:zero
              == (sum without (verdict) (verdict:rusage_audit_jobs:max{verdict="missing"}) == 1)
          or resource:rusage_audit_jobs:zero >= 3  # setting: accounting_jobs
            >= resource:rusage_audit_jobs:judged * 0.05  # setting: accounting_share

      - record: resource:rusage_audit_jobs:too_many_frozen
        expr: |
          resource:rusage_audit_jobs:frozen > 0 >= resource:rusage_audit_jobs:judged * 0.9
          or resource:rusage_audit_jobs:frozen >= 3  # setting: accounting_jobs
            >= resource:rusage_audit_jobs:judged * 0.05  # setting: accounting_share

      # A job's CPU time and memory can become auditable at different times. The first ten minutes
      # of waiting are shared between them, so that one fault in both sends one notification. `for`
      # comes on top of those ten minutes.
      #
      # Records that wait in slurmctld count as missing. A long backlog has its own alert, and a
      # short one is named in the message.
      - alert: RusageAccountingAlwaysZero
        expr: |
          resource:rusage_audit_jobs:too_many_zero
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_zero offset 10m
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_zero offset 5m
          unless on (cluster, scheduler) ALERTS{alertname="RusageAccountingBacklog", alertstate="firing"}
        for: 5m  # setting: accounting_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.scheduler }} recorded no {{ $labels.resource }} usage for jobs that had some"
          description: >-
            The nodes measured {{ $labels.resource }} usage for {{ $value }}
            job{{ if ne $value 1.0 }}s{{ end }}, but {{ $labels.scheduler }} recorded zero or
            nothing. Usage reports and bills that come from its accounting are wrong.
            {{- range printf "min_over_time(scheduler:rusage_backlog_messages:last{cluster=%q, scheduler=%q}[10m]) > 0" (or $labels.cluster "") $labels.scheduler | query }}
            The records may only be late: slurmctld's queue for slurmdbd has held at least
            {{ printf "%.0f" .Value }} for ten minutes.{{ end }}
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageAccountingStale
        expr: |
          resource:rusage_audit_jobs:too_many_frozen
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_frozen offset 10m
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_frozen offset 5m
        for: 5m  # setting: accounting_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.scheduler }} accounting has stopped updating {{ $labels.resource }} usage"
          description: >-
            The nodes measure growing {{ $labels.resource }} usage for {{ $value }} running
            job{{ if ne $value 1.0 }}s{{ end }}, but the value that {{ $labels.scheduler }} recorded
            no longer changes.
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      # A value that differs has a harmless cause more often than a zero has, so this alert needs a
      # larger share of the jobs.
      - alert: RusageAccountingDiffers
        expr: |
          sum without (verdict) (verdict:rusage_audit_jobs:max{verdict="differs"})
            >= 3  # setting: accounting_jobs
            >= resource:rusage_audit_jobs:judged * 0.25  # setting: accounting_differs_share
        for: 1h  # setting: accounting_differs_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} accounting disagrees with the measured {{ $labels.resource }} usage"
          description: >-
            For {{ $value }} jobs, the {{ $labels.resource }} usage that {{ $labels.scheduler }}
            recorded differs from what the nodes measured by more than the audit's tolerance.
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      # The exporter does not count the verdicts that these settings explain, so they do not page.
      - alert: RusageSchedulerRestricted
        expr: max by (cluster, scheduler) (last_over_time(rusage_scheduler_restricted[3m]))
        for: 10m  # setting: restricted_for
        labels:
          severity: warning
        annotations:
          summary: A setting of {{ $labels.scheduler }} withholds data from the exporter
          description: >-
            {{ range $i, $it := printf "max by (setting) (last_over_time(rusage_scheduler_restricted{cluster=%q, scheduler=%q}[3m]))" (or $labels.cluster "") $labels.scheduler | query | sortByLabel "setting" }}{{ if $i }}, and{{ else }}The cause is{{ end }}
            {{ $it.Labels.setting }}{{ end }}. What it hides is not audited.
            {{- if eq $labels.scheduler "slurm" }} Under Slurm,
            PrivateData hides data from the exporter's account, while AccountingStorageEnforce=nojobs
            and JobAcctGatherType keep it from being recorded.{{ end }}
          runbook_url: runbooks/restricted.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageUnknownResourceName
        expr: |
          max by (cluster, scheduler, name) (last_over_time(rusage_audit_unknown_resources[3m])) > 0
        for: 15m  # setting: unknown_resource_for
        labels:
          severity: warning
        annotations:
          summary: Accounting reports from {{ $labels.scheduler }} use an unknown resource name
          description: >-
            {{ $value }} {{ if eq $value 1.0 }}report carries{{ else }}reports carry{{ end }} the
            resource name "{{ $labels.name }}", which the exporter does not know, so that usage is
            not audited. The scheduler's own controller may be dropping it too.
          runbook_url: runbooks/unknown-resource.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageLeftoverJobs
        expr: |
          max by (cluster, scheduler) (
            last_over_time(rusage_cluster_jobs_mismatched{kind="leftover"}[3m])
          ) >= 1  # setting: leftover_jobs
        for: 30m  # setting: leftover_for
        labels:
          severity: warning
        annotations:
          summary: Jobs that {{ $labels.scheduler }} no longer lists as running still have processes
          description: >-
            {{ $value }} {{ if eq $value 1.0 }}job still has{{ else }}jobs still have{{ end }}
            processes on a node, but {{ $labels.scheduler }} does not list them as running. It may
            allocate the same CPUs and memory to other jobs.
          runbook_url: runbooks/leftover-jobs.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

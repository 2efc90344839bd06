# The scheduler's own books, as the controller exporter audits them. Looking back three minutes
# keeps a missed scrape from ending an alert, only for it to be sent again.
groups:
  - name: rusage-accounting
    rules:
      # Two exporters that audit one scheduler see the same jobs.
      - record: verdict:rusage_audit_jobs:max
        expr: |
          max by (cluster, scheduler, resource, verdict) (last_over_time(rusage_audit_jobs[3m]))

      - record: resource:rusage_audit_jobs:judged
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict!="pending"})

      # An empty field reads as 0 in every report made from the books, so it is the same fault.
      - record: resource:rusage_audit_jobs:zero
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict=~"zero|missing"})

      - record: resource:rusage_audit_jobs:frozen
        expr: sum without (verdict) (verdict:rusage_audit_jobs:max{verdict="frozen"})

      # Nearly every job that was judged, or a steady share: some faults hit only the jobs that
      # use srun. One or two jobs among many have their own causes, such as a node that crashed,
      # and so has a lone missing entry.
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

      # CPU and memory can be judged at different ages of a job. So that one fault in both makes
      # one message, the first ten minutes of the wait are shared, and `for` adds to them.
      - alert: RusageAccountingAlwaysZero
        expr: |
          resource:rusage_audit_jobs:too_many_zero
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_zero offset 10m
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_zero offset 5m
        for: 5m  # setting: accounting_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.scheduler }} books no {{ $labels.resource }} for jobs that use it"
          description: >-
            The nodes measure {{ $labels.resource }} for {{ $value }} job{{ if ne $value 1.0 }}s{{ end }}
            whose entry in the accounting of {{ $labels.scheduler }} is zero or missing.
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageAccountingStale
        expr: |
          resource:rusage_audit_jobs:too_many_frozen
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_frozen offset 10m
          and on (cluster, scheduler) resource:rusage_audit_jobs:too_many_frozen offset 5m
        for: 5m  # setting: accounting_for
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.resource }} figures of {{ $labels.scheduler }} have stopped moving
          description: >-
            For {{ $value }} running job{{ if ne $value 1.0 }}s{{ end }}, the nodes measure more
            {{ $labels.resource }} while the accounting of {{ $labels.scheduler }} stands still.
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      # Wrong figures have more innocent causes than zeros do, so this asks for a larger share.
      - alert: RusageAccountingDiffers
        expr: |
          sum without (verdict) (verdict:rusage_audit_jobs:max{verdict="differs"})
            >= 3  # setting: accounting_jobs
            >= resource:rusage_audit_jobs:judged * 0.25  # setting: accounting_differs_share
        for: 1h  # setting: accounting_differs_for
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.resource }} figures of {{ $labels.scheduler }} are far off
          description: >-
            For {{ $value }} jobs, the accounting of {{ $labels.scheduler }} is outside the
            tolerance around the {{ $labels.resource }} that the nodes measure.
          runbook_url: runbooks/accounting.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageUnknownResourceName
        expr: |
          max by (cluster, scheduler, name) (last_over_time(rusage_audit_unknown_resources[3m])) > 0
        for: 15m  # setting: unknown_resource_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} reports a resource that nothing maps"
          description: >-
            {{ $value }} {{ if eq $value 1.0 }}report carries{{ else }}reports carry{{ end }}
            the name "{{ $labels.name }}", so that usage is not audited.
            The scheduler's controller may be dropping it too.
          runbook_url: runbooks/unknown-resource.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageLeftoverJobs
        expr: |
          max by (cluster, scheduler) (
            last_over_time(rusage_cluster_jobs_mismatched{kind="leftover"}[3m])
          ) >= 1  # setting: leftover_jobs
        for: 30m  # setting: leftover_for
        labels:
          severity: warning
        annotations:
          summary: Jobs run on after {{ $labels.scheduler }} has let them go
          description: >-
            {{ $value }} {{ if eq $value 1.0 }}job still has{{ else }}jobs still have{{ end }}
            processes on a node, and {{ $labels.scheduler }} does not list them as running. It may
            give their CPUs and memory to others.
          runbook_url: runbooks/leftover-jobs.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

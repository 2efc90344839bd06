# The scheduler's own books, as the controller exporter audits them.
groups:
  - name: rusage-accounting
    rules:
      - record: resource:rusage_audit_jobs:judged
        expr: sum by (cluster, scheduler, resource) (rusage_audit_jobs{verdict!="pending"})

      # An empty field reads as 0 in every report made from the books, so it is the same fault.
      - record: resource:rusage_audit_jobs:zero
        expr: sum by (cluster, scheduler, resource) (rusage_audit_jobs{verdict=~"zero|missing"})

      - record: resource:rusage_audit_jobs:frozen
        expr: sum by (cluster, scheduler, resource) (rusage_audit_jobs{verdict="frozen"})

      # Nearly every job that was judged, or a steady share: some faults hit only the jobs that
      # use srun. One or two jobs among many have their own causes, such as a node that crashed,
      # and so has a lone missing entry.
      - alert: RusageAccountingAlwaysZero
        expr: |
          resource:rusage_audit_jobs:zero > 0 >= 0.9 * resource:rusage_audit_jobs:judged
            unless resource:rusage_audit_jobs:zero
              == (sum by (cluster, scheduler, resource) (rusage_audit_jobs{verdict="missing"}) == 1)
          or resource:rusage_audit_jobs:zero >= 3 >= 0.05 * resource:rusage_audit_jobs:judged
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.scheduler }} books no {{ $labels.resource }} for jobs that use it"
          description: >-
            The nodes measure {{ $labels.resource }} for {{ $value }} jobs whose entry in the
            accounting of {{ $labels.scheduler }} is zero or missing.
          runbook_url: runbooks/accounting.md

      - alert: RusageAccountingStale
        expr: |
          resource:rusage_audit_jobs:frozen > 0 >= 0.9 * resource:rusage_audit_jobs:judged
          or resource:rusage_audit_jobs:frozen >= 3 >= 0.05 * resource:rusage_audit_jobs:judged
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.resource }} figures of {{ $labels.scheduler }} have stopped moving
          description: >-
            For {{ $value }} running jobs, the nodes measure more {{ $labels.resource }} while the
            accounting of {{ $labels.scheduler }} stands still.
          runbook_url: runbooks/accounting.md

      # Wrong figures have more innocent causes than zeros do, so this asks for a larger share.
      - alert: RusageAccountingDiffers
        expr: |
          sum by (cluster, scheduler, resource) (rusage_audit_jobs{verdict="differs"}) >= 3
            >= 0.25 * resource:rusage_audit_jobs:judged
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.resource }} figures of {{ $labels.scheduler }} are far off
          description: >-
            For {{ $value }} jobs, the accounting of {{ $labels.scheduler }} is outside the
            tolerance around the {{ $labels.resource }} that the nodes measure.
          runbook_url: runbooks/accounting.md

      - alert: RusageUnknownResourceName
        expr: max by (cluster, scheduler, name) (rusage_audit_unknown_resources) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} reports a resource that nothing maps"
          description: >-
            {{ $value }} reports carry the name "{{ $labels.name }}", so that usage is not audited.
            The scheduler's controller may be dropping it too.
          runbook_url: runbooks/unknown-resource.md

      - alert: RusageLeftoverJobs
        expr: max by (cluster, scheduler) (rusage_cluster_jobs_mismatched{kind="leftover"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Jobs run on after {{ $labels.scheduler }} has let them go
          description: >-
            {{ $value }} jobs still have processes on a node, and {{ $labels.scheduler }} does not
            list them as running. It may give their CPUs and memory to others.
          runbook_url: runbooks/leftover-jobs.md

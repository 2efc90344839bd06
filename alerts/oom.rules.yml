# Alerts on jobs whose processes the kernel's out-of-memory (OOM) killer has killed.
groups:
  - name: rusage-oom
    rules:
      # Only jobs with kills are kept. They are few, so the next rule can look back a day cheaply.
      # The controller exporter's series cover sites that do not scrape their nodes. The scheduler's
      # word covers cgroup v1, where a step's count goes with its cgroup.
      - record: instance_jobid:rusage_oom_kills:nonzero
        expr: |
          rusage_job_oom_kills_total > 0
          or rusage_cluster_job_oom_kills_total > 0
          or rusage_cluster_job_accounted_out_of_memory

      # increase() would miss a job that is killed at once, whose counter is already above 0 at its
      # first scrape.
      - record: jobid:rusage_oom_kills:increase15m
        expr: |
          max by (cluster, scheduler, schedd, jobid) (
            max_over_time(instance_jobid:rusage_oom_kills:nonzero[15m])
              - last_over_time(instance_jobid:rusage_oom_kills:nonzero[1d] offset 15m)
            or max_over_time(instance_jobid:rusage_oom_kills:nonzero[15m])
          ) > 0

      # It counts jobs, not processes: one job that loses all its ranks is a problem for its owner,
      # not for the admin.
      - alert: RusageOomKillBurst
        expr: |
          count by (cluster, scheduler) (jobid:rusage_oom_kills:increase15m)
            >= 5  # setting: oom_jobs
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.scheduler }} jobs have run out of memory"
          description: >-
            In the last 15 minutes, the kernel's OOM killer has killed processes in {{ $value }}
            jobs.
          runbook_url: runbooks/oom-kills.md
          dashboard_url: /d/rusage-overview?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

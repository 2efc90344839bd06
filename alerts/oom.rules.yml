# Jobs that are killed for want of memory.
groups:
  - name: rusage-oom
    rules:
      # Few jobs have any kill, so the long look back below is cheap. The controller's series
      # serve a site that does not scrape its nodes.
      - record: instance_jobid:rusage_oom_kills:nonzero
        expr: rusage_job_oom_kills_total > 0 or rusage_cluster_job_oom_kills_total > 0

      # Not increase(): a job that is killed at once is first seen with its counter above 0.
      - record: jobid:rusage_oom_kills:increase15m
        expr: |
          max by (cluster, scheduler, schedd, jobid) (
            max_over_time(instance_jobid:rusage_oom_kills:nonzero[15m])
              - last_over_time(instance_jobid:rusage_oom_kills:nonzero[1d] offset 15m)
            or max_over_time(instance_jobid:rusage_oom_kills:nonzero[15m])
          ) > 0

      # Jobs are counted and not processes: one job that loses all its ranks is its owner's matter.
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
            In the last 15 minutes the kernel has killed processes of {{ $value }} jobs for want
            of memory.
          runbook_url: runbooks/oom-kills.md
          dashboard_url: /d/rusage-overview?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

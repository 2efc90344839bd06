# No bundled rule reads these series. They are kept for sites whose own rules and panels do.
groups:
  - name: rusage-compatibility
    rules:
      # The hourly rise of the highest memory use in two days. Unlike daemon:rusage_held_bytes:high,
      # that level does not drop at a restart.
      - record: daemon:rusage_held_bytes:hourly_rise
        expr: |
          max_over_time(daemon:rusage_held_bytes:floor[2d])
            - max_over_time(daemon:rusage_held_bytes:floor[2d] offset 1h)
          and daemon:rusage_held_bytes:floor

      # The 100 added to the job count stands for the memory that the daemon needs with no jobs.
      - record: scheduler:rusage_jobs:high
        expr: 100 + max_over_time(sum by (cluster, scheduler) (rusage_scheduler_jobs)[2d:5m])

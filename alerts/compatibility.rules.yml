# Series that no bundled rule reads, kept for the sites whose own rules and panels do.
groups:
  - name: rusage-compatibility
    rules:
      # Of the highest level in two days, which a restart does not lower as it does
      # daemon:rusage_held_bytes:high.
      - record: daemon:rusage_held_bytes:hourly_rise
        expr: |
          max_over_time(daemon:rusage_held_bytes:floor[2d])
            - max_over_time(daemon:rusage_held_bytes:floor[2d] offset 1h)
          and daemon:rusage_held_bytes:floor

      # The 100 stands for the daemon's own share of its memory.
      - record: scheduler:rusage_jobs:high
        expr: 100 + max_over_time(sum by (cluster, scheduler) (rusage_scheduler_jobs)[2d:5m])

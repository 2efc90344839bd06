# For sites' own panels and rules. No bundled alert reads these.
groups:
  - name: rusage-daemon-trends
    interval: 1m
    rules:
      # Before warm-up or jobs are allowed for. A new life starts lower, which is no fall.
      - record: daemon:rusage_held_bytes:hourly_rise
        expr: clamp_min(daemon:rusage_held_bytes:high - daemon:rusage_held_bytes:high offset 1h, 0)

      # The longest queue of two days. The 100 stands for the daemon's own share of its memory.
      - record: scheduler:rusage_jobs:high
        expr: 100 + max_over_time(sum by (cluster, scheduler) (rusage_scheduler_jobs)[2d:5m])

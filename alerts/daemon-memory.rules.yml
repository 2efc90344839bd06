# A daemon whose memory keeps growing.
groups:
  - name: rusage-daemon-memory
    rules:
      # Resident memory would fall as a leak moves into swap, and moves with mapped files.
      - record: daemon:rusage_held_bytes:sum
        expr: rusage_daemon_anon_bytes + rusage_daemon_swap_bytes or rusage_daemon_anon_bytes

      # The floor drops spikes, such as one large query.
      - record: daemon:rusage_held_bytes:floor
        expr: min_over_time(daemon:rusage_held_bytes:sum[15m]) and daemon:rusage_held_bytes:sum

      # Only new highs count. A cache's sawtooth, a daily cycle and a daemon that warms up
      # after a restart make none.
      - record: daemon:rusage_held_bytes:high
        expr: max_over_time(daemon:rusage_held_bytes:floor[2d]) and daemon:rusage_held_bytes:floor

      - record: daemon:rusage_held_bytes:hourly_rise
        expr: daemon:rusage_held_bytes:high - daemon:rusage_held_bytes:high offset 1h

      # Every job that the scheduler holds costs it memory. The 100 stands for the daemon's own
      # share, so that a queue which goes from one job to two does not explain a doubling.
      - record: scheduler:rusage_jobs:high
        expr: 100 + max_over_time(sum by (cluster, scheduler) (rusage_scheduler_jobs)[2d:5m])

      # A step or a burst is over within an hour or two, and warming up slows down. A leak rises
      # in each of four hours, by 0.5% or more and at a pace that keeps up. Growth of a few MiB,
      # and growth that a longer queue explains, is left alone.
      - alert: RusageDaemonMemoryLeak
        expr: |
          (daemon:rusage_held_bytes:high - daemon:rusage_held_bytes:high offset 4h) > 32 * 2^20
          and min_over_time(daemon:rusage_held_bytes:hourly_rise[3h])
            > 0.005 * daemon:rusage_held_bytes:high
          and daemon:rusage_held_bytes:hourly_rise
            > 0.5 * daemon:rusage_held_bytes:hourly_rise offset 3h
          unless (
            daemon:rusage_held_bytes:high / daemon:rusage_held_bytes:high offset 4h
            <= on (cluster, scheduler) group_left ()
            scheduler:rusage_jobs:high / scheduler:rusage_jobs:high offset 4h
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} looks to be leaking memory"
          description: >-
            {{ $labels.daemon }} has reached a new high in each of the last four hours and has
            grown by {{ $value | humanize1024 }}B, more than its job count explains.
          runbook_url: runbooks/daemon-memory-leak.md

# A daemon whose memory keeps growing. docs/leaks.md has the score and the limits.
#
# A "life" runs from one start of a daemon to the next. Highs are kept for each life, and growth is
# added up across lives, so restarts hide nothing. A rule that names itself carries its last value
# on; it looks back a day, to outlast gaps and restarts of Prometheus.
groups:
  - name: rusage-daemon-memory
    interval: 1m
    rules:
      # Resident memory would fall as a leak moves into swap, and moves with mapped files.
      - record: daemon:rusage_held_bytes:sum
        expr: rusage_daemon_anon_bytes + rusage_daemon_swap_bytes or rusage_daemon_anon_bytes

      # The floor drops spikes, such as one large query. It reads the scraped series, so that it
      # sees every minute however seldom the rules run.
      - record: daemon:rusage_held_bytes:floor
        expr: |
          min_over_time(
            (rusage_daemon_anon_bytes + rusage_daemon_swap_bytes or rusage_daemon_anon_bytes)[10m:1m]
          )
          and rusage_daemon_anon_bytes

      # Gaps are bridged, or a restart during one would go unseen.
      - record: daemon:rusage_held_bytes:quarter_hour_ratio
        expr: |
          daemon:rusage_held_bytes:floor
            / last_over_time(daemon:rusage_held_bytes:floor[1d] offset 15m)

      # A new start time is not the only sign of a new life. `scontrol reconfigure` may keep it
      # and drop the memory: by a third, which no cache does, or by a tenth while it leaks.
      # A standby that takes over keeps it too, and jumps faster than any leak.
      - record: daemon:rusage_life_start_seconds:last
        expr: |
          timestamp(
            abs(
              rusage_daemon_start_time_seconds
                - last_over_time(rusage_daemon_start_time_seconds[1d] offset 15m)
            ) > 2
            or daemon:rusage_held_bytes:quarter_hour_ratio < 2 / 3
            or daemon:rusage_held_bytes:quarter_hour_ratio < 0.9
              and last_over_time(daemon:rusage_leak:evidence[8h])
            or daemon:rusage_held_bytes:floor
              > 2.5 * last_over_time(daemon:rusage_held_bytes:floor[1d] offset 5m)
            or daemon:rusage_held_bytes:floor
              and ignoring (daemon) changes(rusage_controller_active[15m]) > 0
          )
          or last_over_time(daemon:rusage_life_start_seconds:last[1d])
            and daemon:rusage_held_bytes:floor
          or timestamp(daemon:rusage_held_bytes:floor)

      # By Prometheus's clock, and from first sight at the earliest: until then no highs were kept.
      - record: daemon:rusage_life_seconds:age
        expr: time() - daemon:rusage_life_start_seconds:last

      # Tells a daemon that is restarted on a timer from one that was restarted once.
      - record: daemon:rusage_restarts:count1d
        expr: resets(daemon:rusage_life_seconds:age[1d])

      # Only a life's new highs count. A cache's sawtooth, a daily or weekly cycle, and memory that
      # the allocator keeps make none.
      - record: daemon:rusage_held_bytes:high
        expr: |
          last_over_time(daemon:rusage_held_bytes:high[1d]) > daemon:rusage_held_bytes:floor
            and daemon:rusage_life_seconds:age > 0
          or daemon:rusage_held_bytes:floor

      # Only its own exporter's counts, so a backup is never set against the primary's jobs. A
      # schedd's own count, where it is known, is taken before the whole pool's.
      - record: daemon:rusage_jobs:sum
        expr: |
          0 * daemon:rusage_held_bytes:floor + ignoring (daemon) group_left () (
            sum without (schedd) (rusage_scheduler_local_jobs)
            or sum without (state) (rusage_scheduler_jobs)
          )

      # Delayed as the memory's floor is. Otherwise a burst of jobs would seem to come for free,
      # and its memory ten minutes later for no reason.
      - record: daemon:rusage_jobs:floor
        expr: min_over_time(daemon:rusage_jobs:sum[10m:1m]) and daemon:rusage_jobs:sum

      # A queue that has been this long before in this life needs no more memory now. The high
      # stays while the count is unknown.
      - record: daemon:rusage_jobs:high
        expr: |
          daemon:rusage_jobs:floor > last_over_time(daemon:rusage_jobs:high[1d])
          or last_over_time(daemon:rusage_jobs:high[1d]) and daemon:rusage_life_seconds:age > 0
          or daemon:rusage_jobs:floor

      # No job can cost more than all the memory shared among all the jobs.
      - record: daemon:rusage_bytes_per_job:bound
        expr: daemon:rusage_held_bytes:high / (daemon:rusage_jobs:high > 0)

      # What a longer queue can account for, at the day's lowest bound. Nothing is fitted, so a
      # leak cannot teach the rule that jobs are dear. Without job counts, nothing is explained.
      - record: daemon:rusage_explained_bytes:rise30m
        expr: |
          min_over_time(daemon:rusage_bytes_per_job:bound[1d])
            * (daemon:rusage_jobs:high - last_over_time(daemon:rusage_jobs:high[1d] offset 30m)) > 0
          or 0 * daemon:rusage_held_bytes:high

      # The growth that all else is built on. A life's first two hours are its warm-up.
      - record: daemon:rusage_unexplained_bytes:rise30m
        expr: |
          clamp_min(
            daemon:rusage_held_bytes:high
              - last_over_time(daemon:rusage_held_bytes:high[1d] offset 30m)
              - daemon:rusage_explained_bytes:rise30m,
            0
          )
          and daemon:rusage_life_seconds:age > 2 * 3600

      # Growth over a short window, for fast leaks. Each moment lies in six of the half hours that
      # are added up. The largest half hour is left out, so that one step is no leak.
      - record: daemon:rusage_unexplained_bytes:rise90m
        expr: |
          sum_over_time(daemon:rusage_unexplained_bytes:rise30m[90m:5m]) / 6
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[90m])

      # The same, for slower leaks.
      - record: daemon:rusage_unexplained_bytes:rise3h
        expr: |
          sum_over_time(daemon:rusage_unexplained_bytes:rise30m[3h:5m]) / 6
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[3h])

      # All of half a day's growth, steps included.
      - record: daemon:rusage_unexplained_bytes:sum12h
        expr: sum_over_time(daemon:rusage_unexplained_bytes:rise30m[12h:5m]) / 6

      # The long window, for leaks that come in bursts or span restarts. Its last third must hold
      # a quarter of the growth, so that growth which is dying down does not count.
      - record: daemon:rusage_unexplained_bytes:rise12h
        expr: |
          daemon:rusage_unexplained_bytes:sum12h
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[12h])
          and sum_over_time(daemon:rusage_unexplained_bytes:rise30m[4h:5m]) / 6
            > daemon:rusage_unexplained_bytes:sum12h / 4

      # Under a daily cycle, a slow leak makes a whole day's new highs in the morning's climb.
      - record: daemon:rusage_held_bytes:daily_climb
        expr: |
          delta(daemon:rusage_held_bytes:floor[3h] offset 1d)
            > 2 / 3 * delta(daemon:rusage_held_bytes:floor[3h])

      # Fresh highs are easily passed by chance. Where they have stood for half a day, less growth
      # is telling.
      - record: daemon:rusage_held_bytes:settled_high
        expr: |
          daemon:rusage_held_bytes:high < 1.1 * min_over_time(daemon:rusage_held_bytes:high[12h])
          and daemon:rusage_life_seconds:age > 12 * 3600
          unless daemon:rusage_held_bytes:daily_climb

      # The growth as a share of the memory, where that is over a window's threshold. A leak that
      # is known stays so on less, since a steady one shrinks beside the memory it has taken.
      - record: daemon:rusage_unexplained_ratio:suspect
        expr: |
          daemon:rusage_unexplained_bytes:rise90m / daemon:rusage_held_bytes:high
            > 0.025  # setting: leak_share_90m
          or daemon:rusage_unexplained_bytes:rise3h / daemon:rusage_held_bytes:high
            > 0.05  # setting: leak_share_3h
          or daemon:rusage_unexplained_bytes:rise12h / daemon:rusage_held_bytes:high
            > 0.08  # setting: leak_share_12h
          or daemon:rusage_unexplained_bytes:rise90m / daemon:rusage_held_bytes:settled_high
            > 0.0125  # setting: leak_settled_share_90m
          or daemon:rusage_unexplained_bytes:rise3h / daemon:rusage_held_bytes:settled_high
            > 0.02  # setting: leak_settled_share_3h
          or daemon:rusage_unexplained_bytes:rise12h / daemon:rusage_held_bytes:high > 0.03
            and last_over_time(daemon:rusage_leak:evidence[8h])
            and daemon:rusage_life_seconds:age > 12 * 3600

      # Warming up can take many hours. After a lone restart, a daemon that was not leaking may
      # climb back to where it was.
      - record: daemon:rusage_held_bytes:regaining
        expr: |
          daemon:rusage_held_bytes:high < max_over_time(daemon:rusage_held_bytes:high[1d])
          and daemon:rusage_life_seconds:age < 12 * 3600
          and daemon:rusage_restarts:count1d < 2
          unless last_over_time(daemon:rusage_leak:evidence[8h])

      # A job costs slurmctld twice as much by its end as when it was submitted, about 24 KiB. So
      # memory can grow for hours under a queue that does not, up to that much for each job.
      - record: daemon:rusage_held_bytes:owed_to_jobs
        expr: |
          daemon:rusage_held_bytes:high{daemon=~"slurmctld.*"}
            < daemon:rusage_jobs:high * 2^10 * 25  # setting: leak_slurm_kib_per_job

      # The time, while growth is going on. Less than this is the jitter of a level line.
      - record: daemon:rusage_growing_seconds:timestamp
        expr: |
          timestamp(daemon:rusage_unexplained_bytes:rise30m > 0.0025 * daemon:rusage_held_bytes:high)

      # Suspect growth that is going on now, is more than a few MiB, and has neither excuse.
      - record: daemon:rusage_leak:evidence
        expr: |
          daemon:rusage_unexplained_ratio:suspect
          and daemon:rusage_growing_seconds:timestamp
          and daemon:rusage_unexplained_bytes:sum12h > 2^20 * 16  # setting: leak_least_mib
          unless daemon:rusage_held_bytes:regaining
          unless daemon:rusage_held_bytes:owed_to_jobs

      # For the message: the first growth in the half day before the first evidence, less the
      # floor's delay.
      - record: daemon:rusage_leak_onset_seconds:first
        expr: |
          (
            last_over_time(daemon:rusage_leak_onset_seconds:first[8h])
            or min_over_time(daemon:rusage_growing_seconds:timestamp[12h]) - 3600 / 6
          )
          and daemon:rusage_leak:evidence

      # The half day's mean, which is right for bursts. The largest half hour is left out again.
      - record: daemon:rusage_unexplained_bytes:mean_rise30m
        expr: |
          clamp_min(
            avg_over_time(daemon:rusage_unexplained_bytes:rise30m[12h])
              - max_over_time(daemon:rusage_unexplained_bytes:rise30m[12h]) / 24,
            0
          ) * 24 / 23

      # A leak that has just begun is faster than that mean. What has lasted 45 minutes is no step.
      # During a warm-up the rate is unknown.
      - record: daemon:rusage_growth_bytes_per_second:rate
        expr: |
          (
            min_over_time(daemon:rusage_unexplained_bytes:rise30m[45m])
              > daemon:rusage_unexplained_bytes:mean_rise30m
            or daemon:rusage_unexplained_bytes:mean_rise30m
          ) / (3600 / 2)
          and daemon:rusage_unexplained_bytes:rise30m

      # A runaway outruns all of the above. This is the slowest of the latest ten-minute spells,
      # whatever their cause and however young the daemon: memory runs out all the same.
      - record: daemon:rusage_held_bytes_per_second:pace
        expr: |
          min_over_time(
            (daemon:rusage_held_bytes:high - daemon:rusage_held_bytes:high offset 10m)[20m:5m]
          ) / (3600 / 6) > 0
          and daemon:rusage_life_seconds:age > 3600 / 4

      # At the faster of the two rates, and if nothing restarts it. Absent when it does not grow.
      - record: daemon:rusage_memory_left_seconds:estimate
        expr: |
          clamp_min(rusage_daemon_memory_limit_bytes - daemon:rusage_held_bytes:sum, 0) / (
            daemon:rusage_growth_bytes_per_second:rate > daemon:rusage_held_bytes_per_second:pace
            or daemon:rusage_held_bytes_per_second:pace
            or daemon:rusage_growth_bytes_per_second:rate > 0
          )

      # Held for eight hours after the last evidence: longer than a restart and its warm-up, or
      # the pause between two bursts, and short enough to end within half a day of a cure.
      - alert: RusageDaemonMemoryLeak
        expr: |
          last_over_time(daemon:rusage_growth_bytes_per_second:rate[8h]) * 3600
          and last_over_time(daemon:rusage_leak:evidence[8h])
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} looks to be leaking memory"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" $labels.cluster $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} grows by {{ $value | humanize1024 }}B an hour more than its jobs explain
            {{- with printf "round(last_over_time(daemon:rusage_leak_onset_seconds:first%s[8h]), 60)" $it | query }},
            since about {{ . | first | value | humanizeTimestamp }}{{ end }}.
            {{- with printf "round(daemon:rusage_memory_left_seconds:estimate%s)" $it | query }}
            Unless it is restarted, its memory runs out in {{ . | first | value | humanizeDuration }}.
            {{- else }} The time left is unknown.{{ end }}
            {{- with printf "daemon:rusage_restarts:count1d%s > 0" $it | query }}
            Restarts hide the growth: {{ . | first | value }} in the last day.
            {{- else }} No restart has hidden it in the last day.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # A forecast alone would page for every burst of jobs. So either most of the memory is gone,
      # or it goes within four hours by growth that jobs do not explain.
      - record: daemon:rusage_memory_left_seconds:short
        expr: |
          round(daemon:rusage_memory_left_seconds:estimate) < 3600 * 6  # setting: exhaustion_hours
          and (
            daemon:rusage_held_bytes:sum / rusage_daemon_memory_limit_bytes
              > 0.75  # setting: exhaustion_share
            or rusage_daemon_memory_limit_bytes - daemon:rusage_held_bytes:sum
              < daemon:rusage_held_bytes_per_second:pace * 4 * 3600
              < daemon:rusage_unexplained_bytes:rise30m * 8
          )
          and daemon:rusage_held_bytes:high - min_over_time(daemon:rusage_held_bytes:floor[12h])
            > 2^20 * 16  # setting: leak_least_mib

      # It looks back, so that a missed scrape does not end it and page anew.
      - alert: RusageDaemonMemoryExhaustion
        expr: last_over_time(daemon:rusage_memory_left_seconds:short[3m])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} will soon run out of memory"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" $labels.cluster $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} runs out of memory in {{ $value | humanizeDuration }}.
            {{- with printf "daemon:rusage_held_bytes:sum%s" $it | query }}
            It holds {{ . | first | value | humanize1024 }}B{{ end }}
            {{- with printf "rusage_daemon_memory_limit_bytes%s" $it | query }}
            of {{ . | first | value | humanize1024 }}B{{ end }}
            {{- with printf "3600 * (daemon:rusage_held_bytes_per_second:pace%s > daemon:rusage_growth_bytes_per_second:rate or daemon:rusage_growth_bytes_per_second:rate%s or daemon:rusage_held_bytes_per_second:pace%s)" $it $it $it | query }}
            and grows by {{ . | first | value | humanize1024 }}B an hour{{ end }}
            {{- with printf "round(last_over_time(daemon:rusage_leak_onset_seconds:first%s[8h]), 60)" $it | query }},
            since about {{ . | first | value | humanizeTimestamp }}{{ end }}.
            {{- with printf "daemon:rusage_restarts:count1d%s" $it | query }}
            Restarts in the last day: {{ . | first | value }}.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # By day, for the slow leak: a daily cycle makes its new highs within a few hours.
      - record: daemon:rusage_unexplained_bytes:rise1d
        expr: sum_over_time(daemon:rusage_unexplained_bytes:rise30m[1d:30m])

  # Its windows are a week long, so it runs less often, yet within the five minutes for which
  # Prometheus shows a sample.
  - name: rusage-daemon-memory-slow
    interval: 4m
    rules:
      # A week's growth without its largest day, still going on, and not undone by restarts.
      # A life's first week sets the highs of the weekly cycle, so then only growth on six days in
      # a row counts. A leak that has paged needs no ticket.
      - alert: RusageDaemonSlowMemoryLeak
        expr: |
          daemon:rusage_unexplained_bytes:rise1d > 0.005 * daemon:rusage_held_bytes:high
          and (
            sum_over_time(daemon:rusage_unexplained_bytes:rise30m[7d:30m])
              - max_over_time(daemon:rusage_unexplained_bytes:rise1d[7d:1h])
          )
            > 2^20 * 16  # setting: leak_least_mib
            > daemon:rusage_held_bytes:high * 0.12  # setting: slow_leak_share_7d
          and daemon:rusage_held_bytes:high
            > 1.1 * max_over_time(daemon:rusage_held_bytes:high[1d:1h] offset 5d)
          and (
            daemon:rusage_life_seconds:age > 8 * 86400
            or min_over_time(daemon:rusage_unexplained_bytes:rise1d[5d:1h])
              > 0.005 * daemon:rusage_held_bytes:high
          )
          unless last_over_time(daemon:rusage_leak:evidence[1d])
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} looks to be leaking memory slowly"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" $labels.cluster $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} has been growing for several days, in the last one by
            {{ $value | humanize1024 }}B more than its jobs explain.
            {{- with printf "round((rusage_daemon_memory_limit_bytes%s - daemon:rusage_held_bytes:high) / daemon:rusage_unexplained_bytes:rise1d)" $it | query }}
            At that rate its memory runs out in {{ . | first | value }} days.{{ end }}
            {{- with printf "daemon:rusage_restarts:count1d%s" $it | query }}
            Restarts in the last day: {{ . | first | value }}.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

# Alerts on a daemon whose memory keeps growing. docs/leaks.md has the method, a drawing of these
# rules, and their limits.
#
# A "life" is the time from one start of a daemon to the next. A "high" is the highest value so far
# in a life. Growth is added up across lives, so restarts do not hide a leak.
#
# A rule that reads its own series carries its last value forward. It looks back a day, to survive
# gaps in the scrapes and restarts of Prometheus.
#
# No rule counts on the one above it having run already. Groups do not wait for each other, and on
# vmalert every result is one evaluation late. There a missing label is not an empty string,
# hence the `or` in the messages.
groups:
  # How much has the daemon grown that its load does not explain?
  - name: rusage-daemon-memory
    interval: 1m
    rules:
      # Anonymous memory plus swap. Resident memory would fall as leaked pages are swapped out, and
      # also changes with mapped files.
      - record: daemon:rusage_held_bytes:sum
        expr: rusage_daemon_anon_bytes + rusage_daemon_swap_bytes or rusage_daemon_anon_bytes

      # What the daemon could still take. The limit ignores what others use, so it stands in only
      # where an exporter does not give the available memory. The daemon's own growth counts at
      # once, and a neighbour's after a quarter of an hour, or its brief peak would page.
      - record: daemon:rusage_memory_left_bytes:room
        expr: |
          clamp_min(
            max_over_time((rusage_daemon_memory_available_bytes + rusage_daemon_anon_bytes)[15m:1m])
              - rusage_daemon_anon_bytes,
            0
          )
          or clamp_min(rusage_daemon_memory_limit_bytes - daemon:rusage_held_bytes:sum, 0)

      # The "floor" is the lowest value in ten minutes, which removes spikes such as one large
      # query. It reads the scraped series, so it sees every minute however seldom the rules run.
      - record: daemon:rusage_held_bytes:floor
        expr: |
          min_over_time(
            (rusage_daemon_anon_bytes + rusage_daemon_swap_bytes or rusage_daemon_anon_bytes)[10m:1m]
          )
          and rusage_daemon_anon_bytes

      # It looks back across gaps in the scrapes, or a restart during a gap would be missed.
      - record: daemon:rusage_held_bytes:quarter_hour_ratio
        expr: |
          daemon:rusage_held_bytes:floor
            / last_over_time(daemon:rusage_held_bytes:floor[1d] offset 15m)

      # When the current life began. A new start time is not the only sign. `scontrol reconfigure`
      # may keep the start time but free memory, so a drop by a third counts (no cache shrinks that
      # much), and so does a drop by a tenth during a leak. A backup that takes over also keeps its
      # start time, and its memory jumps faster than any leak. VictoriaMetrics would round a
      # `timestamp()` here down by minutes, and so count one restart as several.
      - record: daemon:rusage_life_start_seconds:last
        expr: |
          time() + 0 * (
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

      # Measured by Prometheus's clock. It counts from when the daemon was first seen at the
      # earliest, because no highs were recorded before then. It stays at 0 for five minutes more,
      # or a rule that reads it late would never see a 0, and would keep the last life's highs.
      - record: daemon:rusage_life_seconds:age
        expr: clamp_min(time() - daemon:rusage_life_start_seconds:last - 3600 / 12, 0)

      # Distinguishes a daemon that is restarted on a schedule from one that was restarted once. It
      # counts lives, so the messages count new start times instead. They do not use `changes()`,
      # to which VictoriaMetrics adds one for a new series.
      - record: daemon:rusage_restarts:count1d
        expr: resets(daemon:rusage_life_seconds:age[1d])

      # Only new highs count as growth. That excludes a cache that fills and empties, a daily or
      # weekly cycle, and freed memory that the allocator keeps.
      - record: daemon:rusage_held_bytes:high
        expr: |
          last_over_time(daemon:rusage_held_bytes:high[1d]) > daemon:rusage_held_bytes:floor
            and daemon:rusage_life_seconds:age > 0
          or daemon:rusage_held_bytes:floor

      # How fast the high rises, whatever the cause.
      - record: daemon:rusage_held_bytes:rise10m
        expr: |
          daemon:rusage_held_bytes:high - daemon:rusage_held_bytes:high offset 10m
          and daemon:rusage_life_seconds:age > 0

      # The job count comes from the exporter that watches the daemon, so a backup is never compared
      # with the primary's jobs. A schedd's own count is preferred to the whole pool's.
      - record: daemon:rusage_jobs:sum
        expr: |
          0 * daemon:rusage_held_bytes:floor + ignoring (daemon) group_left () (
            sum without (schedd) (rusage_scheduler_local_jobs)
            or sum without (state) (rusage_scheduler_jobs)
          )

      # The job count gets the same ten-minute delay as the memory's floor. Otherwise a burst of
      # jobs would show first, and its memory would look unexplained ten minutes later.
      - record: daemon:rusage_jobs:floor
        expr: min_over_time(daemon:rusage_jobs:sum[10m:1m]) and daemon:rusage_jobs:sum

      # The most jobs so far in this life. A queue that has been this long before needs no new
      # memory. The value is kept while the job count is unknown.
      - record: daemon:rusage_jobs:high
        expr: |
          daemon:rusage_jobs:floor > last_over_time(daemon:rusage_jobs:high[1d])
          or last_over_time(daemon:rusage_jobs:high[1d]) and daemon:rusage_life_seconds:age > 0
          or daemon:rusage_jobs:floor

      # An upper bound on the memory per job: all the memory divided by all the jobs.
      - record: daemon:rusage_bytes_per_job:bound
        expr: daemon:rusage_held_bytes:high / (daemon:rusage_jobs:high > 0)

      # The growth that a longer queue explains, using the day's lowest bound per job. The cost of a
      # job is not fitted to the data, because a leak would inflate it. Without job counts, no
      # growth is explained.
      - record: daemon:rusage_explained_bytes:rise30m
        expr: |
          min_over_time(daemon:rusage_bytes_per_job:bound[1d])
            * (daemon:rusage_jobs:high - last_over_time(daemon:rusage_jobs:high[1d] offset 30m)) > 0
          or 0 * daemon:rusage_held_bytes:high

      # slurmctld also grows while its queue does not. A job takes up to 24 KiB once it has started,
      # several times what it took while pending. And its records wait in memory while slurmdbd is
      # away. The windows allow for the floor's delay.
      - record: daemon:rusage_held_bytes:owed_to_jobs
        expr: |
          0 * daemon:rusage_held_bytes:high{daemon=~"slurmctld.*"} + ignoring (daemon) group_left ()
          sum without (state, queue) (
            (
              max_over_time(rusage_scheduler_jobs{state!="pending"}[1d] offset 10m)
                - max_over_time(rusage_scheduler_jobs{state!="pending"}[1d] offset 40m) > 0
            ) * 2^10 * 25  # setting: leak_slurm_kib_per_job
            or (
              max_over_time(rusage_scheduler_queue_messages{queue="dbd_agent"}[40m])
                - min_over_time(rusage_scheduler_queue_messages{queue="dbd_agent"}[40m])
            ) * 2^10 * 2  # setting: leak_slurm_kib_per_message
          )

      # A daemon that is restarted every few hours never gets past its warm-up. But warm-up slows
      # down, and a leak does not. This is present while such a daemon grows by over 7% an hour, and
      # either nearly as fast later in its lives as at their start, or still so fast that this pace
      # alone would have made a fifth of its memory.
      - record: daemon:rusage_held_bytes:unslowed
        expr: |
          avg_over_time(daemon:rusage_held_bytes:rise10m[3h]) > 0.012 * daemon:rusage_held_bytes:high
          and daemon:rusage_restarts:count1d >= 5
          and (
            avg_over_time(
              (daemon:rusage_held_bytes:rise10m and daemon:rusage_life_seconds:age > 3600 / 3)[12h:5m]
            ) > 0.85 * avg_over_time(
              (daemon:rusage_held_bytes:rise10m and daemon:rusage_life_seconds:age <= 3600 / 3)[12h:5m]
            )
            or min_over_time(daemon:rusage_held_bytes:rise10m[20m]) / (3600 / 6)
              * daemon:rusage_life_seconds:age > daemon:rusage_held_bytes:high / 5
          )

      # Unexplained growth in 30 minutes, on which the rules below are built. The first two hours of
      # a life are warm-up, and are skipped unless the growth does not slow down.
      - record: daemon:rusage_unexplained_bytes:rise30m
        expr: |
          clamp_min(
            daemon:rusage_held_bytes:high
              - last_over_time(daemon:rusage_held_bytes:high[1d] offset 30m)
              - daemon:rusage_explained_bytes:rise30m
              - (daemon:rusage_held_bytes:owed_to_jobs or 0 * daemon:rusage_held_bytes:high),
            0
          )
          and (
            daemon:rusage_life_seconds:age >= 2 * 3600
            or daemon:rusage_life_seconds:age > 3600 / 4 and daemon:rusage_held_bytes:unslowed
          )

  # Is that growth evidence of a leak?
  - name: rusage-daemon-memory-evidence
    interval: 1m
    rules:
      # Growth over a short window, for fast leaks. The half hours that are summed overlap six
      # times, hence the division. The largest is subtracted, so that a single step up is not taken
      # for a leak.
      - record: daemon:rusage_unexplained_bytes:rise90m
        expr: |
          sum_over_time(daemon:rusage_unexplained_bytes:rise30m[90m:5m]) / 6
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[90m])

      # The same, for slower leaks.
      - record: daemon:rusage_unexplained_bytes:rise3h
        expr: |
          sum_over_time(daemon:rusage_unexplained_bytes:rise30m[3h:5m]) / 6
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[3h])

      # All unexplained growth in 12 hours, including single steps.
      - record: daemon:rusage_unexplained_bytes:sum12h
        expr: sum_over_time(daemon:rusage_unexplained_bytes:rise30m[12h:5m]) / 6

      # The same in a day, which holds all the new highs of a daily cycle.
      - record: daemon:rusage_unexplained_bytes:rise1d
        expr: sum_over_time(daemon:rusage_unexplained_bytes:rise30m[1d:30m])

      # The long window, for leaks that come in bursts or span restarts. A quarter of the growth
      # must be in the last four hours, so that growth which is levelling off does not count.
      - record: daemon:rusage_unexplained_bytes:rise12h
        expr: |
          daemon:rusage_unexplained_bytes:sum12h
            - max_over_time(daemon:rusage_unexplained_bytes:rise30m[12h])
          and sum_over_time(daemon:rusage_unexplained_bytes:rise30m[4h:5m]) / 6
            > daemon:rusage_unexplained_bytes:sum12h / 4

      # Present if memory climbed in much the same way at this time yesterday. With a daily cycle, a
      # whole day of a slow leak appears during the morning's climb, and would look like a fast one.
      - record: daemon:rusage_held_bytes:daily_climb
        expr: |
          delta(daemon:rusage_held_bytes:floor[3h] offset 1d)
            > 2 / 3 * delta(daemon:rusage_held_bytes:floor[3h])

      # A recent high is easily exceeded by chance. If the high has hardly moved for 12 hours, less
      # growth is significant, and lower thresholds apply.
      - record: daemon:rusage_held_bytes:settled_high
        expr: |
          daemon:rusage_held_bytes:high < 1.1 * min_over_time(daemon:rusage_held_bytes:high[12h])
          and daemon:rusage_life_seconds:age > 12 * 3600
          unless daemon:rusage_held_bytes:daily_climb

      # Growth as a share of the memory, if it exceeds the threshold of any window. A leak that is
      # already detected has a lower threshold, because a steady leak becomes a smaller share as
      # memory grows.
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

      # Warm-up can take many hours. After a single restart, a daemon that was not leaking is
      # allowed to climb back to its earlier level.
      - record: daemon:rusage_held_bytes:regaining
        expr: |
          daemon:rusage_held_bytes:high < max_over_time(daemon:rusage_held_bytes:high[1d])
          and daemon:rusage_life_seconds:age < 12 * 3600
          and daemon:rusage_restarts:count1d < 2
          unless last_over_time(daemon:rusage_leak:evidence[8h])

      # The current time, while memory is growing. Growth below this threshold is noise.
      - record: daemon:rusage_growing_seconds:timestamp
        expr: |
          timestamp(daemon:rusage_unexplained_bytes:rise30m > 0.0025 * daemon:rusage_held_bytes:high)

      # Evidence of a leak: suspect growth that is still going on, is more than a few MiB, and is
      # not the warm-up after a restart.
      - record: daemon:rusage_leak:evidence
        expr: |
          daemon:rusage_unexplained_ratio:suspect
          and daemon:rusage_growing_seconds:timestamp
          and (
            daemon:rusage_unexplained_bytes:rise1d > daemon:rusage_unexplained_bytes:sum12h
            or daemon:rusage_unexplained_bytes:sum12h
          ) > 2^20 * 16  # setting: leak_least_mib
          unless daemon:rusage_held_bytes:regaining

      # When the leak began, the first growth in the six hours before the first evidence, minus
      # the floor's ten-minute delay. It survives half a day without evidence, such as a night.
      - record: daemon:rusage_leak_onset_seconds:first
        expr: |
          (
            last_over_time(daemon:rusage_leak_onset_seconds:first[12h])
            or min_over_time(daemon:rusage_growing_seconds:timestamp[6h]) - 3600 / 6
          )
          and daemon:rusage_leak:evidence

  # How long is left, and must someone act now?
  - name: rusage-daemon-memory-alerts
    interval: 1m
    rules:
      # The mean over 12 hours, which suits leaks that come in bursts. The largest half hour is
      # again left out.
      - record: daemon:rusage_unexplained_bytes:mean_rise30m
        expr: |
          clamp_min(
            avg_over_time(daemon:rusage_unexplained_bytes:rise30m[12h])
              - max_over_time(daemon:rusage_unexplained_bytes:rise30m[12h]) / 24,
            0
          ) * 24 / 23

      # A leak that has just begun is faster than that mean, so a higher rate is used once it has
      # lasted 45 minutes, which a single step does not. The rate is unknown during warm-up.
      - record: daemon:rusage_growth_bytes_per_second:rate
        expr: |
          (
            min_over_time(daemon:rusage_unexplained_bytes:rise30m[45m])
              > daemon:rusage_unexplained_bytes:mean_rise30m
            or daemon:rusage_unexplained_bytes:mean_rise30m
          ) / (3600 / 2)
          and daemon:rusage_unexplained_bytes:rise30m

      # A runaway leak can exhaust memory before the rules above react. This is the slowest of the
      # latest ten-minute growth rates. It ignores the cause and the two hours of warm-up, because
      # memory runs out either way. With under two hours left, it does not wait for the floor.
      - record: daemon:rusage_held_bytes_per_second:pace
        expr: |
          (
            min_over_time((rusage_daemon_anon_bytes - rusage_daemon_anon_bytes offset 5m)[15m:1m])
              / (3600 / 12) > daemon:rusage_memory_left_bytes:room / (2 * 3600)
              and daemon:rusage_held_bytes:rise10m > 0
            or min_over_time(daemon:rusage_held_bytes:rise10m[20m]) / (3600 / 6) > 0
          )
          and daemon:rusage_life_seconds:age > 3600 / 6

      # Time until memory runs out, at the faster of the two rates and without a restart. Absent
      # while memory is not growing.
      - record: daemon:rusage_memory_left_seconds:estimate
        expr: |
          daemon:rusage_memory_left_bytes:room / (
            daemon:rusage_growth_bytes_per_second:rate > daemon:rusage_held_bytes_per_second:pace
            or daemon:rusage_held_bytes_per_second:pace
            or daemon:rusage_growth_bytes_per_second:rate > 0
          )

      # Healthy growth looks like a leak for hours, but it ends. This is how long the growth has
      # gone on, once that is too long. At 0 hours, the first evidence pages.
      - record: daemon:rusage_leak_seconds:lasting
        expr: |
          time() - daemon:rusage_leak_onset_seconds:first
            >= 3600 * 18  # setting: leak_page_after_hours

      # Evidence that cannot wait. The forecast takes the mean of 12 hours, because a change of load
      # can be steep for a few. Once it has paged, a leak pages for as long as it goes on.
      - record: daemon:rusage_leak:urgent
        expr: |
          daemon:rusage_leak:evidence and (
            daemon:rusage_leak_seconds:lasting
            or daemon:rusage_memory_left_bytes:room
              / avg_over_time(daemon:rusage_unexplained_bytes:rise30m[12h]) * 3600 / 2
              < 86400 * 3  # setting: leak_page_days_left
            or last_over_time(daemon:rusage_leak:urgent[8h])
          )

      # Both alerts keep firing for eight hours after the last evidence. That outlasts a restart
      # with its warm-up, or a pause between bursts, and still resolves within half a day of a fix.
      - alert: RusageDaemonMemoryLeakSuspected
        expr: |
          daemon:rusage_heap_lost_bytes_per_hour:rising
          or last_over_time(daemon:rusage_growth_bytes_per_second:rate[8h]) * 3600
            and last_over_time(daemon:rusage_leak:evidence[8h])
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} may be leaking memory"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ if printf "daemon:rusage_heap_lost_bytes_per_hour:rising%s" $it | query -}}
            {{ $labels.daemon }} loses {{ $value | humanize1024 }}B an hour in heap blocks that
            nothing points to.
            {{- range printf "sort_desc(daemon:rusage_heap_lost_blocks:largest%s)" $it | query }}
            Lost: {{ . | value | printf "%.0f" }} blocks of {{ . | label "size" }} bytes
            {{- with . | label "type" }}, of type {{ . }}{{ end }}.{{ end }}
            {{- else -}}
            {{ $labels.daemon }} grows by {{ $value | humanize1024 }}B an hour more than its job
            count explains
            {{- with printf "round(last_over_time(daemon:rusage_leak_onset_seconds:first%s[8h]), 60)" $it | query }},
            since about {{ . | first | value | humanizeTimestamp }}{{ end }}.
            A leak does that, and so can a change of load.
            {{- end }}
            {{- with printf "round(daemon:rusage_memory_left_seconds:estimate%s)" $it | query }}
            Unless it is restarted, its memory runs out in {{ . | first | value | humanizeDuration }}.
            {{- else }} The time left is unknown.{{ end }}
            {{- with printf "resets((-rusage_daemon_start_time_seconds%s)[1d:1m]) > 0" $it | query }}
            Restarts in the last day, which hide the growth: {{ . | first | value }}.
            {{- else }} It has not restarted in the last day.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      - alert: RusageDaemonMemoryLeak
        expr: |
          daemon:rusage_heap_lost_bytes_per_hour:fast
          or last_over_time(daemon:rusage_growth_bytes_per_second:rate[8h]) * 3600
            and last_over_time(daemon:rusage_leak:urgent[8h])
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} is probably leaking memory"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ if printf "daemon:rusage_heap_lost_bytes_per_hour:fast%s" $it | query -}}
            {{ $labels.daemon }} loses {{ $value | humanize1024 }}B an hour in heap blocks that
            nothing points to.
            {{- range printf "sort_desc(daemon:rusage_heap_lost_blocks:largest%s)" $it | query }}
            Lost: {{ . | value | printf "%.0f" }} blocks of {{ . | label "size" }} bytes
            {{- with . | label "type" }}, of type {{ . }}{{ end }}.{{ end }}
            {{- else -}}
            {{ $labels.daemon }} grows by {{ $value | humanize1024 }}B an hour more than its job
            count explains
            {{- with printf "round(last_over_time(daemon:rusage_leak_onset_seconds:first%s[8h]), 60)" $it | query }},
            since about {{ . | first | value | humanizeTimestamp }}{{ end }}.
            {{- with printf "round(last_over_time(daemon:rusage_leak_seconds:lasting%s[8h]))" $it | query }}
            This pages because it has gone on for {{ . | first | value | humanizeDuration }}.
            {{- else }} This pages because that rate leaves little time.{{ end }}
            {{- end }}
            {{- with printf "round(daemon:rusage_memory_left_seconds:estimate%s)" $it | query }}
            Unless it is restarted, its memory runs out in {{ . | first | value | humanizeDuration }}.
            {{- else }} The time left is unknown.{{ end }}
            {{- with printf "resets((-rusage_daemon_start_time_seconds%s)[1d:1m]) > 0" $it | query }}
            Restarts in the last day, which hide the growth: {{ . | first | value }}.
            {{- else }} It has not restarted in the last day.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # A forecast alone would page for every burst of jobs. So most of the memory must already be
      # used, or growth that jobs do not explain must be about to use it up within four hours.
      - record: daemon:rusage_memory_left_seconds:short
        expr: |
          round(daemon:rusage_memory_left_seconds:estimate) < 3600 * 6  # setting: exhaustion_hours
          and (
            daemon:rusage_held_bytes:sum
              / (daemon:rusage_held_bytes:sum + daemon:rusage_memory_left_bytes:room)
              > 0.75  # setting: exhaustion_share
            or daemon:rusage_memory_left_bytes:room
              < daemon:rusage_held_bytes_per_second:pace * 4 * 3600
              < daemon:rusage_unexplained_bytes:rise30m * 8
          )
          and daemon:rusage_held_bytes:high - min_over_time(daemon:rusage_held_bytes:floor[12h])
            > 2^20 * 16  # setting: leak_least_mib

      # It looks back three minutes, so that a missed scrape does not resolve it and then page
      # again.
      - alert: RusageDaemonMemoryExhaustion
        expr: last_over_time(daemon:rusage_memory_left_seconds:short[3m])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} will soon run out of memory"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} runs out of memory in {{ $value | humanizeDuration }}.
            {{- with printf "daemon:rusage_held_bytes:sum%s" $it | query }}
            It uses {{ . | first | value | humanize1024 }}B{{ end }}
            {{- with printf "daemon:rusage_held_bytes:sum%s + daemon:rusage_memory_left_bytes:room" $it | query }}
            of {{ . | first | value | humanize1024 }}B{{ end }}
            {{- with printf "3600 * (daemon:rusage_held_bytes_per_second:pace%s > daemon:rusage_growth_bytes_per_second:rate or daemon:rusage_growth_bytes_per_second:rate%s or daemon:rusage_held_bytes_per_second:pace%s)" $it $it $it | query }}
            and grows by {{ . | first | value | humanize1024 }}B an hour{{ end }}
            {{- with printf "round(last_over_time(daemon:rusage_leak_onset_seconds:first%s[8h]), 60)" $it | query }},
            since about {{ . | first | value | humanizeTimestamp }}{{ end }}.
            {{- with printf "resets((-rusage_daemon_start_time_seconds%s)[1d:1m])" $it | query }}
            Restarts in the last day: {{ . | first | value }}.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

  # This group reads a week of data, so it runs less often. The interval must stay below the five
  # minutes after which Prometheus treats a sample as stale.
  - name: rusage-daemon-memory-slow
    interval: 4m
    rules:
      # A week's growth, without its largest day, that is still going on and that restarts have not
      # undone. In the first week of a life the weekly cycle sets new highs, so then it must grow on
      # six days in a row. It is suppressed for a leak that has already paged.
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
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} is probably leaking memory slowly"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} has been growing for several days. In the last day it grew by
            {{ $value | humanize1024 }}B more than its job count explains.
            {{- with printf "round(daemon:rusage_memory_left_bytes:room%s / daemon:rusage_unexplained_bytes:rise1d)" $it | query }}
            At that rate its memory runs out in {{ . | first | value }} days.{{ end }}
            {{- with printf "resets((-rusage_daemon_start_time_seconds%s)[1d:1m])" $it | query }}
            Restarts in the last day: {{ . | first | value }}.{{ end }}
          runbook_url: runbooks/daemon-memory-leak.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

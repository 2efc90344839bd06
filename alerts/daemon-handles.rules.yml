# Alerts on a daemon that leaks file descriptors or threads. Load daemon-memory.rules.yml too: it
# defines a daemon's "life", from one start to the next, and these rules use that.
groups:
  - name: rusage-daemon-handles
    interval: 1m
    rules:
      # The lowest count in 30 minutes. A burst of requests takes hundreds of descriptors and
      # threads, but releases them within minutes.
      - record: daemon:rusage_handles:floor
        expr: |
          label_replace(
            min_over_time(rusage_daemon_open_fds[30m]) and rusage_daemon_open_fds,
            "kind", "descriptors", "", ""
          )
          or label_replace(
            min_over_time(rusage_daemon_threads[30m]) and rusage_daemon_threads,
            "kind", "threads", "", ""
          )

      # The highest count in this life. Only new highs count as growth, so a daily cycle shows none
      # after its first day.
      - record: daemon:rusage_handles:high
        expr: |
          last_over_time(daemon:rusage_handles:high[1d]) > daemon:rusage_handles:floor
            and ignoring (kind) daemon:rusage_life_seconds:age > 0
          or daemon:rusage_handles:floor

      # The first hour is skipped, because the daemon is still opening connections and filling
      # pools.
      - record: daemon:rusage_handles:rise1h
        expr: |
          daemon:rusage_handles:high - daemon:rusage_handles:high offset 1h
          and ignoring (kind) daemon:rusage_life_seconds:age > 1.5 * 3600

      # A schedd holds descriptors for each running job, so growth in proportion to the running jobs
      # is expected. Adding 100 keeps one more job on an idle cluster from explaining a doubling. On
      # a schedd's own host, only its total number of jobs is known.
      - record: scheduler:rusage_running_jobs:ratio4h
        expr: |
          sum without (state) (
            (100 + max_over_time(rusage_scheduler_jobs{state="running"}[1h]))
              / (100 + min_over_time(rusage_scheduler_jobs{state="running"}[4h]))
          )
          or max without (schedd) (
            (100 + max_over_time(rusage_scheduler_local_jobs[1h]))
              / (100 + min_over_time(rusage_scheduler_local_jobs[4h]))
          )

      # Fast growth: more than a tenth and more than 20 in three hours, with a new high in each of
      # them. A single step up does not qualify.
      - record: daemon:rusage_handles:fast_rise3h
        expr: |
          (daemon:rusage_handles:high - daemon:rusage_handles:high offset 3h)
            > 20  # setting: handles_least_growth
            > 0.1 * daemon:rusage_handles:high
          and min_over_time(daemon:rusage_handles:rise1h[2h]) > 0
          and daemon:rusage_handles:rise1h offset 2h
          unless daemon:rusage_handles:high / daemon:rusage_handles:high offset 3h
            <= ignoring (daemon, kind) group_left () scheduler:rusage_running_jobs:ratio4h

      # Slow growth: a few an hour also reach the limit in the end. It must rise in most hours of a
      # day, which a daily cycle does not.
      - record: daemon:rusage_handles:slow_rise1d
        expr: |
          (daemon:rusage_handles:high - daemon:rusage_handles:high offset 1d)
            > 20  # setting: handles_least_growth
            > 0.05 * daemon:rusage_handles:high
          and avg_over_time((daemon:rusage_handles:rise1h > bool 0)[1d:1h]) > 0.75
          and daemon:rusage_handles:rise1h > 0
          and ignoring (kind) daemon:rusage_life_seconds:age > 86400

      # Growth per hour, from the fast test or else the slow one.
      - record: daemon:rusage_handles:leaked1h
        expr: daemon:rusage_handles:fast_rise3h / 3 or daemon:rusage_handles:slow_rise1d / 24

      # Both alerts keep firing for eight hours, so that scheduled restarts do not resolve them.
      - alert: RusageDaemonDescriptorsGrowing
        expr: |
          max without (kind) (last_over_time(daemon:rusage_handles:leaked1h{kind="descriptors"}[8h]))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps opening file descriptors"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} has been gaining {{ $value | humanize }} file descriptors an hour.
            {{- with printf "rusage_daemon_open_fds%s" $it | query }}
            It has {{ . | first | value | printf "%.0f" }} open.{{ end }}
            {{- with printf "rusage_daemon_max_fds%s" $it | query }}
            At {{ . | first | value | printf "%.0f" }} it can accept no more connections.{{ end }}
          runbook_url: runbooks/daemon-handles.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      - alert: RusageDaemonThreadsGrowing
        expr: |
          max without (kind) (last_over_time(daemon:rusage_handles:leaked1h{kind="threads"}[8h]))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps starting threads"
          description: >-
            {{ $it := printf "{cluster=%q,instance=%q,daemon=%q}" (or $labels.cluster "") $labels.instance $labels.daemon -}}
            {{ $labels.daemon }} has been gaining {{ $value | humanize }} threads an hour.
            {{- with printf "rusage_daemon_threads%s" $it | query }}
            It has {{ . | first | value | printf "%.0f" }}.{{ end }}
          runbook_url: runbooks/daemon-handles.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

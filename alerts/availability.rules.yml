# Alerts on scheduler daemons that are down or keep restarting.
groups:
  - name: rusage-availability
    rules:
      # An exporter that restarts forgets which daemons it had discovered. Such a daemon is missed
      # for a day, unless the exporter has since said that it is off on purpose. A numbered one
      # may only have been a second process that has since taken the first one's label.
      # slurmrestd is never missed unless --daemon names it.
      - record: daemon:rusage_forgotten:up
        expr: |
          0 * (max_over_time(rusage_daemon_up{daemon!~".+:[0-9]+|slurmrestd"}[1d]) == 1)
          and on (cluster, job, instance) last_over_time(rusage_exporter_named_daemons[3m]) == 0
          unless last_over_time(rusage_daemon_up[3m])

      # A standby is in order only while the pool has a negotiator somewhere. A schedd that runs
      # nowhere fails the listing of jobs.
      - record: daemon:rusage_unreplaced:up
        expr: |
          0 * max without (cause) (
            last_over_time(rusage_daemon_off{daemon="condor_negotiator", cause="standby"}[3m])
          )
          unless on (cluster) last_over_time(rusage_daemon_up{daemon="condor_negotiator"}[3m]) == 1
          unless on (cluster) last_over_time(rusage_scheduler_negotiators[3m]) > 0

      # It looks back three minutes, so that a missed scrape does not resolve it and then page
      # again.
      - alert: RusageDaemonDown
        expr: |
          (last_over_time(rusage_daemon_up[3m]) == 0 or daemon:rusage_forgotten:up)
            unless ignoring (cause) last_over_time(rusage_daemon_off[3m])
          or daemon:rusage_unreplaced:up
        for: 5m  # setting: daemon_down_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} is down"
          description: >-
            No {{ $labels.daemon }} process runs on the host of {{ $labels.instance }}.
            {{- range printf "last_over_time(rusage_daemon_anon_bytes{cluster=%q, instance=%q, daemon=%q}[1d])" (or $labels.cluster "") $labels.instance $labels.daemon | query }}
            When last seen, it was using {{ .Value | humanize1024 }}B of memory.{{ end }}
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # For a negotiator on a host that no exporter watches. A collector that has restarted hears
      # from it within five minutes.
      - alert: RusageNoNegotiator
        expr: |
          max by (cluster, scheduler) (last_over_time(rusage_scheduler_negotiators[3m])) == 0
          unless on (cluster) ALERTS{
            alertname=~"RusageDaemonDown|RusageDaemonRestarting", alertstate="firing",
            daemon=~"condor_(negotiator|collector|master)(:.+)?"
          }
        for: 10m  # setting: no_negotiator_for
        labels:
          severity: critical
        annotations:
          summary: The HTCondor pool has no negotiator
          description: The collector knows no condor_negotiator, so no waiting job is given a machine.
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

      # The start time, which a reconfigure leaves as it was. That looks back a day, because an
      # exporter that restarts cannot tell how the running process came about.
      - record: daemon:rusage_launch_time_seconds:last
        expr: |
          last_over_time(daemon:rusage_launch_time_seconds:last[1h])
            and last_over_time(rusage_daemon_start_time_seconds[3m])
              == last_over_time(rusage_daemon_reconfigure_time_seconds[1d])
          or last_over_time(rusage_daemon_start_time_seconds[3m])

      # One restart by cron, or two for an upgrade, stays below the threshold. slurmrestd may be
      # started for each connection, so it counts only where --daemon names it.
      - alert: RusageDaemonRestarting
        expr: |
          changes(daemon:rusage_launch_time_seconds:last[1h]) >= 3  # setting: restarts_per_hour
          unless (
            last_over_time(daemon:rusage_launch_time_seconds:last{daemon=~"slurmrestd(:.+)?"}[1h])
            unless on (cluster, job, instance) min_over_time(rusage_exporter_named_daemons[1h]) > 0
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps restarting"
          description: >-
            {{ $labels.daemon }} has restarted {{ $value }} times in the last hour.
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

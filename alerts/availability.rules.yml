# Alerts on scheduler daemons that are down or keep restarting.
groups:
  - name: rusage-availability
    rules:
      # It looks back three minutes, so that a missed scrape does not resolve it and then page
      # again.
      - alert: RusageDaemonDown
        expr: last_over_time(rusage_daemon_up[3m]) == 0
        for: 5m  # setting: daemon_down_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} is down"
          description: >-
            No {{ $labels.daemon }} process runs on the host of {{ $labels.instance }}.
            {{- range printf "last_over_time(rusage_daemon_anon_bytes{cluster=%q, instance=%q, daemon=%q}[1d])" $labels.cluster $labels.instance $labels.daemon | query }}
            When last seen, it was using {{ .Value | humanize1024 }}B of memory.{{ end }}
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # One restart by cron, or two for an upgrade, stays below the threshold.
      - alert: RusageDaemonRestarting
        expr: |
          changes(rusage_daemon_start_time_seconds[1h]) >= 3  # setting: restarts_per_hour
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps restarting"
          description: >-
            {{ $labels.daemon }} has restarted {{ $value }} times in the last hour.
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

# Scheduler daemons that do not stay up.
groups:
  - name: rusage-availability
    rules:
      # Looking back keeps a missed scrape from ending the alert, only for it to page again.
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
            When last seen it held {{ .Value | humanize1024 }}B.{{ end }}
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

      # A restart by cron, or two for an upgrade, stays below this.
      - alert: RusageDaemonRestarting
        expr: |
          changes(rusage_daemon_start_time_seconds[1h]) >= 3  # setting: restarts_per_hour
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps restarting"
          description: "{{ $labels.daemon }} has started anew {{ $value }} times in the last hour."
          runbook_url: runbooks/daemon-down.md
          dashboard_url: /d/rusage-controller?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}&var-daemon={{ $labels.daemon | urlquery }}

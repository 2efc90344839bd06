# One ticket for a leak in the compute nodes' own daemons, however many nodes have it.
# docs/leaks.md has the method and its limits.
#
# These rules run for every node, so they are few and run seldom. One node in a thousand is enough
# for a ticket, so they ask for more evidence than those about the controller's daemons.
groups:
  # The interval must stay below the five minutes after which Prometheus treats a sample as stale.
  - name: rusage-node-daemons
    interval: 4m
    rules:
      # Anonymous memory plus swap, at its lowest in half an hour, which removes spikes.
      - record: node_daemon:rusage_held_bytes:floor
        expr: |
          min_over_time(
            (
              rusage_node_daemon_anon_bytes + rusage_node_daemon_swap_bytes
              or rusage_node_daemon_anon_bytes
            )[30m:5m]
          )
          and rusage_node_daemon_anon_bytes

      # The highest floor since the daemon's first hour, which is warm-up.
      - record: node_daemon:rusage_held_bytes:high
        expr: |
          last_over_time(node_daemon:rusage_held_bytes:high[2h]) > node_daemon:rusage_held_bytes:floor
            unless abs(time() - rusage_node_daemon_start_time_seconds) < 3600
          or node_daemon:rusage_held_bytes:floor

      # Only new highs count as growth. The rules below take these hours from any number of lives,
      # so restarts do not hide a leak.
      - record: node_daemon:rusage_held_bytes:rise1h
        expr: |
          node_daemon:rusage_held_bytes:high - node_daemon:rusage_held_bytes:high offset 1h >= 0
          unless abs(time() - rusage_node_daemon_start_time_seconds) < 2 * 3600

      - record: node_daemon:rusage_held_bytes:rise1d
        expr: sum_over_time(node_daemon:rusage_held_bytes:rise1h[1d:1h])

      # Growth per hour that is fast for some hours, or slower for most of a day. It is the rate of
      # three hours in four, and must be near the mean. Steps, a daily cycle and a warm-up that
      # levels off all fail that.
      - record: node_daemon:rusage_held_bytes:steady_rise1h
        expr: |
          quantile_over_time(0.25, node_daemon:rusage_held_bytes:rise1h[6h:30m])
            > 2^20 * 32  # setting: node_leak_fast_mib_per_hour
            > 2 / 3 * avg_over_time(node_daemon:rusage_held_bytes:rise1h[6h:30m])
          and count_over_time(node_daemon:rusage_held_bytes:rise1h[6h:30m]) >= 7
          or quantile_over_time(0.25, node_daemon:rusage_held_bytes:rise1h[1d:1h])
            > 2^20 * 1  # setting: node_leak_mib_per_hour
            > 2 / 3 * avg_over_time(node_daemon:rusage_held_bytes:rise1h[1d:1h])
          and count_over_time(node_daemon:rusage_held_bytes:rise1h[1d:1h]) >= 15

      # Growth per hour that comes in bursts, or with the day's load, on three days in a row. A
      # healthy daemon can do that by chance, so it must also be large, and not be slowing down.
      - record: node_daemon:rusage_held_bytes:uneven_rise1h
        expr: |
          node_daemon:rusage_held_bytes:rise1d / 24
            > max_over_time(node_daemon:rusage_held_bytes:rise1d[60h:6h]) / 24 / 2
          and min_over_time(node_daemon:rusage_held_bytes:rise1d[60h:6h]) > 2^20 * 12
          and node_daemon:rusage_held_bytes:rise1d offset 60h
          and node_daemon:rusage_held_bytes:high
            > 2.5 * 2^20 * 100  # setting: node_leak_least_mib

      # From heap scans, where a node has them. A restart makes the difference negative. A block
      # can seem lost in one scan, so it must be in all those of 20 minutes.
      - record: node_daemon:rusage_heap_lost_bytes:rise1h
        expr: |
          min_over_time(rusage_node_daemon_heap_lost_bytes[20m])
            - min_over_time(rusage_node_daemon_heap_lost_bytes[20m] offset 1h) >= 0

      # Bytes lost per hour. A day's largest hour is left out, so that a single loss is no leak.
      - record: node_daemon:rusage_heap_lost_bytes:steady_rise1h
        expr: |
          avg_over_time(node_daemon:rusage_heap_lost_bytes:rise1h[3h]) > 2^10
          and sum_over_time(node_daemon:rusage_heap_lost_bytes:rise1h[1d:1h])
            - max_over_time(node_daemon:rusage_heap_lost_bytes:rise1h[1d:1h])
            > 2^20 * 1  # setting: leak_lost_least_mib

      # Growth matters only in a daemon that has become large. Lost bytes are a leak at any size.
      - record: node_daemon:rusage_leaked_bytes:rise1h
        expr: |
          node_daemon:rusage_held_bytes:steady_rise1h
            and node_daemon:rusage_held_bytes:high > 2^20 * 100  # setting: node_leak_least_mib
          or node_daemon:rusage_held_bytes:uneven_rise1h
          or node_daemon:rusage_heap_lost_bytes:steady_rise1h

      # The worst on each node, where `slurmd:2` counts as `slurmd`. The label `process` keeps the
      # two apart until then.
      - record: instance:rusage_daemon_leaked_bytes:rise1h
        expr: |
          max by (cluster, scheduler, daemon, instance, node) (
            label_replace(
              label_replace(node_daemon:rusage_leaked_bytes:rise1h, "process", "$1", "daemon", "(.*)"),
              "daemon", "$1", "daemon", "([^:]+):.*"
            )
          )

      # A node counts for 12 hours after its last evidence, which outlasts a restart and its warm-up.
      - alert: RusageNodeDaemonMemoryLeak
        expr: |
          count by (cluster, scheduler, daemon) (
            last_over_time(instance:rusage_daemon_leaked_bytes:rise1h[12h])
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.daemon }} is probably leaking memory on {{ $value }}
            node{{ if gt $value 1.0 }}s{{ end }}
          description: >-
            {{ $it := printf "{cluster=%q,daemon=%q}" (or $labels.cluster "") $labels.daemon -}}
            {{ $processes := print $labels.daemon "(:.+)?" -}}
            {{ with printf "topk(1, last_over_time(instance:rusage_daemon_leaked_bytes:rise1h%s[12h]))" $it | query -}}
            It is worst on {{ or (. | first | label "node") (. | first | label "instance") }}, at
            {{ . | first | value | humanize1024 }}B an hour.{{ end }}
            {{- with printf "count(count by (instance) (last_over_time(node_daemon:rusage_heap_lost_bytes:steady_rise1h{cluster=%q,daemon=~%q}[12h])))" (or $labels.cluster "") $processes | query }}
            Heap scans find lost memory on {{ . | first | value }} of them.
            {{- else }} No heap scan confirms it.{{ end }}
          runbook_url: runbooks/node-daemon-leak.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

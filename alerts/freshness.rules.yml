# Data that has stopped coming.
groups:
  - name: rusage-freshness
    rules:
      # An exporter that is down cannot say what it is. Its scrape job's name does, or else
      # what it said when it was last up.
      - record: instance:rusage_controller:up
        expr: |
          up{job=~"rusage.*controller.*"}
          or up and on (job, instance, cluster)
            last_over_time(rusage_exporter_build_info{command="controller"}[1d])

      - record: instance:rusage_node:up
        expr: |
          (
            up{job=~"rusage.*"}
            or up and on (job, instance, cluster)
              last_over_time(rusage_exporter_build_info{command="node"}[1d])
          )
          unless instance:rusage_controller:up

      # Failing, or stuck with no result either way. Asking whether the timestamp moves, and
      # not how old it is, keeps a wrong clock out of it. condor_who is run only when a job needs
      # it, so its last result says little about the present.
      - record: source:rusage_source_stale:bool
        expr: |
          rusage_source_up{source!="condor_who"} == bool 0 > 0
          or (
            changes(rusage_source_last_success_timestamp_seconds{source!="condor_who"}[10m])
              == bool 0 > 0
            and rusage_source_last_success_timestamp_seconds
            and rusage_source_last_success_timestamp_seconds offset 10m
          )

      - alert: RusageControllerExporterDown
        expr: instance:rusage_controller:up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The controller exporter on {{ $labels.instance }} is down
          description: >-
            Prometheus cannot scrape {{ $labels.instance }}. There are no job totals, and a leak
            in the scheduler's daemons would go unseen.
          runbook_url: runbooks/exporter-down.md

      - alert: RusageNodeExporterDown
        expr: instance:rusage_node:up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The node exporter on {{ $labels.instance }} is down
          description: Prometheus cannot scrape {{ $labels.instance }}, so its jobs are not measured.
          runbook_url: runbooks/exporter-down.md

      - alert: RusageControllerSourceStale
        expr: |
          source:rusage_source_stale:bool{source!~"cgroup|procfs"}
          or source:rusage_source_stale:bool
            and on (job, instance, cluster) instance:rusage_controller:up
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The controller exporter has no fresh data from {{ $labels.source }}
          description: >-
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}. The reason is in its
            log and in rusage_source_errors_total.
          runbook_url: runbooks/source-stale.md

      - alert: RusageNodeSourceStale
        expr: |
          source:rusage_source_stale:bool{source=~"cgroup|procfs"}
          unless on (job, instance, cluster) instance:rusage_controller:up
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The node exporter on {{ $labels.instance }} cannot read {{ $labels.source }}
          description: >-
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}. The reason is in its
            log and in rusage_source_errors_total.
          runbook_url: runbooks/source-stale.md

      # A tenth of the nodes, and more than one, have a cause in common.
      - alert: RusageClusterNodesStale
        expr: |
          count by (cluster) (
            instance:rusage_node:up == 0
            or instance:rusage_node:up
              and on (job, instance, cluster) source:rusage_source_stale:bool{source=~"cgroup|procfs"}
          ) > 1 >= 0.1 * count by (cluster) (instance:rusage_node:up)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes give no fresh data"
          description: >-
            {{ $value }} node exporters, a tenth or more of all, are down or cannot read their
            cgroups or /proc.
          runbook_url: runbooks/exporter-down.md

      # Prometheus may reach nodes that the controller exporter does not, and one node that
      # answers is enough to keep its source up.
      - alert: RusageNodeReportsStale
        expr: |
          sum without (state) (rusage_cluster_nodes{state="silent"}) > 1
            >= 0.1 * sum without (state) (rusage_cluster_nodes)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The controller exporter gets no report from {{ $value }} nodes
          description: >-
            {{ $value }} nodes, a tenth or more of those that {{ $labels.instance }} polls, do not
            answer it. Their jobs' totals fall short or are absent.
          runbook_url: runbooks/totals-always-zero.md

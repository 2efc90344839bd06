# Data that has stopped coming.
#
# A clause `unless ALERTS{...}` makes an alert stand aside while its cause fires. Its `for` then
# starts again when the cause ends, so what recovers a little later does not page on its way back.
# A cause must have a shorter `for` than its effects.
#
# Looking back three minutes keeps a missed scrape from ending an alert, only for it to be sent again.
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

      - record: cluster:rusage_exporters:up
        expr: sum by (cluster) (instance:rusage_controller:up or instance:rusage_node:up)

      - record: instance:rusage_controller:standby
        expr: max by (cluster, job, instance) (rusage_controller_active) == 0

      # While the scheduler or its exporter is down, its last word stands. Otherwise every node
      # that is off on purpose would seem to fail along with it.
      - record: node:rusage_scheduler_node_up:last
        expr: |
          max by (cluster, scheduler, node) (rusage_scheduler_node_up)
          or last_over_time(node:rusage_scheduler_node_up:last[1h])
            unless on (cluster, scheduler) rusage_scheduler_node_up

      - record: node:rusage_scheduler_node:off
        expr: max by (cluster, node) (node:rusage_scheduler_node_up:last) == 0

      - record: instance:rusage_node_in_service:up
        expr: instance:rusage_node:up unless on (cluster, node) node:rusage_scheduler_node:off

      # Failing, or stuck with no result either way. Asking whether the timestamp moves, and
      # not how old it is, keeps a wrong clock out of it. condor_who is run only when a job needs
      # it, so its last result says little about the present. A backup reads only its daemons, and
      # asks who is in charge.
      - record: source:rusage_source_stale:bool
        expr: |
          (
            last_over_time(rusage_source_up{source!="condor_who"}[3m]) == bool 0 > 0
            or (
              changes(rusage_source_last_success_timestamp_seconds{source!="condor_who"}[10m])
                == bool 0 > 0
              and last_over_time(rusage_source_last_success_timestamp_seconds[3m])
              and last_over_time(rusage_source_last_success_timestamp_seconds[3m] offset 10m)
            )
          )
          unless (
            rusage_source_up{source!~"procfs|scontrol_ping|slurmrestd_ping"}
            and on (job, instance, cluster) instance:rusage_controller:standby
          )

      # Nothing is scraped; or a cluster's targets have gone; or none of them answers.
      - alert: RusageNoData
        expr: |
          absent(
            cluster:rusage_exporters:up or rusage_source_up or rusage_daemon_up or rusage_node_jobs
          )
          unless on () last_over_time(cluster:rusage_exporters:up{cluster!=""}[1d])
          or last_over_time(cluster:rusage_exporters:up{cluster!=""}[1d]) * 0
            unless cluster:rusage_exporters:up
          or cluster:rusage_exporters:up == 0
            and on (cluster) instance:rusage_controller:up
            and on (cluster) instance:rusage_node_in_service:up
        for: 3m  # setting: no_data_for
        labels:
          severity: critical
        annotations:
          summary: No rusage exporter{{ with $labels.cluster }} of {{ . }}{{ end }} gives any data
          description: >-
            Prometheus has no exporter among its targets, or reaches none of them. No job is
            measured, and no other alert can fire.
          runbook_url: runbooks/no-data.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}

      - alert: RusageControllerExporterDown
        expr: |
          instance:rusage_controller:up == 0
          unless on (cluster) ALERTS{alertname="RusageNoData", alertstate="firing"}
        for: 5m  # setting: controller_down_for
        labels:
          severity: critical
        annotations:
          summary: The controller exporter on {{ $labels.instance }} is down
          description: >-
            Prometheus cannot scrape {{ $labels.instance }}. There are no job totals, and a leak
            in the scheduler's daemons would go unseen.
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}

      # A share of the nodes, and more than one, have a cause in common.
      - alert: RusageClusterNodesStale
        expr: |
          count by (cluster) (
            instance:rusage_node_in_service:up == 0
            or instance:rusage_node_in_service:up
              and on (job, instance, cluster) source:rusage_source_stale:bool{source=~"cgroup|procfs"}
          ) > 1
            >= count by (cluster) (instance:rusage_node_in_service:up) * 0.1  # setting: node_share
          unless on (cluster) ALERTS{alertname="RusageNoData", alertstate="firing"}
        for: 7m  # setting: nodes_stale_for
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes give no fresh data"
          description: >-
            Of {{ range printf "count(instance:rusage_node_in_service:up{cluster=%q})" $labels.cluster | query }}{{ .Value }}{{ end }}
            nodes in service, {{ $value }} have an exporter that is down or cannot read its cgroups
            or /proc. Their jobs are not measured.
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}

      - alert: RusageNodeExporterDown
        expr: |
          instance:rusage_node_in_service:up == 0
          unless on (cluster)
            ALERTS{alertname=~"RusageNoData|RusageClusterNodesStale", alertstate="firing"}
        for: 10m  # setting: node_stale_for
        labels:
          severity: warning
        annotations:
          summary: The node exporter on {{ $labels.instance }} is down
          description: >-
            Prometheus cannot scrape {{ $labels.instance }}, so its jobs are not measured.
            {{- range printf "sum(last_over_time(rusage_node_jobs{cluster=%q, instance=%q}[1d]))" $labels.cluster $labels.instance | query }}
            Jobs when last seen: {{ .Value }}.{{ end }}
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}

      - alert: RusageNodeSourceStale
        expr: |
          source:rusage_source_stale:bool{source=~"cgroup|procfs"}
          unless on (job, instance, cluster) instance:rusage_controller:up
          unless on (cluster, node) node:rusage_scheduler_node:off
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
        for: 10m  # setting: node_stale_for
        labels:
          severity: warning
        annotations:
          summary: The node exporter on {{ $labels.instance }} cannot read {{ $labels.source }}
          description: >-
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}. The reason is in its
            log and in rusage_source_errors_total.
          runbook_url: runbooks/source-stale.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-instance={{ $labels.instance | urlquery }}

      # A hung scheduler fails all its commands, and each at its own next turn. The listing of jobs
      # speaks for them: the others wait three minutes longer, and then stand aside.
      - record: source:rusage_controller_stale:bool
        expr: |
          source:rusage_source_stale:bool{source=~"squeue|condor_q|slurmrestd_jobs|state"}
          or source:rusage_source_stale:bool{source="procfs"}
            and on (job, instance, cluster) instance:rusage_controller:up
          or source:rusage_source_stale:bool{source!~"cgroup|procfs"}
            and source:rusage_source_stale:bool offset 3m
            unless on (job, instance, cluster) instance:rusage_node:up
            unless on (cluster) ALERTS{
              alertname="RusageControllerSourceStale", alertstate="firing",
              source=~"squeue|condor_q|slurmrestd_jobs"
            }

      - alert: RusageControllerSourceStale
        expr: |
          source:rusage_controller_stale:bool
          unless (
            source:rusage_controller_stale:bool{source!~"procfs|state"} and on (cluster) ALERTS{
              alertname=~"RusageDaemonDown|RusageDaemonRestarting", alertstate="firing",
              daemon!~"(slurmdbd|condor_negotiator|condor_startd)(:.+)?"
            }
            or source:rusage_controller_stale:bool{source=~"sacct|slurmrestd_accounting"}
              and on (cluster) ALERTS{
                alertname=~"RusageDaemonDown|RusageDaemonRestarting", alertstate="firing",
                daemon="slurmdbd"
              }
            or source:rusage_controller_stale:bool{source="nodes"} and on (cluster) (
              ALERTS{alertname=~"RusageClusterNodesStale|RusageNodeReportsStale", alertstate="firing"}
              or cluster:rusage_totalled_nodes:count
              or max by (cluster) (node:rusage_scheduler_node_up:last) == 0
            )
          )
        for: 10m  # setting: source_stale_for
        labels:
          severity: critical
        annotations:
          summary: The controller exporter has no fresh data from {{ $labels.source }}
          description: >-
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}
            {{- range printf "time() - last_over_time(rusage_source_last_success_timestamp_seconds{cluster=%q, instance=%q, source=%q}[3m])" $labels.cluster $labels.instance $labels.source | query }},
            which last worked {{ .Value | humanizeDuration }} ago{{ end }}.
            {{- range $i, $other := printf "source:rusage_source_stale:bool{cluster=%q, instance=%q, source!=%q}" $labels.cluster $labels.instance $labels.source | query | sortByLabel "source" }}{{ if $i }},{{ else }}
            Also stale:{{ end }} {{ $other.Labels.source }}{{ else }} No other source is stale{{ end }}.
          runbook_url: runbooks/source-stale.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}

      - record: state:rusage_polled_nodes:last
        expr: last_over_time(rusage_cluster_nodes[3m])

      # Nodes that are off are polled if --node.target names them or they still have jobs. They are
      # those by which the polled nodes outnumber the ones in service.
      - record: instance:rusage_polled_nodes:off
        expr: |
          clamp_min(
            sum without (state) (state:rusage_polled_nodes:last)
              - on (cluster) group_left ()
              sum by (cluster) (max by (cluster, node) (node:rusage_scheduler_node_up:last))
            and on (cluster) node:rusage_scheduler_node:off,
            0
          )
          or sum without (state) (state:rusage_polled_nodes:last) * 0

      # Prometheus may reach nodes that the controller exporter does not, and one node that
      # answers is enough to keep its source up.
      - alert: RusageNodeReportsStale
        expr: |
          sum without (state) (state:rusage_polled_nodes:last{state="silent"})
            - instance:rusage_polled_nodes:off > 1
            >= (
              sum without (state) (state:rusage_polled_nodes:last) - instance:rusage_polled_nodes:off
            ) * 0.1  # setting: node_share
          unless on (job, instance, cluster) instance:rusage_controller:standby
          unless on (cluster) cluster:rusage_totalled_nodes:count
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
        for: 8m  # setting: reports_stale_for
        labels:
          severity: critical
        annotations:
          summary: The controller exporter gets no report from {{ $value }} nodes
          description: >-
            {{ $value }} nodes in service do not answer {{ $labels.instance }}, which polls
            {{ range printf "sum(state:rusage_polled_nodes:last{cluster=%q, instance=%q})" $labels.cluster $labels.instance | query }}{{ .Value }}{{ end }}.
            Their jobs' totals fall short or are absent.
          runbook_url: runbooks/totals-always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}

      # A job that has only just started may not have met a poll yet.
      - record: scheduler:rusage_job_coverage_ratio:avg
        expr: |
          avg by (cluster, scheduler) (
            max by (cluster, scheduler, schedd, jobid) (
              rusage_cluster_job_coverage_ratio
              and last_over_time(rusage_cluster_job_coverage_ratio[3m] offset 5m)
              unless rusage_cluster_job_end_time_seconds
            )
          )

      - record: cluster:rusage_nodes_down:count
        expr: count by (cluster) (instance:rusage_node_in_service:up == 0)

      # Dead node exporters have tickets of their own. This stands aside where their share of the
      # busy nodes explains half of what is missing, so one of them does not hide a wider loss.
      - alert: RusageCoverageFalling
        expr: |
          last_over_time(scheduler:rusage_job_coverage_ratio:avg[3m]) < 0.9  # setting: coverage
          unless (1 - scheduler:rusage_job_coverage_ratio:avg) / 2 <= on (cluster) group_left () (
            cluster:rusage_nodes_down:count
              / (cluster:rusage_nodes_down:count + sum by (cluster) (rusage_node_jobs > bool 0))
            or cluster:rusage_nodes_down:count
          )
          unless on (cluster) cluster:rusage_totalled_nodes:count
          unless on (cluster) rusage_source_up{source="nodes"} == 0
          unless on (cluster) ALERTS{
            alertname=~"RusageClusterNodesStale|RusageNodeReportsStale|Rusage(Cpu|Memory)TotalsAlwaysZero",
            alertstate="firing"
          }
        for: 20m  # setting: coverage_for
        labels:
          severity: warning
        annotations:
          summary: The totals of {{ $labels.scheduler }} jobs cover {{ $value | humanizePercentage }} of their nodes
          description: >-
            On average, {{ $value | humanizePercentage }} of a running job's nodes report it to the
            controller exporter. The totals fall short, and those jobs have no CPU efficiency.
          runbook_url: runbooks/coverage.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ $labels.cluster | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

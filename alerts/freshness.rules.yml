# Alerts on data that has stopped arriving.
#
# A clause `unless ALERTS{...}` suppresses an alert while the alert for its cause is firing. Its
# `for` starts again when the cause resolves, so something that recovers a little later than its
# cause does not page. For this to work, a cause must have a shorter `for` than its effects.
#
# Rules look back three minutes, so that a missed scrape does not resolve an alert and then send it
# again.
#
# Where `cluster` is an external label, as under Thanos, rules do not see it and Grafana does. So a
# link then chooses all clusters, since an empty choice would match nothing.
groups:
  - name: rusage-freshness
    rules:
      # An exporter that is down cannot report whether it is a controller or a node exporter. That
      # is taken from its scrape job's name, or else from what it reported when it was last up.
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

      # If the controller exporter's own target has a `node` label, Prometheus renames that of its
      # series to `exported_node`.
      - record: node:rusage_scheduler_node_up:max
        expr: |
          max by (cluster, scheduler, node) (
            label_replace(rusage_scheduler_node_up, "node", "$1", "exported_node", "(.+)")
          )

      - record: node:rusage_cluster_node_lost:max
        expr: |
          max by (cluster, node) (
            label_replace(rusage_cluster_node_lost, "node", "$1", "exported_node", "(.+)")
          )

      - record: node:rusage_cluster_node_silent:last
        expr: |
          max by (cluster, job, instance, node) (
            label_replace(
              last_over_time(rusage_cluster_node_silent[3m]), "node", "$1", "exported_node", "(.+)"
            )
          )

      # While the scheduler or its exporter is down, each node's last known state is kept. Otherwise
      # every node that is off on purpose would appear to fail at the same moment.
      - record: node:rusage_scheduler_node_up:last
        expr: |
          node:rusage_scheduler_node_up:max
          or last_over_time(node:rusage_scheduler_node_up:last[1h])
            unless on (cluster, scheduler) (rusage_scheduler_nodes or rusage_scheduler_node_up)

      # When a node was last known to be lost. That outlasts the scheduler's memory of it, and the
      # exporter's, by six hours.
      - record: node:rusage_lost_seconds:timestamp
        expr: |
          timestamp(node:rusage_cluster_node_lost:max == 1)
          or node:rusage_lost_seconds:timestamp > time() - 3600 * 6
            unless on (cluster, node) node:rusage_scheduler_node_up:max
            unless node:rusage_cluster_node_lost:max

      # A node is off on purpose if it is out of service, or has left its scheduler, and is not
      # lost. The third term is for one that left while the exporter was down. The fourth remembers
      # one for as long as it is scraped or polled.
      - record: node:rusage_scheduler_node:off
        expr: |
          (
            max by (cluster, node) (node:rusage_scheduler_node_up:last) == 0
            or node:rusage_cluster_node_lost:max == 0
            or 0 * max by (cluster, node) (last_over_time(node:rusage_scheduler_node_up:last[5m]))
              and on (cluster) rusage_scheduler_nodes
              unless on (cluster, node) node:rusage_scheduler_node_up:last
            or last_over_time(node:rusage_scheduler_node:off[1h])
              and on (cluster, node) (instance:rusage_node:up or node:rusage_cluster_node_silent:last)
              unless on (cluster, node) node:rusage_scheduler_node_up:last
          )
          unless node:rusage_lost_seconds:timestamp

      # A lost node counts as down even once /sd has dropped it.
      - record: instance:rusage_node_in_service:up
        expr: |
          instance:rusage_node:up unless on (cluster, node) node:rusage_scheduler_node:off
          or 0 * last_over_time(instance:rusage_node_in_service:up[1h])
            and on (cluster, node) node:rusage_lost_seconds:timestamp
            unless on (cluster, node) instance:rusage_node:up

      # A source is stale if it fails, or hangs and gives no result. The rule checks that the
      # timestamp of the last success changes, not how old it is, so a wrong clock does not matter.
      #
      # condor_who is left out: it runs only when a job needs it, so its last result may be old. On
      # a backup controller, only the sources that it uses count: its own daemons, and the ping that
      # tells which controller is active.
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

      # Three cases: nothing is scraped at all, a cluster's targets have disappeared, or none of
      # them answers.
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
          summary: Prometheus gets no data from any rusage exporter{{ with $labels.cluster }} of {{ . }}{{ end }}
          description: >-
            Prometheus has no rusage exporter among its targets, or cannot reach any of them. No job
            usage is collected, and no other rusage alert can fire.
          runbook_url: runbooks/no-data.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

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
            Prometheus cannot scrape {{ $labels.instance }}. Job totals are missing, and the
            scheduler's daemons are not being watched for leaks.
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

      # When a share of the nodes fail together, and more than one, they have a common cause.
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
          summary: No fresh data from {{ $value }} nodes
          description: >-
            Of {{ range printf "count(instance:rusage_node_in_service:up{cluster=%q})" (or $labels.cluster "") | query }}{{ .Value }}{{ end }}
            nodes in service, {{ $value }} have an exporter that is down or cannot read its cgroups
            or /proc. Their jobs are not measured.
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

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
            {{- range printf "sum(last_over_time(rusage_node_jobs{cluster=%q, instance=%q}[1d]))" (or $labels.cluster "") $labels.instance | query }}
            Jobs when last seen: {{ .Value }}.{{ end }}
          runbook_url: runbooks/exporter-down.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}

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
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}, so its jobs may not
            be measured. The reason is in the exporter's log and in rusage_source_errors_total.
          runbook_url: runbooks/source-stale.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}

      # Sources that the totals can do without, and that have not worked once in a day although the
      # scheduler lists its jobs. The site has not let the exporter read them, so nothing has
      # stopped. With --node.target, the totals also do without the listing of nodes.
      - record: source:rusage_source_unread:bool
        expr: |
          source:rusage_source_stale:bool and (
            max_over_time(
              rusage_source_up{source=~"sdiag|slurmrestd_diag|condor_statistics"}[1d]
            ) == 0
            or max_over_time(rusage_source_up{source=~"sinfo|slurmrestd_nodes|condor_status"}[1d]) == 0
              and on (cluster, job, instance) max_over_time(rusage_cluster_nodes[1d]) > 0
          )
          and on (cluster)
            max_over_time(rusage_source_up{source=~"squeue|condor_q|slurmrestd_jobs"}[1d]) == 1

      # When the scheduler hangs, all its commands fail, each the next time that it runs. Only the
      # job listing should page for that. So the other commands wait three minutes longer, and are
      # suppressed once the listing's alert fires.
      - record: source:rusage_controller_stale:bool
        expr: |
          source:rusage_source_stale:bool{source=~"squeue|condor_q|slurmrestd_jobs|state"}
          or source:rusage_source_stale:bool{source="procfs"}
            and on (job, instance, cluster) instance:rusage_controller:up
          or source:rusage_source_stale:bool{source!~"cgroup|procfs"}
            and source:rusage_source_stale:bool offset 3m
            unless on (job, instance, cluster) instance:rusage_node:up
            unless source:rusage_source_unread:bool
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
              daemon!~"(slurmdbd|slurmrestd|condor_negotiator|condor_startd)(:.+)?"
            }
            or source:rusage_controller_stale:bool{source=~"slurmrestd_.+"} and on (cluster) ALERTS{
              alertname=~"RusageDaemonDown|RusageDaemonRestarting", alertstate="firing",
              daemon=~"slurmrestd(:.+)?"
            }
            or source:rusage_controller_stale:bool{source=~"sacct|slurmrestd_accounting"}
              and on (cluster) ALERTS{
                alertname=~"RusageDaemonDown|RusageDaemonRestarting", alertstate="firing",
                daemon="slurmdbd"
              }
            or source:rusage_controller_stale:bool{source=~"sacct|slurmrestd_accounting"}
              and on (cluster) ALERTS{alertname="RusageAccountingBacklog", alertstate="firing"}
            or (
              source:rusage_controller_stale:bool{source=~"sinfo|condor_status|slurmrestd_nodes"}
              or source:rusage_controller_stale:bool{source="nodes"}
                unless on (cluster, instance) rusage_cluster_nodes
            ) and on (cluster, instance) last_over_time(rusage_scheduler_restricted{hides="nodes"}[3m])
            or source:rusage_controller_stale:bool{source="nodes"} and on (cluster) (
              ALERTS{alertname=~"RusageClusterNodesStale|RusageNodeReportsStale", alertstate="firing"}
              or cluster:rusage_totalled_nodes:count
              or max by (cluster) (node:rusage_scheduler_node_up:last) == 0
              or count by (cluster) (node:rusage_cluster_node_silent:last)
                unless count by (cluster) (
                  node:rusage_cluster_node_silent:last
                  unless on (cluster, node) node:rusage_scheduler_node:off
                )
            )
          )
        for: 10m  # setting: source_stale_for
        labels:
          severity: critical
        annotations:
          summary: The controller exporter has no fresh data from {{ $labels.source }}
          description: >-
            {{ $labels.instance }} keeps failing to read {{ $labels.source }}
            {{- range printf "time() - last_over_time(rusage_source_last_success_timestamp_seconds{cluster=%q, instance=%q, source=%q}[3m])" (or $labels.cluster "") $labels.instance $labels.source | query }},
            which last worked {{ .Value | humanizeDuration }} ago{{ end }}.
            {{- range $i, $other := printf "source:rusage_source_stale:bool{cluster=%q, instance=%q, source!=%q}" (or $labels.cluster "") $labels.instance $labels.source | query | sortByLabel "source" }}{{ if $i }},{{ else }}
            Also stale:{{ end }} {{ $other.Labels.source }}{{ else }} No other source is stale{{ end }}.
          runbook_url: runbooks/source-stale.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

  # What the controller exporter lacks while its scheduler answers. It is a group of its own because
  # Mimir takes 20 rules in one.
  - name: rusage-freshness-reports
    rules:
      # Where the exporter knows the setting, RusageSchedulerRestricted names it.
      - alert: RusageControllerSourceUnread
        expr: |
          source:rusage_source_unread:bool
          unless (
            source:rusage_source_unread:bool{source=~"sinfo|slurmrestd_nodes|condor_status"}
            and on (cluster, instance) last_over_time(rusage_scheduler_restricted{hides="nodes"}[3m])
          )
        for: 30m  # setting: source_unread_for
        labels:
          severity: warning
        annotations:
          summary: The controller exporter has never been able to read {{ $labels.source }}
          description: >-
            {{ $labels.instance }} has not read {{ $labels.source }} once in the last day. Its account
            may be kept out by
            {{ if match "condor" $labels.source }}ALLOW_READ{{ else }}PrivateData{{ end }}.
          runbook_url: runbooks/source-stale.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

      - record: state:rusage_polled_nodes:last
        expr: last_over_time(rusage_cluster_nodes[3m])

      # How many polled nodes are out of service. Such nodes are still polled if --node.target names
      # them or they still have jobs. They are counted by name. The polled nodes minus the nodes
      # in service may be more, where --node.target has other names than the scheduler.
      - record: instance:rusage_polled_nodes:off_by_name
        expr: |
          0 * sum without (state) (state:rusage_polled_nodes:last)
            + on (cluster, job, instance) group_left () count by (cluster, job, instance) (
              node:rusage_cluster_node_silent:last and on (cluster, node) node:rusage_scheduler_node:off
            )
          or 0 * sum without (state) (state:rusage_polled_nodes:last)

      - record: instance:rusage_polled_nodes:off
        expr: |
          sum without (state) (state:rusage_polled_nodes:last)
            - on (cluster) group_left ()
            sum by (cluster) (max by (cluster, node) (node:rusage_scheduler_node_up:last))
            > instance:rusage_polled_nodes:off_by_name
            and on (cluster) node:rusage_scheduler_node:off
          or instance:rusage_polled_nodes:off_by_name

      # Prometheus may reach nodes that the controller exporter cannot. RusageControllerSourceStale
      # would miss that, because the source `nodes` is up as long as one node answers.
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
          summary: The controller exporter gets no answer from {{ $value }} nodes
          description: >-
            {{ $value }} nodes in service do not answer the controller exporter on
            {{ $labels.instance }}, which polls
            {{ range printf "sum(state:rusage_polled_nodes:last{cluster=%q, instance=%q})" (or $labels.cluster "") $labels.instance | query }}{{ .Value }}{{ end }}
            nodes. The totals of their jobs are too low or missing.
          runbook_url: runbooks/totals-always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}

      # Jobs that started in the last five minutes are left out, because they may not have been
      # polled yet.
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

      # Node exporters that are down have their own alerts. This one is suppressed if their share of
      # the nodes with jobs explains at least half of the missing coverage. So one exporter that is
      # down does not hide a wider loss.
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
          summary: The totals of {{ $labels.scheduler }} jobs include only {{ $value | humanizePercentage }} of their nodes
          description: >-
            On average, only {{ $value | humanizePercentage }} of a running job's nodes report its
            usage to the controller exporter. The totals of those jobs are too low, and their CPU
            efficiency is unknown.
          runbook_url: runbooks/coverage.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

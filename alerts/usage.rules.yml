# Alerts on job usage that reads zero or is not measured at all.
#
# freshness.rules.yml explains `unless ALERTS` and why rules look back three minutes. It also
# records which nodes are out of service.
groups:
  - name: rusage-usage
    rules:
      # Running jobs only. The counters of ended jobs linger, and would hide that running jobs read
      # zero.
      - record: job:rusage_running_cpu_seconds:sum
        expr: |
          sum without (mode) (rusage_job_cpu_seconds_total) unless rusage_job_end_time_seconds

      # Jobs that dockerd or a hypervisor runs are known to have no figures. Nodes of earlier
      # releases do not count them.
      - record: instance:rusage_node_measurable_jobs:count
        expr: rusage_node_jobs - rusage_node_jobs_unmeasurable or rusage_node_jobs

      # 1 if no running job on the node has any CPU time, and 0 on other nodes with jobs. It tests
      # the total, not the rate, because even an idle job used some CPU time once.
      #
      # cgroup v1 and /proc count in ticks of 10 ms, and a job as small as `sleep` may never use
      # one. So a node whose jobs all use less than 16 MiB is ignored.
      - record: instance:rusage_node_cpu_blind:bool
        expr: |
          (
            instance:rusage_node_measurable_jobs:count > 0
            unless count without (jobid, schedd) (job:rusage_running_cpu_seconds:sum > 0)
            unless instance:rusage_node_measurable_jobs:count == count without (jobid, schedd) (
              job:rusage_running_cpu_seconds:sum and (rusage_job_memory_rss_bytes > 0 < 16 * 2^20)
            )
          ) > bool 0
          or (instance:rusage_node_measurable_jobs:count > 0) * 0

      # The same for memory. Every process has some resident memory, unless all of it is swapped
      # out.
      - record: instance:rusage_node_memory_blind:bool
        expr: |
          (
            instance:rusage_node_measurable_jobs:count > 0
            unless count without (jobid, schedd) (
              rusage_job_memory_rss_bytes > 0 or rusage_job_memory_swap_bytes > 0
            )
          ) > bool 0
          or (instance:rusage_node_measurable_jobs:count > 0) * 0

      - alert: RusageNodeCpuAlwaysZero
        expr: |
          last_over_time(rusage_node_jobs[3m]) > 0
          and last_over_time(instance:rusage_node_cpu_blind:bool[3m]) == 1
          unless on (cluster, node) node:rusage_scheduler_node:off
          unless on (cluster, instance) ALERTS{alertname="RusageNodeSourceStale", alertstate="firing"}
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
          unless on (cluster, scheduler)
            ALERTS{alertname="RusageClusterCpuAlwaysZero", alertstate="firing"}
        for: 15m  # setting: node_zero_for
        labels:
          severity: warning
        annotations:
          summary: No job on {{ $labels.instance }} shows any CPU time
          description: >-
            CPU time reads zero or cannot be read for every running {{ $labels.scheduler }} job on
            {{ $labels.instance }} ({{ $value }} in all). The jobs are not affected, but their
            totals are wrong or missing.
          runbook_url: runbooks/always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}&var-instance={{ $labels.instance | urlquery }}

      - alert: RusageNodeMemoryAlwaysZero
        expr: |
          last_over_time(rusage_node_jobs[3m]) > 0
          and last_over_time(instance:rusage_node_memory_blind:bool[3m]) == 1
          unless on (cluster, node) node:rusage_scheduler_node:off
          unless on (cluster, instance) ALERTS{alertname="RusageNodeSourceStale", alertstate="firing"}
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
          unless on (cluster, scheduler)
            ALERTS{alertname="RusageClusterMemoryAlwaysZero", alertstate="firing"}
        for: 15m  # setting: node_zero_for
        labels:
          severity: warning
        annotations:
          summary: No job on {{ $labels.instance }} shows any memory
          description: >-
            Memory reads zero or cannot be read for every running {{ $labels.scheduler }} job on
            {{ $labels.instance }} ({{ $value }} in all). The jobs are not affected, but their
            totals are wrong or missing.
          runbook_url: runbooks/always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}&var-instance={{ $labels.instance | urlquery }}

      # When this affects a share of the nodes with jobs, and more than one, the configuration is at
      # fault.
      - alert: RusageClusterCpuAlwaysZero
        expr: |
          sum by (cluster, scheduler) (
            instance:rusage_node_cpu_blind:bool unless on (cluster, node) node:rusage_scheduler_node:off
          ) > 1
          and avg by (cluster, scheduler) (
            instance:rusage_node_cpu_blind:bool unless on (cluster, node) node:rusage_scheduler_node:off
          ) >= 0.1  # setting: node_share
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
        for: 10m  # setting: nodes_zero_for
        labels:
          severity: critical
        annotations:
          summary: Jobs on {{ $value }} {{ $labels.scheduler }} nodes show no CPU time
          description: >-
            CPU time reads zero or cannot be read for every running job on {{ $value }} nodes. The
            jobs are not affected, but their totals are wrong or missing.
          runbook_url: runbooks/always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageClusterMemoryAlwaysZero
        expr: |
          sum by (cluster, scheduler) (
            instance:rusage_node_memory_blind:bool unless on (cluster, node) node:rusage_scheduler_node:off
          ) > 1
          and avg by (cluster, scheduler) (
            instance:rusage_node_memory_blind:bool unless on (cluster, node) node:rusage_scheduler_node:off
          ) >= 0.1  # setting: node_share
          unless on (cluster) ALERTS{alertname="RusageClusterNodesStale", alertstate="firing"}
        for: 10m  # setting: nodes_zero_for
        labels:
          severity: critical
        annotations:
          summary: Jobs on {{ $value }} {{ $labels.scheduler }} nodes show no memory
          description: >-
            Memory reads zero or cannot be read for every running job on {{ $value }} nodes. The
            jobs are not affected, but their totals are wrong or missing.
          runbook_url: runbooks/always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      # If --jobs.limit leaves a scheduler with no per-job series, its per-user totals are checked
      # instead. The alert is suppressed at sites that load optional/totals.rules.yml, which do not
      # need the controller exporter's totals. It is also suppressed when no node answers the poll,
      # because that is reported as a stale source. So is a state directory that cannot be read,
      # which withholds the per-user counters.
      - alert: RusageCpuTotalsAlwaysZero
        expr: |
          count by (cluster, scheduler) (job:rusage_running_cpu_seconds:sum > 0)
          unless on (cluster, scheduler) rusage_cluster_job_cpu_seconds_total > 0
          unless on (cluster, scheduler) (
            rusage_user_cpu_seconds_total > 0
            and on (cluster, scheduler) rusage_cluster_jobs_omitted > 0
          )
          unless on (cluster, scheduler) (
            rusage_cluster_jobs_omitted > 0
            and on (cluster, instance) rusage_source_up{source="state"} == 0
          )
          unless on (cluster) cluster:rusage_totalled_nodes:count
          unless on (cluster) rusage_source_up{source="nodes"} == 0
          unless on (cluster) ALERTS{
            alertname=~"RusageControllerExporterDown|RusageClusterNodesStale|RusageNodeReportsStale",
            alertstate="firing"
          }
        for: 15m  # setting: totals_zero_for
        labels:
          severity: critical
        annotations:
          summary: The CPU totals of all {{ $labels.scheduler }} jobs are zero or missing
          description: >-
            The nodes measure CPU time for {{ $value }} running job{{ if ne $value 1.0 }}s{{ end }},
            but the controller exporter's totals are all zero or missing.
          runbook_url: runbooks/totals-always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      - alert: RusageMemoryTotalsAlwaysZero
        expr: |
          count by (cluster, scheduler) (rusage_job_memory_rss_bytes > 0)
          unless on (cluster, scheduler) rusage_cluster_job_memory_used_bytes > 0
          unless on (cluster, scheduler) (
            rusage_user_memory_used_bytes > 0
            and on (cluster, scheduler) rusage_cluster_jobs_omitted > 0
          )
          unless on (cluster) cluster:rusage_totalled_nodes:count
          unless on (cluster) rusage_source_up{source="nodes"} == 0
          unless on (cluster) ALERTS{
            alertname=~"RusageControllerExporterDown|RusageClusterNodesStale|RusageNodeReportsStale",
            alertstate="firing"
          }
        for: 15m  # setting: totals_zero_for
        labels:
          severity: critical
        annotations:
          summary: The memory totals of all {{ $labels.scheduler }} jobs are zero or missing
          description: >-
            The nodes measure memory for {{ $value }} running job{{ if ne $value 1.0 }}s{{ end }},
            but the controller exporter's totals are all zero or missing.
          runbook_url: runbooks/totals-always-zero.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

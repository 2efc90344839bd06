# An exporter that restarts misses a scrape or two. That must neither end an alert nor start one.
rule_files:
  - ../accounting.rules.yml
  - ../availability.rules.yml
  - ../freshness.rules.yml
  - ../usage.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-availability, rusage-freshness, rusage-freshness-reports, rusage-usage, rusage-accounting]

tests:
  - name: alerts fire in each of the twenty minutes around two missed scrapes
    interval: 1m
    input_series:
      - series: rusage_daemon_up{cluster="a", instance="ctl", daemon="slurmctld"}
        values: &zero 0x39 stale _ 0x20
      - series: rusage_source_up{cluster="b", instance="ctl", source="sdiag"}
        values: *zero
      - series: rusage_source_up{cluster="c", instance="ctl", source="squeue"}
        values: &five 5x39 stale _ 5x20
      - series: rusage_source_last_success_timestamp_seconds{cluster="c", instance="ctl", source="squeue"}
        values: *five
      - series: rusage_cluster_nodes{cluster="d", instance="ctl", state="silent"}
        values: *five
      - series: rusage_audit_jobs{cluster="e", scheduler="xce", resource="cpu", verdict="zero"}
        values: *five
      - series: rusage_audit_unknown_resources{cluster="f", scheduler="xce", name="rss"}
        values: *five
      - series: rusage_cluster_jobs_mismatched{cluster="g", scheduler="slurm", kind="leftover"}
        values: *five
      - series: rusage_cluster_job_coverage_ratio{cluster="h", scheduler="slurm", jobid="1"}
        values: *zero
      - series: rusage_node_jobs{cluster="i", instance="n1", scheduler="slurm"}
        values: *five
    promql_expr_test:
      - expr: sum by (cluster, alertname) (count_over_time(ALERTS{alertstate="firing"}[19m30s]))
        eval_time: 58m
        exp_samples:
          - {labels: '{cluster="a", alertname="RusageDaemonDown"}', value: 20}
          - {labels: '{cluster="b", alertname="RusageControllerSourceStale"}', value: 20}
          - {labels: '{cluster="c", alertname="RusageControllerSourceStale"}', value: 20}
          - {labels: '{cluster="d", alertname="RusageNodeReportsStale"}', value: 20}
          - {labels: '{cluster="e", alertname="RusageAccountingAlwaysZero"}', value: 20}
          - {labels: '{cluster="f", alertname="RusageUnknownResourceName"}', value: 20}
          - {labels: '{cluster="g", alertname="RusageLeftoverJobs"}', value: 20}
          - {labels: '{cluster="h", alertname="RusageCoverageFalling"}', value: 20}
          - {labels: '{cluster="i", alertname="RusageNodeCpuAlwaysZero"}', value: 20}
          - {labels: '{cluster="i", alertname="RusageNodeMemoryAlwaysZero"}', value: 20}

  - name: a host that shuts down stops its daemon first, and is one page
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x10 0x20
      - series: rusage_daemon_up{job="rusage-controller", instance="ctl", daemon="slurmctld"}
        values: 1x9 0 stale
    promql_expr_test:
      - expr: group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RusageControllerExporterDown"}', value: 1}

rule_files:
  - ../freshness.rules.yml
  - ../usage.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-freshness, rusage-freshness-reports, rusage-usage]

tests:
  - name: busy jobs, idle jobs and idle nodes are quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
      - series: rusage_node_jobs{instance="n2", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n2", scheduler="slurm", jobid="1", mode="user"}
        values: 0.4x30
      - series: rusage_job_memory_rss_bytes{instance="n2", scheduler="slurm", jobid="1"}
        values: 4000000x30
      - series: rusage_node_jobs{instance="n3", scheduler="slurm"}
        values: 0x30
      - series: rusage_cluster_job_cpu_seconds_total{instance="ctl", scheduler="slurm", jobid="1"}
        values: 0+60x30
      - series: rusage_cluster_job_memory_used_bytes{instance="ctl", scheduler="slurm", jobid="1"}
        values: 200000000x30
    alert_rule_test:
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageNodeMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageCpuTotalsAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageMemoryTotalsAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: a job too small to have used a clock tick is quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 500000x30
    alert_rule_test:
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: one zero job among measured ones is quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 2x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="2", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="2"}
        values: 0x30
    alert_rule_test:
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageNodeMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: a job that is wholly swapped out is quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 5x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x30
      - series: rusage_job_memory_swap_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
    alert_rule_test:
      - {alertname: RusageNodeMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: zero CPU time on one node is a ticket
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm", cluster="a"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", cluster="a", jobid="1", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", cluster="a", jobid="1"}
        values: 200000000x30
      - series: rusage_node_jobs{instance="n2", scheduler="slurm", cluster="a"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n2", scheduler="slurm", cluster="a", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n2", scheduler="slurm", cluster="a", jobid="1"}
        values: 200000000x30
    alert_rule_test:
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 14m, exp_alerts: []}
      - alertname: RusageNodeCpuAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, scheduler: slurm, cluster: a, severity: warning}
            exp_annotations:
              summary: No job on n1 shows any CPU time
              description: >-
                CPU time reads zero or cannot be read for every running slurm job on n1 (1 in all).
                The jobs are not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a&var-scheduler=slurm&var-instance=n1
      - {alertname: RusageNodeMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterCpuAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: a small job does not excuse a large one
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 2x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="2", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="2"}
        values: 4000000x30
    alert_rule_test:
      - alertname: RusageNodeCpuAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, scheduler: slurm, severity: warning}
            exp_annotations:
              summary: No job on n1 shows any CPU time
              description: >-
                CPU time reads zero or cannot be read for every running slurm job on n1 (2 in all).
                The jobs are not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm&var-instance=n1

  - name: zero memory on one node is a ticket
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x30
    alert_rule_test:
      - alertname: RusageNodeMemoryAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, scheduler: slurm, severity: warning}
            exp_annotations:
              summary: No job on n1 shows any memory
              description: >-
                Memory reads zero or cannot be read for every running slurm job on n1 (1 in all).
                The jobs are not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm&var-instance=n1
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: unmeasured jobs are not excused by one that has ended
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="9", mode="user"}
        values: 900x30
      - series: rusage_job_end_time_seconds{instance="n1", scheduler="slurm", jobid="9"}
        values: 1x30
    alert_rule_test:
      - alertname: RusageNodeCpuAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, scheduler: slurm, severity: warning}
            exp_annotations:
              summary: No job on n1 shows any CPU time
              description: >-
                CPU time reads zero or cannot be read for every running slurm job on n1 (1 in all).
                The jobs are not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm&var-instance=n1
      - alertname: RusageNodeMemoryAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, scheduler: slurm, severity: warning}
            exp_annotations:
              summary: No job on n1 shows any memory
              description: >-
                Memory reads zero or cannot be read for every running slurm job on n1 (1 in all).
                The jobs are not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm&var-instance=n1

  - name: a share of the nodes is a page
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x30
      - series: rusage_node_jobs{instance="n2", scheduler="slurm"}
        values: 1x30
      - series: rusage_node_jobs{instance="n3", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n3", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n3", scheduler="slurm", jobid="1"}
        values: 200000000x30
    alert_rule_test:
      - alertname: RusageClusterCpuAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: critical}
            exp_annotations:
              summary: Jobs on 2 slurm nodes show no CPU time
              description: >-
                CPU time reads zero or cannot be read for every running job on 2 nodes. The jobs are
                not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm
      - alertname: RusageClusterMemoryAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: critical}
            exp_annotations:
              summary: Jobs on 2 slurm nodes show no memory
              description: >-
                Memory reads zero or cannot be read for every running job on 2 nodes. The jobs are
                not affected, but their totals are wrong or missing.
              runbook_url: runbooks/always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: totals of zero
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
      - series: rusage_cluster_job_cpu_seconds_total{instance="ctl", scheduler="slurm", jobid="1"}
        values: 0x30
      - series: rusage_cluster_job_memory_used_bytes{instance="ctl", scheduler="slurm", jobid="1"}
        values: 0x30
    alert_rule_test:
      - alertname: RusageCpuTotalsAlwaysZero
        eval_time: 20m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: critical}
            exp_annotations:
              summary: The CPU totals of all slurm jobs are zero or missing
              description: >-
                The nodes measure CPU time for 1 running job, but the controller exporter's totals
                are all zero or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm
      - alertname: RusageMemoryTotalsAlwaysZero
        eval_time: 20m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: critical}
            exp_annotations:
              summary: The memory totals of all slurm jobs are zero or missing
              description: >-
                The nodes measure memory for 1 running job, but the controller exporter's totals are
                all zero or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: absent totals, which another cluster's do not excuse
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm", cluster="a"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", cluster="a", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", cluster="a", jobid="1"}
        values: 200000000x30
      - series: rusage_cluster_job_cpu_seconds_total{instance="ctl", scheduler="slurm", jobid="1", cluster="b"}
        values: 9x30
      - series: rusage_cluster_job_memory_used_bytes{instance="ctl", scheduler="slurm", jobid="1", cluster="b"}
        values: 200000000x30
    alert_rule_test:
      - alertname: RusageCpuTotalsAlwaysZero
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: a, scheduler: slurm, severity: critical}
            exp_annotations:
              summary: The CPU totals of all slurm jobs are zero or missing
              description: >-
                The nodes measure CPU time for 1 running job, but the controller exporter's totals
                are all zero or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a&var-scheduler=slurm
      - alertname: RusageMemoryTotalsAlwaysZero
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: a, scheduler: slurm, severity: critical}
            exp_annotations:
              summary: The memory totals of all slurm jobs are zero or missing
              description: >-
                The nodes measure memory for 1 running job, but the controller exporter's totals are
                all zero or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a&var-scheduler=slurm

  - name: jobs beyond the limit are quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x30
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x30
      - series: rusage_cluster_jobs_omitted{scheduler="slurm"}
        values: 1x30
      - series: rusage_user_cpu_seconds_total{scheduler="slurm", user="alice"}
        values: 0+60x30
      - series: rusage_user_memory_used_bytes{scheduler="slurm", user="alice"}
        values: 200000000x30
    alert_rule_test:
      - {alertname: RusageCpuTotalsAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageMemoryTotalsAlwaysZero, eval_time: 25m, exp_alerts: []}

  - name: counters that an unreadable state directory withholds are not zero totals
    interval: 1m
    input_series:
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x50
      - series: rusage_cluster_jobs_omitted{instance="ctl", scheduler="slurm"}
        values: 1x50
      - series: rusage_source_up{instance="ctl", source="state"}
        values: 0x25 1x24
    alert_rule_test:
      - {alertname: RusageCpuTotalsAlwaysZero, eval_time: 25m, exp_alerts: []}
    promql_expr_test:
      # With the directory back, counters that are still absent are a fault of their own.
      - expr: count(ALERTS{alertname="RusageCpuTotalsAlwaysZero", alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: "{}", value: 1}

  - name: drained nodes are quiet
    interval: 1m
    input_series:
      - series: rusage_node_jobs{instance="n1", node="n1", scheduler="slurm"}
        values: 1x30
      - series: rusage_scheduler_node_up{instance="ctl", node="n1", scheduler="slurm"}
        values: 0x30
      - series: rusage_node_jobs{instance="n2", node="n2", scheduler="slurm"}
        values: 1x30
      - series: rusage_scheduler_node_up{instance="ctl", node="n2", scheduler="slurm"}
        values: 0x30
    alert_rule_test:
      - {alertname: RusageNodeCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageNodeMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterCpuAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterMemoryAlwaysZero, eval_time: 25m, exp_alerts: []}

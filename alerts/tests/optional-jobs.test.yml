rule_files:
  - ../optional/jobs.rules.yml
evaluation_interval: 1m

tests:
  - name: a job works for two hours, hangs through a restart of the exporter, and goes on
    interval: 1m
    input_series:
      - series: rusage_cluster_job_info{instance="a", scheduler="slurm", jobid="7", user="alice", account="x"}
        values: 1x189 stale _ 1x30
      - series: rusage_cluster_job_start_time_seconds{instance="a", scheduler="slurm", jobid="7"}
        values: 0x189 stale _ 0x30
      - series: rusage_cluster_job_allocated_cpus{instance="a", scheduler="slurm", jobid="7"}
        values: 4x189 stale _ 4x30
      - series: rusage_cluster_job_idle_seconds{instance="a", scheduler="slurm", jobid="7"}
        values: 0x119 0+60x69 stale _ 4140+60x7 0x20
    alert_rule_test:
      - {alertname: RusageJobIdle, eval_time: 184m, exp_alerts: []}
      - alertname: RusageJobIdle
        eval_time: 193m
        exp_alerts:
          - exp_labels: {scheduler: slurm, jobid: "7", user: alice, severity: warning}
            exp_annotations:
              summary: slurm job 7 is idle
              description: Job 7 has used next to no CPU for 1h 10m 0s.
              runbook_url: runbooks/wasteful-jobs.md
              dashboard_url: /d/rusage-job?var-cluster=%24__all&var-scheduler=slurm&var-jobid=7
      - {alertname: RusageJobIdle, eval_time: 200m, exp_alerts: []}

  - name: idle jobs that are small (1), young (2), or hold a GPU whose use is unknown (3)
    interval: 1m
    input_series:
      - {series: 'rusage_cluster_job_info{jobid="1"}', values: 1x200}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="1"}', values: 0x200}
      - {series: 'rusage_cluster_job_allocated_cpus{jobid="1"}', values: 3x200}
      - {series: 'rusage_cluster_job_idle_seconds{jobid="1"}', values: 0+60x200}
      - {series: 'rusage_cluster_job_info{jobid="2"}', values: _x60 1x140}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="2"}', values: _x60 3600x140}
      - {series: 'rusage_cluster_job_allocated_cpus{jobid="2"}', values: _x60 8x140}
      - {series: 'rusage_cluster_job_idle_seconds{jobid="2"}', values: _x60 0+60x140}
      - {series: 'rusage_cluster_job_info{jobid="3"}', values: 1x200}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="3"}', values: 0x200}
      - {series: 'rusage_cluster_job_allocated_cpus{jobid="3"}', values: 8x200}
      - {series: 'rusage_cluster_job_allocated_gpus{jobid="3"}', values: 1x200}
      - {series: 'rusage_cluster_job_idle_seconds{jobid="3"}', values: 0+60x200}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 179m, exp_samples: []}
      - expr: count by (jobid) (ALERTS)
        eval_time: 200m
        exp_samples: [{labels: '{jobid="2"}', value: 1}]

  - name: a job uses an eighth of its memory, as two controller exporters say, and ends
    interval: 1m
    input_series:
      - {series: 'rusage_cluster_job_info{instance="a", scheduler="htcondor", schedd="ap1", jobid="8.0", user="bob"}', values: 1x140}
      - {series: 'rusage_cluster_job_info{instance="b", scheduler="htcondor", schedd="ap1", jobid="8.0", user="bob"}', values: 1x140}
      - {series: 'rusage_cluster_job_start_time_seconds{scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: 0x140}
      - {series: 'rusage_cluster_job_end_time_seconds{scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: _x130 7800x10}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{instance="a", scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: 68719476736x129 stale}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{instance="b", scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: 68719476736x129 stale}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{instance="a", scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: 0.125x140}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{instance="b", scheduler="htcondor", schedd="ap1", jobid="8.0"}', values: 0.125x140}
    alert_rule_test:
      - {alertname: RusageJobMemoryUnused, eval_time: 124m, exp_alerts: []}
      - alertname: RusageJobMemoryUnused
        eval_time: 126m
        exp_alerts:
          - exp_labels: {scheduler: htcondor, schedd: ap1, jobid: "8.0", user: bob, severity: warning}
            exp_annotations:
              summary: htcondor job 8.0 leaves most of its memory unused
              description: Job 8.0 of ap1 holds 56GiB more memory than it has been seen to use.
              runbook_url: runbooks/wasteful-jobs.md
              dashboard_url: /d/rusage-job?var-cluster=%24__all&var-scheduler=htcondor&var-jobid=8.0
      - {alertname: RusageJobMemoryUnused, eval_time: 130m, exp_alerts: []}

  - name: >-
      memory that is little (1), well used (2), once full on one node (3), partly unmeasured (4), or
      ran out (5). Only job 6 has no such excuse.
    interval: 1m
    input_series:
      - {series: 'rusage_cluster_job_info{jobid="1"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="1"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="1"}', values: 8000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="1"}', values: 0.1x130}
      - {series: 'rusage_cluster_job_info{jobid="2"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="2"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="2"}', values: 64000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="2"}', values: 0.3x130}
      - {series: 'rusage_cluster_job_info{jobid="3"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="3"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="3"}', values: 64000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="3"}', values: 0.1x130}
      - {series: 'rusage_job_memory_peak_bytes{jobid="3"}', values: 15000000000x130}
      - {series: 'rusage_job_memory_limit_bytes{jobid="3"}', values: 16000000000x130}
      - {series: 'rusage_cluster_job_info{jobid="4"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="4"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="4"}', values: 64000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="4"}', values: 0.1x130}
      - {series: 'rusage_cluster_job_coverage_ratio{jobid="4"}', values: 0.5x130}
      - {series: 'rusage_cluster_job_info{jobid="5"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="5"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="5"}', values: 64000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="5"}', values: 0.1x130}
      - {series: 'rusage_cluster_job_oom_kills_total{jobid="5"}', values: 1x130}
      - {series: 'rusage_cluster_job_info{jobid="6"}', values: 1x130}
      - {series: 'rusage_cluster_job_start_time_seconds{jobid="6"}', values: 0x130}
      - {series: 'rusage_cluster_job_allocated_memory_bytes{jobid="6"}', values: 64000000000x130}
      - {series: 'rusage_cluster_job_memory_efficiency_ratio{jobid="6"}', values: 0.1x130}
      - {series: 'rusage_job_memory_peak_bytes{jobid="6"}', values: 2000000000x130}
      - {series: 'rusage_job_memory_limit_bytes{jobid="6"}', values: 16000000000x130}
    promql_expr_test:
      - expr: count by (jobid) (ALERTS)
        eval_time: 130m
        exp_samples: [{labels: '{jobid="6"}', value: 1}]

rule_files:
  - ../optional/totals.rules.yml
  - ../freshness.rules.yml
  - ../usage.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-totals, rusage-freshness, rusage-freshness-reports, rusage-usage]

tests:
  - name: a node that finishes early keeps its share, and the total leaves with the job
    interval: 1m
    input_series:
      - series: rusage_job_start_time_seconds{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x60 stale
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x60 stale
      - series: rusage_job_start_time_seconds{instance="n2", scheduler="slurm", jobid="1"}
        values: 0x10 stale
      - series: rusage_job_end_time_seconds{instance="n2", scheduler="slurm", jobid="1"}
        values: _x5 300x5 stale
      - series: rusage_job_cpu_seconds_total{instance="n2", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x4 300x5 stale
    promql_expr_test:
      - expr: jobid:rusage_cpu_seconds:sum + 0
        eval_time: 50m
        exp_samples:
          - {labels: '{scheduler="slurm", jobid="1"}', value: 3300}
      - expr: '{__name__=~".*jobid:.+"}'
        eval_time: 62m
        exp_samples: []

  - name: a job that is requeued to another node starts again
    interval: 1m
    input_series:
      - series: rusage_job_start_time_seconds{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x15 stale
      - series: rusage_job_end_time_seconds{instance="n1", scheduler="slurm", jobid="1"}
        values: _x10 600x5 stale
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x9 600x5 stale
      - series: rusage_job_start_time_seconds{instance="n2", scheduler="slurm", jobid="1"}
        values: _x12 720x20
      - series: rusage_job_cpu_seconds_total{instance="n2", scheduler="slurm", jobid="1", mode="user"}
        values: _x12 0+60x20
    promql_expr_test:
      - expr: jobid:rusage_cpu_seconds:sum + 0
        eval_time: 14m
        exp_samples:
          - {labels: '{scheduler="slurm", jobid="1"}', value: 120}
      - expr: jobid:rusage_cpu_seconds:sum + 0
        eval_time: 22m
        exp_samples:
          - {labels: '{scheduler="slurm", jobid="1"}', value: 600}

  - name: a user's recent CPU time has all of a short job, and none of a long one's past
    interval: 1m
    input_series:
      - series: rusage_exporter_build_info{instance="n1", command="node"}
        values: 1x30
      - series: rusage_job_info{instance="n1", scheduler="slurm", jobid="1", user="alice"}
        values: 1x30
      - series: rusage_job_start_time_seconds{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x30
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 90000+60x30
      - series: rusage_job_info{instance="n1", scheduler="slurm", jobid="2", user="alice"}
        values: _x10 1x4 stale
      - series: rusage_job_start_time_seconds{instance="n1", scheduler="slurm", jobid="2"}
        values: _x10 560x4 stale
      - series: rusage_job_end_time_seconds{instance="n1", scheduler="slurm", jobid="2"}
        values: _x10 590x4 stale
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="2", mode="user"}
        values: _x10 25x4 stale
    promql_expr_test:
      - expr: user:rusage_cpu_seconds:increase5m
        eval_time: 3m
        exp_samples: []
      - expr: user:rusage_cpu_seconds:increase5m + 0
        eval_time: 12m
        exp_samples:
          - {labels: '{scheduler="slurm", user="alice"}', value: 325}
      - expr: user:rusage_cpu_seconds:increase5m + 0
        eval_time: 16m
        exp_samples:
          - {labels: '{scheduler="slurm", user="alice"}', value: 300}

  - name: an old job that comes into sight does not add its past to the last five minutes
    interval: 1m
    input_series:
      - series: rusage_exporter_build_info{instance="n1", command="node"}
        values: 1x40
      - series: rusage_job_info{instance="n2", scheduler="slurm", jobid="1", user="alice"}
        values: _x20 1x20
      - series: rusage_job_start_time_seconds{instance="n2", scheduler="slurm", jobid="1"}
        values: _x20 0x20
      - series: rusage_job_cpu_seconds_total{instance="n2", scheduler="slurm", jobid="1", mode="user"}
        values: _x20 1200+60x20
    promql_expr_test:
      - expr: max_over_time(user:rusage_cpu_seconds:increase5m[1h])
        eval_time: 40m
        exp_samples:
          - {labels: '{scheduler="slurm", user="alice"}', value: 300}

  - name: a controller that reaches no node pages nobody
    interval: 1m
    input_series:
      - series: rusage_exporter_build_info{instance="n1", command="node"}
        values: 1x40
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x40
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x40
      - series: rusage_source_up{instance="ctl", source="nodes"}
        values: 0x40
      - series: rusage_cluster_nodes{instance="ctl", state="silent"}
        values: 9x40
      - series: rusage_cluster_job_coverage_ratio{instance="ctl", scheduler="slurm", jobid="1"}
        values: 0x40
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: nor does having no controller
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1"}
        values: 1x40
      - series: rusage_exporter_build_info{job="rusage-node", instance="n1", command="node"}
        values: 1x40
      - series: rusage_job_cpu_seconds_total{instance="n1", scheduler="slurm", jobid="1", mode="user"}
        values: 0+60x40
      - series: rusage_job_memory_rss_bytes{instance="n1", scheduler="slurm", jobid="1"}
        values: 200000000x40
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

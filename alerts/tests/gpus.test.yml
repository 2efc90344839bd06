rule_files:
  - ../gpus.rules.yml
evaluation_interval: 1m

tests:
  - name: a job uses one of its three GPUs, a scrape is missed, and it ends
    interval: 1m
    input_series:
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="a", model="H100"}
        values: 1x80 stale
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 0.9x80 stale
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 9x80 stale
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="b", model="H100"}
        values: 1x29 stale 1x49 stale
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="slurm", jobid="7", uuid="b"}
        values: 0x29 stale 0x49 stale
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="b"}
        values: 0x29 stale 0x49 stale
      - series: rusage_job_gpu_info{instance="n2", scheduler="slurm", jobid="7", uuid="c", model="H100"}
        values: 1x80 stale
      - series: rusage_job_gpu_utilization_ratio{instance="n2", scheduler="slurm", jobid="7", uuid="c"}
        values: 0.01x80 stale
      - series: rusage_job_gpu_memory_used_bytes{instance="n2", scheduler="slurm", jobid="7", uuid="c"}
        values: 9x80 stale
    alert_rule_test:
      - {alertname: RusageGpusHeldIdle, eval_time: 59m, exp_alerts: []}
      - alertname: RusageGpusHeldIdle
        eval_time: 61m
        exp_alerts:
          - exp_labels: {scheduler: slurm, jobid: "7", severity: warning}
            exp_annotations:
              summary: slurm job 7 leaves 2 of its GPUs idle
              description: >-
                Job 7 has been running nothing on 2 of the GPUs allocated to it. Other jobs may be
                waiting for them.
              runbook_url: runbooks/idle-gpus.md
              dashboard_url: /d/rusage-job?var-cluster=%24__all&var-scheduler=slurm&var-jobid=7
      - {alertname: RusageGpusHeldIdle, eval_time: 85m, exp_alerts: []}

  - name: a job hangs with its memory held, and later goes on
    interval: 1m
    input_series:
      - series: rusage_job_gpu_info{instance="n1", scheduler="htcondor", schedd="ap1", jobid="8.0", uuid="a", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="htcondor", schedd="ap1", jobid="8.0", uuid="a"}
        values: 1x19 0x79 0.5x20
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="htcondor", schedd="ap1", jobid="8.0", uuid="a"}
        values: 9x120
    alert_rule_test:
      - {alertname: RusageGpusHeldIdle, eval_time: 90m, exp_alerts: []}
      - alertname: RusageGpusHeldIdle
        eval_time: 97m
        exp_alerts:
          - exp_labels: {scheduler: htcondor, schedd: ap1, jobid: "8.0", severity: warning}
            exp_annotations:
              summary: htcondor job 8.0 leaves 1 of its GPUs idle
              description: >-
                Job 8.0 of ap1 has been running nothing on 1 of the GPUs allocated to it. Other jobs
                may be waiting for them.
              runbook_url: runbooks/idle-gpus.md
              dashboard_url: /d/rusage-job?var-cluster=%24__all&var-scheduler=htcondor&var-jobid=8.0
      - {alertname: RusageGpusHeldIdle, eval_time: 101m, exp_alerts: []}

  - name: a MIG instance with no process, beside one with
    interval: 1m
    input_series:
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="a", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 0x120
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="8", uuid="b", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="8", uuid="b"}
        values: 9x120
    alert_rule_test:
      - alertname: RusageGpusHeldIdle
        eval_time: 61m
        exp_alerts:
          - exp_labels: {scheduler: slurm, jobid: "7", severity: warning}
            exp_annotations:
              summary: slurm job 7 leaves 1 of its GPUs idle
              description: >-
                Job 7 has been running nothing on 1 of the GPUs allocated to it. Other jobs may be
                waiting for them.
              runbook_url: runbooks/idle-gpus.md
              dashboard_url: /d/rusage-job?var-cluster=%24__all&var-scheduler=slurm&var-jobid=7

  - name: GPUs that take turns
    interval: 1m
    input_series:
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="a", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 0x9 1x9 0x9 1x9 0x9 1x9 0x9 1x9 0x9 1x9 0x9 1x9
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 9x120
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="b", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="slurm", jobid="7", uuid="b"}
        values: 1x9 0x9 1x9 0x9 1x9 0x9 1x9 0x9 1x9 0x9 1x9 0x9
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="b"}
        values: 9x120
    alert_rule_test:
      - {alertname: RusageGpusHeldIdle, eval_time: 65m, exp_alerts: []}
      - {alertname: RusageGpusHeldIdle, eval_time: 115m, exp_alerts: []}

  - name: a shared GPU that has a figure only between the job's processes, and one with none at all
    interval: 1m
    input_series:
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="7", uuid="a", model="H100"}
        values: 1x120
      - series: rusage_job_gpu_utilization_ratio{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _ 0 stale _
      - series: rusage_job_gpu_memory_used_bytes{instance="n1", scheduler="slurm", jobid="7", uuid="a"}
        values: 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9 0 9 9
      - series: rusage_job_gpu_info{instance="n1", scheduler="slurm", jobid="8", uuid="b", model="H100"}
        values: 1x120
    alert_rule_test:
      - {alertname: RusageGpusHeldIdle, eval_time: 65m, exp_alerts: []}
      - {alertname: RusageGpusHeldIdle, eval_time: 66m, exp_alerts: []}
      - {alertname: RusageGpusHeldIdle, eval_time: 67m, exp_alerts: []}
      - {alertname: RusageGpusHeldIdle, eval_time: 115m, exp_alerts: []}

  - name: a driver that stays down, one that was slow once, and one on a node that is drained
    interval: 1m
    input_series:
      - series: rusage_source_up{instance="n1", node="n1", source="nvml"}
        values: 1x4 0x14 1x10
      - series: rusage_source_up{instance="n2", node="n2", source="nvml"}
        values: 1x4 0 1x24
      - series: rusage_source_up{instance="n3", node="n3", source="nvml"}
        values: 0x30
      - series: node:rusage_scheduler_node:off{node="n3"}
        values: 0x30
    alert_rule_test:
      - {alertname: RusageNodeGpuSourceStale, eval_time: 14m, exp_alerts: []}
      - alertname: RusageNodeGpuSourceStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, node: n1, source: nvml, severity: warning}
            exp_annotations:
              summary: The node exporter on n1 cannot read its GPUs
              description: >-
                The GPU driver on n1 fails or does not answer. Its jobs have no GPU series, and may
                have no working GPUs. CPU and memory are still measured.
              runbook_url: runbooks/gpu-driver.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-instance=n1
      - {alertname: RusageNodeGpuSourceStale, eval_time: 21m, exp_alerts: []}

  - name: the owner is the scheduler's (1), or else the node's (2)
    interval: 1m
    input_series:
      - {series: 'rusage_job_gpu_memory_used_bytes{jobid="1", uuid="a"}', values: 0x70}
      - {series: 'rusage_job_info{jobid="1", user="slot1"}', values: 1x70}
      - {series: 'rusage_cluster_job_info{jobid="1", user="alice"}', values: 1x29 stale _x9 1x30}
      - {series: 'rusage_job_gpu_memory_used_bytes{jobid="2", uuid="b"}', values: 0x70}
      - {series: 'rusage_job_info{instance="n1", jobid="2", user="bob"}', values: 1x70}
      - {series: 'rusage_job_info{instance="n2", jobid="2", user="bob"}', values: 1x70}
    promql_expr_test:
      - expr: count by (jobid, user) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{jobid="1", user="alice"}', value: 1}
          - {labels: '{jobid="2", user="bob"}', value: 1}

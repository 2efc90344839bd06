rule_files:
  - ../oom.rules.yml
evaluation_interval: 1m

tests:
  - name: counters that rise, that rise again, and that are first seen above 0
    interval: 1m
    input_series:
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x29 1x30
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="2"}
        values: 3x29 4x30
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="3"}
        values: _x30 1 stale
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="4"}
        values: _x32 2x4 stale
      - series: rusage_cluster_job_oom_kills_total{instance="ctl", scheduler="slurm", jobid="5"}
        values: _x34 1x4 stale
    alert_rule_test:
      - {alertname: RusageOomKillBurst, eval_time: 33m, exp_alerts: []}
      - alertname: RusageOomKillBurst
        eval_time: 40m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: 5 slurm jobs have run out of memory
              description: >-
                In the last 15 minutes, the kernel's OOM killer has killed processes in 5 jobs.
              runbook_url: runbooks/oom-kills.md
              dashboard_url: /d/rusage-overview?var-cluster=%24__all&var-scheduler=slurm
      - {alertname: RusageOomKillBurst, eval_time: 50m, exp_alerts: []}

  - name: one wide job, seen by its nodes and the controller
    interval: 1m
    input_series:
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="1"}
        values: 0x9 64x9
      - series: rusage_job_oom_kills_total{instance="n2", scheduler="slurm", jobid="1"}
        values: 0x9 64x9
      - series: rusage_job_oom_kills_total{instance="n3", scheduler="slurm", jobid="1"}
        values: 0x9 64x9
      - series: rusage_job_oom_kills_total{instance="n4", scheduler="slurm", jobid="1"}
        values: 0x9 64x9
      - series: rusage_job_oom_kills_total{instance="n5", scheduler="slurm", jobid="1"}
        values: 0x9 64x9
      - series: rusage_cluster_job_oom_kills_total{instance="ctl", scheduler="slurm", jobid="1"}
        values: 0x9 320x9
    alert_rule_test:
      - {alertname: RusageOomKillBurst, eval_time: 15m, exp_alerts: []}

  - name: old kills are no news when their exporter returns
    interval: 1m
    input_series:
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="1"}
        values: 1x20 stale _x30 1x20
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="2"}
        values: 1x20 stale _x30 1x20
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="3"}
        values: 1x20 stale _x30 1x20
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="4"}
        values: 1x20 stale _x30 1x20
      - series: rusage_job_oom_kills_total{instance="n1", scheduler="slurm", jobid="5"}
        values: 1x20 stale _x30 1x20
    alert_rule_test:
      - {alertname: RusageOomKillBurst, eval_time: 60m, exp_alerts: []}

  - name: on cgroup v1 only the scheduler knows of the kills
    interval: 1m
    input_series:
      - series: rusage_cluster_job_accounted_out_of_memory{instance="ctl", scheduler="slurm", jobid="1"}
        values: _x20 1x4 stale
      - series: rusage_cluster_job_accounted_out_of_memory{instance="ctl", scheduler="slurm", jobid="2"}
        values: _x20 1x4 stale
      - series: rusage_cluster_job_accounted_out_of_memory{instance="ctl", scheduler="slurm", jobid="3"}
        values: _x20 1x4 stale
      - series: rusage_cluster_job_accounted_out_of_memory{instance="ctl", scheduler="slurm", jobid="4"}
        values: _x20 1x4 stale
      - series: rusage_cluster_job_accounted_out_of_memory{instance="ctl", scheduler="slurm", jobid="5"}
        values: _x20 1x4 stale
    alert_rule_test:
      - alertname: RusageOomKillBurst
        eval_time: 25m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: 5 slurm jobs have run out of memory
              description: >-
                In the last 15 minutes, the kernel's OOM killer has killed processes in 5 jobs.
              runbook_url: runbooks/oom-kills.md
              dashboard_url: /d/rusage-overview?var-cluster=%24__all&var-scheduler=slurm

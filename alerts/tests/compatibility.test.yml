rule_files:
  - ../compatibility.rules.yml
evaluation_interval: 1m

tests:
  - name: a daemon gains 60 bytes an hour and is then restarted, while its queue drains
    interval: 1m
    input_series:
      - series: daemon:rusage_held_bytes:floor{daemon="slurmctld"}
        values: 1000+1x120 500x90
      - series: rusage_scheduler_jobs{scheduler="slurm", state="running"}
        values: 30x60 0x150
      - series: rusage_scheduler_jobs{scheduler="slurm", state="pending"}
        values: 12x60 0x150
    promql_expr_test:
      - expr: daemon:rusage_held_bytes:hourly_rise
        eval_time: 120m
        exp_samples:
          - {labels: 'daemon:rusage_held_bytes:hourly_rise{daemon="slurmctld"}', value: 60}
      - expr: daemon:rusage_held_bytes:hourly_rise
        eval_time: 200m
        exp_samples:
          - {labels: 'daemon:rusage_held_bytes:hourly_rise{daemon="slurmctld"}', value: 0}
      - expr: scheduler:rusage_jobs:high
        eval_time: 200m
        exp_samples:
          - {labels: 'scheduler:rusage_jobs:high{scheduler="slurm"}', value: 142}

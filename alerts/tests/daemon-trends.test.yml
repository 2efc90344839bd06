rule_files:
  - ../daemon-trends.rules.yml
evaluation_interval: 1h

tests:
  - name: a rise, a restart and a queue that has shrunk
    interval: 1h
    input_series:
      - {series: 'daemon:rusage_held_bytes:high{daemon="slurmctld"}', values: 500 530 200}
      - {series: 'rusage_scheduler_jobs{scheduler="slurm", state="running"}', values: 10 40 5}
      - {series: 'rusage_scheduler_jobs{scheduler="slurm", state="pending"}', values: 0 2 0}
    promql_expr_test:
      - {expr: sum(daemon:rusage_held_bytes:hourly_rise), eval_time: 1h, exp_samples: [{value: 30}]}
      - {expr: sum(daemon:rusage_held_bytes:hourly_rise), eval_time: 2h, exp_samples: [{value: 0}]}
      - {expr: sum(scheduler:rusage_jobs:high), eval_time: 2h, exp_samples: [{value: 142}]}

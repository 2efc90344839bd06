# Apart from the other daemon tests, which are evaluated only every five minutes.
rule_files:
  - ../daemon-memory.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-daemon-memory, rusage-daemon-memory-evidence, rusage-daemon-memory-alerts, rusage-daemon-memory-slow]

tests:
  - name: exhaustion fires in each of the twenty minutes around two missed scrapes
    interval: 1m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", daemon="slurmctld"}
        values: 3400000000+2000000x59 stale _ 3524000000+2000000x10
      - series: rusage_daemon_memory_limit_bytes{instance="ctl", daemon="slurmctld"}
        values: 4000000000x59 stale _ 4000000000x10
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[19m30s]))
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="RusageDaemonMemoryExhaustion"}', value: 20}

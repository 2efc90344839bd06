# The message. Longer histories are in tests/bundle/test_node_leak_rules.py.
rule_files:
  - ../node-daemons.rules.yml
evaluation_interval: 5m

tests:
  - name: one ticket for each cluster and daemon, which counts nodes and not processes
    interval: 5m
    input_series:
      - series: rusage_node_daemon_anon_bytes{cluster="a", instance="n1:10117", node="n1", scheduler="slurm", daemon="slurmd"}
        values: 10485760+5242880x96
      - series: rusage_node_daemon_anon_bytes{cluster="a", instance="n2:10117", node="n2", scheduler="slurm", daemon="slurmd"}
        values: 10485760+5242880x96
      - series: rusage_node_daemon_anon_bytes{cluster="a", instance="n2:10117", node="n2", scheduler="slurm", daemon="slurmd:2"}
        values: 10485760+10485760x96
      - series: rusage_node_daemon_anon_bytes{cluster="a", instance="n3:10117", node="n3", scheduler="slurm", daemon="slurmd"}
        values: 10485760x96
      - series: rusage_node_daemon_heap_lost_bytes{cluster="a", instance="n3:10117", node="n3", scheduler="slurm", daemon="slurmd"}
        values: 0+32768x96
      - series: rusage_node_daemon_anon_bytes{cluster="a", instance="n4:10117", node="n4", scheduler="slurm", daemon="slurmd"}
        values: 10485760x96
      - series: rusage_node_daemon_anon_bytes{cluster="b", instance="e1:10117", scheduler="htcondor", daemon="condor_startd"}
        values: 10485760+20971520x96
    alert_rule_test:
      - {alertname: RusageNodeDaemonMemoryLeak, eval_time: 3h, exp_alerts: []}
      - alertname: RusageNodeDaemonMemoryLeak
        eval_time: 8h
        exp_alerts:
          - exp_labels: {cluster: a, scheduler: slurm, daemon: slurmd, severity: warning}
            exp_annotations:
              summary: slurmd is probably leaking memory on 3 nodes
              description: It is worst on n2, at 120MiB an hour. Heap scans find lost memory on 1 of them.
              runbook_url: runbooks/node-daemon-leak.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a&var-scheduler=slurm
          - exp_labels: {cluster: b, scheduler: htcondor, daemon: condor_startd, severity: warning}
            exp_annotations:
              summary: condor_startd is probably leaking memory on 1 node
              description: It is worst on e1:10117, at 240MiB an hour. No heap scan confirms it.
              runbook_url: runbooks/node-daemon-leak.md
              dashboard_url: /d/rusage-data-quality?var-cluster=b&var-scheduler=htcondor

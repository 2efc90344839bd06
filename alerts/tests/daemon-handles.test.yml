# The messages. Longer histories are in tests/bundle/test_leak_rules.py.
rule_files:
  - ../daemon-memory.rules.yml
  - ../daemon-handles.rules.yml
evaluation_interval: 5m
group_eval_order: [rusage-daemon-memory, rusage-daemon-memory-evidence, rusage-daemon-memory-alerts, rusage-daemon-memory-slow, rusage-daemon-handles]

tests:
  - name: descriptors leak in one daemon and threads in the other
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000x72
      - series: rusage_daemon_open_fds{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 30+5x72
      - series: rusage_daemon_max_fds{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 4096x72
      - series: rusage_daemon_threads{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 27x72
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmdbd"}
        values: 524288000x72
      - series: rusage_daemon_open_fds{instance="ctl", scheduler="slurm", daemon="slurmdbd"}
        values: 12x72
      - series: rusage_daemon_threads{instance="ctl", scheduler="slurm", daemon="slurmdbd"}
        values: 8+1x72
    alert_rule_test:
      - {alertname: RusageDaemonDescriptorsGrowing, eval_time: 3h, exp_alerts: []}
      - {alertname: RusageDaemonThreadsGrowing, eval_time: 3h, exp_alerts: []}
      - alertname: RusageDaemonDescriptorsGrowing
        eval_time: 6h
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmctld, severity: warning}
            exp_annotations:
              summary: slurmctld on ctl keeps opening file descriptors
              description: slurmctld has been gaining 60 file descriptors an hour. It has 390 open.
                At 4096 it can accept no more connections.
              runbook_url: runbooks/daemon-handles.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=ctl&var-daemon=slurmctld
      - alertname: RusageDaemonThreadsGrowing
        eval_time: 6h
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmdbd, severity: warning}
            exp_annotations:
              summary: slurmdbd on ctl keeps starting threads
              description: slurmdbd has been gaining 12 threads an hour. It has 80.
              runbook_url: runbooks/daemon-handles.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=ctl&var-daemon=slurmdbd

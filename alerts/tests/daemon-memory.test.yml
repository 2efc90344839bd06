rule_files:
  - ../daemon-memory.rules.yml
evaluation_interval: 5m

tests:
  - name: 48 MiB an hour, after a quiet spell
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000x35 524288000+4194304x108
      - series: rusage_daemon_swap_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 0x144
      - series: rusage_scheduler_jobs{instance="ctl", scheduler="slurm", state="pending"}
        values: 0x71 1x72
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 5h, exp_alerts: []}
      - alertname: RusageDaemonMemoryLeak
        eval_time: 8h
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl looks to be leaking memory
              description: slurmctld has reached a new high in each of the last four hours
                and has grown by 192MiB, more than its job count explains.
              runbook_url: runbooks/daemon-memory-leak.md

  - name: a leak into swap, with no job counts
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000x144
      - series: rusage_daemon_swap_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 0+4194304x144
    alert_rule_test:
      - alertname: RusageDaemonMemoryLeak
        eval_time: 6h
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl looks to be leaking memory
              description: slurmctld has reached a new high in each of the last four hours
                and has grown by 192MiB, more than its job count explains.
              runbook_url: runbooks/daemon-memory-leak.md

  - name: growth that has stopped
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000+4194304x72 826277888x72
    alert_rule_test:
      - alertname: RusageDaemonMemoryLeak
        eval_time: 6h
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl looks to be leaking memory
              description: slurmctld has reached a new high in each of the last four hours
                and has grown by 192MiB, more than its job count explains.
              runbook_url: runbooks/daemon-memory-leak.md
      - {alertname: RusageDaemonMemoryLeak, eval_time: 8h, exp_alerts: []}

  - name: one step
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000x59 943718400x84
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 5h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 7h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 9h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 12h, exp_alerts: []}

  - name: a few MiB
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 10485760+262144x144
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 5h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 7h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 9h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 12h, exp_alerts: []}

  - name: a sawtooth
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000+10485760x23 524288000+10485760x23 524288000+10485760x23 524288000+10485760x23 524288000+10485760x23 524288000+10485760x23
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 5h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 7h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 9h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 12h, exp_alerts: []}

  - name: a queue that grows as fast
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 524288000+4194304x144
      - series: rusage_scheduler_jobs{instance="ctl", scheduler="slurm", state="pending"}
        values: 1000+10x144
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 5h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 7h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 9h, exp_alerts: []}
      - {alertname: RusageDaemonMemoryLeak, eval_time: 12h, exp_alerts: []}

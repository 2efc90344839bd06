rule_files:
  - ../availability.rules.yml
evaluation_interval: 1m

tests:
  - name: a restart by cron every six hours
    interval: 1m
    input_series:
      - series: rusage_daemon_up{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 1x357 0 0 1x357 0 0 1x357 0 0 1x60
      - series: rusage_daemon_start_time_seconds{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 0x357 stale _ 21600x357 stale _ 43200x357 stale _ 64800x60
    alert_rule_test:
      - {alertname: RusageDaemonDown, eval_time: 359m, exp_alerts: []}
      - {alertname: RusageDaemonRestarting, eval_time: 365m, exp_alerts: []}
      - {alertname: RusageDaemonRestarting, eval_time: 1090m, exp_alerts: []}

  - name: two restarts for an upgrade
    interval: 1m
    input_series:
      - series: rusage_daemon_start_time_seconds{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 0x9 600x9 1200x30
    alert_rule_test:
      - {alertname: RusageDaemonRestarting, eval_time: 30m, exp_alerts: []}

  - name: a daemon dies
    interval: 1m
    input_series:
      - series: rusage_daemon_up{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 1x9 0x20
      - series: rusage_daemon_anon_bytes{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 2147483648x9 stale
    alert_rule_test:
      - {alertname: RusageDaemonDown, eval_time: 14m, exp_alerts: []}
      - alertname: RusageDaemonDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: "ctl:10118", scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl:10118 is down
              description: >-
                No slurmctld process runs on the host of ctl:10118. When last seen, it was using
                2GiB of memory.
              runbook_url: runbooks/daemon-down.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=ctl%3A10118&var-daemon=slurmctld

  - name: a daemon crashes every ten minutes, and then stays up
    interval: 1m
    input_series:
      - series: rusage_daemon_start_time_seconds{instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 0x8 stale 600x8 stale 1200x8 stale 1800x70
    alert_rule_test:
      - alertname: RusageDaemonRestarting
        eval_time: 32m
        exp_alerts:
          - exp_labels: {instance: "ctl:10118", scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl:10118 keeps restarting
              description: >-
                slurmctld has restarted 3 times in the last hour.
              runbook_url: runbooks/daemon-down.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=ctl%3A10118&var-daemon=slurmctld
      - {alertname: RusageDaemonRestarting, eval_time: 75m, exp_alerts: []}

  - name: a pool has no negotiator, and another's is reported by its own host
    interval: 1m
    input_series:
      - series: rusage_scheduler_negotiators{cluster="a", instance="cm:10118", scheduler="htcondor"}
        values: 1x4 0x5 1x9 0x30
      - series: rusage_scheduler_negotiators{cluster="b", instance="cm:10118", scheduler="htcondor"}
        values: 0x50
      - series: rusage_daemon_up{cluster="b", instance="cm:10118", scheduler="htcondor", daemon="condor_negotiator"}
        values: 0x50
    alert_rule_test:
      - {alertname: RusageNoNegotiator, eval_time: 16m, exp_alerts: []}
      - alertname: RusageNoNegotiator
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: a, scheduler: htcondor, severity: critical}
            exp_annotations:
              summary: The HTCondor pool has no negotiator
              description: The collector knows no condor_negotiator, so no waiting job is given a machine.
              runbook_url: runbooks/daemon-down.md
              dashboard_url: /d/rusage-controller?var-cluster=a

# The messages. Longer histories are in tests/bundle/test_leak_rules.py.
rule_files:
  - ../daemon-memory.rules.yml
evaluation_interval: 5m
group_eval_order: [rusage-daemon-memory, rusage-daemon-memory-evidence, rusage-daemon-memory-alerts, rusage-daemon-memory-slow]

tests:
  - name: 48 MiB an hour from the fourth hour, and a restart at the eighth
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 524288000x47 524288000+4194304x47 524288000+4194304x12
      - series: rusage_daemon_memory_limit_bytes{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 2147483648x108
      - series: rusage_daemon_start_time_seconds{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 0x95 28800x12
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 4h30m, exp_alerts: []}
      - {alertname: RusageDaemonMemoryExhaustion, eval_time: 7h, exp_alerts: []}
      - {alertname: RusageDaemonSlowMemoryLeak, eval_time: 7h, exp_alerts: []}
      - alertname: RusageDaemonMemoryLeak
        eval_time: 7h
        exp_alerts:
          - exp_labels: &labels {cluster: a&b, instance: "ctl:10118", scheduler: slurm, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl:10118 is probably leaking memory
              description: >-
                slurmctld grows by 48MiB an hour more than its job count explains, since about
                1970-01-01 04:05:00 +0000 UTC. This pages because that rate leaves little time.
                Unless it is restarted, its memory runs out in 1d 5h
                15m 0s. It has not restarted in the last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: &dashboard /d/rusage-controller?var-cluster=a%26b&var-instance=ctl%3A10118&var-daemon=slurmctld
      - alertname: RusageDaemonMemoryLeak
        eval_time: 9h
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: slurmctld on ctl:10118 is probably leaking memory
              description: >-
                slurmctld grows by 48MiB an hour more than its job count explains, since about
                1970-01-01 04:05:00 +0000 UTC. This pages because that rate leaves little time.
                Unless it is restarted, its memory runs out in 1d 7h
                15m 0s. Restarts in the last day, which hide the growth: 1.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: *dashboard

  - name: a jump of memory begins a life, but is not called a restart
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 104857600x11 524288000x35 524288000+4194304x47
      - series: rusage_daemon_memory_limit_bytes{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 2147483648x95
      - series: rusage_daemon_start_time_seconds{cluster="a&b", instance="ctl:10118", scheduler="slurm", daemon="slurmctld"}
        values: 0x95
    promql_expr_test:
      - {expr: "max(daemon:rusage_restarts:count1d)", eval_time: 7h, exp_samples: [{labels: "{}", value: 1}]}
    alert_rule_test:
      - alertname: RusageDaemonMemoryLeak
        eval_time: 7h
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: slurmctld on ctl:10118 is probably leaking memory
              description: >-
                slurmctld grows by 48MiB an hour more than its job count explains, since about
                1970-01-01 04:05:00 +0000 UTC. This pages because that rate leaves little time.
                Unless it is restarted, its memory runs out in 1d 5h
                15m 0s. It has not restarted in the last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: *dashboard

  - name: the same rate on a large machine is a ticket, until it has gone on for most of a day
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", daemon="slurmctld"}
        values: 524288000x47 524288000+4194304x250
      - series: rusage_daemon_memory_limit_bytes{instance="ctl", daemon="slurmctld"}
        values: 17179869184x298
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeakSuspected, eval_time: 4h30m, exp_alerts: []}
      - alertname: RusageDaemonMemoryLeakSuspected
        eval_time: 7h
        exp_alerts:
          - exp_labels: &ticket {instance: ctl, daemon: slurmctld, severity: warning}
            exp_annotations:
              summary: slurmctld on ctl may be leaking memory
              description: >-
                slurmctld grows by 48MiB an hour more than its job count explains, since about
                1970-01-01 04:05:00 +0000 UTC. A leak does that, and so can a change of load. Unless
                it is restarted, its memory runs out in 13d 15h 55m 0s. It has not restarted in the
                last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: &plain /d/rusage-controller?var-cluster=%24__all&var-instance=ctl&var-daemon=slurmctld
      - {alertname: RusageDaemonMemoryLeak, eval_time: 20h, exp_alerts: []}
      - alertname: RusageDaemonMemoryLeak
        eval_time: 24h
        exp_alerts:
          - exp_labels: &page {instance: ctl, daemon: slurmctld, severity: critical}
            exp_annotations:
              summary: slurmctld on ctl is probably leaking memory
              description: >-
                slurmctld grows by 48MiB an hour more than its job count explains, since about
                1970-01-01 04:05:00 +0000 UTC. This pages because it has gone on for 19h 55m 0s.
                Unless it is restarted, its memory runs out in 12d 22h 55m 0s. It has not restarted
                in the last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: *plain

  - name: lost blocks in level memory, slowly and then fast, of no known type and then of one
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", daemon="slurmctld"}
        values: 524288000x24
      - series: daemon:rusage_heap_lost_bytes_per_hour:rising{instance="ctl", daemon="slurmctld"}
        values: 1048576x12 14680064x11
      - series: daemon:rusage_heap_lost_bytes_per_hour:fast{instance="ctl", daemon="slurmctld"}
        values: _x13 14680064x11
      - series: daemon:rusage_heap_lost_blocks:largest{instance="ctl", daemon="slurmctld", size="500"}
        values: 2500x12 stale
      - series: daemon:rusage_heap_lost_blocks:largest{instance="ctl", daemon="slurmctld", size="4064", type="list_t"}
        values: _x13 3931x11
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 1h, exp_alerts: []}
      - alertname: RusageDaemonMemoryLeakSuspected
        eval_time: 1h
        exp_alerts:
          - exp_labels: *ticket
            exp_annotations:
              summary: slurmctld on ctl may be leaking memory
              description: >-
                slurmctld loses 1MiB an hour in heap blocks that nothing points to.
                Lost: 2500 blocks of 500 bytes. The time left is unknown. It has not restarted in the
                last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: *plain
      - alertname: RusageDaemonMemoryLeak
        eval_time: 2h
        exp_alerts:
          - exp_labels: *page
            exp_annotations:
              summary: slurmctld on ctl is probably leaking memory
              description: >-
                slurmctld loses 14MiB an hour in heap blocks that nothing points to.
                Lost: 3931 blocks of 4064 bytes, of type list_t. The time left is unknown. It has not
                restarted in the last day.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: *plain

  - name: a runaway into swap, with no cluster label
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="db", scheduler="slurm", daemon="slurmdbd"}
        values: 1073741824x72
      - series: rusage_daemon_swap_bytes{instance="db", scheduler="slurm", daemon="slurmdbd"}
        values: 0x47 0+134217728x24
      - series: rusage_daemon_memory_limit_bytes{instance="db", scheduler="slurm", daemon="slurmdbd"}
        values: 4294967296x72
      - series: rusage_daemon_start_time_seconds{instance="db", scheduler="slurm", daemon="slurmdbd"}
        values: 0x72
    alert_rule_test:
      - alertname: RusageDaemonMemoryExhaustion
        eval_time: 5h
        exp_alerts:
          - exp_labels: {instance: db, scheduler: slurm, daemon: slurmdbd, severity: critical}
            exp_annotations:
              summary: slurmdbd on db will soon run out of memory
              description: >-
                slurmdbd runs out of memory in 1h 0m 0s. It uses 2.5GiB of 4GiB and grows by 1.5GiB
                an hour, since about 1970-01-01 04:05:00 +0000 UTC. Restarts in the last day: 0.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=db&var-daemon=slurmdbd

  - name: 72 MiB a day
    interval: 5m
    input_series:
      - series: rusage_daemon_anon_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 1509949440+262144x1730
      - series: rusage_daemon_memory_limit_bytes{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 4294967296x1730
      - series: rusage_daemon_start_time_seconds{instance="ctl", scheduler="slurm", daemon="slurmctld"}
        values: 0x1730
    alert_rule_test:
      - {alertname: RusageDaemonMemoryLeak, eval_time: 6d5m, exp_alerts: []}
      - alertname: RusageDaemonSlowMemoryLeak
        eval_time: 6d5m
        exp_alerts:
          - exp_labels: {instance: ctl, scheduler: slurm, daemon: slurmctld, severity: warning}
            exp_annotations:
              summary: slurmctld on ctl is probably leaking memory slowly
              description: >-
                slurmctld has been growing for several days. In the last day it grew by 72MiB more
                than its job count explains. At that rate its memory runs out in 31 days. Restarts
                in the last day: 0.
              runbook_url: runbooks/daemon-memory-leak.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-instance=ctl&var-daemon=slurmctld

rule_files:
  - ../scheduler-load.rules.yml
  - ../accounting.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-scheduler-load, rusage-accounting]

tests:
  - name: bursts that drain, a level queue, and a long one far below its limit
    interval: 1m
    input_series:
      - series: rusage_scheduler_queue_messages{cluster="burst", scheduler="slurm", queue="dbd_agent"}
        values: 0x14 9000-500x18 0x5 3000 6000 0x20
      - series: rusage_scheduler_queue_messages{cluster="burst", scheduler="slurm", queue="agent"}
        values: 9000x60
      - series: rusage_scheduler_queue_messages{cluster="level", scheduler="slurm", queue="dbd_agent"}
        values: 0x9 2000x50
      - series: rusage_scheduler_queue_messages{cluster="large", scheduler="slurm", queue="dbd_agent"}
        values: 0+1000x60
      - series: rusage_scheduler_queue_limit_messages{cluster="large", scheduler="slurm", queue="dbd_agent"}
        values: _ 1000000x59
    alert_rule_test:
      - {alertname: RusageAccountingBacklog, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="RusageAccountingBacklog", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: a fast queue pages before the least limit, once for two exporters, and outlasts a purge
    interval: 1m
    input_series:
      - series: rusage_scheduler_queue_messages{instance="a", scheduler="slurm", queue="dbd_agent"}
        values: 0+1000x9 500+1000x5 0x20
      - series: rusage_scheduler_queue_messages{instance="b", scheduler="slurm", queue="dbd_agent"}
        values: 0+1000x9 500+1000x5 0x20
    alert_rule_test:
      - {alertname: RusageAccountingBacklog, eval_time: 6m, exp_alerts: []}
      - alertname: RusageAccountingBacklog
        eval_time: 7m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: critical}
            exp_annotations:
              summary: Slurm's accounting records are piling up in slurmctld
              description: >-
                slurmctld holds 7000 messages that slurmdbd has not taken. It discards records for
                good at 10000 (assumed, since MaxDBDMsgs is not known). Until the queue drains,
                slurmctld's memory grows with it, and recent jobs are missing from the accounting.
                Check slurmdbd and its database.
              runbook_url: runbooks/accounting-backlog.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-scheduler=slurm
      - {alertname: RusageAccountingBacklog, eval_time: 27m, exp_alerts: []}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing"}[17m30s]))
        eval_time: 24m
        exp_samples: [{labels: "{}", value: 18}]

  - name: a steady queue pages two hours before its limit, though sdiag fails now and then
    interval: 1m
    input_series:
      - series: rusage_scheduler_queue_messages{cluster="a", scheduler="slurm", queue="dbd_agent"}
        values: 0+250x45 stale _ 12000+250x10
      - series: rusage_scheduler_queue_limit_messages{cluster="a", scheduler="slurm", queue="dbd_agent"}
        values: _x4 40008x41 stale _ 40008x10
    alert_rule_test:
      - {alertname: RusageAccountingBacklog, eval_time: 40m, exp_alerts: []}
      - alertname: RusageAccountingBacklog
        eval_time: 47m
        exp_alerts:
          - exp_labels: {cluster: a, scheduler: slurm, severity: critical}
            exp_annotations:
              summary: Slurm's accounting records are piling up in slurmctld
              description: >-
                slurmctld holds 11250 messages that slurmdbd has not taken. It discards records for
                good at 40008 (MaxDBDMsgs). Until the queue drains, slurmctld's memory grows with
                it, and recent jobs are missing from the accounting. Check slurmdbd and its
                database.
              runbook_url: runbooks/accounting-backlog.md
              dashboard_url: /d/rusage-controller?var-cluster=a&var-scheduler=slurm

  - name: a long backlog suppresses the page for missing records, and a short one is named in it
    interval: 1m
    input_series:
      - series: rusage_scheduler_queue_messages{cluster="long", scheduler="slurm", queue="dbd_agent"}
        values: 6000x30
      - series: rusage_audit_jobs{cluster="long", scheduler="slurm", resource="cpu", verdict="missing"}
        values: 40x30
      - series: rusage_scheduler_queue_messages{cluster="short", scheduler="slurm", queue="dbd_agent"}
        values: 160x30
      - series: rusage_audit_jobs{cluster="short", scheduler="slurm", resource="cpu", verdict="missing"}
        values: 40x30
    alert_rule_test:
      - alertname: RusageAccountingAlwaysZero
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: short, scheduler: slurm, resource: cpu, severity: critical}
            exp_annotations:
              summary: slurm recorded no cpu usage for jobs that had some
              description: >-
                The nodes measured cpu usage for 40 jobs, but slurm recorded zero or nothing. Usage
                reports and bills that come from its accounting are wrong. The records may only be
                late: slurmctld's queue for slurmdbd has held at least 160 for ten minutes.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=short&var-scheduler=slurm

  - name: spikes, a short storm, long backfill, a busy schedd and a scheduler that hangs
    interval: 1m
    input_series:
      - series: rusage_scheduler_server_threads{cluster="spikes", scheduler="slurm"}
        values: 256 3x3 256 3x3 256 3x3 256 3x3 256 3x3 256 3x3 256 3x3 256 3x3 256 3x3 256 3x15
      - series: rusage_scheduler_cycle_seconds{cluster="spikes", scheduler="slurm", cycle="backfill"}
        values: 900x60
      - series: rusage_scheduler_queue_messages{cluster="spikes", scheduler="slurm", queue="dbd_agent"}
        values: 2000x60
      - series: rusage_scheduler_server_threads{cluster="storm", scheduler="slurm"}
        values: 3x9 256x19 3x30
      - series: rusage_scheduler_duty_cycle_ratio{cluster="pool", scheduler="htcondor", schedd="ap1"}
        values: 0.9x60
      - series: rusage_scheduler_cycle_seconds{cluster="pool", scheduler="htcondor", cycle="negotiation"}
        values: 300x60
      - series: rusage_scheduler_server_threads{cluster="hung", instance="ctl", scheduler="slurm"}
        values: 3x9 stale
      - series: rusage_source_duration_seconds{cluster="hung", instance="ctl", source="sdiag"}
        values: 0.01x9 20x50
    alert_rule_test:
      - {alertname: RusageSchedulerOverloaded, eval_time: 35m, exp_alerts: []}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: every sign of overload, as one ticket for each scheduler
    interval: 1m
    input_series:
      - series: rusage_scheduler_server_threads{instance="ctl", scheduler="slurm"}
        values: 250x14 2 250x9 stale _ 250x12 3x20
      - series: rusage_source_duration_seconds{instance="ctl", source="slurmrestd_diag"}
        values: 6x39 0.01x20
      - series: rusage_scheduler_queue_messages{instance="ctl", scheduler="slurm", queue="agent"}
        values: 4000x39 0x20
      - series: rusage_scheduler_cycle_seconds{instance="ctl", scheduler="slurm", cycle="main"}
        values: 12x39 0.01x20
      - series: rusage_scheduler_duty_cycle_ratio{instance="ctl", scheduler="htcondor", schedd="ap1"}
        values: 0.99x39 0.2x20
      - series: rusage_scheduler_duty_cycle_ratio{instance="ctl", scheduler="htcondor", schedd="ap2"}
        values: 0.2x60
      - series: rusage_scheduler_cycle_seconds{instance="ctl", scheduler="htcondor", cycle="negotiation"}
        values: 900x39 20x20
    alert_rule_test:
      - {alertname: RusageSchedulerOverloaded, eval_time: 29m, exp_alerts: []}
      - alertname: RusageSchedulerOverloaded
        eval_time: 31m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: slurm is overloaded
              description: >-
                Commands are slow, and jobs may start late. 4000 messages wait to be sent to nodes.
                slurmctld takes 6s to give its statistics. A main cycle takes 12s. slurmctld serves
                250 requests at once.
              runbook_url: runbooks/scheduler-overloaded.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-scheduler=slurm
          - exp_labels: {scheduler: htcondor, severity: warning}
            exp_annotations:
              summary: htcondor is overloaded
              description: >-
                Commands are slow, and jobs may start late. The schedd ap1 is busy 99% of the time.
                A negotiation cycle takes 15m 0s.
              runbook_url: runbooks/scheduler-overloaded.md
              dashboard_url: /d/rusage-controller?var-cluster=%24__all&var-scheduler=htcondor
      - {alertname: RusageSchedulerOverloaded, eval_time: 50m, exp_alerts: []}

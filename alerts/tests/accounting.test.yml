rule_files:
  - ../accounting.rules.yml
evaluation_interval: 1m

tests:
  - name: a few odd jobs among many, and a job that is slow to die, are quiet
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 500x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 4x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="missing"}
        values: 1x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="frozen"}
        values: 2x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="pending"}
        values: 9000x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="agrees"}
        values: 3x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="zero"}
        values: 1x40
      - series: rusage_cluster_jobs_mismatched{instance="ctl", scheduler="slurm", kind="leftover"}
        values: 0x9 1x15 0x15
      - series: rusage_cluster_jobs_mismatched{instance="ctl", scheduler="slurm", kind="unseen"}
        values: 3x40
    alert_rule_test:
      - {alertname: RusageAccountingAlwaysZero, eval_time: 35m, exp_alerts: []}
      - {alertname: RusageAccountingStale, eval_time: 35m, exp_alerts: []}
      - {alertname: RusageUnknownResourceName, eval_time: 35m, exp_alerts: []}
      - {alertname: RusageLeftoverJobs, eval_time: 35m, exp_alerts: []}

  - name: an idle cluster is quiet
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="frozen"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="pending"}
        values: 0x40
    alert_rule_test:
      - {alertname: RusageAccountingAlwaysZero, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageAccountingStale, eval_time: 25m, exp_alerts: []}

  - name: every job, as one alert for each resource
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 2000x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="pending"}
        values: 90000x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="agrees"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="missing"}
        values: 2x40
    alert_rule_test:
      - {alertname: RusageAccountingAlwaysZero, eval_time: 14m, exp_alerts: []}
      - alertname: RusageAccountingAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, resource: cpu, severity: critical}
            exp_annotations:
              summary: slurm recorded no cpu usage for jobs that had some
              description: >-
                The nodes measured cpu usage for 2000 jobs, but slurm recorded zero or nothing.
                Usage reports and bills that come from its accounting are wrong.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm
          - exp_labels: {scheduler: slurm, resource: memory, severity: critical}
            exp_annotations:
              summary: slurm recorded no memory usage for jobs that had some
              description: >-
                The nodes measured memory usage for 2 jobs, but slurm recorded zero or nothing.
                Usage reports and bills that come from its accounting are wrong.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm
      - {alertname: RusageAccountingStale, eval_time: 16m, exp_alerts: []}

  - name: a steady share of the jobs
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 90x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 10x40
    alert_rule_test:
      - alertname: RusageAccountingAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, resource: cpu, severity: critical}
            exp_annotations:
              summary: slurm recorded no cpu usage for jobs that had some
              description: >-
                The nodes measured cpu usage for 10 jobs, but slurm recorded zero or nothing. Usage
                reports and bills that come from its accounting are wrong.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: a passing share is quiet
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 90x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 0x4 10x9 0x25
    alert_rule_test:
      - {alertname: RusageAccountingAlwaysZero, eval_time: 20m, exp_alerts: []}

  - name: figures that stand still
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 1x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="frozen"}
        values: 30x40
    alert_rule_test:
      - alertname: RusageAccountingStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, resource: cpu, severity: critical}
            exp_annotations:
              summary: slurm accounting has stopped updating cpu usage
              description: >-
                The nodes measure growing cpu usage for 30 running jobs, but the value that slurm
                recorded no longer changes.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm
      - {alertname: RusageAccountingAlwaysZero, eval_time: 16m, exp_alerts: []}

  - name: a lone zero pages, and a lone missing entry does not
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 1x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="missing"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="zero"}
        values: 0x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="missing"}
        values: 1x40
    alert_rule_test:
      - alertname: RusageAccountingAlwaysZero
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: slurm, resource: cpu, severity: critical}
            exp_annotations:
              summary: slurm recorded no cpu usage for jobs that had some
              description: >-
                The nodes measured cpu usage for 1 job, but slurm recorded zero or nothing. Usage
                reports and bills that come from its accounting are wrong.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: figures that are far off
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 9x70
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="differs"}
        values: 3x70
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="agrees"}
        values: 90x70
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="memory", verdict="differs"}
        values: 3x70
    alert_rule_test:
      - {alertname: RusageAccountingDiffers, eval_time: 59m, exp_alerts: []}
      - alertname: RusageAccountingDiffers
        eval_time: 61m
        exp_alerts:
          - exp_labels: {scheduler: slurm, resource: cpu, severity: warning}
            exp_annotations:
              summary: slurm accounting disagrees with the measured cpu usage
              description: >-
                For 3 jobs, the cpu usage that slurm recorded differs from what the nodes measured
                by more than the audit's tolerance.
              runbook_url: runbooks/accounting.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: an unknown name
    interval: 1m
    input_series:
      - series: rusage_audit_unknown_resources{instance="ctl", scheduler="xce", name="mem_rss"}
        values: 7x40
    alert_rule_test:
      - alertname: RusageUnknownResourceName
        eval_time: 16m
        exp_alerts:
          - exp_labels: {scheduler: xce, name: mem_rss, severity: warning}
            exp_annotations:
              summary: Accounting reports from xce use an unknown resource name
              description: >-
                7 reports carry the resource name "mem_rss", which the exporter does not know, so
                that usage is not audited. The scheduler's own controller may be dropping it too.
              runbook_url: runbooks/unknown-resource.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=xce

  - name: leftover jobs
    interval: 1m
    input_series:
      - series: rusage_cluster_jobs_mismatched{instance="ctl", scheduler="slurm", kind="leftover"}
        values: 2x40
    alert_rule_test:
      - alertname: RusageLeftoverJobs
        eval_time: 31m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: Jobs that slurm no longer lists as running still have processes
              description: >-
                2 jobs still have processes on a node, but slurm does not list them as running. It
                may allocate the same CPUs and memory to other jobs.
              runbook_url: runbooks/leftover-jobs.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: two exporters do not count a job twice
    interval: 1m
    input_series:
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 10x40
      - series: rusage_audit_jobs{instance="ctl", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 2x40
      - series: rusage_audit_jobs{instance="backup", scheduler="slurm", resource="cpu", verdict="agrees"}
        values: 10x40
      - series: rusage_audit_jobs{instance="backup", scheduler="slurm", resource="cpu", verdict="zero"}
        values: 2x40
    alert_rule_test:
      - {alertname: RusageAccountingAlwaysZero, eval_time: 30m, exp_alerts: []}

  - name: settings that withhold data make one ticket, which names them
    interval: 1m
    input_series:
      - series: rusage_scheduler_restricted{scheduler="slurm", setting="A=none", hides="cpu"}
        values: 1x20
      - series: rusage_scheduler_restricted{scheduler="slurm", setting="A=none", hides="memory"}
        values: 1x20
      - series: rusage_scheduler_restricted{scheduler="slurm", setting="B=jobs", hides="jobs"}
        values: 1x20
    alert_rule_test:
      - {alertname: RusageSchedulerRestricted, eval_time: 9m, exp_alerts: []}
      - alertname: RusageSchedulerRestricted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: A setting of slurm withholds data from the exporter
              description: >-
                The cause is A=none, and B=jobs. What it hides is not audited. Under Slurm,
                PrivateData hides data from the exporter's account, while
                AccountingStorageEnforce=nojobs and JobAcctGatherType keep it from being recorded.
              runbook_url: runbooks/restricted.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

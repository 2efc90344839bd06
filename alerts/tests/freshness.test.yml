rule_files:
  - ../freshness.rules.yml
evaluation_interval: 1m

tests:
  - name: healthy exporters, a brief failure and a stranger are quiet
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x30
      - series: up{job="rusage-node", instance="n1"}
        values: 1x20 0 0 1x8
      - series: up{job="web", instance="w"}
        values: 0x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 1x20 0 0 0 1x7
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-controller", instance="ctl", source="squeue"}
        values: 0+60x20 1200 1200 1200 1440+60x7
      - series: rusage_source_up{job="rusage-node", instance="n1", source="cgroup"}
        values: 1x30
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-node", instance="n1", source="cgroup"}
        values: 0+60x30
      - series: rusage_source_up{job="rusage-node", instance="n1", source="condor_who"}
        values: 1x30
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-node", instance="n1", source="condor_who"}
        values: 5x30
    alert_rule_test:
      - {alertname: RusageControllerExporterDown, eval_time: 23m, exp_alerts: []}
      - {alertname: RusageNodeExporterDown, eval_time: 23m, exp_alerts: []}
      - {alertname: RusageControllerSourceStale, eval_time: 23m, exp_alerts: []}
      - {alertname: RusageNodeSourceStale, eval_time: 23m, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 23m, exp_alerts: []}

  - name: the controller exporter is down
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 0x30
    alert_rule_test:
      - alertname: RusageControllerExporterDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, severity: critical}
            exp_annotations:
              summary: The controller exporter on ctl is down
              description: Prometheus cannot scrape ctl. There are no job totals, and a
                leak in the scheduler's daemons would go unseen.
              runbook_url: runbooks/exporter-down.md
      - {alertname: RusageNodeExporterDown, eval_time: 25m, exp_alerts: []}

  - name: an exporter is known by what it said, whatever its scrape job
    interval: 1m
    input_series:
      - series: up{job="hpc", instance="ctl"}
        values: 1x4 0x25
      - series: rusage_exporter_build_info{job="hpc", instance="ctl", command="controller"}
        values: 1x4 stale
    alert_rule_test:
      - alertname: RusageControllerExporterDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: hpc, instance: ctl, severity: critical}
            exp_annotations:
              summary: The controller exporter on ctl is down
              description: Prometheus cannot scrape ctl. There are no job totals, and a
                leak in the scheduler's daemons would go unseen.
              runbook_url: runbooks/exporter-down.md

  - name: nodes that the controller cannot reach
    interval: 1m
    input_series:
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="silent"}
        values: 9x20 10x30
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="fresh"}
        values: 90x50
    alert_rule_test:
      - {alertname: RusageNodeReportsStale, eval_time: 20m, exp_alerts: []}
      - alertname: RusageNodeReportsStale
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, severity: critical}
            exp_annotations:
              summary: The controller exporter gets no report from 10 nodes
              description: 10 nodes, a tenth or more of those that ctl polls, do not answer
                it. Their jobs' totals fall short or are absent.
              runbook_url: runbooks/totals-always-zero.md

  - name: one node exporter is down
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1"}
        values: 0x30
      - series: up{job="rusage-node", instance="n2"}
        values: 1x30
    alert_rule_test:
      - alertname: RusageNodeExporterDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: rusage-node, instance: n1, severity: warning}
            exp_annotations:
              summary: The node exporter on n1 is down
              description: Prometheus cannot scrape n1, so its jobs are not measured.
              runbook_url: runbooks/exporter-down.md
      - {alertname: RusageControllerExporterDown, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 25m, exp_alerts: []}

  - name: a source that has never answered
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 0x30
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 9m, exp_alerts: []}
      - alertname: RusageControllerSourceStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: squeue, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from squeue
              description: ctl keeps failing to read squeue. The reason is in its log and
                in rusage_source_errors_total.
              runbook_url: runbooks/source-stale.md
      - {alertname: RusageNodeSourceStale, eval_time: 25m, exp_alerts: []}

  - name: a source that is stuck while it says that it is up
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="procfs"}
        values: 1x30
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-controller", instance="ctl", source="procfs"}
        values: 0+60x4 240x25
    alert_rule_test:
      - alertname: RusageControllerSourceStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: procfs, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from procfs
              description: ctl keeps failing to read procfs. The reason is in its log and
                in rusage_source_errors_total.
              runbook_url: runbooks/source-stale.md
      - {alertname: RusageNodeSourceStale, eval_time: 25m, exp_alerts: []}

  - name: a node's source is a ticket
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1"}
        values: 1x30
      - series: rusage_source_up{job="rusage-node", instance="n1", source="cgroup"}
        values: 0x30
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-node", instance="n1", source="cgroup"}
        values: 5x30
    alert_rule_test:
      - alertname: RusageNodeSourceStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: rusage-node, instance: n1, source: cgroup, severity: warning}
            exp_annotations:
              summary: The node exporter on n1 cannot read cgroup
              description: n1 keeps failing to read cgroup. The reason is in its log and
                in rusage_source_errors_total.
              runbook_url: runbooks/source-stale.md
      - {alertname: RusageControllerSourceStale, eval_time: 25m, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 25m, exp_alerts: []}

  - name: a share of the nodes is a page
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1"}
        values: 0x30
      - series: up{job="rusage-node", instance="n2"}
        values: 1x30
      - series: up{job="rusage-node", instance="n3"}
        values: 1x30
      - series: rusage_source_up{job="rusage-node", instance="n2", source="cgroup"}
        values: 0x30
    alert_rule_test:
      - alertname: RusageClusterNodesStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 2 nodes give no fresh data
              description: 2 node exporters, a tenth or more of all, are down or cannot
                read their cgroups or /proc.
              runbook_url: runbooks/exporter-down.md

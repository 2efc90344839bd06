rule_files:
  - ../availability.rules.yml
  - ../freshness.rules.yml
evaluation_interval: 1m
group_eval_order: [rusage-availability, rusage-freshness, rusage-freshness-reports]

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
              description: >-
                Prometheus cannot scrape ctl. Job totals are missing, and the scheduler's daemons
                are not being watched for leaks.
              runbook_url: runbooks/exporter-down.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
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
              description: >-
                Prometheus cannot scrape ctl. Job totals are missing, and the scheduler's daemons
                are not being watched for leaks.
              runbook_url: runbooks/exporter-down.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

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
              summary: The controller exporter gets no answer from 10 nodes
              description: >-
                10 nodes in service do not answer the controller exporter on ctl, which polls 100
                nodes. The totals of their jobs are too low or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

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
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-instance=n1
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
              description: ctl keeps failing to read squeue. No other source is stale.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
      - {alertname: RusageNodeSourceStale, eval_time: 25m, exp_alerts: []}

  - name: a source that was never open to the exporter is a ticket, and one that stops is a page
    interval: 1m
    input_series:
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="condor_q"}
        values: 1x60
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="condor_statistics"}
        values: 0x60
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="sdiag"}
        values: 1x39 0x20
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 39m, exp_alerts: []}
      - {alertname: RusageControllerSourceUnread, eval_time: 29m, exp_alerts: []}
      - alertname: RusageControllerSourceUnread
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: condor_statistics, severity: warning}
            exp_annotations:
              summary: The controller exporter has never been able to read condor_statistics
              description: >-
                ctl has not read condor_statistics once in the last day. Its account may be kept out
                by ALLOW_READ.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
    promql_expr_test:
      - expr: count by (source) (ALERTS{severity="critical", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{source="sdiag"}', value: 1}]

  - name: a listing of nodes that was never open pages only if the nodes are unknown without it
    interval: 1m
    input_series:
      - series: rusage_source_up{cluster="given", instance="ctl", source="squeue"}
        values: 1x40
      - series: rusage_source_up{cluster="given", instance="ctl", source="sinfo"}
        values: 0x40
      - series: rusage_cluster_nodes{cluster="given", instance="ctl", state="fresh"}
        values: 5x40
      - series: rusage_source_up{cluster="given", instance="told", source="sinfo"}
        values: 0x40
      - series: rusage_cluster_nodes{cluster="given", instance="told", state="fresh"}
        values: 5x40
      - series: rusage_scheduler_restricted{cluster="given", instance="told", hides="nodes"}
        values: 1x40
      - series: rusage_source_up{cluster="unknown", instance="ctl", source="squeue"}
        values: 1x40
      - series: rusage_source_up{cluster="unknown", instance="ctl", source="sinfo"}
        values: 0x40
    promql_expr_test:
      - expr: count by (cluster, severity) (ALERTS{source="sinfo", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{cluster="given", severity="warning"}', value: 1}
          - {labels: '{cluster="unknown", severity="critical"}', value: 1}

  - name: a lost node that is no longer a target is missed for six hours
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 1 0x9 stale
      - series: rusage_cluster_node_lost{job="rusage-controller", instance="ctl", node="n1"}
        values: _ 1x9 stale
    promql_expr_test:
      - expr: count(instance:rusage_node_in_service:up == 0)
        eval_time: 6h
        exp_samples: [{labels: "{}", value: 1}]
      - {expr: "instance:rusage_node_in_service:up", eval_time: 6h15m, exp_samples: []}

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
              description: ctl keeps failing to read procfs, which last worked 21m 0s ago.
                No other source is stale.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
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
              description: >-
                n1 keeps failing to read cgroup, so its jobs may not be measured. The reason is in
                the exporter's log and in rusage_source_errors_total.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-instance=n1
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
              summary: No fresh data from 2 nodes
              description: Of 3 nodes in service, 2 have an exporter that is down or cannot
                read its cgroups or /proc. Their jobs are not measured.
              runbook_url: runbooks/exporter-down.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: nothing is scraped
    interval: 1m
    input_series:
      - series: up{job="web", instance="w"}
        values: 1x10
    alert_rule_test:
      - {alertname: RusageNoData, eval_time: 2m, exp_alerts: []}
      - alertname: RusageNoData
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus gets no data from any rusage exporter
              description: >-
                Prometheus has no rusage exporter among its targets, or cannot reach any of them. No
                job usage is collected, and no other rusage alert can fire.
              runbook_url: runbooks/no-data.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: one cluster's targets go
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1", node="n1", cluster="a"}
        values: 1x5 stale
      - series: up{job="rusage-node", instance="n1", node="n1", cluster="b"}
        values: 1x30
    alert_rule_test:
      - {alertname: RusageNoData, eval_time: 5m, exp_alerts: []}
      - alertname: RusageNoData
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: Prometheus gets no data from any rusage exporter of a
              description: >-
                Prometheus has no rusage exporter among its targets, or cannot reach any of them. No
                job usage is collected, and no other rusage alert can fire.
              runbook_url: runbooks/no-data.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a

  - name: the only cluster's targets go
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1", node="n1", cluster="a"}
        values: 1x5 stale
    alert_rule_test:
      - alertname: RusageNoData
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: Prometheus gets no data from any rusage exporter of a
              description: >-
                Prometheus has no rusage exporter among its targets, or cannot reach any of them. No
                job usage is collected, and no other rusage alert can fire.
              runbook_url: runbooks/no-data.md
              dashboard_url: /d/rusage-data-quality?var-cluster=a

  - name: no target answers
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1 0x30
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 0x30
      - series: up{job="rusage-node", instance="n2", node="n2"}
        values: 0x30
    alert_rule_test:
      - alertname: RusageNoData
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus gets no data from any rusage exporter
              description: >-
                Prometheus has no rusage exporter among its targets, or cannot reach any of them. No
                job usage is collected, and no other rusage alert can fire.
              runbook_url: runbooks/no-data.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
      - {alertname: RusageControllerExporterDown, eval_time: 6m, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 7m, exp_alerts: []}
      - {alertname: RusageNodeExporterDown, eval_time: 10m, exp_alerts: []}

  - name: nodes that are off stay quiet, also when the scheduler stops saying so
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x200
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 0x200
      - series: up{job="rusage-node", instance="n2", node="n2"}
        values: 0x200
      - series: up{job="rusage-node", instance="n3", node="n3"}
        values: 1x200
      - series: up{job="rusage-node", instance="n4", node="n4"}
        values: 1x200
      - series: rusage_source_up{job="rusage-node", instance="n3", node="n3", source="cgroup"}
        values: 0x200
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n1"}
        values: 0x20 stale
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n2"}
        values: 0x20 stale
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n3"}
        values: 0x20 stale
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n4"}
        values: 1x20 stale
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="silent"}
        values: 2x200
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="fresh"}
        values: 2x200
    alert_rule_test:
      - {alertname: RusageNodeExporterDown, eval_time: 20m, exp_alerts: []}
      - {alertname: RusageNodeSourceStale, eval_time: 20m, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 20m, exp_alerts: []}
      - {alertname: RusageNodeReportsStale, eval_time: 20m, exp_alerts: []}
      - {alertname: RusageNodeExporterDown, eval_time: 3h, exp_alerts: []}
      - {alertname: RusageNodeSourceStale, eval_time: 3h, exp_alerts: []}
      - {alertname: RusageClusterNodesStale, eval_time: 3h, exp_alerts: []}
      - {alertname: RusageNodeReportsStale, eval_time: 3h, exp_alerts: []}

  - name: a node that is back in service gets its ten minutes
    interval: 1m
    input_series:
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 0x40
      - series: up{job="rusage-node", instance="n2", node="n2"}
        values: 1x40
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n1"}
        values: 0x19 1x20
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n2"}
        values: 1x40
    alert_rule_test:
      - {alertname: RusageNodeExporterDown, eval_time: 29m, exp_alerts: []}
      - alertname: RusageNodeExporterDown
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: rusage-node, instance: n1, node: n1, severity: warning}
            exp_annotations:
              summary: The node exporter on n1 is down
              description: >-
                Prometheus cannot scrape n1, so its jobs are not measured.
              runbook_url: runbooks/exporter-down.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-instance=n1

  - name: nodes that are off and not polled excuse no others
    interval: 1m
    input_series:
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n1"}
        values: 0x20
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n2"}
        values: 0x20
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n3"}
        values: 1x20
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n4"}
        values: 1x20
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n5"}
        values: 1x20
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="silent"}
        values: 2x20
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="fresh"}
        values: 1x20
    alert_rule_test:
      - alertname: RusageNodeReportsStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, severity: critical}
            exp_annotations:
              summary: The controller exporter gets no answer from 2 nodes
              description: >-
                2 nodes in service do not answer the controller exporter on ctl, which polls 3
                nodes. The totals of their jobs are too low or missing.
              runbook_url: runbooks/totals-always-zero.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: a cluster that is wholly off has no node to answer the poll
    interval: 1m
    input_series:
      - series: rusage_scheduler_node_up{job="rusage-controller", instance="ctl", scheduler="slurm", node="n1"}
        values: 0x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="nodes"}
        values: 0x30
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 30m, exp_alerts: []}

  - name: a backup's sources stand still
    interval: 1m
    input_series:
      - series: up{job="rusage-controller", instance="ctl"}
        values: 1x40
      - series: rusage_controller_active{job="rusage-controller", instance="ctl", scheduler="slurm"}
        values: 0x40
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 1x40
      - series: rusage_source_last_success_timestamp_seconds{job="rusage-controller", instance="ctl", source="squeue"}
        values: 5x40
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="nodes"}
        values: 0x40
      - series: rusage_cluster_nodes{job="rusage-controller", instance="ctl", state="silent"}
        values: 9x40
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 40m, exp_alerts: []}
      - {alertname: RusageNodeReportsStale, eval_time: 40m, exp_alerts: []}

  - name: the listing of jobs speaks for a hung scheduler, and what stays broken follows
    interval: 1m
    input_series:
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="sinfo"}
        values: 0x29 1x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 1 0x28 1x30
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="sacct"}
        values: 1x4 0x55
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 10m, exp_alerts: []}
      - alertname: RusageControllerSourceStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: squeue, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from squeue
              description: >-
                ctl keeps failing to read squeue. Also stale: sacct, sinfo.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all
      - {alertname: RusageControllerSourceStale, eval_time: 36m, exp_alerts: []}
      - alertname: RusageControllerSourceStale
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: sacct, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from sacct
              description: >-
                ctl keeps failing to read sacct. No other source is stale.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: a dead slurmdbd explains sacct, and not squeue
    interval: 1m
    input_series:
      - series: rusage_daemon_up{instance="db", scheduler="slurm", daemon="slurmdbd"}
        values: 0x40
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="sacct"}
        values: 0x40
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 1x19 0x20
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 20m, exp_alerts: []}
      - alertname: RusageControllerSourceStale
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: squeue, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from squeue
              description: >-
                ctl keeps failing to read squeue. Also stale: sacct.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: a dead slurmrestd explains its own sources, and not squeue
    interval: 1m
    input_series:
      - series: rusage_daemon_up{instance="api", scheduler="slurm", daemon="slurmrestd"}
        values: 0x40
      - series: rusage_source_up{job="rusage-controller", instance="api", source="slurmrestd_jobs"}
        values: 0x40
      - series: rusage_source_up{job="rusage-controller", instance="ctl", source="squeue"}
        values: 1x19 0x20
    alert_rule_test:
      - {alertname: RusageControllerSourceStale, eval_time: 20m, exp_alerts: []}
      - alertname: RusageControllerSourceStale
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: rusage-controller, instance: ctl, source: squeue, severity: critical}
            exp_annotations:
              summary: The controller exporter has no fresh data from squeue
              description: ctl keeps failing to read squeue. No other source is stale.
              runbook_url: runbooks/source-stale.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all

  - name: coverage falls
    interval: 1m
    input_series:
      - series: rusage_cluster_job_coverage_ratio{job="rusage-controller", instance="ctl", scheduler="slurm", jobid="1"}
        values: 1x60
      - series: rusage_cluster_job_coverage_ratio{job="rusage-controller", instance="ctl", scheduler="slurm", jobid="2"}
        values: 1x29 0.5x30
    alert_rule_test:
      - {alertname: RusageCoverageFalling, eval_time: 49m, exp_alerts: []}
      - alertname: RusageCoverageFalling
        eval_time: 51m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: The totals of slurm jobs include only 75% of their nodes
              description: >-
                On average, only 75% of a running job's nodes report its usage to the controller
                exporter. The totals of those jobs are too low, and their CPU efficiency is unknown.
              runbook_url: runbooks/coverage.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

  - name: a dead node exporter explains the loss
    interval: 1m
    input_series:
      - series: rusage_cluster_job_coverage_ratio{job="rusage-controller", instance="ctl", scheduler="slurm", jobid="1"}
        values: 1x40
      - series: rusage_cluster_job_coverage_ratio{job="rusage-controller", instance="ctl", scheduler="slurm", jobid="2"}
        values: 0x40
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 0x40
      - series: rusage_node_jobs{instance="n2", scheduler="slurm"}
        values: 1x40
    alert_rule_test:
      - {alertname: RusageCoverageFalling, eval_time: 40m, exp_alerts: []}

  - name: a dead node exporter does not hide a wider loss
    interval: 1m
    input_series:
      - series: rusage_cluster_job_coverage_ratio{job="rusage-controller", instance="ctl", scheduler="slurm", jobid="1"}
        values: 0.1x40
      - series: up{job="rusage-node", instance="n1", node="n1"}
        values: 0x40
      - series: rusage_node_jobs{instance="n2", scheduler="slurm"}
        values: 1x40
      - series: rusage_node_jobs{instance="n3", scheduler="slurm"}
        values: 1x40
    alert_rule_test:
      - alertname: RusageCoverageFalling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {scheduler: slurm, severity: warning}
            exp_annotations:
              summary: The totals of slurm jobs include only 10% of their nodes
              description: >-
                On average, only 10% of a running job's nodes report its usage to the controller
                exporter. The totals of those jobs are too low, and their CPU efficiency is unknown.
              runbook_url: runbooks/coverage.md
              dashboard_url: /d/rusage-data-quality?var-cluster=%24__all&var-scheduler=slurm

# Routing for the bundled alerts. Add your own integrations to the two receivers.
route:
  receiver: ticket
  # Not by instance, so that many nodes that fail together make one message.
  group_by: [alertname, cluster, scheduler]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: ['severity="critical"']
      receiver: page

receivers:
  - name: page
  - name: ticket

inhibit_rules:
  - source_matchers: ['alertname="RusageControllerExporterDown"']
    target_matchers: ['alertname=~"Rusage(Cpu|Memory)TotalsAlwaysZero"']
    equal: [cluster]
  - source_matchers: ['alertname="RusageClusterNodesStale"']
    target_matchers: ['alertname=~"RusageNode(ExporterDown|SourceStale|ReportsStale)"']
    equal: [cluster]
  - source_matchers: ['alertname="RusageClusterCpuAlwaysZero"']
    target_matchers: ['alertname="RusageNodeCpuAlwaysZero"']
    equal: [cluster, scheduler]
  - source_matchers: ['alertname="RusageClusterMemoryAlwaysZero"']
    target_matchers: ['alertname="RusageNodeMemoryAlwaysZero"']
    equal: [cluster, scheduler]

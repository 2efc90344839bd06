# Routing for the bundled alerts. Add your integrations to the two receivers, `page` and `ticket`.
templates:
  - rusage.tmpl

route:
  receiver: ticket
  # Not grouped by instance, so that many nodes failing together send one notification.
  group_by: [alertname, cluster, scheduler]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # Different alerts about the same fault share one notification.
    - matchers: ['alertname=~"Rusage.*(Cpu|Memory).*AlwaysZero"']
      group_by: [cluster, scheduler]
      routes:
        - matchers: ['severity="critical"']
          receiver: page
    - matchers: ['alertname=~"RusageDaemon(Down|Restarting)"']
      group_by: [cluster, scheduler]
      routes:
        - matchers: ['severity="critical"']
          receiver: page
    - matchers: ['alertname=~"RusageDaemon.*(Leak|LeakSuspected|MemoryExhaustion|Growing)"']
      group_by: [cluster, instance, daemon]
      routes:
        - matchers: ['severity="critical"']
          receiver: page
    - matchers: ['severity="critical"']
      receiver: page

receivers:
  - name: page
    # webhook_configs:
    #   - url: https://pager.example.org/YOUR-HOOK
    # pagerduty_configs:
    #   - routing_key: YOUR-INTEGRATION-KEY
    #     description: '{{ template "rusage.title" . }}'
    #     details:
    #       firing: '{{ template "rusage.text" . }}'
    #       resolved: ''
    # slack_configs:
    #   - api_url: https://chat.example.org/hooks/YOUR-HOOK
    #     send_resolved: true
    #     title: '{{ template "rusage.title" . }}'
    #     text: '{{ template "rusage.text" . }}'
  - name: ticket
    # email_configs:
    #   - to: hpc-tickets@example.org
    #     from: alertmanager@example.org
    #     smarthost: mail.example.org:587
    #     send_resolved: true
    #     headers:
    #       subject: '{{ template "rusage.title" . }}'
    #     html: ''
    #     text: '{{ template "rusage.text" . }}'

# The rule files already suppress most of these alerts while their cause is firing. But an alert
# that fired before its cause then resolves, and these inhibitions keep that from being announced as
# a recovery.
inhibit_rules:
  - source_matchers: ['alertname="RusageNoData"']
    target_matchers: ['alertname=~"Rusage.+"', 'alertname!="RusageNoData"']
    equal: [cluster]

  # An exporter is down.
  - source_matchers: ['alertname="RusageControllerExporterDown"']
    target_matchers: ['alertname=~"Rusage(Cpu|Memory)TotalsAlwaysZero"']
    equal: [cluster]
  - source_matchers: ['alertname=~"Rusage(Controller|Node)ExporterDown"']
    target_matchers: ['alertname=~"Rusage.*(Stale|AlwaysZero)"', 'instance!=""']
    equal: [cluster, instance]

  # The scheduler is down or hangs.
  - source_matchers:
      - alertname=~"RusageDaemon(Down|Restarting)"
      - daemon!~"(slurmdbd|slurmrestd|condor_negotiator|condor_startd)(:.+)?"
    target_matchers: ['alertname="RusageControllerSourceStale"', 'source!~"procfs|state"']
    equal: [cluster]
  - source_matchers: ['alertname=~"RusageDaemon(Down|Restarting)"', 'daemon=~"slurmrestd(:.+)?"']
    target_matchers: ['alertname="RusageControllerSourceStale"', 'source=~"slurmrestd_.+"']
    equal: [cluster]
  - source_matchers: ['alertname=~"RusageDaemon(Down|Restarting)"', 'daemon="slurmdbd"']
    target_matchers:
      - alertname="RusageControllerSourceStale"
      - source=~"sacct|slurmrestd_accounting"
    equal: [cluster]
  - source_matchers:
      - alertname="RusageControllerSourceStale"
      - source=~"squeue|condor_q|slurmrestd_jobs"
    target_matchers:
      - alertname="RusageControllerSourceStale"
      - source!~"squeue|condor_q|slurmrestd_jobs|procfs|state"
    equal: [cluster]

  # Records wait in slurmctld's memory. That does not excuse the pages for its growth: lost blocks
  # are no backlog, and memory that runs out is urgent whatever fills it.
  - source_matchers: ['alertname="RusageAccountingBacklog"']
    target_matchers: ['alertname="RusageDaemonMemoryLeakSuspected"', 'daemon="slurmctld"']
    equal: [cluster]
  - source_matchers: ['alertname="RusageAccountingBacklog"']
    target_matchers: ['alertname="RusageAccountingAlwaysZero"']
    equal: [cluster, scheduler]
  - source_matchers: ['alertname="RusageAccountingBacklog"']
    target_matchers:
      - alertname="RusageControllerSourceStale"
      - source=~"sacct|slurmrestd_accounting"
    equal: [cluster]

  # Many nodes fail at once.
  - source_matchers: ['alertname="RusageClusterNodesStale"']
    target_matchers:
      - alertname=~"RusageNode(ExporterDown|SourceStale|ReportsStale)|Rusage(Node|Cluster)(Cpu|Memory)AlwaysZero"
    equal: [cluster]
  - source_matchers: ['alertname=~"RusageClusterNodesStale|RusageNodeReportsStale"']
    target_matchers: ['alertname=~"Rusage(Cpu|Memory)TotalsAlwaysZero|RusageCoverageFalling"']
    equal: [cluster]
  - source_matchers: ['alertname=~"RusageClusterNodesStale|RusageNodeReportsStale"']
    target_matchers: ['alertname="RusageControllerSourceStale"', 'source="nodes"']
    equal: [cluster]
  - source_matchers: ['alertname=~"Rusage(Cpu|Memory)TotalsAlwaysZero"']
    target_matchers: ['alertname="RusageCoverageFalling"']
    equal: [cluster]
  - source_matchers: ['alertname="RusageClusterCpuAlwaysZero"']
    target_matchers: ['alertname="RusageNodeCpuAlwaysZero"']
    equal: [cluster, scheduler]
  - source_matchers: ['alertname="RusageClusterMemoryAlwaysZero"']
    target_matchers: ['alertname="RusageNodeMemoryAlwaysZero"']
    equal: [cluster, scheduler]
  - source_matchers: ['alertname="RusageNodeSourceStale"']
    target_matchers: ['alertname=~"RusageNode(Cpu|Memory)AlwaysZero"']
    equal: [cluster, instance]

  # One leak sends only its most urgent alert.
  - source_matchers: ['alertname="RusageDaemonMemoryExhaustion"']
    target_matchers: ['alertname="RusageDaemonMemoryLeak"']
    equal: [cluster, instance, daemon]
  - source_matchers: ['alertname=~"RusageDaemonMemory(Leak|Exhaustion)"']
    target_matchers:
      - alertname=~"RusageDaemon(MemoryLeakSuspected|SlowMemoryLeak|DescriptorsGrowing|ThreadsGrowing)"
    equal: [cluster, instance, daemon]

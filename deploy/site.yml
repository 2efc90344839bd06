## Your site's settings. Take the "# " off a line, change it, and run `rusage-exporter bundle` again.
## Every key is optional.

## The `cluster` label of every series.
# cluster: main

## The controller exporters, as HOST or HOST:PORT. Prometheus scrapes them and asks them for the nodes.
# controllers: [head.example.org]

## Controller exporters that run with `collect: daemons`, as on a database host.
# daemon_hosts: [db.example.org]

# alertmanagers: [localhost:9093]

## Where Grafana finds Prometheus.
# prometheus_url: http://localhost:9090

## If Grafana has a data source for it already: its uid, which ends the address of its settings page.
# grafana_datasource: my-prometheus

## For the links in alerts: Grafana, and the address at which you publish alerts/runbooks/.
## If its pages are not NAME.md there, write the whole address with {name} in it.
# grafana_url: https://grafana.example.org
# runbook_url: https://docs.example.org/rusage/runbooks

## If the exporters have a web.config.file. With tls_config, scrapes use HTTPS.
# scrape:
#   tls_config:
#     ca_file: /etc/prometheus/rusage-ca.crt
#   basic_auth:
#     username: prometheus
#     password_file: /etc/prometheus/rusage-password

## Which files of alerts/optional/ to load.
# optional_rules: []

## Sends the alerts about idle jobs, unused memory and idle GPUs to USER@domain, and not to you.
# owner_mail:
#   domain: example.org
#   from: hpc@example.org
#   smarthost: localhost:25

## Jobs that raise none of those three alerts.
# exempt:
#   partitions: [interactive]
#   accounts: [staff]
#   users: [root]

## The rules see only scrape targets with these labels.
# selectors:
#   env: prod
#   cluster: [main, gpu]
#   instance: {not: "test1:10117"}

## If the servers will have this folder, or the command, in another place than this machine does.
# directory: /etc/rusage-exporter
# program: /opt/rusage-exporter/bin/rusage-exporter

## For deploy/prometheus-rule.yml. The labels must match your Prometheus's ruleSelector.
# operator_namespace: monitoring
# operator_labels: {release: prometheus}

## These are the defaults.
thresholds:

## These are the defaults. The shipped routing pages for critical, and makes a ticket of the rest.
severities:

# For /etc/grafana/provisioning/dashboards/. Grafana takes up changed dashboards by itself.
apiVersion: 1
providers:
  - name: rusage-exporter
    folder: rusage-exporter
    type: file
    options:
      path: /etc/rusage-exporter/grafana

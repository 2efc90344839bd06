# For /etc/grafana/provisioning/datasources/, unless Grafana already has your Prometheus.
apiVersion: 1
datasources:
  - name: Prometheus (rusage-exporter)
    uid: rusage-prometheus
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData:
      # The scrape interval, from which Grafana works out $__rate_interval.
      timeInterval: 30s

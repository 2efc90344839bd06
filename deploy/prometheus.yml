# Start Prometheus with this file, or copy `rule_files` and `scrape_configs` into your own.
# The rules need 8 days' retention, and the dashboards reach back only as far as it does.
# That is a flag of the server: --storage.tsdb.retention.time=30d
global:
  scrape_interval: 30s
  scrape_timeout: 20s
  evaluation_interval: 1m

# Relative to this file. Make the paths absolute in a copy.
rule_files:
  - ../alerts/*.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets:
            - localhost:9093

# Keep the job names, by which the rules know an exporter that has never been up.
scrape_configs:
  - job_name: rusage-controller
    static_configs:
      - targets:
          - localhost:10118
    scheme: http

  # The controller exporter lists the nodes. While it cannot, Prometheus keeps the last list.
  - job_name: rusage-node
    http_sd_configs:
      - url: http://localhost:10118/sd
    scheme: http

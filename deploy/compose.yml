# Prometheus, Alertmanager and Grafana on this folder's files:
#   docker compose --file deploy/compose.yml up --detach
# All share the host's network, so that the addresses in prometheus.yml mean the same as outside.
# They listen on loopback. GRAFANA_ADDRESS=0.0.0.0 opens Grafana, once you have set its password.
# PROMETHEUS_ADDRESS=0.0.0.0 opens Prometheus, and with it the runbooks at /user/.
name: rusage

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/rusage-exporter/deploy/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=${PROMETHEUS_ADDRESS:-127.0.0.1}:9090
      - --web.user-assets=/etc/rusage-exporter/alerts/runbooks
    # Folders and not files, since a mounted file does not follow its replacement.
    # Add any certificates and password files that prometheus.yml names.
    volumes:
      - .:/etc/rusage-exporter/deploy:ro
      - ../alerts:/etc/rusage-exporter/alerts:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/rusage-exporter/alerts/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ../alerts:/etc/rusage-exporter/alerts:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: ${GRAFANA_ADDRESS:-127.0.0.1}
    volumes:
      - type: bind
        source: ../grafana
        # The path that provisioning/dashboards/rusage.yml names.
        target: /etc/rusage-exporter/grafana
        read_only: true
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - grafana:/var/lib/grafana

  # Only with `--profile node`, on a compute node. Build the image from the Containerfile first.
  node:
    <<: *service
    profiles: [node]
    image: rusage-exporter
    pull_policy: never
    pid: host
    cgroup: host
    read_only: true
    volumes:
      - /:/host:ro,rslave

volumes:
  prometheus:
  alertmanager:
  grafana:

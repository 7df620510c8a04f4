global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/alerts.yml

scrape_configs:
  - job_name: earmark
    static_configs:
      - targets: ["reducer-1:9464", "reducer-2:9464"]

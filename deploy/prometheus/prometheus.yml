rule_files: [alerts.yml]

scrape_configs:
  - job_name: tranche
    scrape_interval: 30s
    authorization:
      credentials_file: tranche-metrics-token  # holds TRANCHE_METRICS_TOKEN
    static_configs:
      - targets: ["127.0.0.1:8000"]

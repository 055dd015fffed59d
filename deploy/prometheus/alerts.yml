# Every web host tells the same of the lab, so those figures are taken with `max`.
groups:
  - name: tranche
    rules:
      - alert: TrancheIsDown
        expr: up{job="tranche"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Running jobs go on."
      - alert: TrancheDatabaseIsDown
        expr: min(tranche_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The database does not answer. Nothing starts, and running jobs go on.
      - alert: TrancheBrokerIsDown
        expr: min(tranche_broker_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The broker does not answer. Jobs are taken, and none starts.
      - alert: TrancheIsNotScheduling
        expr: time() - max by (cluster) (tranche_cycle_timestamp_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No cycle has succeeded on {{ $labels.cluster }} for {{ $value | humanizeDuration }}. Read the scheduling worker's log."
      - alert: TrancheCyclesFail
        expr: max by (cluster) (tranche_cycle_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every cycle of {{ $labels.cluster }} fails, so nothing starts there. Read the scheduling worker's log."
      - alert: TrancheJobsAreSetAside
        expr: max by (cluster) (tranche_set_aside_jobs) > 0
        labels: {severity: warning}
        annotations:
          summary: "The cycle of {{ $labels.cluster }} has failed on {{ $value }} jobs, and goes on without them. Its page names them."
      - alert: TrancheLauncherIsSilent
        expr: max by (cluster) (tranche_launcher_stale) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The launcher of {{ $labels.cluster }} is silent, so nothing starts there."
      - alert: TrancheServiceIsSilent
        expr: >
          time() - max by (service) (tranche_service_seen_timestamp_seconds{service!="slow"}) > 300
          or time() - max by (service) (tranche_service_seen_timestamp_seconds{service="slow"}) > 3600
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The service {{ $labels.service }} does no work. If all are silent, look at beat and the broker."
      - alert: TrancheDecisionIsNotCarriedOut
        expr: max by (cluster, decision) (tranche_unconfirmed_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.decision }} on {{ $labels.cluster }} has been unconfirmed for {{ $value | humanizeDuration }}, and holds its GPUs."
      - alert: TrancheCyclesAreSlow
        expr: max by (cluster) (avg_over_time(tranche_cycle_duration_seconds[10m])) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A cycle on {{ $labels.cluster }} takes {{ $value | humanizeDuration }}."
      - alert: TrancheMeteringIsBehind
        expr: time() - max by (cluster) (tranche_metered_timestamp_seconds) > 2 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The charges of {{ $labels.cluster }} are {{ $value | humanizeDuration }} behind."
      - alert: TrancheGpusAreOutOfService
        expr: >
          sum by (cluster) (max by (cluster, state) (tranche_gpus{state!="healthy"}))
          / sum by (cluster) (max by (cluster, state) (tranche_gpus)) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the GPUs of {{ $labels.cluster }} are out of service."
      - alert: TrancheRequestsFail
        expr: sum(rate(tranche_http_requests_total{status=~"5.."}[5m])) / sum(rate(tranche_http_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail. The web's log has their ids."
      - alert: TrancheMessagesFail
        expr: max(tranche_deliveries{state="failed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: E-mails or webhook posts have been given up on. The page Integrations says why.
      - alert: TrancheBackupIsOld
        expr: time() - max(tranche_backup_timestamp_seconds) > 36 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: There has been no backup for a day and a half.

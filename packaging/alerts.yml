# Example alert rules for Prometheus. The thresholds are starting points.
groups:
  - name: semel
    rules:
      - alert: SemelDown
        expr: up{job="semel"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: SemelLedgerDown
        expr: semel_ledger_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its ledger. Keyed requests and webhooks get 503."
      - alert: SemelCountersDown
        expr: semel_counters_up == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis. Each limit follows its on_store_failure."
      - alert: SemelUnknownKeys
        expr: max by (job) (semel_keys_unknown) > 0
        # A late reply can still settle a key for 10 minutes.
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} keys refuse retries until someone settles them: semel keys list --state unknown"
      - alert: SemelDeadLetters
        expr: max by (job, destination) (semel_outbox_dead) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} has {{ $value }} dead letters: semel outbox list --state dead"
      - alert: SemelOutboxBehind
        expr: max by (job, destination) (semel_outbox_oldest_pending_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message for {{ $labels.destination }} has waited for {{ $value | humanizeDuration }}."
      - alert: SemelUpstreamFailing
        expr: |
          sum by (job, route) (rate(semel_requests_total{outcome=~"UPSTREAM_.*|IDEMPOTENT_OUTCOME_UNKNOWN"}[5m]))
            / sum by (job, route) (rate(semel_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.route }} gets no reply from the upstream."
      - alert: SemelLimitRefusesMost
        expr: |
          sum by (job, limit) (rate(semel_limit_decisions_total{decision="refused"}[10m]))
            / sum by (job, limit) (rate(semel_limit_decisions_total[10m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The limit {{ $labels.limit }} refuses {{ $value | humanizePercentage }} of its requests."
      - alert: SemelProviderRefuses
        expr: sum by (job, budget) (rate(semel_budget_provider_refusals_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The provider answers 429 inside the budget {{ $labels.budget }}. Compare it with the account's limits."
      - alert: SemelReloadFailed
        expr: increase(semel_reloads_total{result="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new settings and runs on the old ones. Its log says why."

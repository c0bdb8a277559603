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
          summary: "{{ $labels.instance }} cannot write to its ledger. Keyed requests and webhooks get 503 LEDGER_UNAVAILABLE."
      - alert: SemelLedgerRefuses
        expr: sum by (job, instance) (rate(semel_requests_total{outcome="LEDGER_UNAVAILABLE"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} keeps answering LEDGER_UNAVAILABLE. Its log says why."
      - alert: SemelLedgerFilling
        # At two thirds, the caller who holds the most is refused.
        expr: semel_ledger_used_bytes / semel_ledger_size_bytes > 0.55
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The ledger is {{ $value | humanizePercentage }} full. Give it more room, or shorten the retention."
      - alert: SemelRepliesNotKept
        expr: increase(semel_replies_not_kept_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The ledger had no space for some large replies: semel keys list --state not_kept"
      - alert: SemelClockStepped
        expr: semel_ledger_clock_step_seconds != 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The ledger's clock has jumped by {{ $value }} s. Check how its machine keeps time."
      - alert: SemelShortOfRoom
        expr: |
          sum by (job, instance) (rate(semel_requests_total{outcome="OVERLOADED"}[5m])) > 0
            or sum by (job, instance) (rate(semel_evictions_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is short of connections, memory or ledger space, and turns clients away."
      - alert: SemelCounterTableFull
        expr: semel_limit_table_full == 1 or semel_limit_table_coarse == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The limit {{ $labels.limit }} is out of memory, and stricter than it says. Raise its max_memory."
      - alert: SemelLogLosesLines
        expr: increase(semel_log_lines_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.log }} log of {{ $labels.instance }} drops lines. Its reader has stalled, or its disk is full."
      - alert: SemelTokensRefused
        expr: sum by (job) (rate(semel_requests_total{outcome="IDENTITY_UNAVAILABLE"}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The keys that verify tokens cannot be fetched, so callers get 503."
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

# Prometheus rules for Plimsoll. docs/monitoring.md says what to do about each alert.
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollDown
        expr: up{job=~".*plimsoll.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's API key"

      - alert: PlimsollAbsent
        # A pod that is gone is no target, so it has no `up` to be 0.
        expr: absent(up{job=~".*plimsoll.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no coordinator to scrape

      - alert: PlimsollWaitingForWorkers
        expr: plimsoll_state{state="waiting"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has too few workers for any plan"

      - alert: PlimsollNotServing
        expr: plimsoll_state{state="serving"} == 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has served nothing for 30 minutes"

      - alert: PlimsollModelDown
        # When no model serves, the two alerts above say so.
        expr: |
          plimsoll_model_state{state="waiting"} == 1
            and ignoring (model, state) plimsoll_state{state="serving"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no room or no workers for {{ $labels.model }}"

      - alert: PlimsollReplicaMissing
        expr: plimsoll_wanted_replicas - (plimsoll_serving_replicas > 0) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is short of {{ $value }} of its replicas"

      - alert: PlimsollWorkerMissing
        expr: |
          max_over_time(plimsoll_devices[6h]) - plimsoll_devices > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of {{ $value }} of the devices that it had"

      - alert: PlimsollWorkerSetAside
        # A worker that keeps failing is tried again now and then.
        expr: avg_over_time(plimsoll_workers{state="set_aside"}[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} keeps failing"

      - alert: PlimsollRecoveringOften
        expr: increase(plimsoll_recoveries_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has recovered 3 times or more in 30 minutes"

      - alert: PlimsollRequestsFailing
        expr: |
          sum without (outcome) (rate(plimsoll_requests_total{outcome=~"error|unavailable|overloaded"}[5m]))
            / sum without (outcome) (rate(plimsoll_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests"

      - alert: PlimsollSlowFirstToken
        expr: histogram_quantile(0.95, rate(plimsoll_time_to_first_token_seconds_bucket[10m])) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests to {{ $labels.instance }} wait 30 seconds for a first token"

      - alert: PlimsollQueueNeverEmpty
        expr: plimsoll_waiting_sequences > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had a queue for 15 minutes"

      - alert: PlimsollKvPoolTooSmall
        expr: increase(plimsoll_preemptions_total[10m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps recomputing sequences for want of KV pages"

# For `promtool test rules`. Each alert stays quiet through a harmless spell, and then fires.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: up{instance="a", job="plimsoll"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: PlimsollDown, eval_time: 12m}
      - alertname: PlimsollDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: a, job: plimsoll, severity: critical}
            exp_annotations: {summary: "a does not answer, or refuses Prometheus's API key"}

  - interval: 1m
    input_series:
      - series: up{instance="a", job="plimsoll"}
        values: 1x5 stale _ 1x5 stale
    alert_rule_test:
      - {alertname: PlimsollAbsent, eval_time: 15m}
      - alertname: PlimsollAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Prometheus finds no coordinator to scrape"}

  - interval: 1m
    input_series:
      - series: plimsoll_state{instance="a", state="waiting"}
        values: 1x3 0x6 1x20
    alert_rule_test:
      - {alertname: PlimsollWaitingForWorkers, eval_time: 15m}
      - alertname: PlimsollWaitingForWorkers
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, state: waiting}
            exp_annotations: {summary: "a has too few workers for any plan"}

  - interval: 1m
    input_series:
      - series: plimsoll_state{instance="a", state="serving"}
        values: 0x20 1x10 0x40
    alert_rule_test:
      - {alertname: PlimsollNotServing, eval_time: 61m}
      - alertname: PlimsollNotServing
        eval_time: 62m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, state: serving}
            exp_annotations: {summary: "a has served nothing for 30 minutes"}

  - interval: 1m
    input_series:
      - series: plimsoll_devices{instance="a"}
        values: 3x26 2x40
    alert_rule_test:
      - {alertname: PlimsollWorkerMissing, eval_time: 30m}
      - alertname: PlimsollWorkerMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a is short of 1 of the devices that it had"}

  - interval: 1m
    input_series:
      - series: plimsoll_workers{instance="a", state="set_aside"}
        values: 0x10 1 0x10 1x4 0 1x4 0 1x20
    alert_rule_test:
      - {alertname: PlimsollWorkerSetAside, eval_time: 22m}
      - alertname: PlimsollWorkerSetAside
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, state: set_aside}
            exp_annotations: {summary: "A worker of a keeps failing"}

  - interval: 1m
    input_series:
      - series: plimsoll_recoveries_total{instance="a"}
        values: 0x40 1x5 2x5 3x5
    alert_rule_test:
      - {alertname: PlimsollRecoveringOften, eval_time: 50m}
      - alertname: PlimsollRecoveringOften
        eval_time: 55m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has recovered 3 times or more in 30 minutes"}

  - interval: 1m
    input_series:
      - series: plimsoll_requests_total{instance="a", outcome="ok"}
        values: 0+5x40
      - series: plimsoll_requests_total{instance="a", outcome="invalid"}
        values: 0+4x40
      - series: plimsoll_requests_total{instance="a", outcome="unavailable"}
        values: 0x19 0+1x20
    alert_rule_test:
      - {alertname: PlimsollRequestsFailing, eval_time: 20m}
      - alertname: PlimsollRequestsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a fails 10% of its requests"}

  - interval: 1m
    input_series:
      - series: plimsoll_time_to_first_token_seconds_bucket{instance="a", le="30"}
        values: 0+10x19 200+5x40
      - series: plimsoll_time_to_first_token_seconds_bucket{instance="a", le="60"}
        values: 0+10x60
      - series: plimsoll_time_to_first_token_seconds_bucket{instance="a", le="+Inf"}
        values: 0+10x60
    alert_rule_test:
      - {alertname: PlimsollSlowFirstToken, eval_time: 20m}
      - alertname: PlimsollSlowFirstToken
        eval_time: 45m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Over 5% of requests to a wait 30 seconds for a first token"}

  - interval: 1m
    input_series:
      - series: plimsoll_waiting_sequences{instance="a"}
        values: 4x10 0 4x20
    alert_rule_test:
      - {alertname: PlimsollQueueNeverEmpty, eval_time: 20m}
      - alertname: PlimsollQueueNeverEmpty
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has had a queue for 15 minutes"}

  - interval: 1m
    input_series:
      - series: plimsoll_preemptions_total{instance="a"}
        values: 0x10 20x19 20+2x40
    alert_rule_test:
      - {alertname: PlimsollKvPoolTooSmall, eval_time: 30m}
      - alertname: PlimsollKvPoolTooSmall
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a keeps recomputing sequences for want of KV pages"}

  - interval: 1m
    input_series:
      - series: plimsoll_state{instance="a", state="serving"}
        values: 1x30
      - series: plimsoll_model_state{instance="a", model="down", state="waiting"}
        values: 1x30
      - series: plimsoll_wanted_replicas{instance="a", model="down"}
        values: 2x30
      - series: plimsoll_serving_replicas{instance="a", model="down"}
        values: 0x30
      - series: plimsoll_wanted_replicas{instance="a", model="short"}
        values: 3x30
      - series: plimsoll_serving_replicas{instance="a", model="short"}
        values: 3x9 2x20
    alert_rule_test:
      - {alertname: PlimsollModelDown, eval_time: 4m}
      - alertname: PlimsollModelDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, model: down, state: waiting, severity: critical}
            exp_annotations: {summary: "a has no room or no workers for down"}
      - {alertname: PlimsollReplicaMissing, eval_time: 20m}
      - alertname: PlimsollReplicaMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, model: short, severity: warning}
            exp_annotations: {summary: "short on a is short of 1 of its replicas"}

rule_files: [alerts.yml]
tests:
  - name: a server that is well raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="carrel"}', values: 1x20 }
      - { series: 'carrel_ready{check="engine"}', values: 1x5 0 1x14 }
      - { series: carrel_receipt_failures_total, values: 0x20 }
      - { series: carrel_webhook_failures_total, values: 0x20 }
      - { series: 'carrel_alerts_total{kind="proxy_refusal"}', values: 1x20 }
      - { series: 'carrel_alerts_total{kind="denied_hosts"}', values: 0x20 }
      - { series: 'carrel_disk_bytes{kind="free"}', values: 50x20 }
      - { series: 'carrel_disk_bytes{kind="reserve"}', values: 20x20 }
      - { series: 'carrel_events_total{action="container.start",verdict="allow"}', values: 0+5x20 }
      - { series: 'carrel_sessions{state="reconnecting"}', values: 0x14 1x5 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: [] }
  - name: each rule fires
    interval: 1m
    input_series:
      - { series: 'up{job="carrel"}', values: 0x20 }
      - { series: 'carrel_ready{check="engine"}', values: 0x20 }
      - { series: carrel_receipt_failures_total, values: 0x15 1x4 }
      - { series: carrel_webhook_failures_total, values: 0x15 1x4 }
      - { series: 'carrel_alerts_total{kind="proxy_refusal"}', values: 0x15 1x4 }
      - { series: 'carrel_alerts_total{kind="denied_hosts"}', values: 0x15 1x4 }
      - { series: 'carrel_disk_bytes{kind="free"}', values: 30x20 }
      - { series: 'carrel_disk_bytes{kind="reserve"}', values: 20x20 }
      - { series: 'carrel_events_total{action="container.die",verdict="event"}', values: 0+1x20 }
      - { series: 'carrel_sessions{state="reconnecting"}', values: 1x20 }
    promql_expr_test:
      - expr: 'count(count by (alertname) (ALERTS{alertstate="firing"}))'
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 9 }]

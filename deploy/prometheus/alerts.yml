# Alert rules for a Prometheus that scrapes metrics.listen under the job name "carrel".
groups:
  - name: carrel
    rules:
      - alert: CarrelDown
        expr: up{job="carrel"} == 0 or absent(up{job="carrel"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server does not answer.
      - alert: CarrelNotReady
        expr: carrel_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The check {{ $labels.check }} fails. "carrel health --ready" says why.'
      - alert: CarrelReceiptsLost
        expr: increase(carrel_receipt_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Receipts cannot be written, so logins, starts and connections are refused.
      - alert: CarrelProxyRefusal
        expr: increase(carrel_alerts_total{kind="proxy_refusal"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'The socket proxy refused a request. "carrel alerts" says which.'
      - alert: CarrelSuspiciousActivity
        expr: increase(carrel_alerts_total{kind=~"failed_logins|denied_hosts|limit_hits"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A burst of {{ $labels.kind }}. "carrel alerts" says more.'
      - alert: CarrelDiskNearReserve
        expr: carrel_disk_bytes{kind="free"} < ignoring(kind) 2 * carrel_disk_bytes{kind="reserve"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Free space is under twice the reserve, at which sandboxes are paused.
      - alert: CarrelSandboxesFailing
        expr: sum without (action, verdict) (increase(carrel_events_total{action=~"container\\.(die|start)", verdict!="allow"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: Sandboxes keep dying, or failing to start.
      - alert: CarrelSandboxesOutOfReach
        expr: carrel_sessions{state="reconnecting"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The server has lost touch with a sandbox.
      - alert: CarrelWebhookFailing
        expr: increase(carrel_webhook_failures_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: An alert did not reach alerts.webhook.

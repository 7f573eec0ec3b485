# Example alerts. They expect the daemons to be scraped under the job name "stockade".
groups:
  - name: stockade
    rules:
      - alert: StockadeDaemonDown
        expr: up{job="stockade"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Running sandboxes are not affected."

      - alert: StockadeAuditBlocked
        expr: stockade_outbox_blocked_seconds > 60
        labels: {severity: page}
        annotations:
          summary: "auditd is not taking the events of {{ $labels.instance }}, so no sandbox can start."

      - alert: StockadeRequestsFailing
        expr: |
          sum(rate(stockade_http_duration_seconds_count{status=~"5.."}[5m]))
            / sum(rate(stockade_http_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: More than 5% of requests end in a server error.

      - alert: StockadeCreatesSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(stockade_http_duration_seconds_bucket{method="POST", route="/v1/sandboxes"}[10m]))) > 2.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Creates are slow. stockade_stage_duration_seconds shows in which stage.

      - alert: StockadeSandboxesFailing
        expr: |
          sum by (instance) (
            increase(stockade_events_total{event="sandbox.destroyed", reason=~"crashed|create_failed"}[15m])) > 5
        labels: {severity: ticket}
        annotations:
          summary: "Sandboxes on {{ $labels.instance }} are crashing or failing to start."

      - alert: StockadeHostDiskLow
        expr: stockade_host_disk_available_mib < 5120
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} has under 5 GiB left for guests."

      - alert: StockadeHostMemoryLow
        expr: stockade_host_memory_available_mib < 1024
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse creates for lack of memory."

groups:
  - name: gpugate
    rules:
      - alert: GpugateDown
        expr: absent(gpugate_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No gpugate replica answers. GPU jobs are refused, and queued ones do not start."
          runbook: docs/runbook.md#gpugatedown
      - alert: GpugateNotDeciding
        expr: max(gpugate_deciding) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica answers the AdmissionCheck, so GPU Workloads wait."
          runbook: docs/runbook.md#gpugatenotdeciding
      - alert: GpugateWorkloadUnanswered
        expr: max(gpugate_longest_unanswered_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A Workload has waited over five minutes for gpugate's answer."
          runbook: docs/runbook.md#gpugateworkloadunanswered
      - alert: GpugateNotMeteringPods
        expr: max(gpugate_deciding) == 1 and max(gpugate_metering_pods) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "gpugate does not follow pods, so lingering and unqueued GPUs are not counted."
          runbook: docs/runbook.md#gpugatenotmeteringpods
      - alert: GpugateReviewsFailing
        expr: sum(rate(gpugate_reviews_total{outcome="failed"}[5m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "gpugate refuses requests that it cannot judge."
          runbook: docs/runbook.md#gpugatereviewsfailing
      - alert: GpugateSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(gpugate_review_duration_seconds_bucket[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One review in a hundred takes over half a second."
          runbook: docs/runbook.md#gpugateslow
      - alert: GpugateCertificateNotRenewing
        expr: max(gpugate_certificate_renewal_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A new certificate cannot be used. The old one is still served."
          runbook: docs/runbook.md#gpugatecertificatenotrenewing
      - alert: GpugateCertificateExpiring
        expr: min(gpugate_certificate_expiry_timestamp_seconds > 0) - time() < 5 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The serving certificate or its CA expires within five days."
          runbook: docs/runbook.md#gpugatecertificateexpiring
      - alert: GpugateWatchFailing
        expr: sum by (resource) (rate(gpugate_watch_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "gpugate cannot follow {{ $labels.resource }}, and judges by an old copy."
          runbook: docs/runbook.md#gpugatewatchfailing
      - alert: GpugateMalformedPolicy
        expr: max(gpugate_malformed_objects) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A policy or budget is malformed, and stops the work that it governs."
          runbook: docs/runbook.md#gpugatemalformedpolicy
      - alert: GpugateUnreadablePrice
        expr: max(gpugate_unreadable_prices) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A price or price factor cannot be read, and the work that needs it waits."
          runbook: docs/runbook.md#gpugateunreadableprice
      - alert: GpugateJournalLarge
        expr: max(gpugate_journal_bytes) > 400 * 1024 * 1024
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The journal takes over 400 MiB of etcd."
          runbook: docs/runbook.md#gpugatejournallarge
      - alert: GpugateArchiveStale
        expr: time() - max(gpugate_archive_last_run_timestamp_seconds) > 2 * 86400
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "No run of gpugate archive has finished for two days, so new evidence has no copy."
          runbook: docs/runbook.md#gpugatearchivestale
      - alert: GpugateJournalWaitsForArchive
        expr: max(gpugate_journal_overdue_bytes) > 50 * 1024 * 1024
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Over 50 MiB of evidence cannot expire until it is archived, and etcd fills up."
          runbook: docs/runbook.md#gpugatejournalwaitsforarchive
      - alert: GpugateBudgetThreshold
        expr: |-
          max by (budget) (gpugate_budget_threshold_reached_percent > 0)
          * on (budget) group_left (team) topk by (budget) (1, gpugate_budget_info)
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Budget {{ $labels.budget }} has reached {{ $value }}% of its limit."
          runbook: docs/runbook.md#gpugatebudgetthreshold
      - alert: GpugateBudgetRunsOut
        expr: |-
          max by (budget) (gpugate_budget_projected_exhaustion_timestamp_seconds > time())
          * on (budget) group_left (team) topk by (budget) (1, gpugate_budget_info)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "At its present pace, budget {{ $labels.budget }} runs out at {{ $value | humanizeTimestamp }}, before its period ends."
          runbook: docs/runbook.md#gpugatebudgetrunsout

# Alerts on perstep's metrics. docs/metrics.md lists them; alerts.test.yml tests them.
# Advisors that share a store repeat some series, of which `topk without (instance)` takes one, with its labels.
groups:
  - name: perstep-daemons
    rules:
      - alert: PerstepAdvisorDown
        expr: up{job="perstep"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The advisor at {{ $labels.instance }} does not answer."
      - alert: PerstepStoreFailing
        expr: increase(perstep_advisor_batches_total{outcome="failed"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The advisor cannot store batches. Check its disk or ClickHouse; agents spool meanwhile."
      - alert: PerstepBatchesRefused
        expr: increase(perstep_advisor_batches_total{outcome="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The advisor refuses batches. Its log names the node and the cause."
      # More batches wait than arrived in the last ten minutes.
      - alert: PerstepSummariesBehind
        expr: >-
          perstep_advisor_backlog_batches
          > ignoring (outcome) increase(perstep_advisor_batches_total{outcome="stored"}[10m]) + 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The advisor's figures are over ten minutes behind its data."
      - alert: PerstepReportUndelivered
        expr: topk without (instance) (1, last_over_time(perstep_advisor_report_deliveries{state=~"retrying|failed"}[5m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A weekly report was not delivered. `perstep report --list` says why."
      - alert: PerstepReportSenderNotOne
        expr: sum by (sender) (perstep_advisor_report_sender{sender!=""}) != 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} running advisors are named {{ $labels.sender }}, the weekly report's sender."
      - alert: PerstepReportSendersDiffer
        expr: count by (job) (count by (job, sender) (perstep_advisor_report_sender{sender!=""})) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The advisors name {{ $value }} different senders, so the weekly report may go out twice."
      - alert: PerstepOtlpFailing
        expr: increase(perstep_advisor_otlp_pushes_total{outcome="failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The advisor cannot push metrics by OTLP. Its log says why."
      - alert: PerstepSeriesOmitted
        expr: perstep_metrics_omitted > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.kind }}s have no series or alerts. Raise the cap under [metrics]."
      - alert: PerstepAgentSilent
        expr: time() - topk without (instance) (1, perstep_agent_last_seen_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host_name }} is silent."
      - alert: PerstepAgentLagging
        expr: perstep_agent_lag_seconds > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host_name }} sends only old data."
      - alert: PerstepNodeClockWrong
        expr: abs(perstep_agent_clock_offset_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.host_name }} is over a minute from the advisor's."
      - alert: PerstepSpoolFilling
        expr: perstep_agent_spool_usage_bytes / perstep_agent_spool_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The spool on {{ $labels.host_name }} is nearly full."
      # After an outage the counter's first sample can be above zero, which increase() misses.
      - alert: PerstepDataDropped
        expr: >-
          increase(perstep_agent_dropped_batches_total[30m]) > 0
          or (perstep_agent_dropped_batches_total > 0 unless perstep_agent_dropped_batches_total offset 30m)
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host_name }} dropped data: {{ $labels.reason }}."
      # Many devices never have some readings, so only a new gap on a known node is news.
      - alert: PerstepReadingLost
        expr: >-
          (perstep_agent_source_errors unless ignoring (instance) perstep_agent_source_errors offset 1h)
          and on (host_id) perstep_agent_lag_seconds offset 1h
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host_name }} cannot measure {{ $labels.reading }} any more. See `perstep nodes`."

  - name: perstep-hardware
    rules:
      - alert: PerstepDeviceFault
        expr: time() - topk without (instance) (1, perstep_device_last_event_timestamp_seconds{fault="hardware"}) < 1800
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }}: {{ $labels.kind }} {{ $labels.xid }}. See `perstep advice`."
      - alert: PerstepMemoryErrors
        expr: increase(hw_errors_total{error_type="uncorrected"}[30m]) > 0 or perstep_device_row_remap_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "The memory of {{ $labels.hw_name }} on {{ $labels.host_name }} is failing."

  # A job's figures cover this clock hour and the one before it.
  - name: perstep-jobs
    rules:
      - alert: PerstepJobHung
        expr: max by (job_id, job_name, user, account) (perstep_job_ledger_ratio{cause="hung"}) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} has hung. See `perstep job {{ $labels.job_id }}`."
      - alert: PerstepJobLossNotFinite
        expr: topk without (instance) (1, perstep_job_loss_not_finite) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} logged a NaN or infinite loss. See `perstep job {{ $labels.job_id }}`."
      - alert: PerstepJobIdle
        expr: max by (job_id, job_name, user, account) (perstep_job_ledger_ratio{cause="idle_allocated", serves=""}) > 0.9
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} holds devices that it does not use. See `perstep job {{ $labels.job_id }}`."
      - alert: PerstepJobStarved
        expr: max by (job_id, job_name, user, account) (perstep_job_data_stall_ratio{basis!="estimated"}) > 0.25
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} waits for input over a quarter of its time. See `perstep job {{ $labels.job_id }}`."

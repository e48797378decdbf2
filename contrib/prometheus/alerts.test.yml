# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: an advisor that is down
    interval: 1m
    input_series:
      - {series: 'up{job="perstep", instance="a"}', values: 0x10}
      - {series: 'up{job="other", instance="b"}', values: 0x10}
    alert_rule_test:
      - alertname: PerstepAdvisorDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: perstep, instance: a}
            exp_annotations: {summary: "The advisor at a does not answer."}
  - name: a store that cannot be written
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_batches_total{outcome="failed"}', values: 0+9x10}
      - {series: 'perstep_advisor_batches_total{outcome="stored"}', values: 0+9x10}
    alert_rule_test:
      - alertname: PerstepStoreFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, outcome: failed}
            exp_annotations: {summary: "The advisor cannot store batches. Check its disk or ClickHouse; agents spool meanwhile."}
  - name: refusals
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_batches_total{outcome="refused"}', values: 0 0 1 1}
    alert_rule_test:
      - alertname: PerstepBatchesRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: refused}
            exp_annotations: {summary: "The advisor refuses batches. Its log names the node and the cause."}
  - name: a backlog counts against the rate of ingest
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_backlog_batches{instance="small"}', values: 9000x30}
      - {series: 'perstep_advisor_batches_total{instance="small", outcome="stored"}', values: 0+120x30}
      - {series: 'perstep_advisor_backlog_batches{instance="large"}', values: 9000x30}
      - {series: 'perstep_advisor_batches_total{instance="large", outcome="stored"}', values: 0+9000x30}
    alert_rule_test:
      - alertname: PerstepSummariesBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: small}
            exp_annotations: {summary: "The advisor's figures are over ten minutes behind its data."}
  - name: a report that is still being tried, with one failed scrape
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_report_deliveries{instance="a", state="retrying"}', values: 1x30 stale 1x38}
      - {series: 'perstep_advisor_report_deliveries{state="sent"}', values: 1x70}
    alert_rule_test:
      - alertname: PerstepReportUndelivered
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, state: retrying}
            exp_annotations: {summary: "A weekly report was not delivered. `perstep report --list` says why."}
  - name: pushes that keep failing
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_otlp_pushes_total{outcome="failed"}', values: 0+1x20}
    alert_rule_test:
      - alertname: PerstepOtlpFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: failed}
            exp_annotations: {summary: "The advisor cannot push metrics by OTLP. Its log says why."}
  - name: a cap that is too low
    interval: 1m
    input_series:
      - {series: 'perstep_metrics_omitted{kind="job"}', values: 3x20}
      - {series: 'perstep_metrics_omitted{kind="device"}', values: 0x20}
    alert_rule_test:
      - alertname: PerstepSeriesOmitted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, kind: job}
            exp_annotations: {summary: "Some jobs have no series or alerts. Raise the cap under [metrics]."}
  - name: a last time that stands still
    interval: 1m
    input_series:
      - {series: 'perstep_agent_last_seen_timestamp_seconds{instance="a", host_id="1", host_name="bad"}', values: 60x20}
      - {series: 'perstep_agent_last_seen_timestamp_seconds{instance="b", host_id="1", host_name="bad"}', values: 55x20}
      - {series: 'perstep_agent_last_seen_timestamp_seconds{host_id="2", host_name="good"}', values: 0+60x20}
    alert_rule_test:
      - alertname: PerstepAgentSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The agent on bad is silent."}
  - name: lag
    interval: 1m
    input_series:
      - {series: 'perstep_agent_lag_seconds{host_id="1", host_name="bad"}', values: 900x15}
      - {series: 'perstep_agent_lag_seconds{host_id="2", host_name="good"}', values: 4x15}
    alert_rule_test:
      - alertname: PerstepAgentLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The agent on bad sends only old data."}
  - name: a slow clock
    interval: 1m
    input_series:
      - {series: 'perstep_agent_clock_offset_seconds{host_id="1", host_name="bad"}', values: -3600x15}
      - {series: 'perstep_agent_clock_offset_seconds{host_id="2", host_name="good"}', values: 1x15}
    alert_rule_test:
      - alertname: PerstepNodeClockWrong
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The clock of bad is over a minute from the advisor's."}
  - name: a spool near its cap
    interval: 1m
    input_series:
      - {series: 'perstep_agent_spool_usage_bytes{host_id="1", host_name="bad"}', values: 90x15}
      - {series: 'perstep_agent_spool_limit_bytes{host_id="1", host_name="bad"}', values: 100x15}
    alert_rule_test:
      - alertname: PerstepSpoolFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The spool on bad is nearly full."}
  - name: a drop that the first sample shows, and not an old one
    interval: 1m
    input_series:
      - {series: 'perstep_agent_dropped_batches_total{host_id="1", host_name="bad", reason="spool_full"}', values: _x50 7x10}
      - {series: 'perstep_agent_dropped_batches_total{host_id="2", host_name="good", reason="spool_full"}', values: 7x60}
    alert_rule_test:
      - alertname: PerstepDataDropped
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, reason: spool_full, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The agent on bad dropped data: spool_full."}
  - name: a reading that was lost, and not one that never was there
    interval: 1m
    input_series:
      - {series: 'perstep_agent_source_errors{host_id="1", host_name="bad", reading="duty"}', values: _x60 1x20}
      - {series: 'perstep_agent_source_errors{host_id="1", host_name="bad", reading="tensor activity"}', values: 1x80}
      - {series: 'perstep_agent_lag_seconds{host_id="1", host_name="bad"}', values: 1x80}
      - {series: 'perstep_agent_source_errors{host_id="2", host_name="good", reading="duty"}', values: _x60 1x20}
    alert_rule_test:
      - alertname: PerstepReadingLost
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, reading: duty, host_id: "1", host_name: bad}
            exp_annotations: {summary: "bad cannot measure duty any more. See `perstep nodes`."}
  - name: a recent XID of the hardware, and not a program's or an old one
    interval: 1m
    input_series:
      - {series: 'perstep_device_last_event_timestamp_seconds{host_id="1", host_name="bad", hw_id="d", kind="xid", xid="79", fault="hardware"}', values: _x40 2400x5}
      - {series: 'perstep_device_last_event_timestamp_seconds{host_id="1", host_name="bad", hw_id="d", kind="xid", xid="31", fault="program"}', values: _x40 2400x5}
      - {series: 'perstep_device_last_event_timestamp_seconds{host_id="1", host_name="bad", hw_id="d", kind="xid", xid="48", fault="hardware"}', values: 0x45}
    alert_rule_test:
      - alertname: PerstepDeviceFault
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, hw_id: d, kind: xid, xid: "79", fault: hardware, host_id: "1", host_name: bad}
            exp_annotations: {summary: "d on bad: xid 79. See `perstep advice`."}
  - name: a new uncorrected error
    interval: 1m
    input_series:
      - {series: 'hw_errors_total{host_id="1", host_name="bad", hw_name="gpu0", error_type="uncorrected"}', values: 0 0 1}
      - {series: 'hw_errors_total{host_id="1", host_name="bad", hw_name="gpu0", error_type="corrected"}', values: 0 5 9}
    alert_rule_test:
      - alertname: PerstepMemoryErrors
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, hw_name: gpu0, error_type: uncorrected, host_id: "1", host_name: bad}
            exp_annotations: {summary: "The memory of gpu0 on bad is failing."}
  - name: a hang
    interval: 1m
    input_series:
      - {series: 'perstep_job_ledger_ratio{job_id="bad", job_name="bad", cause="hung"}', values: 0.3x10}
      - {series: 'perstep_job_ledger_ratio{job_id="good", job_name="good", cause="working"}', values: 1x10}
    alert_rule_test:
      - alertname: PerstepJobHung
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job_id: bad, job_name: bad}
            exp_annotations: {summary: "bad has hung. See `perstep job bad`."}
  - name: a NaN
    interval: 1m
    input_series:
      - {series: 'perstep_job_loss_not_finite{job_id="bad", job_name="bad"}', values: 1x10}
    alert_rule_test:
      - alertname: PerstepJobLossNotFinite
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: bad, job_name: bad}
            exp_annotations: {summary: "bad logged a NaN or infinite loss. See `perstep job bad`."}
  - name: an idle job, and not a server that waits
    interval: 1m
    input_series:
      - {series: 'perstep_job_ledger_ratio{job_id="bad", job_name="bad", cause="idle_allocated"}', values: 1x70}
      - {series: 'perstep_job_ledger_ratio{job_id="good", job_name="good", cause="idle_allocated", serves="true"}', values: 1x70}
    alert_rule_test:
      - alertname: PerstepJobIdle
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: bad, job_name: bad}
            exp_annotations: {summary: "bad holds devices that it does not use. See `perstep job bad`."}
  - name: a stall that is no estimate
    interval: 1m
    input_series:
      - {series: 'perstep_job_data_stall_ratio{job_id="bad", job_name="bad", basis="measured"}', values: 0.4x70}
      - {series: 'perstep_job_data_stall_ratio{job_id="good", job_name="good", basis="estimated"}', values: 0.4x70}
    alert_rule_test:
      - alertname: PerstepJobStarved
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: bad, job_name: bad}
            exp_annotations: {summary: "bad waits for input over a quarter of its time. See `perstep job bad`."}
  - name: an agent that moves to another advisor
    interval: 1m
    input_series:
      - {series: 'perstep_agent_last_seen_timestamp_seconds{instance="a", host_id="1"}', values: 0x90}
      - {series: 'perstep_agent_last_seen_timestamp_seconds{instance="b", host_id="1"}', values: 0+60x90}
      - {series: 'perstep_agent_lag_seconds{instance="a", host_id="1"}', values: 1x60}
      - {series: 'perstep_agent_source_errors{instance="a", host_id="1", reading="power"}', values: 1x60}
      - {series: 'perstep_agent_source_errors{instance="b", host_id="1", reading="power"}', values: _x60 1x30}
    alert_rule_test:
      - {alertname: PerstepAgentSilent, eval_time: 90m, exp_alerts: []}
      - {alertname: PerstepReadingLost, eval_time: 90m, exp_alerts: []}
  - name: a sender that is missing, and one that is not
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_report_sender{advisor="a", sender="gone"}', values: 0x20}
      - {series: 'perstep_advisor_report_sender{advisor="b", sender="b"}', values: 1x20}
      - {series: 'perstep_advisor_report_sender{advisor="c", sender="b"}', values: 0x20}
      - {series: 'perstep_advisor_report_sender{advisor="d"}', values: 0x20}
    alert_rule_test:
      - alertname: PerstepReportSenderNotOne
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, sender: gone}
            exp_annotations: {summary: "0 running advisors are named gone, the weekly report's sender."}
  - name: advisors that each name themselves, and ones that agree
    interval: 1m
    input_series:
      - {series: 'perstep_advisor_report_sender{job="bad", advisor="a", sender="a"}', values: 1x20}
      - {series: 'perstep_advisor_report_sender{job="bad", advisor="b", sender="b"}', values: 1x20}
      - {series: 'perstep_advisor_report_sender{job="good", advisor="c", sender="c"}', values: 1x20}
      - {series: 'perstep_advisor_report_sender{job="good", advisor="d", sender="c"}', values: 0x20}
    alert_rule_test:
      - alertname: PerstepReportSendersDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "The advisors name 2 different senders, so the weekly report may go out twice."}

# Prometheus alert rules. `job` tells one deployment from another.
groups:
  - name: normstream-service
    rules:
      - alert: NormstreamNotDeciding
        expr: |
          sum by (job) (normstream_partitions{state="deciding"}) == 0
          or (
            sum by (job) (max_over_time(normstream_partitions{state="deciding"}[1h]))
            unless sum by (job) (normstream_partitions)
          )
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker is deciding, so every gate blocks."}
      - alert: NormstreamPartitionStopped
        expr: sum by (job) (normstream_partitions{state="stopped"}) > 0
        labels: {severity: critical}
        annotations: {summary: "A partition has stopped. The worker's /readyz says why."}
      - alert: NormstreamSlowDecisions
        expr: |
          histogram_quantile(
            0.99, sum by (job, le) (rate(normstream_decision_delay_seconds_bucket[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Events wait over a second for a worker."}
      - alert: NormstreamCheckpointsFailing
        expr: sum by (job) (increase(normstream_checkpoint_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Checkpoints keep failing, so a failover will be slow."}
      - alert: NormstreamForgedRecords
        expr: sum by (job) (increase(normstream_rejections_total{cause="forged"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A vote, an answer or a change came with a wrong signature."}
      - alert: NormstreamArchiveBehind
        expr: |
          max by (job) (normstream_archive_lag_seconds / (normstream_archive_retention_seconds > 0))
          > 0.25
        labels: {severity: critical}
        annotations: {summary: "The archive is behind by a quarter of the time that the log keeps."}
      - alert: NormstreamArchiveLostRecords
        expr: sum by (job) (increase(normstream_archive_lost_offsets_total[1h])) > 0
        labels: {severity: critical}
        annotations: {summary: "The log dropped records before they were archived."}
      - alert: NormstreamSlackBehind
        expr: max by (job) (normstream_slack_behind) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Requests are not reaching Slack. Answer them in the console."}

  - name: normstream-policy
    rules:
      - alert: NormstreamEverythingHalted
        expr: max by (job) (normstream_halts{scope="everything"}) > 0
        labels: {severity: critical}
        annotations: {summary: "An operator has halted every agent."}
      - alert: NormstreamHaltedByRule
        expr: |
          sum by (job, rule) (
            increase(normstream_rule_hits_total{action="halt", observed="false"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations: {summary: "The rule {{ $labels.rule }} has halted a conversation."}
      - alert: NormstreamRequestWaiting
        expr: max by (job) (normstream_oldest_request_age_seconds) > 1800
        labels: {severity: warning}
        annotations: {summary: "A request for approval has waited over half an hour."}
      - alert: NormstreamMostlyBlocked
        expr: |
          sum by (job) (rate(normstream_decisions_total{verdict="block"}[10m])) > 0.1
          and sum by (job) (rate(normstream_decisions_total{verdict="block"}[10m]))
            > sum by (job) (rate(normstream_decisions_total[10m])) / 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Most events are being blocked. Look for a halt or a new policy."}

# For `promtool test rules`: each alert is quiet in a healthy hour, and fires on its fault.
rule_files: [../../deploy/helm/normstream/files/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'normstream_partitions{job="a", state="deciding"}', values: 4x60}
      - {series: 'normstream_partitions{job="a", state="stopped"}', values: 0x60}
      - {series: 'normstream_decision_delay_seconds_bucket{job="a", le="0.01"}', values: 0+600x60}
      - {series: 'normstream_decision_delay_seconds_bucket{job="a", le="+Inf"}', values: 0+600x60}
      - {series: 'normstream_checkpoint_failures_total{job="a"}', values: 0x20 1x40}
      - {series: 'normstream_rejections_total{job="a", cause="stale"}', values: 0+1x60}
      - {series: 'normstream_archive_lag_seconds{job="a"}', values: 60x60}
      - {series: 'normstream_archive_retention_seconds{job="a"}', values: 0x60}
      - {series: 'normstream_archive_lost_offsets_total{job="a"}', values: 0x60}
      - {series: 'normstream_halts{job="a", scope="agent"}', values: 1x60}
      - {series: 'normstream_rule_hits_total{job="a", action="halt", observed="true"}', values: 0+1x60}
      - {series: 'normstream_oldest_request_age_seconds{job="a"}', values: 600x60}
      - {series: 'normstream_decisions_total{job="a", verdict="block"}', values: 0+60x60}
      - {series: 'normstream_decisions_total{job="a", verdict="allow"}', values: 0+600x60}
      - {series: 'normstream_slack_behind{job="a"}', values: 0x20 1 0x39}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}
  - name: everything goes wrong
    interval: 1m
    input_series:
      - {series: 'normstream_partitions{job="gone", state="deciding"}', values: 4x10}
      - {series: 'normstream_partitions{job="a", state="deciding"}', values: 0x60}
      - {series: 'normstream_partitions{job="a", state="stopped"}', values: 1x60}
      - {series: 'normstream_decision_delay_seconds_bucket{job="a", le="5"}', values: 0+600x60}
      - {series: 'normstream_decision_delay_seconds_bucket{job="a", le="+Inf"}', values: 0+600x60}
      - {series: 'normstream_checkpoint_failures_total{job="a"}', values: 0+1x60}
      - {series: 'normstream_rejections_total{job="a", cause="forged"}', values: 0+1x60}
      - {series: 'normstream_archive_lag_seconds{job="a"}', values: 200000x60}
      - {series: 'normstream_archive_retention_seconds{job="a"}', values: 604800x60}
      - {series: 'normstream_archive_lost_offsets_total{job="a"}', values: 0x20 5x40}
      - {series: 'normstream_halts{job="a", scope="everything"}', values: 1x60}
      - {series: 'normstream_rule_hits_total{job="a", action="halt", observed="false"}', values: 0x50 1x10}
      - {series: 'normstream_oldest_request_age_seconds{job="a"}', values: 0+60x60}
      - {series: 'normstream_decisions_total{job="a", verdict="block"}', values: 0+600x60}
      - {series: 'normstream_decisions_total{job="a", verdict="allow"}', values: 0+60x60}
      - {series: 'normstream_slack_behind{job="a"}', values: 1x60}
    promql_expr_test:
      - expr: 'count by (job) (ALERTS{alertstate="firing"})'
        eval_time: 1h
        exp_samples: [{labels: '{job="a"}', value: 12}, {labels: '{job="gone"}', value: 1}]

# `scripts/test alerts` runs this. All is well for an hour, and then everything goes wrong.
rule_files: [rules.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      - { series: tower_cache_unsent_invalidations, values: 3x420 } # busy, but they get through
      - { series: 'tower_cache_unsent_invalidations{namespace="cut off"}', values: 0x120 3x300 }
      - { series: 'tower_cache_invalidation_duration_seconds_count{namespace="cut off"}', values: 0+1x120 120x300 }
      - { series: tower_cache_shed_total, values: 0x120 1+1x300 }
      - { series: tower_cache_redis_errors_total, values: 0x120 1+1x300 }
      - { series: 'tower_cache_open_breakers{namespace="lost shard"}', values: 0x120 1x300 }
      - { series: tower_cache_invalidation_duration_seconds_count, values: 0+1x420 }
      - { series: tower_cache_invalidation_duration_seconds_sum, values: 0+0.001x120 1+1x300 }
      - { series: tower_cache_log_used_ratio, values: 1x420 }
      - { series: tower_cache_log_reach_seconds, values: 7200x120 60x300 }
      - { series: tower_cache_mismatches_total, values: 0x390 1x30 }
      - { series: 'tower_cache_outbox_oldest_seconds{namespace="late"}', values: 0x120 30+30x300 }
      - { series: 'tower_cache_outbox_oldest_seconds{namespace="gone"}', values: 0x120 }
      - { series: 'tower_cache_outbox_oldest_seconds{namespace="locked out"}', values: 0x420 }
      - { series: 'tower_cache_outbox_errors_total{namespace="locked out", instance="a"}', values: 0+6x420 }
      - { series: 'tower_cache_outbox_errors_total{namespace="locked out", instance="b"}', values: 0x120 6+6x300 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 1h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples:
          - { labels: '{alertname="CacheInvalidationsWait"}', value: 1 }
          - { labels: '{alertname="CacheSheds"}', value: 1 }
          - { labels: '{alertname="CacheRedisFails"}', value: 2 }
          - { labels: '{alertname="CacheInvalidationsSlow"}', value: 1 }
          - { labels: '{alertname="CacheLogTooShort"}', value: 1 }
          - { labels: '{alertname="CacheServesWrongData"}', value: 1 }
          - { labels: '{alertname="CacheOutboxStuck"}', value: 3 }

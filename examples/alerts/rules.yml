# Prometheus rules for the feature `metrics`. docs/runbook.md says what to do about each.
# They suit the default settings, and a scrape every 30 s or more often.
groups:
  - name: tower-cache-aside
    rules:
      # A busy process nearly always has some that wait, so it counts only while none becomes final.
      - alert: CacheInvalidationsWait
        expr: >
          max by (namespace) (tower_cache_unsent_invalidations > 0
          unless rate(tower_cache_invalidation_duration_seconds_count[1m]) > 0)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Invalidations are not reaching Redis, and are lost if their process dies.

      - alert: CacheSheds
        expr: sum by (namespace, layer, reason) (rate(tower_cache_shed_total[1m])) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Requests are refused, because the origin is overloaded or keeps failing.

      # A shard whose breaker is open gets no calls, and so has no errors.
      - alert: CacheRedisFails
        expr: >
          sum by (namespace) (rate(tower_cache_redis_errors_total[1m])) > 0
          or max by (namespace) (tower_cache_open_breakers) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Calls to Redis keep failing.

      - alert: CacheInvalidationsSlow
        expr: >
          sum by (namespace) (rate(tower_cache_invalidation_duration_seconds_sum[5m]))
          / sum by (namespace) (rate(tower_cache_invalidation_duration_seconds_count[5m])) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Invalidations wait for a process that is overloaded, or for pub/sub.

      # A full log is normal. Set 3600 to your longest TTL.
      - alert: CacheLogTooShort
        expr: max by (namespace) (tower_cache_log_used_ratio >= 1 and tower_cache_log_reach_seconds < 3600)
        for: 2h
        labels: { severity: ticket }
        annotations:
          summary: Entries that are seldom read end before their TTL.

      - alert: CacheServesWrongData
        expr: sum by (namespace, layer) (increase(tower_cache_mismatches_total[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: An audit found an entry that differs from the origin.

      # From tower-cache-aside-postgres: a row is old, or every relay fails, or none runs any more.
      - alert: CacheOutboxStuck
        expr: >
          max by (namespace) (tower_cache_outbox_oldest_seconds) > 30
          or min by (namespace) (rate(tower_cache_outbox_errors_total[1m])) > 0
          or max by (namespace) (max_over_time(tower_cache_outbox_oldest_seconds[1d]))
          unless max by (namespace) (tower_cache_outbox_oldest_seconds)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Commits in PostgreSQL are not reaching the cache.

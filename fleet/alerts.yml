# Prometheus alerts on the metrics of `systoll metrics`.
groups:
  - name: systoll
    rules:
      - alert: AuditRulesDrifted
        expr: systoll_audit_drift == 1
        for: 30m
        annotations:
          summary: "The loaded audit rules log otherwise than the files; see systoll audit diff loaded: /etc/audit/rules.d"
      - alert: AuditIsOff
        expr: systoll_audit_enabled == 0 or systoll_audit_daemon_registered == 0
        for: 30m
        annotations:
          summary: Audit is off, or no daemon takes its records
      - alert: AuditRecordsLost
        # The count only grows, until a reboot or a reset.
        expr: increase(systoll_audit_lost_records[1h]) > 0
        annotations:
          summary: The kernel has lost audit records in the last hour
      - alert: AuditBundleNotInForce
        expr: systoll_bundle_attested == 0
        for: 30m
        annotations:
          summary: The approved bundle is not in force; see systoll audit attest
      - alert: FastPathNotInUse
        expr: systoll_fastpath_info{state!~"on|off"} == 1
        for: 30m
        annotations:
          summary: The fast path is loaded, and calls do not take it; see systoll fastpath
      - alert: SystollMetricsMissing
        expr: systoll_part_known == 0 or time() - node_textfile_mtime_seconds{file=~".*systoll.prom"} > 3600
        for: 30m
        annotations:
          summary: Some of systoll's metrics are unknown or stale; see journalctl -u systoll-metrics

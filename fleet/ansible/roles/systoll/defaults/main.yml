# A .deb or an .rpm on the controller, or a package's name in the hosts' own repositories.
systoll_package: systoll

# A folder of `systoll audit tune --bundle` on the controller, and the hash that was approved.
systoll_bundle: ""
systoll_bundle_sha256: ""
# apply: load it now. stage: load it at each boot. both: one after the other.
systoll_action: stage
# More flags for loading it now, such as [--allow-lock].
systoll_apply_flags: []

systoll_canaries: "{{ groups['canaries'] | default([]) }}"
# Whether the other hosts are only measured, as controls.
systoll_canaries_only: false

# stale: unless the last result is of this boot, these rules and this systoll. Or always, or never.
systoll_measure: stale
# The probes and flags of `systoll bench`.
systoll_bench_flags: []
# On the controller.
systoll_results: results

# Whether to enable the timer that writes metrics for node_exporter. false leaves it as it is.
systoll_metrics: false
systoll_metrics_file: /var/lib/prometheus/node-exporter/systoll.prom

# A folder on the host that stands for /, such as an image. Nothing is loaded or started there.
systoll_root: /

//! What to do about each toll that is blamed.

use super::{Part, Subsystem, Why};

/// A part of audit's work gets advice from this share of that work on.
const ADVISED_SHARE: f64 = 0.25;
const OF_AUDIT: [(&[Part], &str); 3] = [
    (
        &[Part::AuditWalk],
        "`systoll audit tune` makes the walk of the rules cheaper, and `systoll bill` prices that for a workload.",
    ),
    (
        &[Part::AuditLogging, Part::AuditBacklog],
        "Records cost the same under any rules that log them, so only logging less helps. `systoll audit log` shows which rule logs the most.",
    ),
    (
        &[Part::AuditFixed],
        "Audit's fixed work is paid under any rules. `systoll fastpath` removes much of it, and changes no record.",
    ),
];

impl Why {
    /// The dearest first.
    pub fn advice(&self) -> Vec<&'static str> {
        let of_toll = |toll: &Subsystem| match toll {
            Subsystem::Audit => self.advice_on_audit(),
            Subsystem::Seccomp => vec![
                "A seccomp filter that looks at arguments runs at every call. It comes from a container runtime or a service's unit.",
            ],
            Subsystem::Lsm => vec!["The security modules in use are listed in /sys/kernel/security/lsm."],
            Subsystem::Tracing => vec![
                "Look for a running perf, bpftrace, strace, debugger or security agent. `bpftool link` and `bpftool perf` list BPF hooks, and tracefs has uprobe_events.",
            ],
            Subsystem::Fanotify => vec!["Something watches these files, such as a virus scanner or fapolicyd."],
        };
        self.blamed.iter().flat_map(of_toll).collect()
    }

    fn advice_on_audit(&self) -> Vec<&'static str> {
        let mut parts = OF_AUDIT.map(|(parts, advice)| (self.ns_of(parts), advice));
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let least_ns = ADVISED_SHARE * self.ns_of(&Part::AUDIT);
        parts.into_iter().filter(|part| part.0 >= least_ns).map(|part| part.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::PartTime;
    use super::*;

    #[test]
    fn tuning_is_advised_only_where_the_walk_is_dear() {
        for (times, due) in [
            ([8.0, 10.0, 74.0, 0.0], &["Records"][..]),
            ([8.0, 10.0, 1.0, 900.0], &["Records"]),
            ([80.0, 10.0, 0.0, 0.0], &["`systoll"]),
            ([1.0, 30.0, 0.0, 0.0], &["Audit's"]),
            ([40.0, 5.0, 50.0, 0.0], &["Records", "`systoll"]),
        ] {
            let parts =
                Part::AUDIT.into_iter().zip(times).map(|(name, ns)| PartTime { name, samples: 9, ns, share: 0.0 });
            let why = Why { parts: parts.collect(), blamed: vec![Subsystem::Audit], ..Why::default() };
            assert_eq!(Vec::from_iter(why.advice().iter().filter_map(|text| text.split(' ').next())), due, "{times:?}");
        }
    }
}

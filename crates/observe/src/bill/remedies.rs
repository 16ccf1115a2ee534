//! What could be done about a price, in the order of what each gives back.

use serde::{Deserialize, Serialize};
use systoll_rules::guard::Level;
use systoll_text::worded;

use super::Prices;

/// Of the workload's CPU time. Less is not worth a change to a hardened server.
pub const WORTHWHILE_SHARE: f64 = 0.01;

worded! {
    /// A way to pay less.
    RemedyName {
        Tune = "tune", GuardSafe = "guard-safe", GuardWide = "guard-wide", Fastpath = "fastpath", CutRecords = "cut-records",
    }
}

/// What one remedy would give back, by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Remedy {
    pub name: RemedyName,
    /// For `cut-records`, that is the most: all the records, with the wait for the backlog.
    pub saved_ns_per_second: f64,
    /// Of the workload's CPU time.
    pub cpu_share: Option<f64>,
    /// Whether that is 1% or more.
    pub is_worthwhile: bool,
    pub gives_up: String,
    pub command: String,
}

impl RemedyName {
    fn gives_up(self) -> &'static str {
        match self {
            RemedyName::Tune => "nothing",
            RemedyName::GuardSafe => "rules that are added later cannot log calls such as getpid",
            RemedyName::GuardWide => {
                "rules that are added later cannot log most calls, and SELinux's denials lose their SYSCALL record"
            }
            RemedyName::Fastpath => "perhaps the vendor's support, since it patches the kernel",
            RemedyName::CutRecords => "the records that you cut",
        }
    }

    fn command(self) -> &'static str {
        match self {
            RemedyName::Tune => "systoll audit tune",
            RemedyName::GuardSafe => "systoll audit tune --guard safe",
            RemedyName::GuardWide => "systoll audit tune --guard wide",
            RemedyName::Fastpath => "systoll fastpath",
            RemedyName::CutRecords => "systoll audit log --suggest",
        }
    }
}

impl Prices {
    /// What the workload takes under these rules. A share that is rounded to 0 tells only that it is large.
    pub fn cpu_ns_per_second(&self) -> Option<f64> {
        Some(self.ns_per_second / self.cpu_share?.max(0.5e-4)).filter(|ns| *ns >= 1.0)
    }

    /// A guard that gives back no more than the level before it is left out. `cpu_ns` is the workload's, each second.
    pub(super) fn rank_remedies(&mut self, cpu_ns: Option<f64>) {
        let remedy = |name: RemedyName, saved_ns_per_second: f64| {
            let cpu_share = cpu_ns.map(|cpu_ns| share(saved_ns_per_second, cpu_ns));
            Remedy {
                name,
                saved_ns_per_second,
                cpu_share,
                is_worthwhile: cpu_share.is_some_and(|share| share >= WORTHWHILE_SHARE),
                gives_up: name.gives_up().to_owned(),
                command: name.command().to_owned(),
            }
        };
        let (mut all, mut best_ns) = (Vec::new(), 0.0);
        for tuned in &self.if_tuned {
            let name = match tuned.guard {
                Level::None => RemedyName::Tune,
                Level::Safe => RemedyName::GuardSafe,
                Level::Wide => RemedyName::GuardWide,
            };
            let mut tuning = remedy(name, tuned.saved_ns_per_second);
            if tuned.allows_dearer {
                tuning.gives_up += "; other calls walk one more rule";
                tuning.command = format!("systoll audit tune --guard {} --allow-dearer", tuned.guard);
            }
            all.extend((tuned.saved_ns_per_second > best_ns).then_some(tuning));
            best_ns = tuned.saved_ns_per_second.max(best_ns);
        }
        let fastpath = self.fastpath_saves_ns_per_second.filter(|_| !self.has_fastpath).unwrap_or(0.0);
        all.extend([remedy(RemedyName::Fastpath, fastpath), remedy(RemedyName::CutRecords, self.record_ns_per_second)]);
        all.retain(|remedy| remedy.saved_ns_per_second > 0.0);
        all.sort_by(|a, b| b.saved_ns_per_second.total_cmp(&a.saved_ns_per_second));
        self.remedies = all;
        self.cpu_share = cpu_ns.map(|cpu_ns| share(self.ns_per_second, cpu_ns));
    }
}

fn share(ns: f64, cpu_ns: f64) -> f64 {
    (1e4 * ns / cpu_ns.max(1.0)).round() / 1e4
}

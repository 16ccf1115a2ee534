//! What an approver needs, gathered from the results on a page.

use systoll_audit::tune::Tuning;
use systoll_deploy::bundle::Bundle;
use systoll_rules::guard::Level;
use systoll_text::units::{percent, time};
use systoll_text::{first_few, listed};

const CALLS_NAMED: usize = 5;

/// What guards cost the log, if anything. `lossy_calls` are those that are guarded as `wide` would.
pub fn given_up(level: Level, lossy_calls: &[String]) -> Option<String> {
    const LATER: &str = "a rule added later cannot fire on a guarded call";
    const COMPANIONS: &str = "may lose their SYSCALL and PATH companions";
    let named = Vec::from_iter(first_few(lossy_calls.iter().cloned(), CALLS_NAMED));
    let named = if lossy_calls.len() > CALLS_NAMED { named.join(", ") } else { listed(&named) };
    Some(match level {
        Level::Wide => format!("{LATER}, and side records (AVC, LOGIN…) of those calls {COMPANIONS}"),
        _ if !named.is_empty() => format!("{LATER}, and side records (AVC, LOGIN…) of {named} {COMPANIONS}"),
        Level::Safe => {
            format!("{LATER}, and a record from an interrupt or a page fault in one loses its SYSCALL record")
        }
        Level::None => return None,
    })
}

/// Each fact has all its different values, so that results which do not belong together show.
#[derive(Default)]
pub struct Approval {
    hosts: Vec<String>,
    hashes: Vec<String>,
    verdicts: Vec<String>,
    savings: Vec<String>,
    losses: Vec<String>,
}

fn note(values: &mut Vec<String>, value: Option<String>) {
    values.extend(value.filter(|value| !values.contains(value)));
}

impl Approval {
    pub fn take_tuning(&mut self, result: &Tuning) {
        let [kernel, _] = result.target.versions();
        let name = result.host.as_deref().unwrap_or("not named");
        note(&mut self.hosts, Some(format!("{name} (Linux {kernel} on {})", result.target.arch)));
        note(&mut self.hashes, result.bundle.as_ref().map(|bundle| bundle.sha256.clone()));
        let saving = result.toll.as_ref().map(|toll| {
            let of = result.workload.as_ref().map_or("on common calls".to_owned(), |workload| {
                if let Some(billed) = workload.against_bill() {
                    return format!("on the workload. {billed}");
                }
                let saved = time(workload.before_ns_per_second - workload.after_ns_per_second);
                let share =
                    workload.saved_cpu_share.map(|share| format!(", which is {} of its CPU time", percent(share)));
                format!("on the workload, or {saved} a second{}", share.unwrap_or_default())
            });
            let worth = if toll.worth_deploying { "" } else { ", which is not worth deploying" };
            format!("{:.0}% of audit's toll {of} (modelled){worth}", 100.0 * toll.removed_share)
        });
        note(&mut self.savings, saving);
        note(&mut self.losses, given_up(result.guard, &result.lossy_calls));
    }

    pub fn take_bundle(&mut self, bundle: &Bundle) {
        let policy = bundle.policy();
        if !self.hashes.contains(&bundle.id()) {
            self.hashes.push(bundle.id());
            note(&mut self.losses, given_up(policy.level, &policy.calls));
        }
    }

    pub fn take_verdict(&mut self, what: &str, verdict: &str) {
        note(&mut self.verdicts, Some(format!("{what}: {verdict}")));
    }

    /// Empty unless the page is about a tuned set.
    pub fn facts(&self, date: &str) -> Vec<(&'static str, String)> {
        let or = |values: &[String], otherwise: &str| {
            if values.is_empty() { otherwise.to_owned() } else { values.join("; ") }
        };
        let several = if self.hashes.len() > 1 { "These results are of different bundles: " } else { "" };
        let facts = [
            ("Host", or(&self.hosts, "not named")),
            ("Date", date.to_owned()),
            ("Bundle's SHA-256", several.to_owned() + &or(&self.hashes, "no bundle was made")),
            ("Verdict", or(&self.verdicts, "none")),
            ("Saving", or(&self.savings, "not among these results")),
            ("Given up", or(&self.losses, "nothing")),
        ];
        facts.into_iter().filter(|_| !self.hosts.is_empty() || !self.hashes.is_empty()).collect()
    }
}

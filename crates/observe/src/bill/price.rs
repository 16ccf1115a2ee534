//! Pricing the counted calls under a set of rules.

use std::path::Path;

use anyhow::ensure;
use systoll_host::loading::{self, Tolerate};
use systoll_host::snapshot::Snapshot;
use systoll_host::{BadInput, Host, input};
use systoll_linux::livepatch::FastPathState;
use systoll_measure::results::rounded;
use systoll_rules::calibration::Calibration;
use systoll_rules::emit;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::keep::Keep;
use systoll_rules::load::Load;
use systoll_rules::passes::Pass;
use systoll_rules::source::Source;
use systoll_rules::target::{Form, Target};
use systoll_rules::tune::Job;
use systoll_rules::workload::Charge;
use systoll_text::Messages;

use super::{Bill, Prices, RulePrice, Saving};

/// A set of rules as it loads on this machine.
pub struct RulesToPrice {
    name: String,
    source: Source,
    load: Load,
    target: Target,
    keep_going: bool,
    /// Whether its lines are in a file of the user's.
    has_places: bool,
}

impl RulesToPrice {
    pub fn read(path: &Path, keep_going: bool, messages: &dyn Messages) -> anyhow::Result<RulesToPrice> {
        let (mut sources, target) = input::read_sets(&[path.to_owned()], &Host::this_machine())?;
        let load = loading::load_whole(&sources, &target, keep_going, Tolerate::NoStop)?.remove(0);
        loading::warn_of_refusals(&load, messages);
        let (name, source) = (input::name_of(path), sources.remove(0));
        Ok(RulesToPrice { name, source, load, target, keep_going, has_places: true })
    }

    /// The error says why there is nothing to price.
    pub fn loaded() -> anyhow::Result<RulesToPrice> {
        let host = Host::this_machine();
        let mut target = host.target()?;
        let loaded = Snapshot::take(&target)?;
        ensure!(loaded.status.enabled != 0, "audit is off here");
        ensure!(!loaded.is_empty(), "audit has no rules here");
        let source = Source::from_file(&loaded.into_file()?).map_err(BadInput::from)?;
        host.learn_paths(&mut target, &source);
        let load = loading::load_whole(std::slice::from_ref(&source), &target, true, Tolerate::NoStop)?.remove(0);
        let name = "the loaded rules".to_owned();
        Ok(RulesToPrice { name, source, load, target, keep_going: true, has_places: false })
    }
}

impl Bill {
    /// Without rules, it notes the reason.
    pub fn add_prices(&mut self, rules: anyhow::Result<RulesToPrice>, calibration: &Calibration) {
        let RulesToPrice { name, source, load, target, keep_going, has_places } = match rules {
            Ok(rules) => rules,
            Err(why) => return self.notes.push(format!("There are no prices: {why:#}. --rules RULES prices any set.")),
        };
        let job = Job {
            source: &source,
            load: &load,
            keep_going,
            target: &target,
            policy: &Policy::default(),
            passes: Pass::ALL,
            form: Form::Bundle,
            only_this_kernel: false,
            allows_dearer: false,
            calibration,
            workload: &self.workload(&load.set, target.machine),
            keep: &Keep::default(),
        };
        let has_fastpath = FastPathState::is_on("/".as_ref());
        let price = job.price(&job.load.set, has_fastpath);
        let mut charges = price.charges.iter().copied();
        for syscall in &mut self.syscalls {
            let charge: Charge = charges.by_ref().take(syscall.by_caller.len()).sum();
            syscall.modelled_ns_per_second = Some(charge.ns().round());
            syscall.modelled_ns_per_call = Some(rounded(charge.ns() * self.duration_s / syscall.count as f64));
            syscall.logged = charge.logged > 0.0;
        }
        let of_rule = |(index, ns): (&usize, &f64)| {
            let entry = &job.load.set.entries[*index];
            let line = entry.lines.first().filter(|_| has_places);
            RulePrice {
                place: line.map(|line| line.place()),
                text: line.map_or_else(|| emit::rule_text(&entry.rule, job.target.machine), |line| line.text.clone()),
                modelled_ns_per_second: ns.round(),
            }
        };
        let mut by_rule: Vec<RulePrice> = price.by_entry_ns.iter().filter(|(_, ns)| **ns >= 0.5).map(of_rule).collect();
        by_rule.sort_by(|a, b| b.modelled_ns_per_second.total_cmp(&a.modelled_ns_per_second));

        let total = price.total();
        let saving = |guard: Level| {
            let tuned = Job { policy: &Policy::at(guard), ..job }.run().ok()?;
            let ns = job.price(&tuned.loaded, has_fastpath).total().ns();
            Some(Saving { guard, modelled_ns_per_second: ns.round(), saved_ns_per_second: (total.ns() - ns).round() })
        };
        let [without, with] = [false, true].map(|is_on| job.price(&job.load.set, is_on).total().ns());
        self.price = Some(Prices {
            has_fastpath,
            // The module is written for this one.
            fastpath_saves_ns_per_second: cfg!(target_arch = "x86_64").then(|| (without - with).round()),
            rules: name,
            calibration: calibration.basis,
            calibration_cpu: calibration.cpu.clone(),
            modelled_ns_per_second: total.ns().round(),
            fixed_ns_per_second: total.fixed_ns.round(),
            rule_ns_per_second: total.rule_ns.round(),
            logged_calls_per_second: rounded(total.logged),
            by_rule,
            if_tuned: Level::ALL.iter().copied().filter_map(saving).collect(),
        });
    }
}

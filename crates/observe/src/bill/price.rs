//! Pricing the counted calls under a set of rules.

use std::path::Path;

use anyhow::ensure;
use systoll_host::loading::{self, Tolerate};
use systoll_host::snapshot::Snapshot;
use systoll_host::{BadInput, Host, input};
use systoll_linux::livepatch::FastPathState;
use systoll_measure::results::rounded;
use systoll_rules::calibration::{self, Calibration, Fixed};
use systoll_rules::emit;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::keep::Keep;
use systoll_rules::load::Load;
use systoll_rules::mask::Mask;
use systoll_rules::passes::Pass;
use systoll_rules::rule::Rule;
use systoll_rules::show::Shown;
use systoll_rules::source::{File, Source};
use systoll_rules::target::{Form, Target};
use systoll_rules::tune::{Job, Tuned};
use systoll_rules::workload::{Charge, Usage};
use systoll_text::Messages;

use super::{Bill, CallerCount, Fit, Measured, PricedBy, Prices, Records, RulePrice, Saving};

/// With fewer samples in a part, whether found or foreseen, the noise is larger than the model's error.
const FEWEST_SAMPLES: f64 = 20.0;
/// A logged call's three records, in the caller, in kauditd and in auditd. Each is in multiples of a call's fixed work,
/// as counted under emulation on Debian's 6.12 with auditd 3.0.9.
const RECORD_WORK: [f64; 3] = [49.0, 20.0, 278.0];
/// No machine is so much faster than the model: below it, the workload has no audit context.
const LEAST_OF_MODEL: f64 = 0.1;
const SPARED: &str = "The workload pays next to nothing now, as one does that started before audit was on, or under a \
    `never,task` rule. After its next start it pays in full.";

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

/// Loaders differ in the bits of a mask that stand for no call, and a trial keeps its mark there.
fn for_real_calls(rule: Rule) -> Rule {
    let real: Mask = (0..1024).collect();
    Rule { mask: if rule.mask & real == real { Mask::ALL } else { rule.mask & real }, ..rule }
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
        // A rule that no line can say is left out of the model. The measurement has it all the same.
        let rules = Vec::from_iter(loaded.rules.into_iter().map(|rule| rule.map(for_real_calls)));
        let bytes = Shown::of(&rules, &loaded.settings, &target).text.into();
        let source = Source::from_file(&File { name: "the loaded rules".to_owned(), bytes }).map_err(BadInput::from)?;
        host.learn_paths(&mut target, &source);
        let load = loading::load_whole(std::slice::from_ref(&source), &target, true, Tolerate::NoStop)?.remove(0);
        let name = "the loaded rules".to_owned();
        Ok(RulesToPrice { name, source, load, target, keep_going: true, has_places: false })
    }
}

/// The model, scaled to what the loaded rules take.
struct Scale {
    factor: f64,
    /// What the loaded rules take, by the measurement and by the unscaled model.
    measured: Measured,
    modelled: Charge,
}

impl Scale {
    /// `None` if the workload did too little to be measured.
    fn of(measured: &Measured, modelled: Charge, coldness: f64) -> Option<Scale> {
        let least_ns = FEWEST_SAMPLES * measured.ns_per_second_of_a_sample;
        let (toll_ns, records) = (measured.rule_ns_per_second + measured.fixed_ns_per_second, measured.records);
        let all_ns = toll_ns + records.writing_ns_per_second + records.backlog_wait_ns_per_second;
        // One factor serves the walk and the fixed work: the model counts the start of the walk as fixed, and samples do not.
        let is_told = modelled.ns() > 0.0 && toll_ns.max(modelled.ns()) >= least_ns;
        let factor = if is_told { calibration::with_evictions(coldness) * toll_ns / modelled.ns() } else { 1.0 };
        (all_ns.max(modelled.ns()) >= least_ns).then(|| Scale { factor, measured: measured.clone(), modelled })
    }

    /// Relative to the price.
    fn margin(&self) -> f64 {
        let Measured { rule_ns_per_second, fixed_ns_per_second, records, ns_per_second_of_a_sample, .. } =
            &self.measured;
        let ns = rule_ns_per_second + fixed_ns_per_second + records.writing_ns_per_second;
        1.96 / (ns / ns_per_second_of_a_sample).max(1.0).sqrt()
    }

    fn is_spared(&self) -> bool {
        let Measured { rule_ns_per_second, fixed_ns_per_second, ns_per_second_of_a_sample, .. } = self.measured;
        self.modelled.ns() >= FEWEST_SAMPLES * ns_per_second_of_a_sample
            && rule_ns_per_second + fixed_ns_per_second < LEAST_OF_MODEL * self.modelled.ns()
    }

    /// What other rules' records would take, if the loaded rules log enough to tell. `each_ns` is a logged call by the model.
    fn records_of(&self, logged: f64, each_ns: f64, has_watches: bool) -> Option<Records> {
        let records = self.measured.records;
        let is_told = records.writing_ns_per_second >= FEWEST_SAMPLES * self.measured.ns_per_second_of_a_sample;
        // The model has no hits on watched files. What its calls cannot explain at twice their price is taken for those.
        let of_calls = (2.0 * each_ns * self.modelled.logged / records.writing_ns_per_second).min(1.0);
        let of_watches = if has_watches { 1.0 - of_calls } else { 0.0 };
        let per_call =
            if of_calls < 1.0 { each_ns / records.writing_ns_per_second } else { 1.0 / self.modelled.logged };
        let times = [records.writing_ns_per_second, records.kauditd_ns_per_second, records.auditd_ns_per_second];
        is_told.then(|| records_taking(times.map(|ns| ns * (of_watches + per_call * logged))))
    }
}

fn records_taking(times: [f64; 3]) -> Records {
    let [writing_ns_per_second, kauditd_ns_per_second, auditd_ns_per_second] = times.map(f64::round);
    Records { writing_ns_per_second, kauditd_ns_per_second, auditd_ns_per_second, backlog_wait_ns_per_second: 0.0 }
}

impl RulesToPrice {
    fn with_job<T>(&self, workload: &[Usage], calibration: &Calibration, work: impl FnOnce(Job<'_>) -> T) -> T {
        work(Job {
            source: &self.source,
            load: &self.load,
            keep_going: self.keep_going,
            target: &self.target,
            policy: &Policy::default(),
            passes: Pass::ALL,
            form: Form::Bundle,
            only_this_kernel: false,
            allows_dearer: false,
            calibration,
            workload,
            keep: &Keep::default(),
        })
    }
}

impl Bill {
    /// Under the `other` rules, or else the loaded ones. Without either, it notes the reason.
    pub fn add_prices(
        &mut self,
        other: Option<RulesToPrice>,
        loaded: anyhow::Result<RulesToPrice>,
        warm: &Calibration,
        can_have_fastpath: bool,
    ) {
        let rules = match other.as_ref().map_or(loaded.as_ref(), Ok) {
            Ok(rules) => rules,
            Err(why) => return self.notes.push(format!("There are no prices: {why:#}. --rules RULES prices any set.")),
        };
        let has_fastpath = FastPathState::is_on("/".as_ref());
        let usages = |rules: &RulesToPrice| self.workload(&rules.load.set, rules.target.machine);
        let of_loaded = |calibration: &Calibration| {
            let loaded = loaded.as_ref().ok()?;
            Some(loaded.with_job(&usages(loaded), calibration, |job| job.price(&job.load.set, has_fastpath).total()))
        };
        let coldness_at = |ns: f64| calibration::coldness(ns * self.duration_s / self.total_calls.max(1) as f64);
        let (cpu_ns, call_ns) = (self.cpu_ns_per_second.unwrap_or(0.0), warm.fixed.unwrap_or(Fixed::REFERENCE).call_ns);
        let audit_ns = match &self.measured {
            Some(it) => it.rule_ns_per_second + it.fixed_ns_per_second + it.records.writing_ns_per_second,
            None => of_loaded(&warm.cooled(coldness_at(cpu_ns))).map_or(0.0, |charge| {
                charge.ns() / calibration::with_evictions(coldness_at(cpu_ns))
                    + RECORD_WORK[0] * call_ns * charge.logged
            }),
        };
        let own_ns = self.cpu_ns_per_second.map(|ns| (ns - audit_ns).max(0.0));
        let coldness = coldness_at(own_ns.unwrap_or(0.0));
        let cooled = warm.cooled(coldness);
        let scale = self.measured.as_ref().and_then(|it| Scale::of(it, of_loaded(&cooled)?, coldness));
        let is_spared = scale.as_ref().is_some_and(Scale::is_spared);
        let scale = scale.filter(|_| !is_spared || other.is_none());
        let factor = scale.as_ref().map_or(1.0, |scale| scale.factor);
        let mut price =
            rules.with_job(&usages(rules), &cooled.scaled(factor), |job| self.model(rules, &job, has_fastpath));
        // A tuning is for the workload's next start, when it pays in full.
        price.fit = Some(Fit { coldness, scale: if is_spared { 1.0 } else { factor } });
        price.fastpath_saves_ns_per_second.take_if(|_| !has_fastpath && !can_have_fastpath);
        self.notes.extend(is_spared.then(|| SPARED.to_owned()));

        let logged = price.logged_calls_per_second;
        let by_model = records_taking(RECORD_WORK.map(|work| work * call_ns * logged));
        (price.basis, price.records) = match &scale {
            Some(Scale { measured, .. }) if other.is_none() => {
                // The model may see no toll at all, as where a task rule no longer fits the process that it let in.
                if price.modelled_ns_per_second == 0.0 {
                    price.rule_ns_per_second = measured.rule_ns_per_second;
                    price.fixed_ns_per_second = measured.fixed_ns_per_second;
                    price.modelled_ns_per_second = price.rule_ns_per_second + price.fixed_ns_per_second;
                }
                (PricedBy::Measurement, measured.records)
            }
            Some(scale) if scale.modelled.ns() > 0.0 => {
                let has_watches = rules.load.set.entries.iter().any(|entry| entry.rule.watched_path().is_some());
                let records = scale.records_of(logged, RECORD_WORK[0] * call_ns, has_watches);
                (PricedBy::ScaledModel, records.unwrap_or(by_model))
            }
            _ => (PricedBy::Model, by_model),
        };
        price.record_ns_per_second = price.records.cpu_ns_per_second() + price.records.backlog_wait_ns_per_second;
        price.ns_per_second = price.modelled_ns_per_second + price.records.cpu_ns_per_second();
        price.margin_ns_per_second =
            scale.filter(|_| price.basis != PricedBy::Model).map(|it| (it.margin() * price.ns_per_second).round());
        // The evictions of the loaded rules are in the workload's own time already.
        let evicting_ns = audit_ns * (calibration::with_evictions(coldness) - 1.0);
        price.rank_remedies(own_ns.map(|ns| (ns - evicting_ns).max(0.0) + price.ns_per_second));
        self.price = Some(price);
    }

    /// It prices each call too, and no record.
    fn model(&mut self, rules: &RulesToPrice, job: &Job<'_>, has_fastpath: bool) -> Prices {
        let price = job.price(&job.load.set, has_fastpath);
        let mut charges = price.charges.iter().copied();
        for syscall in &mut self.syscalls {
            let charge: Charge =
                charges.by_ref().take(syscall.by_caller.iter().flat_map(CallerCount::results).count()).sum();
            syscall.modelled_ns_per_second = Some(charge.ns().round());
            syscall.modelled_ns_per_call = Some(rounded(charge.ns() * self.duration_s / syscall.count as f64));
            syscall.logged = charge.logged > 0.0;
        }
        let of_rule = |(index, ns): (&usize, &f64)| {
            let entry = &job.load.set.entries[*index];
            let line = entry.lines.first().filter(|_| rules.has_places);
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
            let tune = |allows_dearer| Job { policy: &Policy::at(guard), allows_dearer, ..*job }.run().ok();
            let ns_of = |tuned: Tuned| job.price(&tuned.loaded, has_fastpath).total().ns();
            let plain = tune(false)?;
            let may_gain = plain.has_forgone_guard && plain.guarded.is_empty();
            let plain_ns = ns_of(plain);
            let dearer_ns = may_gain.then(|| tune(true)).flatten().map(ns_of).filter(|ns| *ns < plain_ns);
            let (allows_dearer, ns) = (dearer_ns.is_some(), dearer_ns.unwrap_or(plain_ns));
            Some(Saving {
                guard,
                allows_dearer,
                modelled_ns_per_second: ns.round(),
                saved_ns_per_second: (total.ns() - ns).round(),
            })
        };
        let [without, with] = [false, true].map(|is_on| job.price(&job.load.set, is_on).total().ns());
        Prices {
            has_fastpath,
            fastpath_saves_ns_per_second: Some((without - with).round()),
            rules: rules.name.clone(),
            calibration: job.calibration.basis,
            calibration_cpu: job.calibration.cpu.clone(),
            fit: None,
            basis: PricedBy::Model,
            ns_per_second: total.ns().round(),
            margin_ns_per_second: None,
            cpu_share: None,
            record_ns_per_second: 0.0,
            records: Records::default(),
            remedies: Vec::new(),
            modelled_ns_per_second: total.ns().round(),
            fixed_ns_per_second: total.fixed_ns.round(),
            rule_ns_per_second: total.rule_ns.round(),
            logged_calls_per_second: rounded(total.logged),
            by_rule,
            if_tuned: Level::ALL.iter().copied().filter_map(saving).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under rules that log so many calls by the model, at 10 µs each, and whose records took so long.
    fn writing_ns(loaded: (f64, f64), logged: f64, has_watches: bool) -> f64 {
        let measured = Measured {
            samples: 4000,
            ns_per_second_of_a_sample: 1e3,
            rule_ns_per_second: 0.0,
            fixed_ns_per_second: 0.0,
            records: records_taking([loaded.1, 0.0, 0.0]),
        };
        let modelled = Charge { logged: loaded.0, ..Charge::default() };
        let scale = Scale { factor: 1.0, measured, modelled };
        scale.records_of(logged, 1e4, has_watches).unwrap().writing_ns_per_second
    }

    #[test]
    fn hits_on_watched_files_are_not_scaled_with_the_logged_calls() {
        assert_eq!(writing_ns((100.0, 1.5e6), 200.0, true), 3e6);
        assert_eq!(writing_ns((1.0, 5e7), 100.0, false), 1e6);
        assert_eq!(writing_ns((0.0, 5e7), 100.0, true), 5.1e7);
    }
}

//! `audit verify --other-kernel-image`: the same sets and probes on two kernels, compared record by record.
//!
//! No model has a say in the verdict. It only chooses the probes.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use systoll_guest::{Error, Guest};
use systoll_host::scratch::{ScratchRoot, plain};
use systoll_rules::abi::Abi;
use systoll_rules::calls::Kernels;
use systoll_rules::event::record::{self, is_companion};
use systoll_rules::guard::Policy;
use systoll_rules::load::load;
use systoll_rules::prove::Verdict;
use systoll_rules::source::{Line, Source};
use systoll_rules::target::Target;
use systoll_store::Printed;

use crate::job::{self, HOME, Round, RoundResult, Versions};
use crate::plan::Plan;
use crate::transcript::{Event, Mismatch, Transcript};
use crate::{guests, sequences};

pub use crate::plan::Sweep;

/// How many of a set's watched paths are opened by the probes of several calls.
const MAX_PATHS_OPENED: usize = 12;
/// Ten times a distribution's policy.
const MAX_POLICY_BYTES: u64 = 64 << 20;
const POLICY_MAGIC: [u8; 4] = 0xf97c_ff8c_u32.to_le_bytes();

/// Rule sets under which to compare two kernels.
pub struct Request<'a> {
    pub guests: [&'a Guest; 2],
    /// Loaded one after another, in one boot of each kernel.
    pub sources: &'a [Source],
    pub keep_going: bool,
    pub target: &'a Target,
    /// Compiled SELinux policies: the first is loaded before each set, and the others after it.
    pub policies: &'a [Vec<u8>],
    pub sweep: Sweep,
}

/// How many of the logged events were of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EventCounts {
    pub events: usize,
    pub records: usize,
    pub calls: usize,
    pub calls_32_bit: usize,
    pub uring_inline: usize,
    /// On a worker thread, or between two calls.
    pub uring_outside_calls: usize,
    pub calls_with_side_record: usize,
    pub calls_with_login: usize,
    pub calls_with_avc: usize,
}

/// Whether two kernels write the same records under one set, by `audit verify --other-kernel-image`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KernelComparison {
    /// Undecided if neither kernel logged a syscall, since then it says nothing that the logs agree.
    pub verdict: Verdict,
    pub probes: usize,
    pub a: KernelResult,
    pub b: KernelResult,
    pub differences: Vec<ProbeDifference>,
}

impl Printed for KernelComparison {
    const KIND: &str = "audit-verify-kernels";
}

/// What one of the two kernels logged.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KernelResult {
    pub guest: Versions,
    pub logged: EventCounts,
    /// By the real auditctl.
    pub refused: Vec<Line>,
}

/// The events of one probe that only one kernel logged, or logged more often.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeDifference {
    /// What the probe does, in words.
    pub probe: String,
    pub only_a: Vec<Event>,
    pub only_b: Vec<Event>,
}

impl ProbeDifference {
    /// io_uring first tries an open without locks, and gives up with EAGAIN if that walk is disturbed. Then it is the
    /// operation that has gone otherwise on one side, and not its logging.
    fn may_be_chance(&self) -> bool {
        let gave_up = |events: &[Event]| {
            events.iter().flatten().any(|it| it.r#type == record::URINGOP && it.text.contains(" exit=-11 "))
        };
        gave_up(&self.only_a) != gave_up(&self.only_b)
    }
}

/// A compiled SELinux policy.
pub fn read_policy(path: &Path) -> anyhow::Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    let found = std::fs::metadata(path).with_context(unreadable)?;
    ensure!(
        found.is_file() && found.len() <= MAX_POLICY_BYTES,
        "{} is not a file of at most {} MiB, which is systoll's limit for a policy",
        path.display(),
        MAX_POLICY_BYTES >> 20
    );
    let policy = std::fs::read(path).with_context(unreadable)?;
    ensure!(
        policy.starts_with(&POLICY_MAGIC),
        "{} is not a compiled SELinux policy; name one such as /etc/selinux/targeted/policy/policy.33",
        path.display()
    );
    Ok(policy)
}

impl EventCounts {
    fn of(transcript: &Transcript) -> EventCounts {
        let narrow = [Abi::I386, Abi::Arm].map(|abi| format!("arch={:x} ", abi.audit_arch()));
        let mut counts = EventCounts::default();
        for event in transcript.events() {
            let has = |wanted: u32| event.iter().any(|record| record.r#type == wanted);
            let in_call = |holds: bool| usize::from(holds && has(record::SYSCALL));
            counts.events += 1;
            counts.records += event.len();
            counts.calls += in_call(true);
            counts.calls_32_bit +=
                in_call(event.iter().any(|record| narrow.iter().any(|arch| record.text.starts_with(arch))));
            counts.uring_inline += in_call(has(record::URINGOP));
            counts.uring_outside_calls += usize::from(has(record::URINGOP) && !has(record::SYSCALL));
            counts.calls_with_side_record += in_call(event.iter().any(|record| !is_companion(record.r#type)));
            counts.calls_with_login += in_call(has(record::LOGIN));
            counts.calls_with_avc += in_call(has(record::AVC));
        }
        counts
    }
}

impl Request<'_> {
    /// Gives a comparison for each set. `progress` gets the probes done and their total.
    pub fn run(&self, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<Vec<KernelComparison>, Error> {
        let mut all = self.run_once(progress)?;
        for (found, sources) in all.iter_mut().zip(self.sources.chunks(1)) {
            if !found.differences.is_empty() && found.differences.iter().all(ProbeDifference::may_be_chance) {
                *found = Request { sources, ..*self }.run_once(progress)?.remove(0);
            }
        }
        Ok(all)
    }

    fn run_once(&self, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<Vec<KernelComparison>, Error> {
        let run_for = |machine: &Target| {
            let (rounds, labels): (Vec<Round>, Vec<Vec<String>>) =
                self.sources.iter().map(|source| self.plan(source, machine)).unzip();
            Ok((guests::run_rounds(self.guests.map(|guest| (guest, &rounds[..])), progress)?, labels))
        };
        let (answers, labels) =
            guests::with_real_versions(self.guests[0], self.target, run_for, |(answers, _)| &answers[0].0)?;
        let of_set = |(index, source): (usize, &Source)| {
            compare(answers.each_ref().map(|(guest, rounds)| (guest, &rounds[index])), source, &labels[index])
        };
        self.sources.iter().enumerate().map(of_set).collect()
    }

    /// The round, and what each of its probes does.
    fn plan(&self, source: &Source, machine: &Target) -> (Round, Vec<String>) {
        let scratch_root = ScratchRoot::for_sources(&[source], machine);
        let target = scratch_root.as_target(&[source], machine);
        let set = guests::without_absent(&load(source, &target, self.keep_going).set);
        let tables = Policy::default().call_tables(&target, Kernels::Target);
        let mut plan = Plan::new(target.machine, &scratch_root, &tables, self.sweep);
        plan.add_set(&set);
        plan.add_edges(&set);

        let watched: BTreeSet<String> = set.rules().filter_map(|rule| rule.watched_path()).map(plain).collect();
        let unwatched = format!("{HOME}/stub");
        let paths: Vec<&str> = watched.iter().take(MAX_PATHS_OPENED).chain([&unwatched]).map(String::as_str).collect();
        let planned = plan.specs.iter().map(ToString::to_string).zip(plan.probes);
        let (labels, probes) = sequences::probes(target.machine, &paths).into_iter().chain(planned).unzip();
        let rules = job::unlocked(&job::rules_text(source, self.keep_going));
        (
            Round { policies: self.policies.to_vec(), transcribes: true, ..Round::new(scratch_root, rules, probes) },
            labels,
        )
    }
}

fn compare(
    sides: [(&Versions, &RoundResult); 2],
    source: &Source,
    labels: &[String],
) -> Result<KernelComparison, Error> {
    let [Some(first), Some(second)] = sides.map(|(_, round)| round.transcript.as_ref()) else {
        return Err(Error::Job("its answer had no log".to_owned()));
    };
    let differences = first.mismatches(second).into_iter().map(|Mismatch { probe, only: [only_a, only_b] }| {
        let probe = labels.get(probe).map_or("between the probes", String::as_str).to_owned();
        ProbeDifference { probe, only_a, only_b }
    });
    let differences: Vec<ProbeDifference> = differences.collect();
    let refused: [BTreeSet<usize>; 2] =
        sides.map(|(_, round)| round.refused.iter().copied().map(job::source_index).collect());
    let [a, b] = [(0, first), (1, second)].map(|(side, log)| KernelResult {
        guest: sides[side].0.clone(),
        logged: EventCounts::of(log),
        refused: job::lines_at(source, &refused[side]),
    });
    let verdict = match (differences.is_empty() && refused[0] == refused[1], a.logged.calls + b.logged.calls) {
        (false, _) => Verdict::Different,
        (true, 0) => Verdict::Undecided,
        (true, _) => Verdict::Same,
    };
    Ok(KernelComparison { verdict, probes: labels.len(), a, b, differences })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::AuditRecord;

    #[test]
    fn only_an_operation_that_gave_up_on_one_side_is_tried_again() {
        let may_be_chance = |r#type: u32, results: [&str; 2]| {
            let events = |result| vec![vec![AuditRecord { r#type, text: format!("uring_op=18 {result} items=1") }]];
            let [only_a, only_b] = results.map(events);
            ProbeDifference { probe: String::new(), only_a, only_b }.may_be_chance()
        };
        assert!(may_be_chance(record::URINGOP, ["exit=-11", "exit=3"]));
        assert!(!may_be_chance(record::URINGOP, ["exit=-11 key=a", "exit=-11 key=b"]));
        assert!(!may_be_chance(record::URINGOP, ["exit=-110", "exit=3"]));
        assert!(!may_be_chance(record::SYSCALL, ["exit=-11", "exit=3"]));
    }
}

//! `audit verify --other-kernel-image`: the same sets and probes on two kernels, compared record by record.
//!
//! No model has a say in the verdict. It only chooses the probes.

use std::collections::BTreeSet;

use serde::Serialize;
use systoll_guest::{Error, Guest};
use systoll_rules::abi::Abi;
use systoll_rules::calls::Kernels;
use systoll_rules::event::record;
use systoll_rules::guard::Policy;
use systoll_rules::load::load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

use crate::job::{self, HOME, Played, Round, Versions};
use crate::plan::Plan;
pub use crate::plan::Sweep;
use crate::stage::{Stage, plain};
pub use crate::transcript::Event;
use crate::transcript::Transcript;
use crate::{guests, sequels};
use systoll_rules::event::record::is_companion;

/// How many of a set's watched paths are opened by the sequels.
const MAX_PATHS_OPENED: usize = 12;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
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

#[derive(Clone, Debug)]
pub struct Difference {
    /// What the probe does, in words.
    pub probe: String,
    /// The events that only that kernel logged, or logged more often.
    pub only: [Vec<Event>; 2],
}

/// Of one set.
#[derive(Clone, Debug)]
pub struct Compared {
    pub probes: usize,
    pub logged: [Tally; 2],
    /// Positions in the source of the lines that auditctl refused.
    pub refused: [BTreeSet<usize>; 2],
    pub differences: Vec<Difference>,
}

impl Compared {
    pub fn is_same(&self) -> bool {
        self.differences.is_empty() && self.refused[0] == self.refused[1]
    }

    /// If not, that the logs agree says nothing.
    pub fn has_logged_calls(&self) -> bool {
        self.logged.iter().any(|tally| tally.calls > 0)
    }
}

pub struct Comparison {
    pub versions: [Versions; 2],
    pub sets: Vec<Compared>,
}

impl Tally {
    fn of(transcript: &Transcript) -> Tally {
        let i386 = format!("arch={:x} ", Abi::I386.audit_arch());
        let mut tally = Tally::default();
        for event in transcript.events() {
            let has = |wanted: u32| event.iter().any(|(kind, _)| *kind == wanted);
            let in_call = |holds: bool| usize::from(holds && has(record::SYSCALL));
            tally.events += 1;
            tally.records += event.len();
            tally.calls += in_call(true);
            tally.calls_32_bit += in_call(event.iter().any(|(_, text)| text.starts_with(&i386)));
            tally.uring_inline += in_call(has(record::URINGOP));
            tally.uring_outside_calls += usize::from(has(record::URINGOP) && !has(record::SYSCALL));
            tally.calls_with_side_record += in_call(event.iter().any(|(kind, _)| !is_companion(*kind)));
            tally.calls_with_login += in_call(has(record::LOGIN));
            tally.calls_with_avc += in_call(has(record::AVC));
        }
        tally
    }
}

impl Request<'_> {
    /// `progress` gets the probes done and their total.
    pub fn run(&self, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<Comparison, Error> {
        let compare = |machine: &Target| self.run_for(machine, progress);
        guests::with_real_versions(self.guests[0], self.target, compare, |found| &found.versions[0])
    }

    fn run_for(&self, machine: &Target, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<Comparison, Error> {
        let (rounds, labels): (Vec<Round>, Vec<Vec<String>>) =
            self.sources.iter().map(|source| self.plan(source, machine)).unzip();
        let [(first, by_first), (second, by_second)] =
            guests::play(self.guests.map(|guest| (guest, &rounds[..])), progress)?;
        let sets = by_first.into_iter().zip(by_second).zip(labels).map(|((a, b), labels)| compare([a, b], &labels));
        Ok(Comparison { versions: [first, second], sets: sets.collect::<Result<_, _>>()? })
    }

    /// The round, and what each of its probes does.
    fn plan(&self, source: &Source, machine: &Target) -> (Round, Vec<String>) {
        let stage = Stage::for_sources(&[source], machine);
        let target = stage.as_target(&[source], machine);
        let set = guests::without_absent(&load(source, &target, self.keep_going).set);
        let tables = Policy::default().call_tables(&target, Kernels::Target);
        let mut plan = Plan::new(&stage, &tables, self.sweep);
        plan.add_set(&set);
        plan.add_edges(&set);

        let watched: BTreeSet<String> = set.rules().filter_map(|rule| rule.watched_path()).map(plain).collect();
        let unwatched = format!("{HOME}/stub");
        let paths: Vec<&str> = watched.iter().take(MAX_PATHS_OPENED).chain([&unwatched]).map(String::as_str).collect();
        let planned = plan.shots.iter().map(ToString::to_string).zip(plan.probes);
        let (labels, probes) = sequels::probes(&paths).into_iter().chain(planned).unzip();
        let rules = job::unlocked(&job::rules_text(source, self.keep_going));
        (Round { policies: self.policies.to_vec(), transcribes: true, ..Round::new(stage, rules, probes) }, labels)
    }
}

fn compare(played: [Played; 2], labels: &[String]) -> Result<Compared, Error> {
    let [Some(first), Some(second)] = played.each_ref().map(|played| played.transcript.as_ref()) else {
        return Err(Error::Job("its answer had no log".to_owned()));
    };
    let differences = first.mismatches(second).into_iter().map(|mismatch| Difference {
        probe: labels.get(mismatch.probe).map_or("between the probes", String::as_str).to_owned(),
        only: mismatch.only,
    });
    Ok(Compared {
        probes: labels.len(),
        logged: [first, second].map(Tally::of),
        refused: played.each_ref().map(|played| played.refused.iter().copied().map(job::source_index).collect()),
        differences: differences.collect(),
    })
}

//! Comparing what the kernel logged under two sets, with each other and with the interpreter.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use systoll_rules::calls::CallTable;
use systoll_rules::describe;
use systoll_rules::event::{Event, Trigger, record};
use systoll_rules::interpret::{Interpreter, Outcome, Written};
use systoll_rules::kernel::Has;
use systoll_rules::prove::{Change, Difference, Group, SIDES};
use systoll_rules::reach::Reach;
use systoll_rules::rule::{Action, Attr, Perm};
use systoll_rules::set::RuleSet;

use crate::job::ProbeResult;
use crate::records::{Logged, SyscallRecord};

/// The record types that the interpreter predicts.
const MODELLED: [u32; 7] =
    [record::SYSCALL, record::URINGOP, record::PATH, record::CWD, record::PROCTITLE, record::OBJ_PID, record::EOE];

/// Holds each event's records against the other set's, and against the interpreter.
pub struct Judge<'a> {
    pub sets: &'a [RuleSet; 2],
    pub tables: &'a [CallTable; 2],
    /// Calls whose side records may lose their companions.
    pub lossy: Reach,
    pub findings: Findings,
}

/// How many events of each special kind really happened. A kernel without the feature has none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Coverage {
    pub calls_32_bit: usize,
    pub uring_inline: usize,
    pub uring_on_worker: usize,
    pub with_side_record: usize,
}

/// What the events so far have shown.
#[derive(Default)]
pub struct Findings {
    pub events: usize,
    pub coverage: Coverage,
    pub logged: [usize; 2],
    pub differences: BTreeMap<Group, Difference>,
    pub allowed_losses: usize,
    /// The events for which the kernel and the interpreter part ways.
    pub disagreements: Vec<String>,
    /// For each set, the entries that decided some event just as the interpreter said they would.
    pub fired: [BTreeSet<usize>; 2],
}

/// What the kernel wrote for an event, in the interpreter's terms but with every type of record.
pub fn written(event: &Event, observed: &ProbeResult) -> Vec<Written> {
    let step = |logged: Option<&Logged>,
                syscall: fn(&Logged) -> Option<&SyscallRecord>,
                is_own: &dyn Fn(u32) -> bool| {
        let Some((logged, syscall)) = logged.and_then(|logged| Some((logged, syscall(logged)?))) else {
            return Written::default();
        };
        let records: BTreeSet<u32> = logged.types.iter().copied().filter(|kind| is_own(*kind)).collect();
        let files = logged.paths.iter().filter(|path| path.file.is_some() && records.contains(&record::PATH)).count();
        Written { records, key: syscall.key.clone(), files }
    };
    match &event.trigger {
        Trigger::Call(call) => {
            let inline = call
                .inline_ops
                .iter()
                .map(|_| step(observed.call.as_ref(), |logged| logged.uring.as_ref(), &|kind| kind == record::URINGOP));
            inline
                .chain([step(observed.call.as_ref(), |logged| logged.syscall.as_ref(), &|kind| {
                    kind != record::URINGOP
                })])
                .collect()
        }
        Trigger::Worker { .. } => vec![step(observed.worker.as_ref(), |logged| logged.uring.as_ref(), &|_| true)],
        Trigger::UserMessage(kind) | Trigger::Record(kind) => {
            vec![Written {
                records: observed.has_loose_record.then_some(*kind).into_iter().collect(),
                ..Written::default()
            }]
        }
    }
}

/// What both the interpreter and a probe can see. Records without their SYSCALL record cannot be traced to a probe.
fn comparable(event: &Event, steps: &[Written]) -> Vec<Written> {
    let of_call =
        |step: &Written| match step.records.contains(&record::SYSCALL) || step.records.contains(&record::URINGOP) {
            true => Written {
                records: step.records.iter().copied().filter(|kind| MODELLED.contains(kind)).collect(),
                ..step.clone()
            },
            false => Written::default(),
        };
    if event.work().is_some() { steps.iter().map(of_call).collect() } else { steps.to_vec() }
}

impl Judge<'_> {
    /// `loose_type` is that of a side record which the probe makes even when its call is not logged.
    pub fn add_event(&mut self, event: &Event, observed: [&ProbeResult; 2], loose_type: Option<u32>) {
        let outcomes = [0, 1].map(|side| self.check_against_interpreter(side, event, written(event, observed[side])));
        self.findings.events += 1;
        let coverage = &mut self.findings.coverage;
        coverage.uring_on_worker += usize::from(matches!(event.trigger, Trigger::Worker { .. }));
        if let Trigger::Call(call) = &event.trigger {
            coverage.calls_32_bit += usize::from(call.abi.is_32_bit());
            coverage.uring_inline += call.inline_ops.len();
            coverage.with_side_record += usize::from(call.work.side_record.is_some());
        }
        if let Some(kind) = loose_type
            .filter(|_| observed[0].has_loose_record != observed[1].has_loose_record && event.work().is_some())
        {
            let event = Event { trigger: Trigger::Record(kind), ..event.clone() };
            let outcomes =
                [0, 1].map(|side| self.check_against_interpreter(side, &event, written(&event, observed[side])));
            self.note_difference(&event, outcomes);
        }
        match self.is_allowed_loss(event, &outcomes) {
            true => self.findings.allowed_losses += 1,
            false => self.note_difference(event, outcomes),
        }
    }

    fn note_difference(&mut self, event: &Event, outcomes: [Outcome; 2]) {
        let Some(change) = Change::between(&outcomes) else { return };
        let group = (change, outcomes.each_ref().map(|outcome| outcome.decided_by));
        let known = self.findings.differences.entry(group).or_insert_with(|| Difference {
            change,
            event: event.as_seen_by(self.sets.iter().flat_map(|set| &set.entries).map(|entry| &entry.rule)),
            outcomes,
            calls: BTreeSet::new(),
        });
        if let Trigger::Call(call) = &event.trigger {
            known.calls.insert((call.abi, call.nr));
        }
    }

    /// One set logs the call only for the sake of its side record, and the other guards it.
    fn is_allowed_loss(&self, event: &Event, outcomes: &[Outcome; 2]) -> bool {
        let Trigger::Call(call) = &event.trigger else { return false };
        let is_lossy =
            self.lossy.0[usize::from(call.abi.is_32_bit())].contains(call.nr) && call.work.side_record.is_some();
        let is_unasked = |side: usize| {
            outcomes[side].decided_by.is_none_or(|index| self.sets[side].entries[index].rule.action == Action::Never)
        };
        let is_logged = |side: usize| outcomes[side].written.iter().any(|step| !step.records.is_empty());
        let has_key = outcomes.iter().flat_map(|outcome| &outcome.written).any(|step| step.key.is_some());
        is_lossy && is_unasked(0) && is_unasked(1) && is_logged(0) != is_logged(1) && !has_key
    }

    fn disagreement(&self, side: usize, event: &Event, kernel: &Outcome, model: &Outcome) -> String {
        let entries = &self.sets[side].entries;
        let event = event.as_seen_by(entries.iter().map(|entry| &entry.rule));
        let deciding = model.decided_by.map(|index| &entries[index]);
        format!(
            "under {}, {}: the kernel has it {}, the model {}{}",
            SIDES[side],
            describe::event(&event, deciding.map(|entry| &entry.rule).as_slice()),
            describe::outcome(kernel, model),
            describe::outcome(model, kernel),
            deciding.map_or(String::new(), |entry| format!(" by {}", entry.lines[0].place())),
        )
    }

    /// Returns the kernel's outcome, with the deciding entry that the interpreter names.
    fn check_against_interpreter(&mut self, side: usize, event: &Event, written: Vec<Written>) -> Outcome {
        let interpreter = Interpreter { set: &self.sets[side], tables: self.tables };
        // The model leaves three things to the kernel's history and age: see `SystemState`.
        let mut predictions = (0..8).map(|choices: u8| {
            let mut event = event.clone();
            event.system.watches_reversed ^= choices & 1 != 0;
            event.system.added_classes = if choices & 2 != 0 { Perm::ALL } else { Perm::NONE };
            let paths = self.sets[side].rules().filter_map(|rule| rule.watched_path().map(str::to_owned));
            event.system.exe_rebound = paths.take_while(|_| choices & 4 != 0).collect();
            interpreter.run(&event)
        });
        let is_off = self.sets[side].settings.enabled == Some(0);
        let may_lack_cwd = matches!(&event.trigger, Trigger::Call(call) if self.tables.iter().any(|table| {
            table.abi == call.abi && table.by_descriptor.contains(call.nr) && table.cwd_by_descriptor == Has::Unknown
        }));
        let known = |steps: &[Written]| {
            let mut steps = comparable(event, steps);
            steps.iter_mut().for_each(|step| step.records.retain(|kind| !may_lack_cwd || *kind != record::CWD));
            steps
        };
        let agreeing = predictions.find(|prediction| known(&prediction.written) == known(&written));
        self.findings.logged[side] += usize::from(written.iter().any(|step| !step.records.is_empty()));
        let Some(prediction) = agreeing else {
            let prediction = interpreter.run(event);
            let kernel = Outcome { written, decided_by: None };
            if !is_off {
                self.findings.disagreements.push(self.disagreement(side, event, &kernel, &prediction));
            }
            return kernel;
        };
        self.findings.fired[side].extend(prediction.decided_by);
        if written.iter().any(|step| step.records.contains(&record::SYSCALL)) {
            let has_names =
                event.work().is_some_and(|work| work.names.iter().any(|name| name.numbers.get(Attr::FileType) != 0));
            let due = [record::PROCTITLE, record::EOE]
                .into_iter()
                .chain([record::PATH, record::CWD].into_iter().filter(|_| has_names));
            let excluded = due.filter_map(|kind| {
                interpreter.run(&Event { trigger: Trigger::Record(kind), ..event.clone() }).decided_by
            });
            self.findings.fired[side].extend(excluded);
        }
        Outcome { written, decided_by: prediction.decided_by }
    }
}

//! Choosing what to do in the guest: for each rule a call that it decides and near misses, and sweeps of all calls.

use std::collections::{BTreeSet, HashSet};

use systoll_host::scratch::{Node, ScratchRoot, plain};
use systoll_rules::abi::{Abi, Machine};
use systoll_rules::calls::CallTable;
use systoll_rules::cost::Caller;
use systoll_rules::event::record::is_user_message;
use systoll_rules::event::{Call, Event, Process, Trigger, Work};
use systoll_rules::mask::{CALL_LIMIT, Mask};
use systoll_rules::prove::{Example, Examples, Expectation};
use systoll_rules::reach::Reach;
use systoll_rules::rule::{Action, Attr, Field, List, Rule};
use systoll_rules::set::RuleSet;

use crate::job::{HOME, Probe};
use crate::spec::{Fault, Operation, ProbeSpec};
use crate::{arguments, uring};

/// A rule with no more calls than this on an ABI is tried with each; one with more, with a few typical ones.
const MAX_CALLS_TRIED: usize = 16;
const TYPICAL_CALLS: &str = "openat execve chmod unlink write getpid mount";
/// How many kinds of watch in each set are tried with every call that takes a file.
const MAX_SWEPT_RULES: usize = 6;

/// What the prover says of firing a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reachability {
    Dead,
    /// It takes a moved directory or another label.
    Unusual,
    Possible,
}

/// Which calls are made beside those that the rules suggest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    EveryCall,
    /// For trying many sets in the time of a few.
    TypicalCalls,
}

/// The probes that are chosen so far, each once.
pub struct Plan<'a> {
    machine: Machine,
    scratch_root: &'a ScratchRoot,
    tables: &'a [CallTable; 2],
    pub specs: Vec<ProbeSpec>,
    pub probes: Vec<Probe>,
    planned: HashSet<Probe>,
    sweep: Sweep,
}

impl<'a> Plan<'a> {
    pub fn empty(
        machine: Machine,
        scratch_root: &'a ScratchRoot,
        tables: &'a [CallTable; 2],
        sweep: Sweep,
    ) -> Plan<'a> {
        Plan { machine, scratch_root, tables, specs: Vec::new(), probes: Vec::new(), planned: HashSet::new(), sweep }
    }

    /// It starts with the sweep on both ABIs, and with calls that write side records.
    pub fn new(machine: Machine, scratch_root: &'a ScratchRoot, tables: &'a [CallTable; 2], sweep: Sweep) -> Plan<'a> {
        let mut plan = Plan::empty(machine, scratch_root, tables, sweep);
        for abi in tables.iter().map(|table| table.abi) {
            let calls = if sweep == Sweep::EveryCall { abi.assigned_calls() } else { abi.mask_of(TYPICAL_CALLS) };
            calls.iter().chain([599, 600, 2031]).for_each(|nr| plan.add_bare_call(abi, nr));
            for (caller, nr) in Caller::ALL.into_iter().flat_map(|caller| {
                abi.mask_of("write kill pidfd_send_signal openat newfstatat stat64").iter().map(move |nr| (caller, nr))
            }) {
                plan.add(ProbeSpec {
                    fault: Fault::ProtectedLink,
                    ..ProbeSpec::new(Operation::Call(abi, nr), caller.process())
                });
            }
        }
        for on_worker in [false, true] {
            plan.add(ProbeSpec::new(Operation::Uring { op: uring::OPENAT, on_worker }, Process::default()));
        }
        plan
    }

    fn add(&mut self, spec: ProbeSpec) {
        if let Some(probe) = spec.probe(self.machine, self.scratch_root).filter(|probe| !self.planned.contains(probe)) {
            self.planned.insert(probe.clone());
            self.probes.push(probe);
            self.specs.push(spec);
        }
    }

    fn add_bare_call(&mut self, abi: Abi, nr: u32) {
        self.add(ProbeSpec {
            fault: Fault::BadArguments,
            ..ProbeSpec::new(Operation::Call(abi, nr), Process::default())
        });
    }

    /// The numbers on either side of each change in a mask, and those past a mask's end: x32's and negative ones too.
    pub fn add_edges(&mut self, set: &RuleSet) {
        let edges: BTreeSet<u32> = (1..CALL_LIMIT)
            .filter(|nr| set.rules().any(|rule| rule.mask.contains(*nr) != rule.mask.contains(nr - 1)))
            .flat_map(|nr| [nr - 1, nr])
            .chain([2032, 2047, 2048, 2048 + 39, 0x4000_0000 + 39, u32::MAX])
            .collect();
        for abi in self.tables.iter().map(|table| table.abi) {
            edges.iter().for_each(|nr| self.add_bare_call(abi, *nr));
        }
    }

    /// An event by which the prover tells two sets apart, as near as a probe can come to it.
    pub fn add_witness(&mut self, event: &Event, rules: &[&Rule]) {
        let forks = event.forked_as != event.process || rules.iter().any(|rule| rule.list == List::Task);
        for spec in self.specs_like(event, rules) {
            self.add(ProbeSpec { forks, ..spec });
        }
    }

    /// Returns each entry's reachability.
    pub fn add_set(&mut self, set: &RuleSet) -> Vec<Reachability> {
        let Some(mut examples) = Examples::new(set, self.tables) else {
            return vec![Reachability::Possible; set.entries.len()];
        };
        let mut swept = HashSet::new();
        let mut reachabilities = Vec::new();
        for (index, rule) in set.rules().enumerate() {
            reachabilities.push(match rule.list {
                List::Exit | List::Uring => self.add_call_rule(&mut examples, index, rule),
                List::Filesystem => Reachability::Possible,
                _ => self.add_plain_rule(&mut examples, index, rule),
            });
            let shares_file =
                rule.is_hashed() && set.rules().filter(|other| other.watched_path() == rule.watched_path()).count() > 1;
            let kind = (rule.is_hashed(), rule.perms().next(), rule.arch_tests().next(), rule.action);
            let sweeps = rule.watched_path().is_some()
                && reachabilities[index] == Reachability::Possible
                && swept.len() < if self.sweep == Sweep::EveryCall { MAX_SWEPT_RULES } else { 1 }
                && swept.insert(kind);
            let Some(model) = self.first_match(&mut examples, index, rule).filter(|_| rule.list == List::Exit) else {
                continue;
            };
            if shares_file {
                [1, 2].into_iter().for_each(|replaced| self.add(ProbeSpec { replaced, ..model.clone() }));
            }
            if rule.watched_path().is_some() {
                let operations = [(uring::OPENAT, false), (uring::OPENAT, true), (uring::UNLINKAT, true)];
                let count = if sweeps || rule.perms().next().is_none() { operations.len() } else { 1 };
                for &(op, on_worker) in &operations[..count] {
                    let operation = Operation::Uring { op, on_worker };
                    self.add(ProbeSpec { operation, open_flags: 0, ..model.clone() });
                }
            }
            if sweeps {
                self.add_file_sweep(&model);
            }
        }
        reachabilities
    }

    /// Every call that can work on a file, which puts the perm classes and the narrowed masks to the test.
    fn add_file_sweep(&mut self, model: &ProbeSpec) {
        for abi in self.tables.iter().map(|table| table.abi) {
            for (name, nr) in arguments::calls()
                .filter(|name| arguments::uses_file(name))
                .filter_map(|name| Some((name, abi.call_number(name)?)))
            {
                for open_flags in 0..if name.starts_with("open") { 3 } else { 1 } {
                    self.add(ProbeSpec {
                        operation: Operation::Call(abi, nr),
                        args: [None; 4],
                        open_flags,
                        ..model.clone()
                    });
                }
            }
        }
    }

    /// The calls that a rule reaches on one ABI, the likeliest to fire it first.
    fn calls_to_try(&self, rule: &Rule, abi: usize) -> Vec<u32> {
        let table = &self.tables[abi];
        let reach = Reach::of(rule, self.tables).0[abi];
        let reach = if rule.list == List::Uring { reach & table.abi.mask_of("io_uring_enter") } else { reach };
        let typical =
            TYPICAL_CALLS.split(' ').filter_map(|name| table.abi.call_number(name)).filter(|nr| reach.contains(*nr));
        let mut calls: Vec<u32> = typical.collect();
        let mut others: Vec<u32> = (reach - calls.iter().copied().collect::<Mask>()).iter().collect();
        others.sort_by_key(|nr| table.abi.call_name(*nr).map_or(2, |name| u8::from(arguments::of(name).is_none())));
        calls.extend(others);
        calls
    }

    fn first_match(&self, examples: &mut Examples<'_>, index: usize, rule: &Rule) -> Option<ProbeSpec> {
        let calls = (0..2)
            .flat_map(|abi| self.calls_to_try(rule, abi).into_iter().take(MAX_CALLS_TRIED).map(move |nr| (abi, nr)));
        let mut found = calls.map(|(abi, nr)| examples.of_call(index, abi, nr, Expectation::Match));
        found.find_map(|found| {
            if let Example::Event(event) = found { self.specs_like(&event, &[rule]).into_iter().next() } else { None }
        })
    }

    fn add_call_rule(&mut self, examples: &mut Examples<'_>, index: usize, rule: &Rule) -> Reachability {
        let mut reachability = Reachability::Dead;
        for abi in 0..2 {
            let calls = self.calls_to_try(rule, abi);
            let is_broad = calls.len() > MAX_CALLS_TRIED || rule.perms().next().is_some();
            let wanted = match rule.action {
                _ if !is_broad => MAX_CALLS_TRIED,
                Action::Always if rule.perms().next().is_some() => 2 - abi,
                _ => 6,
            };
            let mut fired: Vec<(u32, Box<Event>)> = Vec::new();
            for nr in calls {
                match examples.of_call(index, abi, nr, Expectation::Match) {
                    Example::Event(event) => fired.push((nr, event)),
                    Example::Dead => {}
                    Example::OutOfTheOrdinary => reachability = reachability.max(Reachability::Unusual),
                    Example::Unknown => reachability = Reachability::Possible,
                }
                if fired.len() == wanted {
                    break;
                }
            }
            let Some((first_nr, first)) = fired.first().cloned() else { continue };
            reachability = Reachability::Possible;
            let misses = (0..rule.fields.len()).filter_map(|position| {
                match examples.of_call(index, abi, first_nr, Expectation::Miss(position)) {
                    Example::Event(event) => Some(event),
                    _ => None,
                }
            });
            let mut specs: Vec<ProbeSpec> = fired
                .into_iter()
                .map(|(_, event)| event)
                .chain(misses)
                .flat_map(|event| self.specs_like(&event, &[rule]))
                .collect();
            // The other ABI is a near miss too: by the same name, and by the same number.
            let (own, other) = (self.tables[abi].abi, self.tables[1 - abi].abi);
            let twins = own.call_name(first_nr).and_then(|name| other.call_number(name)).into_iter().chain([first_nr]);
            for nr in twins.filter(|_| rule.arch_tests().next().is_some() && rule.list == List::Exit) {
                specs.extend(
                    self.specs_like(&first, &[rule])
                        .into_iter()
                        .map(|spec| ProbeSpec { operation: Operation::Call(other, nr), ..spec }),
                );
            }
            specs.into_iter().for_each(|spec| self.add(spec));
        }
        reachability
    }

    fn add_plain_rule(&mut self, examples: &mut Examples<'_>, index: usize, rule: &Rule) -> Reachability {
        let reachability = match examples.of_plain_rule(index, Expectation::Match) {
            Example::Dead => Reachability::Dead,
            Example::OutOfTheOrdinary => Reachability::Unusual,
            _ => Reachability::Possible,
        };
        for expected in (0..rule.fields.len()).map(Expectation::Miss).chain([Expectation::Match]) {
            if let Example::Event(event) = examples.of_plain_rule(index, expected) {
                self.add_witness(&event, &[rule]);
            }
        }
        reachability
    }

    fn specs_like(&self, event: &Event, rules: &[&Rule]) -> Vec<ProbeSpec> {
        let base = |operation| ProbeSpec::new(operation, event.process.clone());
        match &event.trigger {
            Trigger::Call(call) => match call.inline_ops.first() {
                None => with_alternatives(
                    self.with_arguments(
                        self.with_work(base(Operation::Call(call.abi, call.nr)), &call.work),
                        call,
                        rules,
                    ),
                    call,
                ),
                Some(inline) => [false, true]
                    .map(|on_worker| self.with_work(base(Operation::Uring { op: inline.op, on_worker }), &inline.work))
                    .to_vec(),
            },
            Trigger::Worker { op, work } => [*op, uring::OPENAT]
                .map(|op| self.with_work(base(Operation::Uring { op, on_worker: true }), work))
                .to_vec(),
            Trigger::UserMessage(kind) | Trigger::Record(kind) if is_user_message(*kind) => {
                vec![base(Operation::Message(*kind))]
            }
            // The kernel's own records come with calls: these two write the commonest kinds.
            _ => self
                .machine
                .native()
                .mask_of("write openat")
                .iter()
                .map(|nr| ProbeSpec { fault: Fault::ProtectedLink, ..base(Operation::Call(self.machine.native(), nr)) })
                .collect(),
        }
    }

    fn with_work(&self, mut spec: ProbeSpec, work: &Work) -> ProbeSpec {
        if let Some(name) = work.names.first() {
            let tree = name.trees.iter().map(|tree| plain(tree)).max_by_key(String::len);
            let in_tree = tree.map(|tree| {
                if self.scratch_root.node(&tree) == Some(Node::Directory) {
                    plain(&format!("{tree}/.probe"))
                } else {
                    tree
                }
            });
            let can_be_made =
                |path: &String| self.scratch_root.node(systoll_rules::target::parent_of(path)) == Some(Node::Directory);
            spec.path = name
                .paths
                .first()
                .map(|path| plain(path))
                .or(in_tree)
                .filter(can_be_made)
                .unwrap_or_else(|| format!("{HOME}/file"));
            spec.file = name.numbers.clone();
        }
        spec.address_family = work.address_family;
        spec.fault =
            match work.returned.filter(|returned| !returned.success).map(|returned| returned.value.wrapping_neg()) {
                None => Fault::None,
                Some(1) => Fault::Immutable,
                Some(2) => Fault::Missing,
                Some(13) => Fault::Denied,
                Some(_) => Fault::BadArguments,
            };
        spec
    }

    fn with_arguments(&self, mut spec: ProbeSpec, call: &Call, rules: &[&Rule]) -> ProbeSpec {
        let looked_at: BTreeSet<Attr> = rules.iter().flat_map(|rule| &rule.fields).filter_map(Field::attr).collect();
        let name = call.abi.call_name(call.nr).unwrap_or_default();
        spec.args = std::array::from_fn(|index| {
            Some(call.args[index]).filter(|value| *value != 0 || looked_at.contains(&Attr::ARGUMENTS[index]))
        });
        spec.open_flags = match name {
            "open" => call.args[1],
            "openat" => call.args[2],
            _ => call.open_how,
        };

        // Only files put anything in a call's way; any other call is made to fail by its arguments.
        if spec.fault != Fault::None && !arguments::uses_file(name) {
            spec.fault = Fault::BadArguments;
        }
        spec
    }
}

/// The spec, and others for the cases in which it cannot come out as its event does.
fn with_alternatives(spec: ProbeSpec, call: &Call) -> Vec<ProbeSpec> {
    let mut others = Vec::new();
    match (call.abi.call_name(call.nr).unwrap_or_default(), spec.process.exe.first()) {
        // Once execve has succeeded, `exe` is the new program; while it fails, the old one.
        ("execve" | "execveat", Some(program)) => {
            let process = Process { exe: BTreeSet::new(), ..spec.process.clone() };
            others.push(ProbeSpec { path: plain(program), process, ..spec.clone() });
            others.push(ProbeSpec { fault: Fault::Missing, ..spec.clone() });
        }
        // An immutable file can still be read.
        (name @ ("open" | "openat" | "openat2"), _) if spec.fault == Fault::Immutable && spec.open_flags & 3 == 0 => {
            let mut writing = ProbeSpec { open_flags: spec.open_flags | 1, ..spec.clone() };
            let flags = &mut writing.args[if name == "open" { 1 } else { 2 }];
            *flags = flags.map(|flags| flags | u32::from(name != "openat2"));
            others.push(writing);
        }
        _ => {}
    }
    [spec].into_iter().chain(others).collect()
}

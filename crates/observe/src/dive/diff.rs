//! What differs between two trees, for each invocation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_rules::prove::Verdict;
use systoll_stats::Estimate;
use systoll_store::Printed;
use systoll_text::worded;

use super::names::common_spelling;
use super::{Call, Inflation, Times, Trace};

/// A tree has many calls, and each is a chance to be wrong.
const CONFIDENCE: f64 = 0.999;
/// A path that fewer invocations take may be missing from the other trace by chance.
const RARE: f64 = 0.05;
/// A change in time must be this share of the invocation.
const LEAST_SHARE: f64 = 0.01;

worded! {
    /// How a call differs in the second trace.
    ChangeKind {
        Appeared = "appeared",
        Vanished = "vanished",
        Slower = "slower",
        Faster = "faster",
        MoreCalls = "more-calls",
        FewerCalls = "fewer-calls",
        /// One side lacks the function, but calls what it calls: a compiler's choice.
        Inlined = "inlined",
    }
}

/// A path's calls and times, divided by the invocations of its trace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PerInvocation {
    pub calls: f64,
    pub total_ns: f64,
    /// In no traced callee, on and off the CPU.
    pub own_ns: f64,
}

/// One path that differs between the traces.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Change {
    pub change: ChangeKind,
    pub name: String,
    /// From the outermost call on.
    pub callers: Vec<String>,
    /// Null on the side that lacks the call.
    pub a: Option<PerInvocation>,
    pub b: Option<PerInvocation>,
    /// For each invocation.
    pub gained_ns: f64,
    /// Of the gain in one call's own time, at 99.9%. Null unless that changed, and each side has several calls.
    pub interval_ns: Option<[f64; 2]>,
    /// The dearest of those that came or went with it.
    pub callees: Vec<String>,
    /// Fewer than 5% of the invocations take it, so it may differ by chance.
    pub rare: bool,
}

impl Change {
    pub fn in_words(&self) -> String {
        self.change.word().replace('-', " ") + if self.rare { ", rare" } else { "" }
    }
}

/// An outermost function that both traces have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Root {
    pub name: String,
    pub invocations: [u64; 2],
    /// Null on a side that has no invocations.
    pub mean_ns: [Option<f64>; 2],
}

/// Which calls appeared, vanished or slowed from trace A to trace B. Pairs are of A and of B.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Diff {
    /// `same` if every change is rare or an inlining, else `different`.
    pub verdict: Verdict,
    pub roots: Vec<Root>,
    /// The largest first, and the rare ones last.
    pub changes: Vec<Change>,
    pub inflation: [Option<Inflation>; 2],
    pub notes: Vec<String>,
}

impl Printed for Diff {
    const KIND: &str = "dive-diff";
}

type Calls = BTreeMap<String, Call>;

/// Spellings of one function become one call.
fn add(calls: &mut Calls, more: Vec<Call>) {
    for call in more {
        match calls.get_mut(&common_spelling(&call.name)) {
            Some(same) => {
                same.times.add(&call.times);
                same.callees.extend(call.callees);
            }
            None => drop(calls.insert(common_spelling(&call.name), call)),
        }
    }
}

fn by_name(list: Vec<Call>) -> Calls {
    let mut calls = Calls::new();
    add(&mut calls, list);
    calls
}

/// A function that calls another of the same spelling, as `sys_read` does in some kernels, is one with it.
fn take_callees(call: &mut Call) -> Calls {
    let mut callees = by_name(std::mem::take(&mut call.callees));
    while let Some(inner) = callees.remove(&common_spelling(&call.name)) {
        call.times.add(&inner.times.own_part());
        add(&mut callees, inner.callees);
    }
    callees
}

/// Whether most of what a call does is done by the other side directly.
fn is_inlined(call: &Call, ours: &Calls, theirs: &Calls) -> bool {
    fn found(call: &Call, is_theirs: &impl Fn(&str) -> bool, levels: u32) -> u64 {
        let of = |callee: &Call| match is_theirs(&common_spelling(&callee.name)) {
            true => callee.traced_calls(),
            false if levels > 0 => found(callee, is_theirs, levels - 1),
            false => 0,
        };
        call.callees.iter().map(of).sum()
    }
    let is_theirs = |name: &str| theirs.contains_key(name) && !ours.contains_key(name);
    2 * found(call, &is_theirs, 1) > call.traced_calls() - call.times.calls
}

fn own_time(times: &Times) -> Estimate {
    let count = times.calls as f64;
    let mean = times.own_ns() as f64 / count;
    let variance = (times.own_squares - count * mean * mean).max(0.0) / (count - 1.0).max(1.0);
    Estimate::reported(mean, (variance / count).sqrt(), times.calls as usize)
}

#[derive(Default)]
struct Comparison {
    invocations: [f64; 2],
    least_ns: f64,
    least_ratio: f64,
    callers: Vec<String>,
    changes: Vec<Change>,
}

impl Comparison {
    fn side(&self, side: usize, call: &Call) -> PerInvocation {
        let each = |amount: u64| amount as f64 / self.invocations[side];
        PerInvocation {
            calls: each(call.times.calls),
            total_ns: each(call.times.total_ns),
            own_ns: each(call.times.own_ns()),
        }
    }

    fn change(&self, change: ChangeKind, calls: [Option<&Call>; 2], time: fn(PerInvocation) -> f64) -> Change {
        let [a, b] = [0, 1].map(|side| calls[side].map(|call| self.side(side, call)));
        Change {
            change,
            name: calls[1].or(calls[0]).map(|call| call.name.to_string()).unwrap_or_default(),
            callers: self.callers.clone(),
            a,
            b,
            gained_ns: b.map_or(0.0, time) - a.map_or(0.0, time),
            interval_ns: None,
            callees: Vec::new(),
            rare: [a, b].into_iter().flatten().all(|side| side.calls < RARE),
        }
    }

    fn only_on(&mut self, side: usize, mut call: Call) {
        let calls = [0, 1].map(|index| (index == side).then_some(&call));
        let change = self.change([ChangeKind::Vanished, ChangeKind::Appeared][side], calls, |side| side.total_ns);
        call.callees.sort_by_key(|callee| std::cmp::Reverse(callee.times.total_ns));
        let callees = call.callees.iter().take(5).map(|callee| callee.name.to_string()).collect();
        self.changes.push(Change { callees, ..change });
    }

    fn differs(&self, [a, b]: [f64; 2]) -> bool {
        a.max(b) > self.least_ratio * a.min(b)
    }

    fn pair(&mut self, [mut a, mut b]: [Call; 2]) {
        let mut callees = [take_callees(&mut a), take_callees(&mut b)];
        let mut has_inlined = false;
        self.callers.push(b.name.to_string());
        while let Some((side, name)) = (0..2).find_map(|side| {
            let (ours, theirs) = (&callees[side], &callees[1 - side]);
            let mut unmatched = ours.iter().filter(|(name, _)| !theirs.contains_key(*name));
            unmatched.find(|(_, call)| is_inlined(call, ours, theirs)).map(|(name, _)| (side, name.clone()))
        }) {
            let Some(call) = callees[side].remove(&name) else { break };
            self.changes.push(self.change(
                ChangeKind::Inlined,
                [0, 1].map(|index| (index == side).then_some(&call)),
                |_| 0.0,
            ));
            [&mut a, &mut b][side].times.add(&call.times.own_part());
            add(&mut callees[side], call.callees);
            has_inlined = true;
        }
        // A call's own time includes the tracing of its callees, so it says little where those differ.
        let is_common = |side: usize, call: &Call| self.side(side, call).calls >= RARE;
        let are_alike = (0..2).all(|side| {
            callees[side].iter().all(|(name, call)| callees[1 - side].contains_key(name) || !is_common(side, call))
        });
        self.lists(callees);
        self.callers.pop();

        let counts = [self.side(0, &a).calls, self.side(1, &b).calls];
        let [own_a, own_b] = [&a, &b].map(|call| own_time(&call.times));
        let interval = own_b.minus(own_a).interval(CONFIDENCE);
        let kind = if own_b.mean > own_a.mean { ChangeKind::Slower } else { ChangeKind::Faster };
        let change = self.change(kind, [Some(&a), Some(&b)], |side| side.own_ns);
        let least_ns = if are_alike && !has_inlined { self.least_ns } else { 10.0 * self.least_ns };
        let is_large = self.differs([own_a.mean, own_b.mean])
            && (own_b.mean - own_a.mean).abs() * counts[0].min(counts[1]) >= least_ns;
        if is_large && !interval.is_some_and(|interval| interval.contains(0.0)) {
            let gained_ns = (own_b.mean - own_a.mean) * counts[1];
            self.changes.push(Change { interval_ns: interval.map(|interval| interval.ends()), gained_ns, ..change });
        }
    }

    fn lists(&mut self, [first, mut second]: [Calls; 2]) {
        for (name, a) in first {
            let Some(b) = second.remove(&name) else {
                self.only_on(0, a);
                continue;
            };
            let counts = [self.side(0, &a).calls, self.side(1, &b).calls];
            let is_recounted = self.differs(counts) && (counts[1] - counts[0]).abs() >= 0.5;
            let invocations = self.invocations;
            if is_recounted {
                let kind = if counts[1] > counts[0] { ChangeKind::MoreCalls } else { ChangeKind::FewerCalls };
                self.changes.push(self.change(kind, [Some(&a), Some(&b)], |side| side.total_ns));
                // Its callees would all say the same, so they are compared as if it had been called equally often.
                self.invocations[0] *= counts[0] / counts[1];
            }
            self.pair([a, b]);
            self.invocations = invocations;
        }
        second.into_values().for_each(|b| self.only_on(1, b));
    }
}

impl Diff {
    /// A time or a count must change by `least_share` of the smaller one.
    pub fn between(a: &Trace, b: &Trace, least_share: f64) -> Diff {
        let [first, mut second] = [a, b].map(|trace| by_name(trace.calls.clone()));
        // Two traces of one function each are meant to be compared, whatever the functions are.
        let are_single = first.len() == 1 && second.len() == 1;
        let mut comparison = Comparison { least_ratio: 1.0 + least_share, ..Comparison::default() };
        let (mut roots, mut unmatched) = (Vec::new(), Vec::new());
        for (name, a) in first {
            let Some(b) = second.remove(&name).or_else(|| are_single.then(|| second.pop_first())?.map(|only| only.1))
            else {
                unmatched.push((0, a));
                continue;
            };
            let invocations = [a.times.calls, b.times.calls];
            let mean_ns = [&a, &b].map(|call| call.times.total_ns as f64 / call.times.calls as f64);
            roots.push(Root {
                name: b.name.to_string(),
                invocations,
                mean_ns: mean_ns.map(|ns| ns.is_finite().then_some(ns)),
            });
            comparison.invocations = invocations.map(|count| count as f64);
            comparison.least_ns = LEAST_SHARE * mean_ns[0].max(mean_ns[1]);
            // Without durations on both sides, times cannot be compared.
            if mean_ns.contains(&0.0) {
                comparison.least_ns = f64::INFINITY;
            }
            comparison.pair([a, b]);
        }
        comparison.invocations = [a, b].map(|trace| trace.sum().calls as f64);
        for (side, call) in unmatched.into_iter().chain(second.into_values().map(|call| (1, call))) {
            comparison.only_on(side, call);
        }
        let mut changes = comparison.changes;
        changes.sort_by(|x, y| x.rare.cmp(&y.rare).then(y.gained_ns.abs().total_cmp(&x.gained_ns.abs())));
        let total_ns = |root: &Root| root.mean_ns[1].unwrap_or(0.0) * root.invocations[1] as f64;
        roots.sort_by(|x, y| total_ns(y).total_cmp(&total_ns(x)));
        let is_same = changes.iter().all(|change| change.rare || change.change == ChangeKind::Inlined);
        let notes =
            [("A", a), ("B", b)].map(|(side, trace)| trace.notes.iter().map(move |note| format!("{side}: {note}")));
        Diff {
            verdict: if is_same { Verdict::Same } else { Verdict::Different },
            roots,
            changes,
            inflation: [a, b].map(Trace::inflation),
            notes: notes.into_iter().flatten().collect(),
        }
    }
}

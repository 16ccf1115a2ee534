//! A call tree that is merged over all invocations.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::names::{Name, Names};

/// That keeps it within some 100 MB.
pub const MOST_PATHS: usize = 250_000;

/// The sums over all the calls along one path. Interrupts are in none of the other times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub calls: u64,
    /// Those whose start or end is not in the trace.
    pub cut_calls: u64,
    pub total_ns: u64,
    /// On a CPU, and in no traced callee.
    pub self_ns: u64,
    /// With that of its callees.
    pub off_cpu_ns: u64,
    pub interrupt_ns: u64,
    /// In no traced callee.
    pub own_off_cpu_ns: u64,
    /// Of each call's own time, on and off the CPU.
    pub own_squares: f64,
    /// Of calls without a start: their own time, or that of callees that were not recorded.
    pub unseen_ns: u64,
}

impl Times {
    pub fn add(&mut self, more: &Times) {
        for (sum, more) in [
            (&mut self.calls, more.calls),
            (&mut self.cut_calls, more.cut_calls),
            (&mut self.total_ns, more.total_ns),
            (&mut self.self_ns, more.self_ns),
            (&mut self.off_cpu_ns, more.off_cpu_ns),
            (&mut self.interrupt_ns, more.interrupt_ns),
            (&mut self.own_off_cpu_ns, more.own_off_cpu_ns),
            (&mut self.unseen_ns, more.unseen_ns),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.own_squares += more.own_squares;
    }

    /// What a caller gains if this call is taken as a part of it.
    pub fn own_part(&self) -> Times {
        Times { self_ns: self.self_ns, own_off_cpu_ns: self.own_off_cpu_ns, ..Times::default() }
    }

    pub fn own_ns(&self) -> u64 {
        self.self_ns.saturating_add(self.own_off_cpu_ns)
    }
}

/// A function as it is reached by one path, with all that it called there.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: Arc<str>,
    pub times: Times,
    /// In the order in which they were first seen.
    pub callees: Vec<Call>,
}

impl Call {
    /// Its own and all below it.
    pub fn traced_calls(&self) -> u64 {
        self.times.calls + self.callees.iter().map(Call::traced_calls).sum::<u64>()
    }

    /// Adds it to the call of the same name among `calls`.
    pub fn join(self, calls: &mut Vec<Call>) {
        let Some(same) = calls.iter_mut().find(|call| call.name == self.name) else { return calls.push(self) };
        same.times.add(&self.times);
        self.callees.into_iter().for_each(|callee| callee.join(&mut same.callees));
    }
}

/// A node of the tree while it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path(u32);

pub const CALLS: Path = Path(0);
pub const INTERRUPTS: Path = Path(1);

#[derive(Default)]
struct Node {
    times: Times,
    callees: Vec<(Name, Path)>,
}

/// The tree while it grows.
pub struct Paths {
    nodes: Vec<Node>,
    by_caller: FxHashMap<(Path, Name), Path>,
    free: Vec<Path>,
    pub is_full: bool,
}

impl Default for Paths {
    fn default() -> Paths {
        let nodes = vec![Node::default(), Node::default()];
        Paths { nodes, by_caller: FxHashMap::default(), free: Vec::new(), is_full: false }
    }
}

impl Paths {
    /// A path that has no caller yet. `None` if there are too many.
    pub fn detached(&mut self) -> Option<Path> {
        self.free.pop().or_else(|| {
            self.is_full |= self.nodes.len() >= MOST_PATHS;
            self.nodes.extend((!self.is_full).then(Node::default));
            (!self.is_full).then(|| Path(self.nodes.len() as u32 - 1))
        })
    }

    fn attach(&mut self, caller: Path, name: Name, path: Path) {
        self.by_caller.insert((caller, name), path);
        self.nodes[caller.0 as usize].callees.push((name, path));
    }

    pub fn callee(&mut self, caller: Path, name: Name) -> Option<Path> {
        self.by_caller
            .get(&(caller, name))
            .copied()
            .or_else(|| self.detached().inspect(|path| self.attach(caller, name, *path)))
    }

    pub fn times(&mut self, path: Path) -> &mut Times {
        &mut self.nodes[path.0 as usize].times
    }

    /// Moves all that is in a detached path to another, or else forgets it.
    pub fn merge_into(&mut self, detached: Path, into: Option<Path>) {
        let Node { times, callees } = std::mem::take(&mut self.nodes[detached.0 as usize]);
        into.into_iter().for_each(|into| self.times(into).add(&times));
        for (name, callee) in callees {
            self.by_caller.remove(&(detached, name));
            match into.map(|into| (into, self.by_caller.get(&(into, name)).copied())) {
                Some((into, None)) => self.attach(into, name, callee),
                same => self.merge_into(callee, same.and_then(|same| same.1)),
            }
        }
        self.free.push(detached);
    }

    /// With `unseen_is_own`, for a trace that has only returns, what no callee accounts for is a call's own time.
    pub fn take_callees(&mut self, of: Path, names: &Names, unseen_is_own: bool) -> Vec<Call> {
        let callees = std::mem::take(&mut self.nodes[of.0 as usize].callees);
        let call = |(name, path): (Name, Path)| {
            let mut times = *self.times(path);
            if unseen_is_own {
                (times.self_ns, times.cut_calls) =
                    (times.self_ns.saturating_add(std::mem::take(&mut times.unseen_ns)), 0);
            }
            Call { name: names.text(name).clone(), times, callees: self.take_callees(path, names, unseen_is_own) }
        };
        callees.into_iter().map(call).collect()
    }
}

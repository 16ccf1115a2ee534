//! Making events of records that have no stamp, as the journal shows them, oldest or newest first.
//!
//! The kernel writes a call's side records, then its SYSCALL record, then the companions. All have the same time.

use super::flaws::Tally;
use super::line::Line;
use super::record::{CWD, PATH, rank_of};

/// About what a record takes beside its text.
const RECORD_OVERHEAD: usize = 300;
/// The kernel writes these outside of any call.
const LONERS: [&str; 5] = ["SECCOMP", "ANOM_ABEND", "USER_TTY", "KERNEL", "EVENT_LISTENER"];
/// How many events back a record looks for its own.
const REACH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Alone,
    Side,
    /// With the number of its PATH records.
    Head(Option<u32>),
    /// With its place in the order, and that among the PATH records.
    Companion(usize, Option<u32>),
}

struct PendingLine {
    line: Line<String>,
    role: Role,
    pid: Option<u32>,
}

/// The positions of one event's lines, oldest first.
#[derive(Default)]
struct Group {
    /// Its side records and its head.
    own: Vec<usize>,
    companions: Vec<usize>,
}

/// The latest records without a stamp, until they can be grouped into events.
pub struct Journal {
    pending: Vec<PendingLine>,
    pending_bytes: usize,
    most_bytes: usize,
}

impl Journal {
    pub fn new(most_bytes: usize) -> Journal {
        Journal { pending: Vec::new(), pending_bytes: 0, most_bytes }
    }

    pub fn add(&mut self, line: &Line<&str>) {
        let (kind, fields) = (line.kind, line.record().fields());
        let role = match rank_of(kind) {
            Some(rank) => Role::Companion(rank, fields.number("item", 10)),
            None if matches!(kind, "SYSCALL" | "1300" | "URINGOP" | "1336") => Role::Head(fields.number("items", 10)),
            None if LONERS.contains(&kind) || fields.get("msg").is_some() => Role::Alone,
            None => Role::Side,
        };
        self.pending_bytes += line.bytes + RECORD_OVERHEAD;
        self.pending.push(PendingLine { pid: fields.number("pid", 10), line: line.map(ToString::to_string), role });
    }

    /// The lines of each event that is whole. Of the two orders, the one in which the records make more sense is the log's.
    pub fn take(&mut self, has_ended: bool, unplaced: &mut Tally) -> Vec<Vec<Line<String>>> {
        if !has_ended && self.pending_bytes <= self.most_bytes {
            return Vec::new();
        }
        let readings = [self.groups(0..self.pending.len()), self.groups((0..self.pending.len()).rev())];
        let oddness = |groups: &Vec<Group>| (groups.iter().map(|it| self.oddness(it)).sum::<usize>(), groups.len());
        let mut groups = readings.into_iter().min_by_key(oddness).unwrap_or_default();
        let last_line = |group: &Group| group.own.iter().chain(&group.companions).max().copied();
        groups.sort_by_key(last_line);
        // The rest of the last events may be still to come, so they are held for the next time.
        let whole =
            if has_ended || groups.len() < 2 { groups.len() } else { groups.len() - REACH.min(groups.len() / 2) };
        let are_mixed: Vec<bool> = groups[..whole].iter().map(|group| self.is_mixed(group)).collect();
        let mut pending: Vec<Option<PendingLine>> = self.pending.drain(..).map(Some).collect();
        let mut events = Vec::new();
        for (Group { own, mut companions }, is_mixed) in groups.into_iter().zip(are_mixed) {
            let mut take = |position: usize| pending[position].take().map(|pending| pending.line);
            if is_mixed {
                companions.drain(..).filter_map(&mut take).for_each(|line| unplaced.add(line.position.line));
            }
            events.push(own.into_iter().chain(companions).filter_map(take).collect());
        }
        self.pending = pending.into_iter().flatten().collect();
        self.pending_bytes = self.pending.iter().map(|pending| pending.line.bytes + RECORD_OVERHEAD).sum();
        events
    }

    /// The events, if the lines are taken in this order.
    fn groups(&self, order: impl Iterator<Item = usize>) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for position in order {
            let PendingLine { line, role, pid } = &self.pending[position];
            let last_of = |group: &Group| &self.pending[*group.own.last().unwrap_or_else(|| &group.companions[0])];
            let near = (0..groups.len()).rev().take(REACH).map(|at| (at, last_of(&groups[at])));
            let mut near = near.filter(|(_, last)| last.line.node == line.node && last.role != Role::Alone);
            let found = match role {
                Role::Alone => None,
                Role::Companion(..) => {
                    let mut calls = near.filter(|(_, last)| last.role != Role::Side);
                    // syslog gives each line the time at which it came.
                    calls.clone().find(|(_, last)| last.line.clock == line.clock).or(calls.next())
                }
                Role::Side | Role::Head(_) => near.next().filter(|(_, last)| {
                    let is_same_process = pid.zip(last.pid).map_or(last.line.clock == line.clock, |(a, b)| a == b);
                    last.role == Role::Side && is_same_process
                }),
            };
            let at = found.map_or(groups.len(), |found| found.0);
            if at == groups.len() {
                groups.push(Group::default());
            }
            let group = &mut groups[at];
            if matches!(role, Role::Companion(..)) { &mut group.companions } else { &mut group.own }.push(position);
        }
        groups
    }

    fn places(&self, group: &Group) -> Vec<(usize, Option<u32>)> {
        let place = |at: &usize| {
            if let Role::Companion(rank, item) = self.pending[*at].role { Some((rank, item)) } else { None }
        };
        group.companions.iter().filter_map(place).collect()
    }

    /// How many PATH records its head announces, and how many it has.
    fn paths(&self, group: &Group) -> Option<(usize, usize)> {
        let Role::Head(Some(items)) = self.pending[*group.own.last()?].role else { return None };
        Some((items as usize, self.places(group).iter().filter(|place| place.0 == PATH).count()))
    }

    /// How many things about it the kernel would not have written so.
    fn oddness(&self, group: &Group) -> usize {
        let Some(head) = group.own.last().map(|at| &self.pending[*at]) else { return 1 + group.companions.len() };
        let other_times = group.companions.iter().filter(|at| self.pending[**at].line.clock != head.line.clock).count();
        let out_of_order = self.places(group).windows(2).filter(|pair| pair[0] > pair[1]).count();
        other_times + out_of_order + usize::from(self.paths(group).is_some_and(|(told, found)| told != found))
    }

    /// Whether it has companions of another call too, which came from another CPU at the same time or lost its head.
    fn is_mixed(&self, group: &Group) -> bool {
        let mut places = self.places(group);
        places.retain(|place| place.0 == CWD || place.0 == PATH);
        places.sort_unstable();
        let has_two_of_one = places.windows(2).any(|pair| pair[0] == pair[1]);
        !group.own.is_empty() && (has_two_of_one || self.paths(group).is_some_and(|(told, found)| found > told))
    }
}

//! A round's whole log, in a form that is the same on every boot.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use systoll_rules::event::record;

use crate::records::{self, Records};

/// Numbers that are handed out in turn, also to kernel threads and to the agent's own looks into /proc.
const SERIAL_NUMBERS: [&str; 5] = ["pid", "ppid", "opid", "inode", "ino"];
const ARGUMENTS: [&str; 6] = ["a0", "a1", "a2", "a3", "a4", "a5"];
const EXECVE: u32 = 1309;
const VARIES: &str = "…";

/// An audit record without its stamp. What varies from boot to boot stands as `…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct AuditRecord {
    pub r#type: u32,
    pub text: String,
}

/// The records of one event, in the order written.
pub type Event = Vec<AuditRecord>;

/// The events of a round, by the probe that caused them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transcript {
    /// Each once, since most recur.
    events: Vec<Event>,
    /// Positions in `events`: for each probe, and last for the events of no probe.
    by_probe: Vec<Vec<u32>>,
}

/// The events that only one of two kernels logged for a probe, or logged more often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub probe: usize,
    pub only: [Vec<Event>; 2],
}

/// The arguments of an execve are addresses, and a static program has its heap below 32 bits. What they point to is in
/// the EXECVE record.
fn normalised(kind: u32, text: &str, is_execve: bool) -> AuditRecord {
    let has_succeeded = text.contains(" success=yes ");
    let words = text.split(' ').map(|word| {
        let Some((name, value)) = word.split_once('=') else { return word.to_owned() };
        // A result may be a pid, a time or an address, and so may an argument of more than 32 bits.
        let is_result = name == "exit" && has_succeeded;
        // A security module names a pipe or a socket by its inode, and a process by its folder.
        let is_unnamed = name == "path" && (value.ends_with("]\"") || value.starts_with("\"/proc/"));
        let is_address = kind == record::SYSCALL && ARGUMENTS.contains(&name) && (value.len() > 8 || is_execve);
        if SERIAL_NUMBERS.contains(&name) || is_unnamed || is_result || is_address {
            format!("{name}={VARIES}")
        } else {
            word.to_owned()
        }
    });
    AuditRecord { r#type: kind, text: words.collect::<Vec<_>>().join(" ") }
}

impl Transcript {
    /// `pids` are those of the probes' processes.
    pub fn of(log: &Records, pids: &[u32]) -> Transcript {
        let mut transcript = Transcript { events: Vec::new(), by_probe: vec![Vec::new(); pids.len() + 1] };
        let mut positions: HashMap<Event, u32> = HashMap::new();
        for (probe, event) in records::events(log, pids) {
            let is_execve = event.iter().any(|(kind, _)| *kind == EXECVE);
            let event: Event = event.iter().map(|(kind, text)| normalised(*kind, text, is_execve)).collect();
            let position = *positions.entry(event).or_insert_with_key(|event| {
                transcript.events.push(event.clone());
                transcript.events.len() as u32 - 1
            });
            transcript.by_probe[probe.unwrap_or(pids.len())].push(position);
        }
        transcript
    }

    fn of_probe(&self, probe: usize) -> impl Iterator<Item = &Event> {
        self.by_probe.get(probe).into_iter().flatten().filter_map(|position| self.events.get(*position as usize))
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        (0..self.by_probe.len()).flat_map(|probe| self.of_probe(probe))
    }

    /// The order of a probe's events is left aside, since its threads race. So does a child's end with its parent's,
    /// and an orphan's events are those of no probe.
    pub fn mismatches(&self, other: &Transcript) -> Vec<Mismatch> {
        let surplus_of = |probe: usize| {
            let mut surplus: BTreeMap<&Event, isize> = BTreeMap::new();
            self.of_probe(probe).for_each(|event| *surplus.entry(event).or_default() += 1);
            other.of_probe(probe).for_each(|event| *surplus.entry(event).or_default() -= 1);
            surplus
        };
        let mut surpluses: Vec<_> = (0..self.by_probe.len().max(other.by_probe.len())).map(surplus_of).collect();
        if let Some((of_no_probe, of_probes)) = surpluses.split_last_mut() {
            for (event, count) in of_probes.iter_mut().flatten() {
                if let Some(orphans) = of_no_probe.get_mut(event).filter(|orphans| orphans.signum() == -count.signum())
                {
                    let moved = count.signum() * count.abs().min(orphans.abs());
                    (*count, *orphans) = (*count - moved, *orphans + moved);
                }
            }
        }
        let mismatch = |(probe, surplus): (usize, &BTreeMap<&Event, isize>)| {
            let only = [1, -1].map(|sign| {
                surplus.iter().filter(|(_, count)| count.signum() == sign).map(|(event, _)| (*event).clone()).collect()
            });
            surplus.values().any(|count| *count != 0).then_some(Mismatch { probe, only })
        };
        surpluses.iter().enumerate().filter_map(mismatch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(pid: u32, events: &[&str]) -> Transcript {
        let record = |(serial, text)| (1300, format!("audit({pid}.000:{serial}): syscall=2 {text} ppid=1 pid={pid}"));
        Transcript::of(&(pid..).zip(events).map(record).collect::<Vec<_>>(), &[pid])
    }

    #[test]
    fn what_varies_between_boots_is_no_difference() {
        let first = transcript(50, &["success=yes exit=50 a0=7ffe00001000 inode=7", "success=no exit=-2"]);
        let second = transcript(51, &["success=no exit=-2", "success=yes exit=51 a0=7ffe00002000 inode=8"]);
        assert_eq!(first.mismatches(&second), []);
    }

    #[test]
    fn an_execve_goes_by_its_words_and_not_by_their_addresses() {
        let execve = |address: &str, word: &str| {
            let call = (1300, format!("audit(1.000:1): a0={address} ppid=1 pid=50"));
            Transcript::of(&[call, (EXECVE as u16, format!("audit(1.000:1): a0={word}"))], &[50])
        };
        assert_eq!(execve("c23a70", "sh").mismatches(&execve("b5b440", "sh")), []);
        assert_eq!(execve("c23a70", "sh").mismatches(&execve("c23a70", "ls")).len(), 1);
    }

    #[test]
    fn a_child_that_outlives_its_probe_is_no_difference() {
        let child_of = |ppid: u32, key: &str| {
            Transcript::of(&[(1300, format!("audit(1.000:1): ppid={ppid} pid=51 key={key}"))], &[50])
        };
        assert_eq!(child_of(50, "k").mismatches(&child_of(1, "k")), []);
        assert_eq!(child_of(50, "k").mismatches(&child_of(1, "other")).len(), 2);
    }

    #[test]
    fn any_other_field_is_one_and_so_is_a_repeat() {
        let base = r#"success=no exit=-2 a0=3 key="k""#;
        for other in [
            &[r#"success=no exit=-1 a0=3 key="k""#][..],
            &[r#"success=no exit=-2 a0=4 key="k""#],
            &["success=no exit=-2 a0=3 key=(null)"],
            &[base, base],
            &[],
        ] {
            let found = transcript(50, &[base]).mismatches(&transcript(50, other));
            assert_eq!(found.iter().map(|mismatch| mismatch.probe).collect::<Vec<_>>(), [0], "{other:?}");
            assert_eq!(found[0].only[1].is_empty(), other.is_empty());
        }
    }
}

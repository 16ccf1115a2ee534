//! Taking the kernel from the rules and settings that it has to others.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use systoll_host::loaded::Loaded;
use systoll_linux::audit::Client;
use systoll_rules::emit::rule_text;
use systoll_rules::swap::{self, Op, Start, Step};
use systoll_rules::wire;

use crate::journal::Record;
use crate::rank::{Rank, Ranking};
use crate::state::{KernelSettings, State};
use crate::{RawRule, unload};

/// Each change of a rule is an event of up to so many records.
const RECORDS_PER_STEP: u32 = 8;
const MAX_DRAINING: Duration = Duration::from_secs(10);
const RESTORE_ATTEMPTS: usize = 5;

pub fn text_of(raw: &[u8]) -> String {
    let machine = systoll_host::loaded::running_target().unwrap_or_default().machine;
    wire::decode(raw).map_or_else(|| "a rule that is newer than systoll".to_owned(), |rule| rule_text(&rule, machine))
}

/// How an exchange of rules went.
#[derive(Default, Serialize, Deserialize)]
pub struct Swapped {
    /// By the index of the wanted rule, with the kernel's reason.
    pub refused: BTreeMap<usize, String>,
    /// From the first change to the last.
    pub overlap: Duration,
    /// From the first old rule's deletion until all the new ones were in.
    pub gap: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forth,
    Back,
}

pub(crate) const NO_STEPS: &str = "too many loads were left half done";

/// An audit socket through which rules and settings are changed.
pub struct Kernel(pub Client);

impl Kernel {
    pub fn open() -> anyhow::Result<Kernel> {
        Ok(Kernel(Client::open().context(Loaded::NEEDS)?))
    }

    /// Sends those that differ.
    pub fn set(&self, wanted: &KernelSettings) -> anyhow::Result<()> {
        let now = KernelSettings::of(&self.0.status().context("cannot read the settings")?);
        for ((option, setting, value), (_, _, old)) in wanted.each().into_iter().zip(now.each()) {
            if let Some(value) = value.filter(|_| value != old) {
                self.0.set(setting, value).with_context(|| format!("the kernel refuses `{option} {value}`"))?;
            }
        }
        Ok(())
    }

    /// The records of our own changes must not push others out, which under `-f 2` would panic the machine.
    fn make_room(&self, now: &KernelSettings, wanted: &KernelSettings) -> anyhow::Result<u32> {
        let limits = [now.backlog_limit, wanted.backlog_limit];
        let backlog_limit = if limits.contains(&0) { 0 } else { limits[0].max(limits[1]) };
        self.set(&KernelSettings { rate_limit: 0, backlog_limit, ..*now })?;
        Ok(backlog_limit)
    }

    pub(crate) fn let_backlog_drain(&self, limit: u32) -> anyhow::Result<()> {
        let start = Instant::now();
        while self.0.status().context("cannot read the backlog")?.backlog > limit / 2 {
            ensure!(start.elapsed() < MAX_DRAINING, "the backlog of records stays more than half full");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Leaves the settings roomy. `may_skip` says whether to go on past the refusal of a wanted rule, and `go_on` is
    /// asked before each step.
    pub(crate) fn swap(
        &self,
        [now, wanted]: [&State; 2],
        steps: &[Step],
        direction: Direction,
        may_skip: impl Fn(usize, &io::Error) -> bool,
        go_on: impl Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<Swapped> {
        if steps.is_empty() {
            return Ok(Swapped::default());
        }
        // What is put back must wait neither on a disk nor on a daemon.
        let unless_back = |done: anyhow::Result<()>| if direction == Direction::Back { Ok(()) } else { done };
        unless_back(unload::add(steps.iter().filter(|step| step.op != Op::Delete).map(|step| &step.raw)))?;
        let limit = self.make_room(&now.settings, &wanted.settings)?;
        let steps_that_fit = (limit / 4 / RECORDS_PER_STEP).max(1) as usize;
        let (began, mut swapped, mut is_in) = (Instant::now(), Swapped::default(), HashSet::new());
        let (mut old_broken, mut new_whole) = (None, began);
        for (number, step) in steps.iter().enumerate() {
            go_on()?;
            if limit > 0 && number % steps_that_fit == 0 {
                unless_back(self.let_backlog_drain(limit))?;
            }
            let adds = step.op != Op::Delete;
            let add = || match step.op {
                Op::Prepend => self.0.add_rule(&wire::prepended(&step.raw)),
                _ => self.0.add_rule(&step.raw),
            };
            let doing = || {
                format!(
                    "cannot {} `{}`",
                    if adds { "add" } else { "delete" },
                    text_of(step.wanted.map_or(&step.raw, |index| &wanted.rules[index]))
                )
            };
            match (adds, step.wanted) {
                (true, Some(index)) if swapped.refused.contains_key(&index) => {}
                (true, Some(index)) => match add() {
                    Ok(()) if is_in.insert(index) => new_whole = Instant::now(),
                    Err(error) if may_skip(index, &error) => _ = swapped.refused.insert(index, error.to_string()),
                    added => added.with_context(doing)?,
                },
                (_, Some(index)) if !is_in.contains(&index) => {}
                _ => {
                    old_broken.get_or_insert_with(Instant::now);
                    // The kernel drops a rule by itself when its directory goes. The read-back has the last word.
                    let deleted = self.0.delete_rule(&step.raw);
                    deleted
                        .or_else(
                            |error| {
                                if Errno::from_io_error(&error) == Some(Errno::NOENT) { Ok(()) } else { Err(error) }
                            },
                        )
                        .with_context(doing)?;
                }
            }
        }
        swapped.overlap = began.elapsed();
        swapped.gap = old_broken.map_or(Duration::ZERO, |broken| new_whole.saturating_duration_since(broken));
        Ok(swapped)
    }
}

/// What to load in the place of a swap that got any distance, and which of those rules are foreign.
fn way_back(record: &Record, now: &[RawRule]) -> (Vec<RawRule>, HashSet<RawRule>) {
    let known: HashSet<&RawRule> = record.before.rules.iter().chain(&record.after.rules).collect();
    let original = |raw: &RawRule| wire::stood_in_for(raw).find(|other| !known.contains(raw) && known.contains(other));
    let ours: HashSet<&RawRule> = record.own_before.iter().chain(&record.own).collect();
    let foreign: HashSet<RawRule> =
        now.iter().filter(|raw| !ours.contains(raw) && original(raw).is_none()).cloned().collect();
    // A foreign rule that has gone stays away. But the first release swapped those too, and may have left a stand-in.
    let stood_in_for: HashSet<RawRule> = now.iter().filter_map(original).collect();
    let mut unplaced: Vec<&RawRule> = now.iter().filter(|raw| foreign.contains(*raw)).collect();
    let is_back = |raw: &&RawRule| match foreign.contains(*raw) {
        true => unplaced.iter().position(|other| other == raw).map(|place| unplaced.remove(place)).is_some(),
        false => ours.contains(raw) || stood_in_for.contains(*raw),
    };
    let mut rules: Vec<RawRule> = record.before.rules.iter().filter(is_back).cloned().collect();
    let is_first = |raw: &RawRule| {
        let mut ahead = now.iter().take_while(|other| *other != raw);
        ahead.all(|other| wire::chain(other) != wire::chain(raw) || unplaced.contains(&other))
    };
    let (ahead, behind): (Vec<&RawRule>, Vec<&RawRule>) = unplaced.iter().partition(|raw| is_first(raw));
    rules.splice(..0, ahead.into_iter().cloned());
    rules.extend(behind.into_iter().cloned());
    (rules, foreign)
}

/// Puts our rules and the settings from before a load back. Those of others stay as they are now.
pub fn restore(record: &Record) -> anyhow::Result<Rank> {
    let target = systoll_host::loaded::running_target().unwrap_or_default();
    let attempt = |is_last: bool| {
        let now = State::read()?;
        let (ideal, foreign) = way_back(record, &now.rules);
        let is_foreign = |raw: &[u8]| foreign.contains(raw);
        let (rules, compromise) = Ranking { is_foreign, start: Start::Kept, target: &target }.order(&now.rules, &ideal);
        let wanted = State { rules, ..record.before };
        let steps = swap::steps(&now.rules, &wanted.rules, is_foreign, Start::Kept).context(NO_STEPS)?;
        // After a failure, an older socket may still hold replies.
        let kernel = Kernel::open()?;
        let swapped = kernel.swap([&now, &wanted], &steps, Direction::Back, |_, _| is_last, || Ok(()))?;
        kernel.set(&wanted.settings)?;
        if let Some((index, reason)) = swapped.refused.first_key_value() {
            bail!("cannot add `{}`: {reason}", text_of(&wanted.rules[*index]));
        }
        ensure!(State::read()?.is_listed_as(&wanted), "what the kernel lists is not what was sent");
        Ok(compromise.rank)
    };
    (1..RESTORE_ATTEMPTS).find_map(|_| attempt(false).ok()).map_or_else(|| attempt(true), Ok)
}

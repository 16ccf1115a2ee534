//! Whether one set logs every event that a baseline does. Keys and companion records do not count.
//!
//! An event is lost only if the baseline logs it and the other set has no `always` rule for it, has a `never` rule
//! that comes first, or drops it by another list. Each such case is a lead, which goes to the interpreter.

use std::collections::BTreeMap;

use super::class::{Class, FilterStage, Item, Side, are_alike};
use super::lists::{MSG_TYPE, TaskVerdict};
use super::logic::{Bounded, Cond, Region, Word};
use super::search::Search;
use crate::calls::CallTable;
use crate::cost::Caller;
use crate::event::{Event, Trigger, record};
use crate::interpret::Interpreter;
use crate::names::FS_TYPES;
use crate::rule::{Action, Attr, List, Op};
use crate::set::{RuleSet, Settings};
use crate::target::is_within;

pub const COVERS_ASSUMES: &str = "a `never` rule of the baseline drops all that it matches ahead of later rules, and an \
    io_uring operation that runs inside another call does not change what is logged of that call";

pub const REQUIRES_NOTHING: &str =
    "the baseline requires nothing: it has no `always` rule that loads, or has `never,task` or `-e 0`";

/// Where only the second set drops something by its other lists.
struct OtherDrops {
    /// The record of a syscall, then of an io_uring operation: where the baseline excludes it, and where the other does.
    excluded: [[Cond; 2]; 2],
    /// Names on any filesystem, then on one that is not among the kernel's own under /sys.
    fs_filtered: [Cond; 2],
    /// Processes that are exempt from their fork on.
    exempt: Cond,
    /// Whether the task list has the second set log all that the baseline's exit rules get to see.
    logs_from_fork: bool,
}

pub fn look_for_losses(search: &mut Search<'_>, sides: &[Side<'_>; 2], classes: Vec<Class>) -> Bounded<()> {
    let [a, b] = search.sets.map(|set| &set.settings);
    if is_stricter(b, a) {
        search.compare_settings()?;
    }
    let excluded = lost_records(search, sides)?;
    let (exempt, logs_from_fork) = compare_task_verdicts(search, sides, excluded)?;
    let fs_filtered = [search.fs_filtered(&sides[0])?, search.fs_filtered(&sides[1])?];
    let logic = &mut search.encoder.logic;
    let fs_filtered = logic.and_not(fs_filtered[1], fs_filtered[0])?;
    let real = FS_TYPES.iter().map(|(magic, _)| logic.compare(Word::Attr(Attr::FsType), Op::Ne, *magic));
    let real = real.collect::<Bounded<Vec<_>>>()?;
    let drops = OtherDrops {
        excluded: [record::SYSCALL, record::URINGOP].map(|head| excluded.map(|cond| logic.given(cond, MSG_TYPE, head))),
        fs_filtered: [fs_filtered, logic.all(real.into_iter().chain([fs_filtered]))?],
        exempt,
        logs_from_fork,
    };
    for mut class in classes {
        // No rule asks for side records, so the examples have none.
        class.traits.lossless = true;
        search.encoder.logic.refill();
        for item in class.items[0].iter().filter(|item| item.effect.action == Action::Always) {
            if !search.is_full() {
                follow_leads(search, &class, item, &drops)?;
            }
        }
    }
    Ok(())
}

fn is_stricter(own: &Settings, other: &Settings) -> bool {
    let limit = |settings: &Settings| match settings.enabled {
        Some(0) => 0,
        _ => settings.rate_limit.filter(|limit| *limit > 0).unwrap_or(u32::MAX),
    };
    limit(own) < limit(other) || !other.equivalences.is_empty()
}

/// Shows the records and messages that stand alone and are lost. Returns where each set excludes a record.
fn lost_records(search: &mut Search<'_>, [a, b]: &[Side<'_>; 2]) -> Bounded<[Cond; 2]> {
    let excluded = [search.dropped(a, List::Exclude)?, search.dropped(b, List::Exclude)?];
    let unheard = [search.dropped(a, List::User)?, search.dropped(b, List::User)?];
    let logic = &mut search.encoder.logic;
    let companions = companions().map(|kind| logic.compare(MSG_TYPE, Op::Eq, kind)).collect::<Bounded<Vec<_>>>()?;
    let is_companion = logic.any(companions)?;
    let records = vec![logic.and_not(excluded[1], excluded[0])?, logic.not(is_companion)?];
    let messages = vec![logic.and_not(unheard[1], unheard[0])?, logic.not(excluded[0])?];
    search.replay_records(records, messages)?;
    Ok(excluded)
}

fn companions() -> impl Iterator<Item = u32> {
    (record::SYSCALL..record::AVC).filter(|kind| record::is_companion(*kind))
}

/// Returns the processes that only the second set exempts, and whether it leaves none of the others to its exit rules.
fn compare_task_verdicts(
    search: &mut Search<'_>,
    [a, b]: &[Side<'_>; 2],
    excluded: [Cond; 2],
) -> Bounded<(Cond, bool)> {
    let task_verdicts = [search.task_verdicts(a)?, search.task_verdicts(b)?];
    let logic = &mut search.encoder.logic;
    let mut born = |side: usize, wanted: Option<Action>| {
        let is_wanted = |at_fork: &TaskVerdict| at_fork.as_ref().map(|(action, _)| *action) == wanted;
        logic.any(task_verdicts[side].iter().filter(|(at_fork, _)| is_wanted(at_fork)).map(|(_, cond)| *cond))
    };
    let [left_by_a, left_by_b, exempt_by_b] = [born(0, None)?, born(1, None)?, born(1, Some(Action::Never))?];
    let in_full = [born(0, Some(Action::Always))?, born(1, Some(Action::Always))?];
    let exempt = logic.and(left_by_a, exempt_by_b)?;
    let only_a_in_full = logic.and_not(in_full[0], in_full[1])?;
    let left_by_both = logic.and(left_by_a, left_by_b)?;
    let only_b_excludes = logic.and_not(excluded[1], excluded[0])?;
    let only_b_excludes = logic.given(only_b_excludes, MSG_TYPE, record::SYSCALL);
    let excluded_in_full = if in_full[0] == Cond::FALSE { Cond::FALSE } else { only_b_excludes };
    for (at_fork, later) in [(only_a_in_full, only_a_in_full), (in_full[0], excluded_in_full)] {
        let Some((at_fork, witness)) =
            search.witness_in(&Region::of(at_fork))?.zip(search.witness_in(&Region::of(later))?)
        else {
            continue;
        };
        search.forked_as = Some(at_fork.process);
        if !search.replay_any(search.telling_events(&witness, "getpid read openat mount"))? {
            search.doubt(
                "the baseline's task list logs all that some processes do, and the other set may not".to_owned(),
            );
        }
    }
    let has_rules = a.set.rules().any(|rule| rule.action == Action::Always && rule.list.is_prioritised());
    if a.set.settings.enabled == Some(0) || (in_full[0] == Cond::FALSE && (left_by_a == Cond::FALSE || !has_rules)) {
        search.doubt(REQUIRES_NOTHING.to_owned());
    }
    let left = search.witness_in(&Region::of(left_by_both))?;
    let logs_from_fork = left.is_none();
    search.forked_as = left.filter(|_| left_by_both != Cond::TRUE).map(|witness| witness.process);
    Ok((exempt, logs_from_fork))
}

/// Looks for an event of the class that this `always` rule of the baseline logs, and the other set does not.
fn follow_leads(search: &mut Search<'_>, class: &Class, wanted: &Item, drops: &OtherDrops) -> Bounded<()> {
    let is_tried = |item: &&Item| item.stage != FilterStage::Inline || wanted.stage == FilterStage::Inline;
    let of = |side: usize, action: Action| {
        class.items[side].iter().filter(is_tried).filter(move |item| item.effect.action == action)
    };
    let [excluded_by_a, excluded_by_b] =
        drops.excluded[usize::from(class.traits.abi.is_none() || wanted.stage == FilterStage::Inline)];
    let mut unlogged = search.encoder.impossible.clone();
    unlogged.extend(
        of(0, Action::Never).filter(|item| item.rank < wanted.rank).map(|item| item.cond).chain([excluded_by_a]),
    );
    let logged = class.traits.region(&mut search.encoder)?.and(&Region::of(wanted.cond)).without(&unlogged);

    let rule = &search.sets[0].entries[wanted.rank].rule;
    let is_under_sys = rule.watched_path().is_some_and(|path| is_within(path, "/sys"));
    let fs_filtered = if rule.needs_name() { drops.fs_filtered[usize::from(!is_under_sys)] } else { Cond::FALSE };
    let always: Vec<Cond> = of(1, Action::Always).map(|item| item.cond).collect();
    let mut leads = vec![Region::of(excluded_by_b), Region::of(fs_filtered)];
    if !drops.logs_from_fork && !are_alike(&class.items) {
        leads.push(Region::default().without(&always));
        for never in of(1, Action::Never).filter(|never| !unlogged.contains(&never.cond)) {
            let higher = of(1, Action::Always).take_while(|item| item.rank < never.rank).count();
            leads.push(Region::of(never.cond).without(&always[..higher]));
        }
    }
    // The hash takes its first match and not its best, so there a `never` can also win from below.
    // That is no news where the baseline has a `never` on the same file for the event.
    let mut own_watches: BTreeMap<FilterStage, Vec<Cond>> = BTreeMap::new();
    of(0, Action::Never).for_each(|own| own_watches.entry(own.stage).or_default().push(own.cond));
    let is_new_watch = |never: &&Item| {
        matches!(never.stage, FilterStage::Hash(_)) && of(0, Action::Never).all(|own| own.cond != never.cond)
    };
    let listed: Vec<Cond> =
        of(1, Action::Always).filter(|item| item.stage == FilterStage::First).map(|item| item.cond).collect();
    for never in of(1, Action::Never).filter(is_new_watch).filter(|_| !drops.logs_from_fork) {
        let higher =
            of(1, Action::Always).filter(|item| item.stage == FilterStage::First && item.rank < never.rank).count();
        let own = own_watches.get(&never.stage).map_or(&[][..], Vec::as_slice);
        leads.push(Region::of(never.cond).without(&listed[..higher]).without(own));
    }

    let mut is_open = false;
    for lead in leads.iter().filter(|lead| !lead.within.contains(&Cond::FALSE)) {
        let region = logged.and(lead);
        if let Some(sample) = search.plain_sample(&region)? {
            if search.confirm(class, &sample, None)? {
                return Ok(());
            }
            is_open = true;
        }
    }
    match lost_at_fork(search, class, &logged, drops.exempt)? {
        Some(true) => {}
        unconfirmed if is_open || unconfirmed.is_some() => search.doubt_about(class, [Some(wanted.rank), None]),
        _ => {}
    }
    Ok(())
}

/// Whether the interpreter confirms that an exempt process escapes; `None` if there is nothing to confirm.
fn lost_at_fork(search: &mut Search<'_>, class: &Class, logged: &Region<'_>, exempt: Cond) -> Bounded<Option<bool>> {
    let Some(at_fork) = search.witness_in(&Region::of(exempt))? else { return Ok(None) };
    // A process that is still what it was forked as makes the plainer example.
    let (sample, forked_as) = match search.plain_sample(&logged.and(&Region::of(exempt)))? {
        Some(sample) => (Some(sample), None),
        None => (search.plain_sample(logged)?, Some(at_fork.process)),
    };
    let usual = std::mem::replace(&mut search.forked_as, forked_as);
    let confirmed = sample.map(|sample| search.confirm(class, &sample, None)).transpose();
    search.forked_as = usual;
    confirmed
}

/// The types of companion record that only the second set excludes for an ordinary user or a daemon.
pub fn companions_dropped(sets: &[RuleSet; 2], tables: &[CallTable; 2]) -> Vec<u32> {
    let is_dropped = |kind: u32, caller: Caller| {
        let event = Event::by(caller.process(), Trigger::Record(kind));
        sets.each_ref().map(|set| Interpreter { set, tables }.run(&event).decided_by.is_some()) == [false, true]
    };
    companions().filter(|kind| Caller::ALL.into_iter().any(|caller| is_dropped(*kind, caller))).collect()
}

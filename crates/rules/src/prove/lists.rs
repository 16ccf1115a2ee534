//! Everything outside the exit rules: the task, user, exclude and filesystem lists, the two counters, the settings.

use std::collections::{BTreeMap, BTreeSet};

use super::class::{FilterStage, Side, Traits};
use super::logic::{Atom, Bounded, Cond, Region, Word};
use super::pieces::Column;
use super::search::Search;
use super::witness::Witness;
use crate::event::{Event, Name, Trigger, record};
use crate::interpret::raises_audit_signals;
use crate::rule::{Action, Attr, List, Rule};
use crate::set::{Setting, Step};

pub const MSG_TYPE: Word = Word::Attr(Attr::MsgType);
const SYSCALL_RECORDS: std::ops::RangeInclusive<u32> = 1300..=1339;

/// What the task list makes of a new process; `None` leaves it to the exit rules.
pub type TaskVerdict = Option<(Action, Option<String>)>;

fn on_list<'a>(side: &'a Side<'_>, list: List) -> impl Iterator<Item = (&'a Rule, Cond)> {
    side.set.rules().zip(side.loaded.iter().copied()).filter(move |(rule, _)| rule.list == list)
}

impl Search<'_> {
    /// A plain witness in a region, if there is one.
    pub fn witness_in(&mut self, region: &Region<'_>) -> Bounded<Option<Witness>> {
        let impossible = self.encoder.impossible.clone();
        self.plain_sample(&region.clone().without(&impossible))?.map(|sample| self.witness(&sample)).transpose()
    }

    /// Calls of this witness, each with a name, with and without a side record: one of them shows most things.
    pub fn telling_events(&self, witness: &Witness, calls: &str) -> Vec<Event> {
        let mut events = Vec::new();
        for table in self.tables {
            for nr in calls.split(' ').filter_map(|name| table.abi.call_number(name)) {
                let mut witness = witness.clone();
                witness.work.sends_signal = table.sends_signal.contains(nr);
                if !table.nameless.contains(nr) && !witness.work.sends_signal && witness.work.names.is_empty() {
                    witness.work.names.push(Name {
                        numbers: [(Attr::FsType, witness.fs_type)].into_iter().collect(),
                        ..Name::default()
                    });
                }
                for side_record in [None, self.side_record(&witness)] {
                    witness.work.side_record = side_record;
                    events.push(witness.event(&Traits::of(table, nr, false), nr, self.forked_as.as_ref()));
                }
            }
        }
        events.sort_by_key(|event| event.work().is_some_and(|work| work.side_record.is_some()));
        events
    }

    pub fn replay_any(&mut self, events: Vec<Event>) -> Bounded<bool> {
        for event in events {
            if self.replay(event, Vec::new(), 2)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Where the user or exclude list drops a record.
    pub fn dropped(&mut self, side: &Side<'_>, list: List) -> Bounded<Cond> {
        let mut dropped = Cond::FALSE;
        for (rule, loaded) in on_list(side, list).collect::<Vec<_>>().into_iter().rev() {
            let (matches, has_verdict) = self.encoder.on_plain_list(rule)?;
            let logic = &mut self.encoder.logic;
            let ends_search = logic.and(matches, loaded)?;
            let drops = has_verdict && (list == List::Exclude || rule.action == Action::Never);
            dropped = if drops { logic.or(dropped, ends_search)? } else { logic.and_not(dropped, ends_search)? };
        }
        Ok(dropped)
    }

    pub fn compare_record_filters(&mut self, [a, b]: &[Side<'_>; 2]) -> Bounded<()> {
        let excluded = [self.dropped(a, List::Exclude)?, self.dropped(b, List::Exclude)?];
        let unheard = [self.dropped(a, List::User)?, self.dropped(b, List::User)?];
        let logic = &mut self.encoder.logic;
        let always_excluded = logic.all(excluded)?;
        let each_type: Vec<Cond> = SYSCALL_RECORDS.map(|kind| logic.given(always_excluded, MSG_TYPE, kind)).collect();
        self.silenced = logic.all(each_type)?;
        let head_excluded = logic.given(always_excluded, MSG_TYPE, record::SYSCALL);
        self.preferences.insert(0, logic.not(head_excluded)?);

        let records = vec![logic.xor(excluded[0], excluded[1])?];
        let messages = vec![logic.xor(unheard[0], unheard[1])?, logic.not(always_excluded)?];
        self.replay_records(records, messages)
    }

    /// Shows the differences in which the exclude lists meet all of `records`, or the user lists all of `messages`.
    pub fn replay_records(&mut self, mut records: Vec<Cond>, mut messages: Vec<Cond>) -> Bounded<()> {
        let logic = &mut self.encoder.logic;
        let user_types =
            [(1005, 1005), (1100, 1199), (2100, 2999)].map(|(low, high)| logic.between(MSG_TYPE, low, high));
        let user_types = user_types.into_iter().collect::<Bounded<Vec<_>>>()?;
        records.push(logic.between(MSG_TYPE, 1000, 2999)?);
        messages.push(logic.any(user_types)?);
        for (list, within, trigger) in [
            (List::Exclude, records, Trigger::Record as fn(u32) -> Trigger),
            (List::User, messages, Trigger::UserMessage),
        ] {
            // Each round leaves out the types seen so far, so that every rule that differs gets its example.
            let mut seen = Vec::new();
            while let Some(witness) =
                self.witness_in(&Region { within: within.clone(), outside: vec![&seen] })?.filter(|_| seen.len() < 16)
            {
                if !self.replay(witness.with_trigger(trigger(witness.record_type), None), Vec::new(), 0)? {
                    self.doubt(format!("the {list} lists differ, but no record was found that shows it"));
                }
                seen.push(self.encoder.logic.between(MSG_TYPE, witness.record_type, witness.record_type)?);
            }
        }
        Ok(())
    }

    pub fn task_verdicts(&mut self, side: &Side<'_>) -> Bounded<BTreeMap<TaskVerdict, Cond>> {
        let mut task_verdicts: BTreeMap<TaskVerdict, Cond> = BTreeMap::new();
        let mut unmatched = Cond::TRUE;
        for (rule, loaded) in on_list(side, List::Task) {
            let matches = self.encoder.at_fork(rule)?;
            let logic = &mut self.encoder.logic;
            let first = logic.all([matches, loaded, unmatched])?;
            unmatched = logic.and_not(unmatched, first)?;
            let key = rule.key.clone().filter(|_| rule.action == Action::Always);
            let known = task_verdicts.entry(Some((rule.action, key))).or_insert(Cond::FALSE);
            *known = logic.or(*known, first)?;
        }
        task_verdicts.insert(None, unmatched);
        Ok(task_verdicts)
    }

    pub fn compare_task_lists(&mut self, [a, b]: &[Side<'_>; 2], ignores_exe: bool) -> Bounded<()> {
        let rules = [a, b].map(|side| on_list(side, List::Task).collect::<Vec<_>>());
        if !ignores_exe && rules[0] != rules[1] && rules.iter().flatten().any(|(rule, _)| rule.exe().is_some()) {
            self.doubt(
                "the task lists differ and test `exe`, which kernels of this age judge in more than one way".to_owned(),
            );
        }
        let (in_a, in_b) = (self.task_verdicts(a)?, self.task_verdicts(b)?);
        for ((verdict_a, cond_a), (verdict_b, cond_b)) in in_a.iter().flat_map(|a| in_b.iter().map(move |b| (a, b))) {
            let region = Region { within: vec![*cond_a, *cond_b], outside: Vec::new() };
            let Some(witness) = self.witness_in(&region)?.filter(|_| verdict_a != verdict_b) else { continue };
            if !self.replay_any(self.telling_events(&witness, "openat write execve mount"))? {
                self.doubt("the task lists differ, but no event was found that shows it".to_owned());
            }
        }
        let left_to_rules = self.witness_in(&Region { within: vec![in_a[&None], in_b[&None]], outside: Vec::new() })?;
        let has_task_rules = in_a.len() > 1 || in_b.len() > 1;
        self.forked_before_load = left_to_rules.is_none();
        self.forked_as = left_to_rules.filter(|_| has_task_rules).map(|witness| witness.process);
        Ok(())
    }

    pub fn fs_filtered(&mut self, side: &Side<'_>) -> Bounded<Cond> {
        let mut parts = Vec::new();
        for (rule, loaded) in on_list(side, List::Filesystem).filter(|(rule, _)| rule.action == Action::Never) {
            // Here one field is enough: they are not joined by "and".
            for field in &rule.fields {
                let holds = self.encoder.field(field)?;
                parts.push(self.encoder.logic.and(holds, loaded)?);
            }
        }
        self.encoder.logic.any(parts)
    }

    /// Where the two sets differ on whether they hold any rule of some kind.
    fn differ_in_having(&mut self, loaded: [&[Cond]; 2], is_wanted: impl Fn(&Rule) -> bool) -> Bounded<Cond> {
        let mut has = [Cond::FALSE; 2];
        for ((has, set), loaded) in has.iter_mut().zip(self.sets).zip(loaded) {
            let loaded: BTreeSet<Cond> =
                set.rules().zip(loaded).filter(|(rule, _)| is_wanted(rule)).map(|(_, cond)| *cond).collect();
            *has = if loaded.contains(&Cond::TRUE) { Cond::TRUE } else { self.encoder.logic.any(loaded)? };
        }
        self.encoder.logic.xor(has[0], has[1])
    }

    /// The filesystem list and `audit_n_rules` decide whether names are collected.
    pub fn compare_name_collection(&mut self, sides: &[Side<'_>; 2]) -> Bounded<()> {
        let fs_filtered = [self.fs_filtered(&sides[0])?, self.fs_filtered(&sides[1])?];
        let one_filters = self.encoder.logic.xor(fs_filtered[0], fs_filtered[1])?;
        let one_is_empty =
            self.differ_in_having(sides.each_ref().map(|side| &side.loaded[..]), |rule| rule.list.is_counted())?;
        for (cond, what) in
            [(one_filters, "the filesystem lists differ"), (one_is_empty, "only one set may have syscall rules")]
        {
            let silenced = [self.silenced];
            if let Some(witness) = self.witness_in(&Region::of(cond).without(&silenced))?
                && !self.replay_any(self.telling_events(&witness, "openat chmod execve statfs"))?
            {
                self.doubt(format!("{what}, but no event was found that shows it"));
            }
        }
        let either_filters = self.encoder.logic.any(fs_filtered)?;
        self.preferences.insert(0, self.encoder.logic.not(either_filters)?);
        Ok(())
    }

    /// Without a rule that raises `audit_signals`, a logged signal has no OBJ_PID record.
    pub fn compare_signal_counters(&mut self, sides: &mut [Side<'_>; 2]) -> Bounded<()> {
        let tables = self.tables;
        let loaded = sides.each_ref().map(|side| &side.loaded_with_call[..]);
        let only_one_raises = self.differ_in_having(loaded, |rule| raises_audit_signals(rule, tables))?;
        let base =
            Region { within: vec![only_one_raises, self.encoder.logic.not_atom(Atom::HasNames)?], outside: Vec::new() };
        let mut events = Vec::new();
        for (table, nr) in tables.iter().flat_map(|table| table.sends_signal.iter().map(move |nr| (table, nr))) {
            let column = Column::of(
                sides[0].items(&mut self.encoder, table, nr)?.iter().filter(|item| item.stage == FilterStage::First),
            );
            let logging = column
                .items
                .iter()
                .enumerate()
                .filter(|(_, item)| item.effect.action == Action::Always)
                .map(|(position, _)| Some(position));
            for position in logging.take(4).chain([None]) {
                let silenced = [self.silenced];
                // A process that the task list has logged in full pays no heed to the exit rules.
                let by_rules = self.witness_in(&base.and(&column.first_is(position)).without(&silenced))?;
                let Some(witness) = by_rules
                    .map_or_else(|| self.witness_in(&base.clone().without(&silenced)), |witness| Ok(Some(witness)))?
                else {
                    return Ok(());
                };
                events.extend(self.telling_events(&witness, table.abi.call_name(nr).unwrap_or("kill")));
            }
        }
        events.sort_by_key(|event| event.work().is_some_and(|work| work.side_record.is_some()));
        if !self.replay_any(events)? {
            self.doubt(
                "only one set makes the kernel note the targets of signals, but no event was found that shows it"
                    .to_owned(),
            );
        }
        Ok(())
    }

    pub fn compare_settings(&mut self) -> Bounded<()> {
        let [a, b] = self.sets.map(|set| &set.settings);
        let limits = [a, b].map(|settings| settings.rate_limit.filter(|limit| *limit > 0));
        let one_is_off = (a.enabled == Some(0)) != (b.enabled == Some(0));
        if let Some(mut witness) = self.witness_in(&Region::default())?.filter(|_| one_is_off || limits[0] != limits[1])
        {
            witness.system.records_this_second =
                limits.into_iter().flatten().min().filter(|_| !one_is_off).unwrap_or(0);
            let is_shown = [record::LOGIN, record::AVC, record::SYSCALL].into_iter().any(|kind| {
                let event = witness.with_trigger(Trigger::Record(kind), None);
                let outcomes = self.interpreters().map(|interpreter| interpreter.run_with_settings(&event));
                self.record(event, outcomes, Vec::new(), 0)
            });
            if !is_shown {
                self.doubt("the sets differ in `-e 0` or in their rate limits".to_owned());
            }
        }
        let is_throttle = |step: &Step| matches!(step.option, Setting::Enabled | Setting::RateLimit);
        let throttles = [a, b].map(|settings| Vec::from_iter(settings.steps.iter().filter(|step| is_throttle(step))));
        let all = || throttles.iter().flatten();
        let limits_log = all().any(|step| (step.option == Setting::Enabled) == (step.value == 0));
        if throttles[0] != throttles[1] && limits_log && all().any(|step| !step.hard_deps.is_empty()) {
            self.doubt("the load may stop before an `-e` or `-r` line in one set and not in the other".to_owned());
        }
        if a.equivalences != b.equivalences {
            self.doubt("the sets differ in their `-q` lines, or in the watches loaded before them".to_owned());
        }
        Ok(())
    }
}

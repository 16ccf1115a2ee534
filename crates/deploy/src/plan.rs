//! Deciding what an apply would do, and whether it may. Nothing is changed here.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use systoll_rules::emit::rule_text;
use systoll_rules::guard::Policy;
use systoll_rules::load::Load;
use systoll_rules::mask::Mask;
use systoll_rules::prove::{ProofScope, Prover, Verdict};
use systoll_rules::rule::{Action, Field, List, Rule};
use systoll_rules::send::{self, Sendable};
use systoll_rules::set::{Entry, RuleSet, Settings};
use systoll_rules::source::Line;
use systoll_rules::target::{Target, parent_of};
use systoll_rules::{swap, wire};

use crate::RawRule;
use crate::change::{Change, start_of};
use crate::journal::{Kind, Record, boot_id};
use crate::rank::{Compromise, Ranking};
use crate::state::{KernelSettings, LOCKED, PANIC, State};

/// What it takes an explicit word to send.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub lock: bool,
    pub panic: bool,
}

/// A set to load, and how.
pub struct Request<'a> {
    pub kind: Kind,
    pub load: &'a Load,
    pub keep_going: bool,
    /// Whether rules that are in place are loaded anew, to find new mounts.
    pub reloads: bool,
    pub allowed: Allowed,
    pub policy: &'a Policy,
    /// Rules that are known to be someone else's.
    pub foreign: &'a [Rule],
}

/// Plans loads for this machine, as an apply finds it.
pub struct Planner<'a> {
    pub target: &'a Target,
    pub now: State,
    pub are_login_ids_locked: bool,
    pub last: Option<Record>,
    /// The sets whose rules are ours to replace, such as the one that the machine loads at boot.
    pub replaced: Vec<Load>,
}

/// A load that can be made and undone, with what it means.
pub struct Plan {
    pub change: Change,
    /// Before and after, with an entry for each rule of the change.
    pub sets: [RuleSet; 2],
    /// Loaded rules that are not ours, and stay.
    pub foreign: Vec<Entry>,
    /// Loaded rules of no known origin that go, since they are the new set in other words.
    pub respelled: Vec<Entry>,
    /// Options that the set asks for, and that are not allowed.
    pub withheld: Vec<&'static str>,
    /// What it costs to leave the foreign rules alone.
    pub compromise: Compromise,
}

/// What stays the same of a line's rule whenever it is loaded: a `-w` is a `path=` one day and a `dir=` the next.
pub fn identity(rule: &Rule) -> Rule {
    let mask = if rule.list.is_prioritised() { rule.mask } else { Mask::EMPTY };
    Rule { mask, fields: rule.fields.iter().map(Field::however_loaded).collect(), ..rule.clone() }
}

/// With each rule's place among the loaded ones for its line.
pub fn entries_of(rules: &[RawRule], target: &Target) -> anyhow::Result<Vec<Entry>> {
    let entry = |(raw, number): (&RawRule, usize)| {
        let rule = wire::decode(raw)
            .with_context(|| format!("loaded rule {number} has a list or a field that is newer than systoll"))?;
        let line = Line { file: "loaded rule".to_owned(), number, text: rule_text(&rule, target.machine) };
        Ok(Entry { lines: vec![Arc::new(line)], ..Entry::bare(rule) })
    };
    rules.iter().zip(1..).map(entry).collect()
}

pub(crate) fn quoted(entry: &Entry) -> String {
    format!("`{}`", entry.lines[0].text.trim())
}

/// The kernel looks a rule's paths up again when it is added, and when it is deleted.
fn lost_path(rule: &Rule) -> Option<&str> {
    rule.fields.iter().find_map(|field| match field {
        Field::Dir(path) => Some(path.as_str()).filter(|path| Path::new(path).symlink_metadata().is_err()),
        Field::Path(path) | Field::Exe { path, .. } => {
            Some(parent_of(path)).filter(|parent| !Path::new(parent).is_dir())
        }
        _ => None,
    })
}

impl Planner<'_> {
    pub(crate) fn prover<'a>(&'a self, policy: &'a Policy) -> Prover<'a> {
        Prover { target: self.target, policy, scope: ProofScope::Today }
    }

    /// The loaded rules in an order that gives ours back as they are. It fails if there is none.
    fn saved(&self, is_own: impl Fn(&[u8]) -> bool) -> anyhow::Result<State> {
        let (rules, entries) = (&self.now.rules, entries_of(&self.now.rules, self.target)?);
        let mut seen = HashSet::new();
        for (raw, entry) in rules.iter().zip(&entries).filter(|(raw, _)| is_own(raw)) {
            if let Some(path) = lost_path(&entry.rule) {
                bail!(
                    "{} needs {path}, which is no longer there; put that back, or load the rules the stock way first",
                    quoted(entry)
                );
            }
            ensure!(
                seen.insert(raw),
                "{} is loaded twice, which only `-A` can do; delete one with `auditctl -d`",
                quoted(entry)
            );
        }
        ensure!(
            self.replaced.iter().all(|load| load.set.settings.equivalences.is_empty()),
            "they come from a set with a `-q` line, whose effect the kernel cannot list"
        );
        // A listing does not say how the rules of the exit and io_uring lists rank against each other.
        let (uring, others): (Vec<Entry>, Vec<Entry>) =
            entries.into_iter().partition(|entry| entry.rule.list == List::Uring);
        if uring.is_empty() {
            return Ok(self.now.clone());
        }
        let of_load = |load: &Load| send::rules(load, true).into_iter().map(|rule| rule.raw).collect::<Vec<_>>();
        let mut known = self.last.iter().map(|last| last.after.rules.clone()).chain(self.replaced.iter().map(of_load));
        let in_order = |order: Vec<RawRule>| {
            let (loaded, ours): (HashSet<&RawRule>, HashSet<&[u8]>) =
                (rules.iter().collect(), order.iter().map(Vec::as_slice).collect());
            let own: Vec<RawRule> = order.iter().filter(|raw| loaded.contains(raw)).cloned().collect();
            let has_uring = own.iter().filter(|raw| wire::list_number(raw) != wire::chain(raw)).count() == uring.len();
            Some(swap::with_foreign(rules, |raw| !ours.contains(raw), &own))
                .filter(|all| has_uring && swap::is_listed_as(rules, all))
        };
        if let Some(rules) = known.find_map(in_order) {
            return Ok(State { rules, ..self.now });
        }
        let extremes = [[&others[..], &uring].concat(), [&uring[..], &others].concat()].map(RuleSet::of_entries);
        ensure!(
            self.prover(&Policy::default()).compare(extremes).verdict() == Verdict::Same,
            "the kernel does not list how the io_uring rules rank among the exit rules; name the file that loaded them with --replace"
        );
        Ok(self.now.clone())
    }

    /// If `earlier` has all the rules that will be loaded, they get their places in it back.
    fn plan(
        &self,
        kind: Kind,
        own: &[Sendable],
        is_replaced: impl Fn(&[u8]) -> bool,
        settings: KernelSettings,
        reloads: bool,
        earlier: &[RawRule],
    ) -> anyhow::Result<Plan> {
        let own_rules: Vec<RawRule> = own.iter().map(|rule| rule.raw.clone()).collect();
        let mut ours: HashSet<&[u8]> = own_rules.iter().map(Vec::as_slice).collect();
        // A load at boot that was killed can leave stand-ins.
        let is_ours = |raw: &[u8]| is_replaced(raw) || wire::stood_in_for(raw).any(|other| is_replaced(&other));
        ours.extend(self.now.rules.iter().map(Vec::as_slice).filter(|raw| is_ours(raw)));
        let (is_own, is_foreign) = (|raw: &[u8]| ours.contains(raw), |raw: &[u8]| !ours.contains(raw));
        let before = self
            .saved(is_own)
            .context("the loaded rules could not be put back after a failure, so they are left alone")?;
        let mut ideal = swap::with_foreign(&before.rules, is_foreign, &own_rules);
        let place = |raw: &RawRule| earlier.iter().position(|saved| saved == raw);
        if ideal.iter().all(|raw| place(raw).is_some()) {
            ideal.sort_by_cached_key(place);
        }
        let ranking = Ranking { is_foreign, start: start_of(reloads), target: self.target };
        let (rules, compromise) = ranking.order(&before.rules, &ideal);
        let after = State { rules, settings };
        let loaded = entries_of(&self.now.rules, self.target)?;
        let loaded: HashMap<&RawRule, &Entry> = self.now.rules.iter().zip(&loaded).collect();
        let new: HashMap<&RawRule, &Sendable> = own.iter().map(|rule| (&rule.raw, rule)).collect();
        let entry_after = |raw: &RawRule| new.get(raw).map_or_else(|| loaded[raw], |rule| &rule.entry).clone();
        let sets = [
            RuleSet::of_entries(before.rules.iter().map(|raw| loaded[raw].clone())),
            RuleSet::of_entries(after.rules.iter().map(entry_after)),
        ];
        let foreign = after.rules.iter().filter(|raw| !new.contains_key(raw)).map(entry_after).collect();
        let optional: BTreeSet<usize> = (0..after.rules.len())
            .filter(|index| new.get(&after.rules[*index]).is_some_and(|rule| rule.is_optional))
            .collect();
        let own_before = before.rules.iter().filter(|raw| is_own(raw)).cloned().collect();
        let record = Record { boot_id: boot_id()?, kind, before, after, own_before, own: own_rules, bundle: None };
        let change = Change { record, optional, locks_login_ids: false, reloads, text_sha256: None };
        Ok(Plan { change, sets, foreign, respelled: Vec::new(), withheld: Vec::new(), compromise })
    }

    /// Loaded rules of no known origin that, with the known ones, are proved to be the new set in other words: its source,
    /// most often. A rule under a key that the new set does not use is never among them.
    fn respelled(
        &self,
        request: &Request<'_>,
        own: &[Sendable],
        ours: &HashSet<Rule>,
    ) -> anyhow::Result<HashSet<Rule>> {
        let new = || own.iter().map(|rule| &rule.entry);
        let keys: HashSet<_> =
            new().filter(|entry| entry.rule.action == Action::Always).map(|entry| &entry.rule.key).collect();
        let theirs: HashSet<Rule> = request.foreign.iter().map(identity).collect();
        let mut loaded = entries_of(&self.now.rules, self.target)?;
        let fits = |rule: &Rule| {
            (rule.action == Action::Never || keys.contains(&rule.key)) && !theirs.contains(&identity(rule))
        };
        // Agents append, so a rule without a key counts only from among those with one.
        let last_keyed = loaded
            .iter()
            .rev()
            .find(|entry| entry.rule.key.is_some() && fits(&entry.rule))
            .map_or(0, |entry| entry.lines[0].number);
        loaded.retain(|entry| {
            ours.contains(&identity(&entry.rule)) || (fits(&entry.rule) && entry.lines[0].number <= last_keyed)
        });
        let is_known = |entry: &Entry| ours.contains(&identity(&entry.rule));
        // An exception that takes nothing today may still be an agent's.
        let has_logging = loaded.iter().any(|entry| !is_known(entry) && entry.rule.action == Action::Always);
        let is_new_set = |is_in: &dyn Fn(&Entry) -> bool| {
            let sets = [
                RuleSet::of_entries(loaded.iter().filter(|entry| is_in(entry)).cloned()),
                RuleSet::of_entries(new().cloned()),
            ];
            self.prover(request.policy).compare(sets).verdict() == Verdict::Same
        };
        if !has_logging || !is_new_set(&|_| true) || is_new_set(&is_known) {
            return Ok(HashSet::new());
        }
        // A watch that the proof can do without is no spelling of ours.
        let is_needed =
            |entry: &&Entry| entry.rule.tied_path().is_none() || !is_new_set(&|other| other.rule != entry.rule);
        Ok(loaded
            .iter()
            .filter(|entry| !is_known(entry))
            .filter(is_needed)
            .map(|entry| identity(&entry.rule))
            .collect())
    }

    pub fn plan_load(&self, request: &Request<'_>) -> anyhow::Result<Plan> {
        let Request { kind, load, keep_going, reloads, allowed, .. } = *request;
        let own = send::rules(load, keep_going);
        let of_last = self.last.iter().flat_map(|last| &last.own).filter_map(|raw| wire::decode(raw));
        let of_sets = self.replaced.iter().chain([load]).flat_map(|load| load.set.rules().cloned());
        let mut ours: HashSet<Rule> = of_last.chain(of_sets).map(|rule| identity(&rule)).collect();
        let respelled = self.respelled(request, &own, &ours)?;
        ours.extend(respelled.iter().cloned());
        let is_own = |raw: &[u8]| wire::decode(raw).is_some_and(|rule| ours.contains(&identity(&rule)));

        let (asked, now): (&Settings, _) = (&load.set.settings, self.now.settings);
        let no_panic = asked.failure == Some(PANIC) && now.failure != PANIC && !allowed.panic;
        let no_lock = asked.enabled == Some(LOCKED) && now.enabled != LOCKED && !allowed.lock;
        let locks_login_ids = asked.loginuid_immutable && !self.are_login_ids_locked;
        let settings = KernelSettings {
            enabled: if no_lock { 1 } else { asked.enabled.unwrap_or(now.enabled) },
            failure: asked.failure.filter(|_| !no_panic).unwrap_or(now.failure),
            rate_limit: asked.rate_limit.unwrap_or(now.rate_limit),
            backlog_limit: asked.backlog_limit.unwrap_or(now.backlog_limit),
            backlog_wait_time: now.backlog_wait_time.map(|now| asked.backlog_wait_time.unwrap_or(now)),
        };
        let mut plan = self.plan(kind, &own, is_own, settings, reloads, &[])?;
        plan.respelled =
            plan.sets[0].entries.iter().filter(|entry| respelled.contains(&identity(&entry.rule))).cloned().collect();
        plan.change.locks_login_ids = locks_login_ids && allowed.lock;
        let withheld =
            [("-f 2", no_panic), ("--loginuid-immutable", locks_login_ids && !allowed.lock), ("-e 2", no_lock)];
        plan.withheld = withheld.into_iter().filter(|option| option.1).map(|option| option.0).collect();
        Ok(plan)
    }

    pub fn plan_rollback(&self) -> anyhow::Result<Plan> {
        ensure!(
            self.now.settings.enabled != LOCKED,
            "audit is locked (-e 2), so the loaded rules stay until the next boot; to go back to the original, run `systoll audit apply --unstage` and reboot"
        );
        let last = self
            .last
            .as_ref()
            .context("no apply has been made since this machine booted, so there is nothing to undo")?;
        match last.kind {
            Kind::Apply => {}
            Kind::Rollback => bail!("the last apply has been undone already"),
            Kind::Boot => {
                bail!(
                    "the rules were loaded at boot; to go back to the original, run `systoll audit apply --unstage`, and then reboot or `audit apply` the original"
                )
            }
        }
        let added: Vec<&RawRule> = last.own.iter().filter(|raw| !last.own_before.contains(raw)).collect();
        ensure!(
            added.is_empty() || added.iter().any(|raw| self.now.rules.contains(raw)),
            "something else has replaced the rules of the last apply, so there is nothing to undo"
        );
        let entries = entries_of(&last.own_before, self.target)?;
        if let Some((entry, path)) = entries.iter().find_map(|entry| Some((entry, lost_path(&entry.rule)?))) {
            bail!(
                "{} needs {path}, which is no longer there; put that back, or apply the original rules",
                quoted(entry)
            );
        }
        let saved = |(entry, raw): (Entry, &RawRule)| {
            let line = Line { file: "saved rule".to_owned(), ..(*entry.lines[0]).clone() };
            Sendable { entry: Entry { lines: vec![Arc::new(line)], ..entry }, raw: raw.clone(), is_optional: false }
        };
        let own: Vec<Sendable> = entries.into_iter().zip(&last.own_before).map(saved).collect();
        let ours: HashSet<&[u8]> = last.own.iter().chain(&last.own_before).map(Vec::as_slice).collect();
        let settings = self.now.settings.undoing([last.before.settings, last.after.settings]);
        self.plan(Kind::Rollback, &own, |raw| ours.contains(raw), settings, false, &last.before.rules)
    }
}

impl Plan {
    pub fn changes_nothing(&self) -> bool {
        let record = &self.change.record;
        record.before.is_listed_as(&record.after) && !self.change.locks_login_ids
    }

    /// The foreign rules that keep events out of the log, and that are not among the `declared` ones.
    pub fn stray_exceptions(&self, declared: &[Rule]) -> Vec<RawRule> {
        let (record, declared) = (&self.change.record, declared.iter().map(identity).collect::<HashSet<_>>());
        let is_stray = |rule: Rule| {
            (rule.action == Action::Never || rule.list == List::Exclude) && !declared.contains(&identity(&rule))
        };
        let foreign = record.after.rules.iter().filter(|raw| !record.own.contains(raw));
        foreign.filter(|raw| wire::decode(raw).is_some_and(is_stray)).cloned().collect()
    }

    /// Each option that changes, with its value before and after.
    pub fn changed_settings(&self) -> Vec<(&'static str, u32, u32)> {
        let record = &self.change.record;
        let pairs = record.before.settings.each().into_iter().zip(record.after.settings.each());
        let values = pairs.filter_map(|((option, _, was), (_, _, will))| Some((option, was?, will?)));
        let login_ids = self.change.locks_login_ids.then_some(("--loginuid-immutable", 0, 1));
        values.filter(|(_, was, will)| was != will).chain(login_ids).collect()
    }
}

/// As each is written in its file.
pub(crate) fn rule_texts(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(|entry| entry.lines[0].text.trim().to_owned()).collect()
}

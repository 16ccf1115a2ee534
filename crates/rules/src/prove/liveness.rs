//! Whether a rule can ever decide an event, and if not, which rules take its events.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::class::{Effect, FilterStage, Item, Numbering, Scans, Side, Traits};
use super::encode::Encoder;
use super::lists::MSG_TYPE;
use super::logic::{Atom, Bounded, Cond, Region};
use super::search::Search;
use crate::abi::Abi;
use crate::calls::CallTable;
use crate::event::record;
use crate::kernel::Feature;
use crate::mask::Mask;
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, List, Op, Perm, Rule};
use crate::set::RuleSet;
use crate::target::Target;

/// A rule that lists more calls than this is about all of them, and not about each.
const MAX_LISTED_CALLS: usize = 64;

/// What could still get an event past the rules that take it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caveat {
    #[default]
    None,
    /// A hard link, a move or a mount; a change of user after the fork; io_uring; a key that outlives a deleted file.
    UnusualEvent,
    /// The kernel reverses a file's watches when the file is replaced.
    OrderOfWatches,
}

/// The rules that between them take all the events of another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shadowing {
    pub entries: BTreeSet<usize>,
    pub caveat: Caveat,
}

/// Whether a rule can decide any event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// Not proved to be anything else. For some of the calls that it lists, it may be dead all the same.
    Live {
        idle_calls: Vec<((Abi, u32), Liveness)>,
    },
    Unmatchable,
    Shadowed(Shadowing),
    /// The proof outgrew its limits.
    Unknown,
}

const LIVE: Liveness = Liveness::Live { idle_calls: Vec::new() };

/// A rule that may take another's events, and when it does.
type Blocker = (usize, Cond);

/// The rules that a class of calls tries, highest priority first, each under the path that it watches.
struct Class<'a> {
    traits: Traits,
    by_path: FxHashMap<Option<&'a str>, Vec<Item>>,
    /// Those of the list that log without a key.
    keyless: Vec<Item>,
}

impl<'a> Class<'a> {
    fn new(traits: Traits, items: &[Item], set: &'a RuleSet) -> Rc<Class<'a>> {
        let mut by_path: FxHashMap<_, Vec<Item>> = FxHashMap::default();
        items
            .iter()
            .for_each(|item| by_path.entry(set.entries[item.rank].rule.watched_path()).or_default().push(*item));
        let is_keyless = |item: &Item| {
            item.stage == FilterStage::First && item.effect == Effect { action: Action::Always, key: None }
        };
        Rc::new(Class { traits, by_path, keyless: items.iter().copied().filter(is_keyless).collect() })
    }
}

/// Finds the dead rules of one set.
pub struct LivenessAnalysis<'a> {
    search: Search<'a>,
    side: Side<'a>,
    target: &'a Target,
    /// Calls with the same rules to try share a number, and so their answers.
    class_of_call: FxHashMap<(usize, u32), usize>,
    class_numbers: FxHashMap<(Traits, Vec<Item>), usize>,
    classes: Vec<Rc<Class<'a>>>,
    workers: Rc<Class<'a>>,
    task_rules: Vec<Blocker>,
    /// The exclude rules that drop the record with the key: a syscall's, then an io_uring operation's.
    excluders: [Vec<Blocker>; 2],
}

impl<'a> LivenessAnalysis<'a> {
    /// The set's paths must be resolved. `None` if it is too large to encode.
    pub fn new(set: &'a RuleSet, target: &'a Target, tables: &'a [CallTable; 2]) -> Option<LivenessAnalysis<'a>> {
        let mut search = Search::new([set, set], tables).ok()?;
        let side = Side::new(set, &mut search.encoder, &mut Numbering::default()).ok()?;
        let mut analysis = LivenessAnalysis {
            workers: Class::new(Traits::WORKER, &side.worker_items(), set),
            search,
            side,
            target,
            class_of_call: FxHashMap::default(),
            class_numbers: FxHashMap::default(),
            classes: Vec::new(),
            task_rules: Vec::new(),
            excluders: Default::default(),
        };
        analysis.task_rules = analysis.plain_list(List::Task).ok()?;
        analysis.excluders = [analysis.excluding(record::SYSCALL).ok()?, analysis.excluding(record::URINGOP).ok()?];
        Some(analysis)
    }

    pub fn of(&mut self, entry: usize) -> Liveness {
        self.search.encoder.logic.refill();
        let rule = self.rule(entry);
        let liveness = match rule.list {
            List::Exit | List::Uring => self.of_call_rule(entry),
            List::Filesystem => Ok(if rule.action == Action::Always { Liveness::Unmatchable } else { LIVE }),
            _ => self.of_plain_rule(entry),
        };
        liveness.unwrap_or(Liveness::Unknown)
    }

    /// As few of a rule's fields as no event can meet together; none if the fields alone are not the cause.
    pub fn contradiction(&mut self, entry: usize) -> Vec<Field> {
        let rule = self.rule(entry);
        let mut is_impossible = |fields: &[Field]| -> Bounded<bool> {
            let rule = Rule { fields: fields.to_vec(), key: None, ..*rule };
            let cond = if rule.list.is_prioritised() {
                self.search.encoder.fields(fields, None)?
            } else {
                self.plain_match(&rule)?
            };
            Ok(!fields.is_empty() && self.cover(Region::of(cond), &[])?.is_some())
        };
        let mut fields = rule.fields.clone();
        if !is_impossible(&fields).unwrap_or(false) {
            return Vec::new();
        }
        for position in (0..fields.len()).rev() {
            let fewer = [&fields[..position], &fields[position + 1..]].concat();
            if is_impossible(&fewer).unwrap_or(false) {
                fields = fewer;
            }
        }
        fields
    }

    /// The exclude rules that between them drop every record of every process, if they do.
    pub fn total_exclusion(&mut self) -> Option<BTreeSet<usize>> {
        self.search.encoder.logic.refill();
        let any_type = self.search.encoder.logic.between(MSG_TYPE, 1000, 2999).ok()?;
        let dropping = self.dropping().ok()?;
        self.cover(Region::of(any_type), &dropping).ok()?
    }

    fn rule(&self, entry: usize) -> &'a Rule {
        &self.side.set.entries[entry].rule
    }

    /// Older kernels judge it in more than one way.
    fn is_exe_at_old_fork(&self, rule: &Rule) -> bool {
        rule.list == List::Task && rule.exe().is_some() && !self.target.surely_has(Feature::ExeIgnoredAtFork)
    }

    fn plain_match(&mut self, rule: &Rule) -> Bounded<Cond> {
        let encoder = &mut self.search.encoder;
        if rule.list == List::Task { encoder.at_fork(rule) } else { Ok(encoder.on_plain_list(rule)?.0) }
    }

    /// When each rule of the task, user or exclude list ends its search.
    fn plain_list(&mut self, list: List) -> Bounded<Vec<Blocker>> {
        let mut rules = Vec::new();
        for (entry, rule) in self.side.set.rules().enumerate() {
            if rule.list == list && !self.is_exe_at_old_fork(rule) {
                let matches = self.plain_match(rule)?;
                rules.push((entry, self.search.encoder.logic.and(matches, self.side.loaded[entry])?));
            }
        }
        Ok(rules)
    }

    /// When each exclude rule matches a record that the list drops.
    fn dropping(&mut self) -> Bounded<Vec<Blocker>> {
        let dropped = self.search.dropped(&self.side, List::Exclude)?;
        let rules = self.plain_list(List::Exclude)?.into_iter();
        rules.map(|(entry, matches)| Ok((entry, self.search.encoder.logic.and(matches, dropped)?))).collect()
    }

    fn excluding(&mut self, kind: u32) -> Bounded<Vec<Blocker>> {
        let dropping = self.dropping()?.into_iter();
        let of_kind = dropping.map(|(entry, drops)| (entry, self.search.encoder.logic.given(drops, MSG_TYPE, kind)));
        Ok(of_kind.filter(|(_, drops)| *drops != Cond::FALSE).collect())
    }

    /// The blockers that between them take every event of the region, if they do.
    fn cover(&mut self, region: Region<'_>, blockers: &[Blocker]) -> Bounded<Option<BTreeSet<usize>>> {
        let conds: Vec<Cond> = blockers.iter().map(|blocker| blocker.1).collect();
        let Encoder { logic, impossible, .. } = &mut self.search.encoder;
        let mut cover_among = |conds: &[Cond]| {
            logic.cover_of(&Region { within: region.within.clone(), outside: vec![impossible, conds] })
        };
        let Some(mut cover) = cover_among(&conds)? else { return Ok(None) };
        // The last is the one that left nothing over, and is often enough by itself.
        if let [_, .., last] = cover[..] {
            cover = cover_among(&[last])?.unwrap_or(cover);
        }
        let entry_of = |cond: &Cond| blockers.iter().find(|blocker| blocker.1 == *cond).map(|blocker| blocker.0);
        Ok(Some(cover.iter().filter_map(entry_of).collect()))
    }

    fn of_plain_rule(&mut self, entry: usize) -> Bounded<Liveness> {
        let rule = self.rule(entry);
        if self.is_exe_at_old_fork(rule) {
            return Ok(LIVE);
        }
        let matches = self.plain_match(rule)?;
        // A rule that gives up before its verdict still spares its records from the rules after it.
        let has_verdict = rule.list == List::Task || self.search.encoder.on_plain_list(rule)?.1;
        let is_to_drop = rule.list == List::Exclude || rule.action == Action::Never;
        if (!has_verdict && is_to_drop) || self.cover(Region::of(matches), &[])?.is_some() {
            return Ok(Liveness::Unmatchable);
        }
        let mut earlier = self.plain_list(rule.list)?;
        earlier.retain(|blocker| blocker.0 < entry);
        let own = Region { within: vec![matches, self.side.loaded[entry]], outside: Vec::new() };
        Ok(self
            .cover(own, &earlier)?
            .map_or(LIVE, |entries| Liveness::Shadowed(Shadowing { entries, caveat: Caveat::None })))
    }

    fn class_of(&mut self, abi: usize, nr: u32) -> Bounded<usize> {
        if let Some(known) = self.class_of_call.get(&(abi, nr)) {
            return Ok(*known);
        }
        let table = &self.search.tables[abi];
        let class = (Traits::of(table, nr, false), self.side.items(&mut self.search.encoder, table, nr)?);
        let number = *self.class_numbers.entry(class).or_insert_with_key(|(traits, items)| {
            self.classes.push(Class::new(*traits, items, self.side.set));
            self.classes.len() - 1
        });
        self.class_of_call.insert((abi, nr), number);
        Ok(number)
    }

    fn of_call_rule(&mut self, entry: usize) -> Bounded<Liveness> {
        let (rule, tables) = (self.rule(entry), self.search.tables);
        let is_short = rule.mask.len() <= MAX_LISTED_CALLS;
        // `perm=x` is as good as a list of two calls.
        let lists_calls = rule.list == List::Exit && (is_short || rule.perms().any(|perm| perm == Perm::EXEC));
        let tried = Reach::by(tables, |table| match rule.list {
            _ if !rule.admits_arch(table.abi.audit_arch()) => Mask::EMPTY,
            List::Uring => table.runs_uring,
            _ => rule.mask,
        });
        // Most rules are live for the first of their likely calls, which spares looking at the rest.
        let likely = tried & Reach::of(rule, tables);
        let calls = [likely, tried - likely]
            .into_iter()
            .flat_map(|calls| (0..2).flat_map(move |abi| calls.0[abi].iter().map(move |nr| (abi, nr))));
        let (mut by_class, mut idle_calls, mut is_live) = (FxHashMap::default(), Vec::new(), false);
        for (abi, nr) in calls {
            if is_live && !is_short && !likely.0[abi].contains(nr) {
                break;
            }
            let class = self.class_of(abi, nr)?;
            if let std::collections::hash_map::Entry::Vacant(slot) = by_class.entry(class) {
                let class = self.classes[class].clone();
                slot.insert(self.in_class(entry, &class)?);
            }
            match &by_class[&class] {
                Liveness::Live { .. } if !lists_calls => return Ok(LIVE),
                Liveness::Live { .. } => is_live = true,
                // Without an `arch`, the other ABI's calls are not the ones that were meant.
                liveness if lists_calls && (abi == 0 || tried.0[0].is_empty()) => {
                    idle_calls.push(((tables[abi].abi, nr), liveness.clone()))
                }
                _ => {}
            }
        }
        if is_live {
            return Ok(Liveness::Live { idle_calls });
        }
        let on_calls = by_class.into_values().fold(Liveness::Unmatchable, joined);
        Ok(match (on_calls, self.in_class(entry, &self.workers.clone())?) {
            (Liveness::Shadowed(shadowing), Liveness::Live { .. }) if rule.list == List::Exit => {
                Liveness::Shadowed(Shadowing { caveat: shadowing.caveat.max(Caveat::UnusualEvent), ..shadowing })
            }
            (on_calls, on_workers) => joined(on_calls, on_workers),
        })
    }

    fn in_class(&mut self, entry: usize, class: &Class<'a>) -> Bounded<Liveness> {
        // An event can always miss the rules on other paths, so those never help to take all of this one's.
        let path = self.rule(entry).watched_path();
        let trees = path.map(|path| self.search.vocabulary.trees_around(path)).unwrap_or_default();
        let paths: BTreeSet<Option<&str>> = trees.iter().map(|tree| Some(tree.as_str())).chain([path, None]).collect();
        let near = paths.into_iter().filter_map(|path| class.by_path.get(&path));
        let mut items: Vec<Item> =
            near.flat_map(|items| items.iter().take_while(|item| item.rank <= entry)).copied().collect();
        items.sort_by_key(|item| item.rank);
        let mut liveness = Liveness::Unmatchable;
        for own in items.iter().filter(|item| item.rank == entry) {
            liveness = joined(liveness, self.of_item(own, class, &items)?);
        }
        Ok(liveness)
    }

    fn of_item(&mut self, own: &Item, class: &Class<'a>, items: &[Item]) -> Bounded<Liveness> {
        let traits = &class.traits;
        let mut region = traits.region(&mut self.search.encoder)?;
        region.within.push(own.cond);
        if self.cover(region.clone(), &[])?.is_some() {
            return Ok(Liveness::Unmatchable);
        }
        let shadowed = |entries, caveat| Ok(Liveness::Shadowed(Shadowing { entries, caveat }));
        // A process can become anything after its fork, so only a task list that decides them all is sure.
        if let Some(entries) = self.cover(Region::default(), &self.task_rules.clone())? {
            return shadowed(entries, Caveat::None);
        }
        let is_hashed = matches!(own.stage, FilterStage::Hash(_));
        let higher = |is_wanted: &dyn Fn(FilterStage) -> bool| -> Vec<Blocker> {
            items
                .iter()
                .filter(|item| item.rank < own.rank && is_wanted(item.stage))
                .map(|item| (item.rank, item.cond))
                .collect()
        };
        let listed = higher(&|stage| stage == if is_hashed { FilterStage::First } else { own.stage });
        let watches = higher(&|stage| is_hashed && matches!(stage, FilterStage::Hash(_)));
        let head = usize::from(traits.abi.is_none() || own.stage == FilterStage::Inline);
        let excluders = if own.effect.action == Action::Always { self.excluders[head].clone() } else { Vec::new() };

        let in_place = region.and(&self.ordinary_events(own.rank)?);
        let usual = [&listed[..], &excluders, &self.task_rules].concat();
        let Some(with_watches) = self.cover(in_place.clone(), &[&usual[..], &watches].concat())? else {
            return Ok(LIVE);
        };
        let Some(usually) = self.cover(in_place, &usual)? else {
            return shadowed(with_watches, Caveat::OrderOfWatches);
        };

        let mut sure = if self.can_show_early(own, class)? { Vec::new() } else { listed };
        // An io_uring operation inside the call has its own credentials, and its own record with the key.
        let drops_both =
            |blocker: &Blocker| blocker.1 == Cond::TRUE && self.excluders.iter().all(|list| list.contains(blocker));
        sure.extend(excluders.into_iter().filter(|blocker| traits.scans != Scans::AllAgain || drops_both(blocker)));
        match self.cover(region, &sure)? {
            Some(entries) => shadowed(entries, Caveat::None),
            None => shadowed(usually, Caveat::UnusualEvent),
        }
    }

    /// A watch is also tried as its file is deleted. Its key then stays under a higher rule that has none, and the
    /// call may yet collect the file type that keeps the higher rule from matching.
    fn can_show_early(&mut self, own: &Item, class: &Class<'a>) -> Bounded<bool> {
        if class.traits.scans == Scans::Once || !matches!(own.stage, FilterStage::Hash(_)) {
            return Ok(false);
        }
        let is_unsteady =
            |field: &Field| matches!(field, Field::Number { attr: Attr::FileType, op: Op::Ne, .. } | Field::Exe { .. });
        let mut can_show = self.rule(own.rank).fields.iter().any(is_unsteady);
        for heir in class.keyless.iter().take_while(|item| item.rank < own.rank && own.effect.key.is_some()) {
            can_show = can_show || self.search.encoder.logic.overlap(heir.cond, own.cond)?;
        }
        Ok(can_show)
    }

    /// The events in which a rule's path lies in the watched directories that its text suggests.
    fn ordinary_events(&mut self, entry: usize) -> Bounded<Region<'static>> {
        let Some(path) = self.rule(entry).watched_path() else { return Ok(Region::default()) };
        let trees = self.search.vocabulary.trees_around(path).into_iter();
        let logic = &mut self.search.encoder.logic;
        let mut within = vec![logic.not_atom(Atom::ExeRebound(path.to_owned()))?];
        for tree in trees {
            within.push(logic.atom(Atom::Under(tree))?);
        }
        Ok(Region { within, outside: Vec::new() })
    }
}

/// The liveness of a rule over two sets of events.
fn joined(a: Liveness, b: Liveness) -> Liveness {
    match (a, b) {
        (Liveness::Unmatchable, other) | (other, Liveness::Unmatchable) => other,
        (Liveness::Shadowed(a), Liveness::Shadowed(b)) => {
            Liveness::Shadowed(Shadowing { entries: &a.entries | &b.entries, caveat: a.caveat.max(b.caveat) })
        }
        _ => LIVE,
    }
}

//! The rule list while the passes work on it, and the checks that every rewrite shares.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::CallTable;
use crate::interpret::raises_audit_signals;
use crate::reach::Reach;
use crate::rule::{Field, List, Rule};
use crate::set::{Dependency, Entry, RuleSet};
use crate::values::Conditions;

/// An entry, with what the passes ask about it again and again.
#[derive(Clone)]
pub struct Slot {
    pub entry: Entry,
    pub reach: Reach,
    pub conditions: Conditions,
    pub is_listed: bool,
}

impl Slot {
    pub fn new(entry: Entry, tables: &[CallTable; 2]) -> Rc<Slot> {
        let rule = &entry.rule;
        Rc::new(Slot {
            reach: Reach::of(&Rule { mask: *entry.widest_mask(), ..rule.clone() }, tables),
            conditions: Conditions::of(&rule.fields),
            is_listed: rule.is_on_exit_list(),
            entry,
        })
    }

    pub fn rule(&self) -> &Rule {
        &self.entry.rule
    }

    pub fn can_change(&self) -> bool {
        self.entry.can_be_rewritten()
    }

    /// Or be merged. When a path goes, each rule on it leaves a record, so each of those must stay a rule.
    pub fn can_go(&self) -> bool {
        self.can_change() && self.rule().tied_path().is_none()
    }
}

/// The entries in order of priority, with the checks that keep a change to them loadable.
#[derive(Clone)]
pub struct RuleList<'a> {
    pub tables: &'a [CallTable; 2],
    slots: Vec<Rc<Slot>>,
    /// How many entries the kernel could take for each rule on the exit list.
    loaded_as: FxHashMap<Rc<Rule>, usize>,
    /// The rules with an account whose id is unknown or may change, which no pass changes.
    with_unknown_ids: Rc<[Rule]>,
    /// The shapes of the rules whose calls are up to auditctl.
    open_shapes: Rc<FxHashSet<Rule>>,
}

/// The rule as it would compare with one that a pass has made: those are never in the inode hash.
fn as_loaded(rule: &Rule) -> Rule {
    let fields = rule.fields.iter().map(Field::however_loaded).collect();
    Rule { fields, key: rule.key.clone(), ..*rule }
}

/// An id that may change counts as unknown where a rule of the same effect tests for another, which it could become.
fn with_unknown_ids(entries: &[Entry]) -> Rc<[Rule]> {
    let mut tests: FxHashMap<_, FxHashSet<&Field>> = FxHashMap::default();
    for Entry { rule, .. } in entries {
        for (field, (attr, op, _)) in rule.fields.iter().filter_map(|field| Some((field, field.as_number()?))) {
            tests.entry((rule.action, &rule.key, attr, op)).or_default().insert(field);
        }
    }
    let without_ids = |Entry { rule, deps, .. }: &Entry| {
        let field = |field: &Field| match field {
            Field::Account { attr, op, name, id: Some(_) }
                if deps.contains(&Dependency::account(*attr, name))
                    && tests[&(rule.action, &rule.key, *attr, *op)].len() > 1 =>
            {
                Field::Account { attr: *attr, op: *op, name: name.clone(), id: None }
            }
            _ => field.however_loaded(),
        };
        Rule { fields: rule.fields.iter().map(field).collect(), key: rule.key.clone(), ..*rule }
    };
    let is_unknown = |field: &Field| matches!(field, Field::Account { id: None, .. });
    entries.iter().map(without_ids).filter(|rule| rule.fields.iter().any(is_unknown)).collect()
}

impl<'a> RuleList<'a> {
    pub fn new(set: &RuleSet, tables: &'a [CallTable; 2]) -> RuleList<'a> {
        let entries = &set.entries;
        let open = entries.iter().filter(|entry| entry.calls_may_change);
        let mut list = RuleList {
            tables,
            slots: Vec::new(),
            loaded_as: FxHashMap::default(),
            with_unknown_ids: with_unknown_ids(entries),
            open_shapes: Rc::new(open.map(|entry| entry.rule.shape()).collect()),
        };
        entries.iter().for_each(|entry| list.insert(list.len(), entry.clone()));
        list
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = &Slot> + ExactSizeIterator {
        self.slots.iter().map(|slot| &**slot)
    }

    /// The entries in place of those of `like`.
    pub fn to_set(&self, like: &RuleSet) -> RuleSet {
        let entries = self.slots().map(|slot| slot.entry.clone()).collect();
        let RuleSet { origin, controls, settings, hard_deps, doubt, depends_on_auditctl, entries: _ } = like;
        RuleSet {
            origin: *origin,
            entries,
            controls: controls.clone(),
            settings: settings.clone(),
            hard_deps: hard_deps.clone(),
            doubt: doubt.clone(),
            depends_on_auditctl: *depends_on_auditctl,
        }
    }

    pub fn insert(&mut self, index: usize, entry: Entry) {
        *self.loaded_as.entry(Rc::new(as_loaded(&entry.rule))).or_default() += 1;
        self.slots.insert(index, Slot::new(entry, self.tables));
    }

    pub fn remove(&mut self, index: usize) -> Entry {
        let entry = Rc::unwrap_or_clone(self.slots.remove(index)).entry;
        self.loaded_as.entry(Rc::new(as_loaded(&entry.rule))).and_modify(|count| *count -= 1);
        entry
    }

    /// Whether the kernel could refuse this rule as a duplicate of one in the list.
    pub fn has(&self, rule: &Rule) -> bool {
        self.loaded_as.get(&as_loaded(rule)).is_some_and(|count| *count > 0) || self.open_shapes.contains(&rule.shape())
    }

    /// Whether it is a duplicate for some id of an unknown account.
    fn may_repeat(&self, rule: &Rule) -> bool {
        let may_be = |(theirs, own): (&Field, &Field)| match (theirs, own.as_number()) {
            (Field::Account { attr, op, id: None, .. }, Some(test)) => (*attr, *op) == (test.0, test.1),
            _ => *theirs == own.however_loaded(),
        };
        let is_alike = |other: &&Rule| {
            other.mask == rule.mask && other.has_effect_of(rule) && other.fields.len() == rule.fields.len()
        };
        self.with_unknown_ids.iter().filter(is_alike).any(|other| other.fields.iter().zip(&rule.fields).all(may_be))
    }

    /// Whether `new` can stand in for the entries at `old` as far as the load and the kernel's two counters go.
    pub fn can_replace(&self, old: &[usize], new: Option<&Rule>) -> bool {
        self.can_replace_past(old.iter().map(|index| self[*index].entry.hard_deps).min().unwrap_or(0), old, new)
    }

    pub fn can_add(&self, entry: &Entry) -> bool {
        self.can_replace_past(entry.hard_deps, &[], Some(&entry.rule))
    }

    fn can_replace_past(&self, hard_deps: usize, old: &[usize], new: Option<&Rule>) -> bool {
        let keeps = |is_kind: &dyn Fn(&Rule) -> bool, goes_by_calls: bool| {
            let stays_anyway = |(index, slot): (usize, &Slot)| {
                let is_sure = slot.entry.is_counted_past(hard_deps) && !(goes_by_calls && slot.entry.calls_may_change);
                !old.contains(&index) && is_sure && is_kind(slot.rule())
            };
            old.iter().any(|index| is_kind(self[*index].rule())) == new.is_some_and(is_kind)
                || self.slots().enumerate().any(stays_anyway)
        };
        let is_duplicate = new.is_some_and(|new| self.has(new) && !old.iter().any(|index| self[*index].rule() == new));
        let may_be_duplicate = old.iter().map(|index| self[*index].rule()).chain(new).any(|rule| self.may_repeat(rule));
        !is_duplicate
            && !may_be_duplicate
            && keeps(&|rule| rule.list.is_counted(), false)
            && keeps(&|rule| raises_audit_signals(rule, self.tables), true)
    }

    /// Puts a changed rule in an entry's place if that is allowed, and says whether it did.
    pub fn rewrite(&mut self, index: usize, rule: Rule) -> bool {
        let is_allowed = rule != *self[index].rule() && self.can_replace(&[index], Some(&rule));
        if is_allowed {
            let entry = self.remove(index);
            self.insert(index, Entry { rule, is_rewritten: true, ..entry });
        }
        is_allowed
    }

    /// Whether two neighbours can change places.
    pub fn commute(&self, a: &Slot, b: &Slot) -> bool {
        if a.entry.hard_deps != b.entry.hard_deps
            || a.entry.prepended
            || b.entry.prepended
            || a.entry.stops_load
            || b.entry.stops_load
        {
            return false;
        }
        if !a.reach.intersects(&b.reach) {
            // Watches see an io_uring worker as syscall 0, where they can meet the io_uring list.
            let is_seen_by_workers = |slot: &Slot| {
                slot.rule().list == List::Uring
                    || (slot.rule().is_hashed()
                        && slot.rule().perms().next().is_none()
                        && slot.rule().admits_arch(0)
                        && slot.entry.widest_mask().contains(0))
            };
            return !(is_seen_by_workers(a) && is_seen_by_workers(b));
        }
        // A call that runs io_uring work is filtered more than once, with other ids and results each time.
        let are_disjoint = || {
            a.conditions.excludes(&b.conditions)
                && !(a.reach & b.reach).intersects(&Reach::by(self.tables, |table| table.may_run_uring))
        };
        a.is_listed && b.is_listed && (a.rule().has_effect_of(b.rule()) || are_disjoint())
    }

    /// The earliest position, from `limit` on, to which an entry can move up.
    pub fn highest_place(&self, index: usize, limit: usize) -> usize {
        (limit..index)
            .rev()
            .find(|other| !self.commute(&self[index], &self[*other]))
            .map_or(limit, |blocker| blocker + 1)
    }
}

impl std::ops::Index<usize> for RuleList<'_> {
    type Output = Slot;

    fn index(&self, index: usize) -> &Slot {
        &self.slots[index]
    }
}

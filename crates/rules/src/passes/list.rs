//! The rule list while the passes work on it, and the checks that every rewrite shares.

use rustc_hash::FxHashMap;

use crate::calls::CallTable;
use crate::interpret::raises_audit_signals;
use crate::reach::Reach;
use crate::rule::{Field, List, Rule};
use crate::set::{Entry, RuleSet};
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
    pub fn new(entry: Entry, tables: &[CallTable; 2]) -> Box<Slot> {
        let rule = &entry.rule;
        Box::new(Slot {
            reach: Reach::of(rule, tables),
            conditions: Conditions::of(&rule.fields),
            is_listed: rule.is_on_exit_list(),
            entry,
        })
    }

    pub fn rule(&self) -> &Rule {
        &self.entry.rule
    }

    pub fn may_stop_load(&self) -> bool {
        self.entry.hurdles > 0 && !self.entry.needs.is_empty()
    }

    pub fn can_change(&self) -> bool {
        self.entry.can_be_rewritten()
    }
}

#[derive(Clone)]
pub struct RuleList<'a> {
    pub tables: &'a [CallTable; 2],
    #[expect(clippy::vec_box, reason = "slots are large and the passes move them about")]
    slots: Vec<Box<Slot>>,
    /// How many entries the kernel could take for each rule.
    loaded_as: FxHashMap<Rule, usize>,
    /// The rules with an account of unknown id, which no pass changes.
    with_unknown_ids: Vec<Rule>,
    /// If so, the mask of a pinned rule is only an upper bound.
    depends_on_auditctl: bool,
}

/// The rules that the kernel may get for this one: a `-w` on an absent path can become either kind.
fn as_loaded(rule: &Rule) -> Vec<Rule> {
    let resolved = rule.resolved();
    let Some(Field::Watch(path)) = rule.fields.first() else { return vec![resolved] };
    let with = |first: Field| Rule { fields: [&[first], &resolved.fields[1..]].concat(), ..resolved.clone() };
    vec![with(Field::Path(path.clone())), with(Field::Dir(path.clone()))]
}

impl<'a> RuleList<'a> {
    pub fn new(set: &RuleSet, tables: &'a [CallTable; 2]) -> RuleList<'a> {
        let entries = &set.entries;
        let is_unknown = |field: &Field| matches!(field, Field::Account { id: None, .. });
        let with_unknown_ids = entries
            .iter()
            .filter(|entry| entry.rule.fields.iter().any(is_unknown))
            .flat_map(|entry| as_loaded(&entry.rule))
            .collect();
        let mut list = RuleList {
            tables,
            slots: Vec::new(),
            loaded_as: FxHashMap::default(),
            with_unknown_ids,
            depends_on_auditctl: set.depends_on_auditctl,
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
        let RuleSet { controls, settings, hurdles, doubt, depends_on_auditctl, entries: _ } = like;
        RuleSet {
            entries,
            controls: controls.clone(),
            settings: settings.clone(),
            hurdles: hurdles.clone(),
            doubt: doubt.clone(),
            depends_on_auditctl: *depends_on_auditctl,
        }
    }

    pub fn insert(&mut self, index: usize, entry: Entry) {
        as_loaded(&entry.rule).into_iter().for_each(|rule| *self.loaded_as.entry(rule).or_default() += 1);
        self.slots.insert(index, Slot::new(entry, self.tables));
    }

    pub fn remove(&mut self, index: usize) -> Entry {
        let entry = self.slots.remove(index).entry;
        as_loaded(&entry.rule).into_iter().for_each(|rule| *self.loaded_as.entry(rule).or_default() -= 1);
        entry
    }

    /// Whether the kernel would refuse this rule as a duplicate of one in the list.
    pub fn has(&self, rule: &Rule) -> bool {
        as_loaded(rule).iter().any(|rule| self.loaded_as.get(rule).is_some_and(|count| *count > 0))
    }

    /// Whether it is a duplicate for some id of an unknown account.
    fn may_repeat(&self, rule: &Rule) -> bool {
        let may_be = |(theirs, own): (&Field, &Field)| match (theirs, own.as_number()) {
            (Field::Account { attr, op, id: None, .. }, Some(test)) => (*attr, *op) == (test.0, test.1),
            _ => *theirs == own.resolved(),
        };
        let is_alike = |other: &&Rule| {
            other.mask == rule.mask && other.has_effect_of(rule) && other.fields.len() == rule.fields.len()
        };
        self.with_unknown_ids.iter().filter(is_alike).any(|other| other.fields.iter().zip(&rule.fields).all(may_be))
    }

    /// Whether `new` can stand in for the entries at `old` as far as the load and the kernel's two counters go.
    pub fn can_replace(&self, old: &[usize], new: Option<&Rule>) -> bool {
        let is_certain =
            |slot: &Slot| slot.entry.is_certain() && !(self.depends_on_auditctl && slot.entry.pinned.is_some());
        let keeps = |is_kind: &dyn Fn(&Rule) -> bool| {
            let stays_anyway =
                |(index, slot): (usize, &Slot)| !old.contains(&index) && is_certain(slot) && is_kind(slot.rule());
            old.iter().any(|index| is_kind(self[*index].rule())) == new.is_some_and(is_kind)
                || self.slots().enumerate().any(stays_anyway)
        };
        let is_duplicate = new.is_some_and(|new| self.has(new) && !old.iter().any(|index| self[*index].rule() == new));
        let may_be_duplicate = old.iter().map(|index| self[*index].rule()).chain(new).any(|rule| self.may_repeat(rule));
        !is_duplicate
            && !may_be_duplicate
            && keeps(&|rule| rule.list.is_counted())
            && keeps(&|rule| raises_audit_signals(rule, self.tables))
    }

    /// Puts a changed rule in an entry's place if that is allowed, and says whether it did.
    pub fn rewrite(&mut self, index: usize, rule: Rule) -> bool {
        let is_allowed = rule != *self[index].rule() && self.can_replace(&[index], Some(&rule));
        if is_allowed {
            let entry = self.remove(index);
            self.insert(index, Entry { rule, ..entry });
        }
        is_allowed
    }

    /// Whether two neighbours can change places.
    pub fn commute(&self, a: &Slot, b: &Slot) -> bool {
        if a.entry.hurdles != b.entry.hurdles
            || a.entry.prepended
            || b.entry.prepended
            || a.may_stop_load()
            || b.may_stop_load()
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
                        && slot.rule().mask.contains(0))
            };
            return !(is_seen_by_workers(a) && is_seen_by_workers(b));
        }
        // A call that runs io_uring work is filtered more than once, with other ids and results each time.
        let are_disjoint = || {
            a.conditions.excludes(&b.conditions)
                && !(a.reach & b.reach).intersects(&Reach::by(self.tables, |table| table.runs_uring))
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

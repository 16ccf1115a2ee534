//! Splitting the syscalls into classes on which each set has the same rules to try.

use rustc_hash::{FxHashMap, FxHashSet};

use super::encode::{Encoder, site_of};
use super::logic::{Atom, Bounded, Cond, Region, Word};
use crate::abi::Abi;
use crate::calls::{CallTable, PermTest};
use crate::mask::{CALL_LIMIT, Mask};
use crate::rule::{Action, Attr, Field, List, Op, Perm};
use crate::set::{Entry, RuleSet};

/// Which of the kernel's filters tries a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FilterStage {
    /// The list that is walked first: the exit list, or the io_uring list on a worker.
    First,
    /// The io_uring list, for operations that run inside a syscall.
    Inline,
    /// The inode hash, with the number of the rule's site.
    Hash(usize),
}

/// What a match does. Keys are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Effect {
    pub action: Action,
    pub key: Option<usize>,
}

/// One rule as one class of calls sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    /// The index of its entry, which is its rank in priority.
    pub rank: usize,
    pub stage: FilterStage,
    pub cond: Cond,
    pub effect: Effect,
}

impl Item {
    pub fn meaning(&self) -> (FilterStage, Cond, Effect) {
        (self.stage, self.cond, self.effect)
    }
}

/// Whether two sets have the very same rules for a call, in the same order.
pub fn are_alike([a, b]: &[Vec<Item>; 2]) -> bool {
    a.iter().map(Item::meaning).eq(b.iter().map(Item::meaning))
}

/// For each call, the numbers of the different masks that hold it.
pub fn memberships(sets: [&RuleSet; 2]) -> Vec<Vec<usize>> {
    let masks: FxHashSet<&Mask> = sets.iter().flat_map(|set| &set.entries).map(Entry::widest_mask).collect();
    let mut memberships = vec![Vec::new(); CALL_LIMIT as usize];
    for (number, mask) in masks.into_iter().enumerate() {
        mask.iter().take_while(|nr| *nr < CALL_LIMIT).for_each(|nr| memberships[nr as usize].push(number));
    }
    memberships
}

/// How many times the filters can run in one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scans {
    Once,
    /// The inode filter also runs early, when a watched file is deleted.
    HashAgain,
    /// Every filter runs after each io_uring operation, and the priority reached carries over.
    AllAgain,
}

/// What the calls of a class have in common, apart from their rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Traits {
    /// `None` for an io_uring worker.
    pub abi: Option<Abi>,
    pub scans: Scans,
    /// Whether a `never` counts as no match, since no side record's companions are at stake.
    pub lossless: bool,
    pub nameless: bool,
    pub returns_int: bool,
}

impl Traits {
    pub const WORKER: Traits =
        Traits { abi: None, scans: Scans::HashAgain, lossless: false, nameless: false, returns_int: true };

    pub fn of(table: &CallTable, nr: u32, lossless: bool) -> Traits {
        let scans = match (table.runs_uring.contains(nr), table.may_remove_entry.contains(nr)) {
            (true, _) => Scans::AllAgain,
            (false, true) => Scans::HashAgain,
            (false, false) => Scans::Once,
        };
        let returns_int = table.returns_int.contains(nr) && scans != Scans::AllAgain;
        Traits { abi: Some(table.abi), scans, lossless, nameless: table.nameless.contains(nr), returns_int }
    }

    /// What is true of every such call.
    pub fn region(&self, encoder: &mut Encoder) -> Bounded<Region<'static>> {
        let logic = &mut encoder.logic;
        let mut within = Vec::new();
        if self.nameless {
            within.push(logic.not_atom(Atom::HasNames)?);
        }
        if self.returns_int {
            within.push(logic.not_atom(Atom::WideResult)?);
        }
        for argument in Attr::ARGUMENTS.into_iter().filter(|_| self.abi.is_none()) {
            within.push(logic.compare(Word::Attr(argument), Op::Eq, 0)?);
        }
        Ok(Region { within, outside: Vec::new() })
    }
}

/// Calls on which each set has the same rules to try.
#[derive(Debug)]
pub struct Class {
    pub traits: Traits,
    /// Empty for an io_uring worker.
    pub calls: Vec<u32>,
    /// Of each set, highest priority first.
    pub items: [Vec<Item>; 2],
}

/// Numbers for keys and sites, shared by both sets.
#[derive(Default)]
pub struct Numbering {
    keys: FxHashMap<String, usize>,
    sites: FxHashMap<Vec<Field>, usize>,
}

impl Numbering {
    fn site(&mut self, site: Vec<Field>) -> usize {
        let next = self.sites.len();
        *self.sites.entry(site).or_insert(next)
    }

    fn key(&mut self, key: &str) -> usize {
        let next = self.keys.len();
        *self.keys.entry(key.to_owned()).or_insert(next)
    }
}

/// An exit or io_uring rule before it is fitted to a call. A `-w` on a path of unknown kind has two.
struct Form {
    item: Item,
    needs_name: bool,
    has_arch: bool,
    perms: Vec<Perm>,
}

/// One of the two sets, with its rules as conditions.
pub struct Side<'a> {
    pub set: &'a RuleSet,
    /// When each entry is loaded.
    pub loaded: Vec<Cond>,
    /// When it is also loaded with the call at hand, as far as that is up to auditctl.
    pub loaded_with_call: Vec<Cond>,
    forms: Vec<Form>,
    perm_conds: FxHashMap<(Perm, PermTest), Cond>,
}

impl<'a> Side<'a> {
    pub fn new(set: &'a RuleSet, encoder: &mut Encoder, numbering: &mut Numbering) -> Bounded<Side<'a>> {
        let loaded = encoder.loaded(set)?;
        let mut loaded_with_call = loaded.clone();
        for (entry, cond) in set.entries.iter().zip(&mut loaded_with_call).filter(|(entry, _)| entry.calls_may_change) {
            let has_call = encoder.logic.not_atom(Atom::LeavesOutCall(entry.lines[0].text.trim().to_owned()))?;
            *cond = encoder.logic.and(*cond, has_call)?;
        }
        let mut forms = Vec::new();
        for (rank, rule) in set.rules().enumerate().filter(|(_, rule)| rule.list.is_prioritised()) {
            let readings = match rule.fields.split_first() {
                Some((Field::Watch(path), rest)) => {
                    let is_directory = encoder.logic.atom(Atom::IsDirectory(path.clone()))?;
                    vec![
                        ([&[Field::Dir(path.clone())], rest].concat(), false, is_directory),
                        ([&[Field::Path(path.clone())], rest].concat(), true, encoder.logic.not(is_directory)?),
                    ]
                }
                _ => vec![(rule.fields.clone(), rule.is_hashed(), Cond::TRUE)],
            };
            for (fields, is_hashed, applies) in readings {
                let site = is_hashed.then(|| site_of(&fields));
                let mut parts = vec![encoder.fields(&fields, site.as_deref())?, loaded_with_call[rank], applies];
                if rule.list == List::Uring {
                    let ops = rule
                        .mask
                        .iter()
                        .take_while(|op| *op < 256)
                        .map(|op| encoder.logic.compare(Word::UringOp, Op::Eq, op));
                    let ops = ops.collect::<Bounded<Vec<_>>>()?;
                    parts.push(encoder.logic.any(ops)?);
                }
                let stage = match site {
                    Some(site) => FilterStage::Hash(numbering.site(site)),
                    None if rule.list == List::Uring => FilterStage::Inline,
                    None => FilterStage::First,
                };
                let effect = Effect { action: rule.action, key: rule.key.as_deref().map(|key| numbering.key(key)) };
                let item = Item { rank, stage, cond: encoder.logic.all(parts)?, effect };
                let has_arch = rule.arch_tests().next().is_some();
                forms.push(Form { item, needs_name: rule.needs_name(), has_arch, perms: rule.perms().collect() });
            }
        }
        Ok(Side { set, loaded, loaded_with_call, forms, perm_conds: FxHashMap::default() })
    }

    /// The rules that can match this call.
    pub fn items(&mut self, encoder: &mut Encoder, table: &CallTable, nr: u32) -> Bounded<Vec<Item>> {
        let (test, nameless, runs_uring) =
            (table.perm_test(nr), table.nameless.contains(nr), table.runs_uring.contains(nr));
        let mut items = Vec::new();
        for form in &self.forms {
            let entry = &self.set.entries[form.item.rank];
            let is_tried =
                if form.item.stage == FilterStage::Inline { runs_uring } else { entry.widest_mask().contains(nr) };
            if !is_tried
                || (nameless && form.needs_name)
                || (form.has_arch && !entry.rule.admits_arch(table.abi.audit_arch()))
            {
                continue;
            }
            let mut cond = form.item.cond;
            for perm in &form.perms {
                let holds = match self.perm_conds.get(&(*perm, test)) {
                    Some(known) => *known,
                    None => *self.perm_conds.entry((*perm, test)).or_insert(encoder.perm(*perm, test)?),
                };
                cond = encoder.logic.and(cond, holds)?;
            }
            if cond != Cond::FALSE {
                items.push(Item { cond, ..form.item });
            }
        }
        Ok(items)
    }

    /// A worker's context has no arch and syscall number 0, which is in no perm class. Only its hash rules see that.
    pub fn worker_items(&self) -> Vec<Item> {
        let tried = self.forms.iter().filter(|form| {
            let rule = &self.set.entries[form.item.rank].rule;
            let in_mask = match form.item.stage {
                FilterStage::First => false,
                FilterStage::Inline => true,
                FilterStage::Hash(_) => rule.mask.contains(0),
            };
            in_mask && form.perms.is_empty() && rule.admits_arch(0) && form.item.cond != Cond::FALSE
        });
        tried
            .map(|form| {
                if form.item.stage == FilterStage::Inline {
                    Item { stage: FilterStage::First, ..form.item }
                } else {
                    form.item
                }
            })
            .collect()
    }
}

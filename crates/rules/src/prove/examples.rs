//! Events aimed at one rule: one that the rule decides, and ones that miss it by a single field.

use rustc_hash::FxHashMap;

use super::class::{FilterStage, Item, Numbering, Side, Traits};
use super::logic::{Atom, Bounded, Cond, Region};
use super::search::Search;
use crate::calls::CallTable;
use crate::event::{Event, Trigger};
use crate::rule::{Field, List, Rule};
use crate::set::RuleSet;

/// Whether an example is to match its rule, or miss it narrowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expectation {
    Match,
    /// Every field holds but the one at this position.
    Miss(usize),
}

/// An event for a rule, or why there is none.
#[derive(Clone, Debug)]
pub enum Example {
    Event(Box<Event>),
    /// Proved: no event of this call gets to the rule.
    Dead,
    /// Only a moved directory, a security label or an unusual load would get an event to it.
    OutOfTheOrdinary,
    /// The search outgrew its limits.
    Unknown,
}

/// Makes events that exercise the rules of one set.
pub struct Examples<'a> {
    search: Search<'a>,
    side: Side<'a>,
    items: FxHashMap<(usize, u32), Vec<Item>>,
    /// Valuations with a security label or a program's directory gone.
    unusual: Vec<Cond>,
}

impl<'a> Examples<'a> {
    /// `None` if the set is too large to encode.
    pub fn new(set: &'a RuleSet, tables: &'a [CallTable; 2]) -> Option<Examples<'a>> {
        let mut search = Search::new([set, set], tables).ok()?;
        let side = Side::new(set, &mut search.encoder, &mut Numbering::default()).ok()?;
        let unusual = set.rules().flat_map(|rule| &rule.fields).filter_map(|field| match field {
            Field::Label(test) => Some(Atom::Label(test.clone())),
            Field::Exe { path, .. } => Some(Atom::ProgramGone(path.clone())),
            _ => None,
        });
        let unusual = unusual.map(|atom| search.encoder.logic.atom(atom)).collect::<Bounded<_>>().ok()?;
        Some(Examples { search, side, items: FxHashMap::default(), unusual })
    }

    /// An event of one call, given by its ABI's index and number, aimed at an exit or io_uring rule.
    pub fn of_call(&mut self, entry: usize, abi: usize, nr: u32, expected: Expectation) -> Example {
        self.search.encoder.logic.refill();
        self.try_call(entry, abi, nr, expected).unwrap_or(Example::Unknown)
    }

    /// An event aimed at a rule of the task, user or exclude list. Earlier rules of the list are not avoided.
    pub fn of_plain_rule(&mut self, entry: usize, expected: Expectation) -> Example {
        self.search.encoder.logic.refill();
        self.try_plain_rule(entry, expected).unwrap_or(Example::Unknown)
    }

    fn try_call(&mut self, entry: usize, abi: usize, nr: u32, expected: Expectation) -> Bounded<Example> {
        let table = &self.search.tables[abi];
        let encoder = &mut self.search.encoder;
        if !self.items.contains_key(&(abi, nr)) {
            self.items.insert((abi, nr), self.side.items(encoder, table, nr)?);
        }
        let items = &self.items[&(abi, nr)];
        let Some(own) = items.iter().find(|item| item.rank == entry) else { return Ok(Example::Dead) };
        let rule = &self.side.set.entries[entry].rule;
        // A lower rule of the hash can still be picked, so only those of the list make another dead.
        let higher: Vec<Cond> = items
            .iter()
            .filter(|item| item.rank < entry && item.stage == FilterStage::First)
            .map(|item| item.cond)
            .collect();
        let traits = Traits::of(table, nr, false);
        let impossible = encoder.impossible.clone();
        let mut region = traits.region(encoder)?.without(&impossible);
        if let Expectation::Miss(missed) = expected {
            for (position, field) in rule.fields.iter().enumerate() {
                let holds = if let Field::Perm(perm) = field {
                    encoder.perm(*perm, table.perm_test(nr))?
                } else {
                    encoder.field(field)?
                };
                region.within.push(if position == missed { encoder.logic.not(holds)? } else { holds });
            }
        } else {
            region = region.and(&Region::of(own.cond).without(&higher));
        }
        if encoder.logic.find(&region)?.is_none() {
            return Ok(Example::Dead);
        }
        if let Some(path) = rule.watched_path().filter(|_| expected == Expectation::Match) {
            let around = self.search.vocabulary.trees_around(path).into_iter();
            region
                .within
                .extend(around.map(|tree| encoder.logic.atom(Atom::Under(tree))).collect::<Bounded<Vec<_>>>()?);
        }
        let Some(sample) = self.search.plain_sample(&region.without(&self.unusual))? else {
            return Ok(Example::OutOfTheOrdinary);
        };
        let witness = self.search.witness(&sample)?.in_place(&self.search.vocabulary);
        let mut event = witness.event(&traits, nr, None);
        if let (Trigger::Call(call), List::Uring) = (&mut event.trigger, rule.list) {
            call.inline_ops.push(witness.as_inline_op());
        }
        Ok(Example::Event(Box::new(event)))
    }

    fn try_plain_rule(&mut self, entry: usize, expected: Expectation) -> Bounded<Example> {
        let rule = &self.side.set.entries[entry].rule;
        let encoder = &mut self.search.encoder;
        let mut within = Vec::new();
        for (position, field) in rule.fields.iter().enumerate() {
            let alone = Rule { fields: vec![field.clone()], key: None, ..*rule };
            let holds =
                if rule.list == List::Task { encoder.at_fork(&alone)? } else { encoder.on_plain_list(&alone)?.0 };
            within.push(if expected == Expectation::Miss(position) { encoder.logic.not(holds)? } else { holds });
        }
        let impossible = encoder.impossible.clone();
        let region = Region { within, outside: vec![&impossible] };
        if encoder.logic.find(&region)?.is_none() {
            return Ok(Example::Dead);
        }
        let Some(sample) = self.search.plain_sample(&region.without(&self.unusual))? else {
            return Ok(Example::OutOfTheOrdinary);
        };
        let witness = self.search.witness(&sample)?;
        let trigger = if rule.list == List::User {
            Trigger::UserMessage(witness.record_type)
        } else {
            Trigger::Record(witness.record_type)
        };
        Ok(Example::Event(Box::new(witness.with_trigger(trigger, None))))
    }
}

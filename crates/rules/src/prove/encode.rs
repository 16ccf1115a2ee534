//! From a rule's fields to the condition under which it matches.
//!
//! Every real event has a valuation of the variables, though not every valuation is an event. So "no valuation
//! tells the sets apart" is a proof, and a valuation that does is only a lead until the interpreter confirms it.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::logic::{Atom, Bounded, Cond, Logic, Word};
use crate::calls::{PermTest, SYS_BIND};
use crate::interpret::works_on_plain_lists;
use crate::rule::{Attr, FIRST_ERROR, Field, Op, Perm, Rule, UNSET};
use crate::set::{Dependency, RuleSet};

/// Turns fields into conditions, each once.
pub struct Encoder {
    pub logic: Logic,
    /// For each attribute of names, where the intervals start that no rule tells apart within.
    intervals: BTreeMap<Attr, BTreeSet<u32>>,
    fields: FxHashMap<Field, Cond>,
    /// Valuations that no event has.
    pub impossible: Vec<Cond>,
    /// The hard dependencies that all sets meet first, in one order. One number stands for them all.
    pub shared_hard_deps: Vec<Dependency>,
}

/// The hard dependencies that all of these sets start with.
pub fn shared_hard_deps<'a>(sets: &[&'a RuleSet]) -> &'a [Dependency] {
    let in_common = |a: &'a [Dependency], b: &'a [Dependency]| {
        &a[..a.iter().zip(b).take_while(|(own, other)| own == other).count()]
    };
    sets.iter().map(|set| &set.hard_deps[..]).reduce(in_common).unwrap_or_default()
}

impl Encoder {
    pub fn new(sets: &[&RuleSet]) -> Bounded<Encoder> {
        let fields: BTreeSet<&Field> = sets.iter().flat_map(|set| set.rules()).flat_map(|rule| &rule.fields).collect();
        let encoder = Encoder::for_fields(&fields, sets.iter().map(|set| 2 * set.entries.len()).sum())?;
        Ok(Encoder { shared_hard_deps: shared_hard_deps(sets).to_vec(), ..encoder })
    }

    pub fn for_fields(fields: &BTreeSet<&Field>, entries: usize) -> Bounded<Encoder> {
        let mut intervals: BTreeMap<Attr, BTreeSet<u32>> = BTreeMap::new();
        for (attr, _, value) in fields.iter().filter_map(|field| field.as_number()).filter(|test| test.0.is_of_name()) {
            intervals.entry(attr).or_default().extend([0, value, value.saturating_add(1)]);
        }
        let logic = Logic::new(64 + 4 * fields.len() + entries);
        let mut encoder = Encoder {
            logic,
            intervals,
            fields: FxHashMap::default(),
            impossible: Vec::new(),
            shared_hard_deps: Vec::new(),
        };
        encoder.impossible = encoder.impossible_valuations(fields)?;
        Ok(encoder)
    }

    fn impossible_valuations(&mut self, fields: &BTreeSet<&Field>) -> Bounded<Vec<Cond>> {
        let has_names = self.logic.atom(Atom::HasNames)?;
        let ids = Attr::USER_IDS.into_iter().chain(Attr::GROUP_IDS).filter(|attr| *attr != Attr::Auid);
        let mut impossible =
            ids.map(|attr| self.logic.compare(Word::Attr(attr), Op::Eq, UNSET)).collect::<Bounded<Vec<_>>>()?;
        // A name has some owner, inode and device, and its owner either is a given id or is not.
        for attr in self.intervals.keys().copied().filter(|attr| *attr != Attr::FileType).collect::<Vec<_>>() {
            let has_value = self.name_with(attr, |_| true)?;
            impossible.push(self.logic.and_not(has_names, has_value)?);
        }
        for field in fields {
            if let Field::Compare { left, right: Attr::ObjUid | Attr::ObjGid, .. } = field {
                let neither = [
                    has_names,
                    self.logic.not_atom(Atom::Owner(*left, Op::Eq))?,
                    self.logic.not_atom(Atom::Owner(*left, Op::Ne))?,
                ];
                impossible.push(self.logic.all(neither)?);
            }
        }
        Ok(impossible)
    }

    /// The last value of the interval that starts here.
    pub fn interval_end(&self, attr: Attr, start: u32) -> u32 {
        self.intervals[&attr].iter().find(|next| **next > start).map_or(u32::MAX, |next| next - 1)
    }

    fn name_with(&mut self, attr: Attr, passes: impl Fn(u32) -> bool) -> Bounded<Cond> {
        let starts = self.intervals[&attr].iter().filter(|start| passes(**start));
        let atoms = starts.map(|start| self.logic.atom(Atom::NameWith(attr, *start))).collect::<Bounded<Vec<_>>>()?;
        let some = self.logic.any(atoms)?;
        self.of_names(some)
    }

    fn of_names(&mut self, cond: Cond) -> Bounded<Cond> {
        let has_names = self.logic.atom(Atom::HasNames)?;
        self.logic.and(has_names, cond)
    }

    fn name_atom(&mut self, atom: Atom) -> Bounded<Cond> {
        let cond = self.logic.atom(atom)?;
        self.of_names(cond)
    }

    fn negated_unless_equal(&mut self, op: Op, equal: Cond) -> Bounded<Cond> {
        if op == Op::Eq { Ok(equal) } else { self.logic.not(equal) }
    }

    /// When the kernel holds each of the entries.
    pub fn loaded(&mut self, set: &RuleSet) -> Bounded<Vec<Cond>> {
        let mut past_hard_deps = vec![Cond::TRUE];
        for left in (0..self.shared_hard_deps.len() as u32).rev() {
            past_hard_deps.push(self.logic.compare(Word::HardDepsLeft, Op::Le, left)?);
        }
        for dep in &set.hard_deps[self.shared_hard_deps.len()..] {
            let present = self.logic.not_atom(Atom::Missing(dep.clone()))?;
            past_hard_deps.push(self.logic.and(past_hard_deps[past_hard_deps.len() - 1], present)?);
        }
        let places: FxHashMap<&Dependency, usize> = set.hard_deps.iter().zip(0..).collect();
        let loaded = set.entries.iter().map(|entry| {
            let is_open = |dep: &&Dependency| places.get(dep).is_none_or(|at| *at >= entry.hard_deps);
            let missing = entry.deps.iter().filter(is_open).map(|dep| Atom::Missing(dep.clone()));
            let mut obstacles = missing.chain(entry.rule.exe().map(|path| Atom::ProgramGone(path.to_owned())));
            obstacles.try_fold(past_hard_deps[entry.hard_deps], |all, obstacle| {
                let absent = self.logic.not_atom(obstacle)?;
                self.logic.and(all, absent)
            })
        });
        loaded.collect()
    }

    /// A field at the exit of a syscall. `arch` and `perm` count as true: they are settled call by call.
    pub fn field(&mut self, field: &Field) -> Bounded<Cond> {
        if let Some(known) = self.fields.get(field) {
            return Ok(*known);
        }
        let cond = match field.resolved() {
            Field::Number { attr, op, value } => self.number(attr, op, value)?,
            Field::Account { attr, .. } if attr.is_of_name() => self.name_atom(Atom::AccountTest(field.clone()))?,
            Field::Account { attr, op, name, id } => {
                // `!=`, `<` and `>` are the negations of the other three.
                let positive = op.negated().filter(|_| matches!(op, Op::Ne | Op::Lt | Op::Gt));
                let test = self.logic.atom(Atom::AccountTest(Field::Account {
                    attr,
                    op: positive.unwrap_or(op),
                    name,
                    id,
                }))?;
                if positive.is_some() { self.logic.not(test)? } else { test }
            }
            Field::Compare { left, op, right } if right.is_of_name() => self.name_atom(Atom::Owner(left, op))?,
            Field::Compare { left, op, right } => {
                let equal = self.logic.equal(left, right)?;
                self.negated_unless_equal(op, equal)?
            }
            Field::Label(test) => self.logic.atom(Atom::Label(test))?,
            Field::Perm(_) => Cond::TRUE,
            Field::Exe { op, path } => {
                let runs = self.logic.atom(Atom::Runs(path))?;
                self.negated_unless_equal(op, runs)?
            }
            Field::Dir(path) => self.name_atom(Atom::Under(path))?,
            Field::Path(path) | Field::Watch(path) => self.name_atom(Atom::NameAt(path))?,
        };
        self.fields.insert(field.clone(), cond);
        Ok(cond)
    }

    fn number(&mut self, attr: Attr, op: Op, value: u32) -> Bounded<Cond> {
        let word = Word::Attr(attr);
        let parts = match attr {
            Attr::Arch => return Ok(Cond::TRUE),
            Attr::FileType => {
                let some = self.name_with(attr, |kind| kind == value)?;
                return self.negated_unless_equal(op, some);
            }
            Attr::DevMinor if op.is_bitwise() => {
                return self.name_atom(Atom::SameName(vec![Field::Number { attr, op, value }]));
            }
            _ if attr.is_of_name() => return self.name_with(attr, |own| op.holds(own, value)),
            _ if attr.consults_groups(op) => {
                let either = [self.logic.compare(word, Op::Eq, value)?, self.logic.atom(Atom::InGroup(value))?];
                let member = self.logic.any(either)?;
                return self.negated_unless_equal(op, member);
            }
            Attr::Exit => [self.logic.not_atom(Atom::NeverReturns)?, self.logic.compare(word, op, value)?],
            Attr::Success => {
                // The kernel compares 1 for success and 2 for failure.
                let failed = self.failed()?;
                let outcomes = [(1, self.logic.not(failed)?), (2, failed)];
                let passing = outcomes.into_iter().filter(|(code, _)| op.holds(*code, if value == 0 { 2 } else { 1 }));
                [self.logic.not_atom(Atom::NeverReturns)?, self.logic.any(passing.map(|(_, cond)| cond))?]
            }
            Attr::SaddrFam => [self.logic.atom(Atom::HasAddress)?, self.logic.compare(word, op, value)?],
            _ => return self.logic.compare(word, op, value),
        };
        self.logic.all(parts)
    }

    pub fn failed(&mut self) -> Bounded<Cond> {
        let parts =
            [self.logic.compare(Word::Attr(Attr::Exit), Op::Ge, FIRST_ERROR)?, self.logic.not_atom(Atom::WideResult)?];
        self.logic.all(parts)
    }

    /// All of a rule's fields. In the inode hash, those that `site` lists must hold for the watched name itself.
    pub fn fields(&mut self, fields: &[Field], site: Option<&[Field]>) -> Bounded<Cond> {
        let watched = site.and_then(|site| site.iter().find_map(Field::watched_path));
        let conds = fields.iter().map(|field| match (field, watched) {
            (Field::Exe { op, .. }, Some(path)) => self.exe_of_watch(field, *op, path),
            _ => self.field(field),
        });
        let mut conds = conds.collect::<Bounded<Vec<_>>>()?;
        let bound: Vec<Field> =
            site.unwrap_or_default().iter().filter(|field| is_bound_to_name(field)).cloned().collect();
        if bound.len() > 1 {
            conds.push(self.logic.atom(Atom::SameName(bound))?);
        }
        // Fields that many rules share come first, so that their conjunction is built once.
        conds.sort();
        self.logic.all(conds)
    }

    /// See `SystemState::exe_rebound`.
    fn exe_of_watch(&mut self, exe: &Field, op: Op, watched: &str) -> Bounded<Cond> {
        let is_rebound = self.logic.atom(Atom::ExeRebound(watched.to_owned()))?;
        let (as_meant, as_rebound) = (self.field(exe)?, self.field(&Field::Exe { op, path: watched.to_owned() })?);
        let cases = [self.logic.and_not(as_meant, is_rebound)?, self.logic.and(as_rebound, is_rebound)?];
        self.logic.any(cases)
    }

    pub fn perm(&mut self, perm: Perm, test: PermTest) -> Bounded<Cond> {
        let flags = match test {
            PermTest::Class { sure, .. } if sure.intersects(perm) => return Ok(Cond::TRUE),
            PermTest::Class { later, plausible, .. } => {
                let letters = (later | plausible).letters().filter(|letter| perm.contains(*letter));
                let added = letters
                    .map(|letter| self.logic.atom(Atom::KernelAddsClass(letter)))
                    .collect::<Bounded<Vec<_>>>()?;
                return self.logic.any(added);
            }
            PermTest::Socketcall if perm.contains(Perm::WRITE) => {
                return self.logic.compare(Word::Attr(Attr::A0), Op::Eq, SYS_BIND);
            }
            PermTest::Socketcall => return Ok(Cond::FALSE),
            PermTest::OpenFlags(argument) => Word::Attr(Attr::ARGUMENTS[argument]),
            PermTest::OpenHow => Word::OpenHow,
        };
        let mut modes = Vec::new();
        for mode in (0..4).filter(|mode| Perm::of_open_flags(*mode).intersects(perm)) {
            let (set, other) =
                (self.logic.compare(flags, Op::AllBits, mode)?, self.logic.compare(flags, Op::AnyBit, 3 ^ mode)?);
            modes.push(self.logic.and_not(set, other)?);
        }
        self.logic.any(modes)
    }

    /// A rule of the task list, which sees no call and no program.
    pub fn at_fork(&mut self, rule: &Rule) -> Bounded<Cond> {
        let mut all = Cond::TRUE;
        for field in &rule.fields {
            let of_call = |attr: Attr| {
                attr.is_of_name() || Attr::ARGUMENTS.contains(&attr) || matches!(attr, Attr::Arch | Attr::SaddrFam)
            };
            let cond = match field {
                Field::Exe { op: Op::Ne, .. } => Cond::TRUE,
                Field::Exe { .. } | Field::Perm(_) => Cond::FALSE,
                _ if field.attr().is_some_and(of_call) => Cond::FALSE,
                _ => self.field(field)?,
            };
            all = self.logic.and(all, cond)?;
        }
        Ok(all)
    }

    /// A rule of the user or exclude list: when it ends the search, and whether it then got through all its fields.
    pub fn on_plain_list(&mut self, rule: &Rule) -> Bounded<(Cond, bool)> {
        let mut all = Cond::TRUE;
        for (position, field) in rule.fields.iter().enumerate() {
            let cond = match field.resolved() {
                Field::Number { attr, op, value } if works_on_plain_lists(attr) => {
                    self.logic.compare(Word::Attr(attr), op, value)?
                }
                // Unlike the exit list, these never look at the supplementary groups, so the test is another one.
                Field::Account { attr: Attr::Gid, .. } => self.logic.atom(Atom::PrimaryGroupTest(field.clone()))?,
                Field::Account { attr, .. } if works_on_plain_lists(attr) => self.field(field)?,
                Field::Label(test) => {
                    let (holds, unresolved) = (self.field(field)?, self.logic.atom(Atom::LabelUnresolved(test))?);
                    if position == 0 {
                        self.logic.and_not(holds, unresolved)?
                    } else {
                        self.logic.or(holds, unresolved)?
                    }
                }
                Field::Exe { .. } => self.field(field)?,
                _ => return Ok((all, false)),
            };
            all = self.logic.and(all, cond)?;
        }
        Ok((if rule.fields.is_empty() { Cond::FALSE } else { all }, rule.key.is_none()))
    }
}

/// Whether, in the inode hash, the field is tried on the one name in hand rather than on any.
fn is_bound_to_name(field: &Field) -> bool {
    match field {
        Field::Label(test) => !test.label.is_of_subject(),
        _ => {
            field.watched_path().is_some()
                || field.attr().is_some_and(|attr| attr.is_of_name() && attr != Attr::FileType)
        }
    }
}

/// The fields of a hashed rule that can change between two runs of the inode filter in one call.
/// Rules are matched up between sets only if these are the same.
pub fn site_of(fields: &[Field]) -> Vec<Field> {
    let varies = |field: &&Field| {
        let of_work = matches!(field.attr(), Some(Attr::FileType | Attr::Exit | Attr::Success | Attr::SaddrFam));
        of_work || matches!(field, Field::Exe { .. }) || field.needs_name() || is_bound_to_name(field)
    };
    fields.iter().filter(varies).map(Field::resolved).collect::<BTreeSet<_>>().into_iter().collect()
}

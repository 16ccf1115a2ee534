//! Which calls other rules log, of the events that one rule is about.

use std::ops::BitAnd;

use rustc_hash::FxHashMap;

use crate::calls::{CallTable, PermTest};
use crate::reach::Reach;
use crate::rule::{Attr, FIRST_ERROR, Field, Op, Perm, Rule};
use crate::target::{is_within, without_trailing_slashes};
use crate::values::{Conditions, Values, of_field};

/// An index of logging rules, by the one of each rule's fields that fewest others have.
/// A rule that asks no more than another is then found by that other's fields, without a look at all the rest.
pub struct Loggers(FxHashMap<Option<Field>, Vec<(Vec<Field>, Reach)>>);

impl Loggers {
    /// The fields that `counts` refuses are taken to hold.
    pub fn of<'a>(
        rules: impl Iterator<Item = &'a Rule>,
        tables: &[CallTable; 2],
        counts: fn(&Field) -> bool,
    ) -> Loggers {
        let mut reaches: FxHashMap<Vec<Field>, Reach> = FxHashMap::default();
        let mut sure_calls: FxHashMap<Perm, Reach> = FxHashMap::default();
        for rule in rules {
            let fields = rule.fields.iter().filter(|field| counts(field) && field.attr() != Some(Attr::Arch));
            let (fields, reach): (Vec<Field>, _) = (fields.map(Field::resolved).collect(), Reach::of(rule, tables));
            // For some calls a `perm` asks nothing.
            let without_perm = rule.perms().next().map(|_| {
                let of_perm = |perm| *sure_calls.entry(perm).or_insert_with(|| always_meeting(perm, tables));
                let others = fields.iter().filter(|field| !matches!(field, Field::Perm(_))).cloned().collect();
                (others, rule.perms().map(of_perm).fold(reach, BitAnd::bitand))
            });
            for (fields, reach) in without_perm.into_iter().chain([(fields, reach)]) {
                let known = reaches.entry(fields).or_default();
                *known = *known | reach;
            }
        }
        let mut uses: FxHashMap<Field, usize> = FxHashMap::default();
        reaches.keys().flatten().filter_map(key_of).for_each(|key| *uses.entry(key).or_default() += 1);
        let mut loggers = Loggers(FxHashMap::default());
        for (fields, reach) in reaches {
            let rarest = fields.iter().filter_map(key_of).min_by_key(|key| uses[key]);
            loggers.0.entry(rarest).or_default().push((fields, reach));
        }
        loggers
    }

    /// The calls of the rules that ask nothing of an event that these fields do not.
    pub fn covering(&self, fields: &[Field]) -> Reach {
        let fields: Vec<Field> = fields.iter().map(Field::resolved).collect();
        let path = fields.iter().find_map(Field::watched_path);
        let folders = path.into_iter().flat_map(|path| std::path::Path::new(path).ancestors());
        let trees = folders.map(|folder| Field::Dir(folder.to_string_lossy().into_owned()));
        let conditions = usual_conditions(&fields);
        let follows = |field: &Field| match (field, of_field(field)) {
            (Field::Perm(wide), _) => fields.iter().any(|own| matches!(own, Field::Perm(own) if wide.contains(*own))),
            (Field::Dir(dir), _) => path.is_some_and(|path| is_within(path, dir)),
            (_, Some((attr, values))) => conditions.numbers.get(&attr).is_some_and(|own| own.is_subset(&values)),
            _ => fields.contains(field),
        };
        let keys = fields.iter().filter_map(key_of).chain(trees).map(Some).chain([None]);
        let near = keys.filter_map(|key| self.0.get(&key)).flatten();
        near.filter(|(wide, _)| wide.iter().all(follows)).fold(Reach::default(), |all, (_, reach)| all | *reach)
    }
}

fn always_meeting(perm: Perm, tables: &[CallTable; 2]) -> Reach {
    Reach::by(tables, |table| {
        let meets = |nr: &u32| match table.perm_test(*nr) {
            PermTest::Class { sure, later, .. } => perm.intersects(sure | later),
            PermTest::Socketcall => false,
            PermTest::OpenFlags(_) | PermTest::OpenHow => perm.contains(Perm::READ | Perm::WRITE),
        };
        table.perm_calls(perm).iter().filter(meets).collect()
    })
}

/// A field that a narrower rule must have too.
fn key_of(field: &Field) -> Option<Field> {
    match (field, of_field(field)) {
        (Field::Dir(dir), _) => Some(Field::Dir(without_trailing_slashes(dir).to_owned())),
        (Field::Perm(_), _) | (_, Some((Attr::Success, _))) => None,
        (Field::Number { op, .. }, Some(_)) if *op != Op::Eq => None,
        _ => Some(field.clone()),
    }
}

/// With the `success` that its `exit` implies. That is no certainty: a large result can end in an errno's 32 bits.
pub fn usual_conditions(fields: &[Field]) -> Conditions {
    let errnos = Values::passing(Op::Ge, FIRST_ERROR).unwrap_or_default();
    let conditions = Conditions::of(fields);
    let success = match conditions.numbers.get(&Attr::Exit) {
        Some(results) if results.is_subset(&errnos) => 0,
        Some(results) if !results.intersects(&errnos) => 1,
        _ => return conditions,
    };
    Conditions::of(&[fields, &[Field::Number { attr: Attr::Success, op: Op::Eq, value: success }]].concat())
}

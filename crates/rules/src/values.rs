//! Sets of 32-bit values, for the passes' quick reasoning about fields. The prover does not use them.

use std::collections::BTreeMap;

use crate::rule::{Attr, Field, Op};

/// A set of numbers, as sorted inclusive ranges that neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(Vec<(u32, u32)>);

impl Values {
    pub fn all() -> Values {
        Values(vec![(0, u32::MAX)])
    }

    /// The values that pass a test, or `None` for a bit test.
    pub fn passing(op: Op, value: u32) -> Option<Values> {
        Some(match op {
            Op::Eq => Values(vec![(value, value)]),
            Op::Le => Values(vec![(0, value)]),
            Op::Ge => Values(vec![(value, u32::MAX)]),
            Op::Ne | Op::Gt | Op::Lt => Values::passing(op.negated()?, value)?.complement(),
            Op::AnyBit | Op::AllBits => return None,
        })
    }

    pub fn ranges(&self) -> &[(u32, u32)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn complement(&self) -> Values {
        let starts = [Some(0)].into_iter().chain(self.0.iter().map(|range| range.1.checked_add(1)));
        let ends = self.0.iter().map(|range| range.0.checked_sub(1)).chain([Some(u32::MAX)]);
        Values(starts.zip(ends).filter_map(|(start, end)| start.zip(end)).collect())
    }

    pub fn intersection(&self, other: &Values) -> Values {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a.0.max(b.0), a.1.min(b.1))));
        Values(pairs.filter(|(start, end)| start <= end).collect())
    }

    pub fn union(&self, other: &Values) -> Values {
        self.complement().intersection(&other.complement()).complement()
    }

    pub fn intersects(&self, other: &Values) -> bool {
        self.0.iter().any(|a| other.0.iter().any(|b| a.0.max(b.0) <= a.1.min(b.1)))
    }

    pub fn is_subset(&self, other: &Values) -> bool {
        self.0.iter().all(|a| other.0.iter().any(|b| b.0 <= a.0 && a.1 <= b.1))
    }
}

/// The values that pass a field, if it looks at one number and at nothing else.
/// An account given by name is left out, so that no rewrite depends on its id.
pub fn of_field(field: &Field) -> Option<(Attr, Values)> {
    match *field {
        Field::Number { attr: Attr::Success, op, value } if op.is_equality() => {
            Some((Attr::Success, Values::passing(if (value != 0) == (op == Op::Eq) { Op::Ge } else { Op::Lt }, 1)?))
        }
        Field::Number { attr, op, value }
            if !(attr.is_of_name() || attr.consults_groups(op) || matches!(attr, Attr::Arch | Attr::Success)) =>
        {
            Some((attr, Values::passing(op, value)?))
        }
        _ => None,
    }
}

/// What a rule's fields ask, apart from `arch`.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub numbers: BTreeMap<Attr, Values>,
    /// Sorted. Each is known only to be the same as itself.
    pub opaque: Vec<Field>,
}

impl Conditions {
    pub fn of(fields: &[Field]) -> Conditions {
        let mut conditions = Conditions::default();
        for field in fields.iter().filter(|field| field.attr() != Some(Attr::Arch)) {
            match of_field(field) {
                Some((attr, values)) => {
                    let known = conditions.numbers.entry(attr).or_insert_with(Values::all);
                    *known = known.intersection(&values);
                }
                None => conditions.opaque.push(field.clone()),
            }
        }
        conditions.opaque.sort();
        conditions.opaque.dedup();
        conditions
    }

    pub fn is_contradictory(&self) -> bool {
        let has_no_bits = |field: &Field| matches!(field, Field::Number { op: Op::AnyBit, value: 0, .. });
        self.numbers.values().any(Values::is_empty) || self.opaque.iter().any(has_no_bits)
    }

    /// Whether no event can meet both.
    pub fn excludes(&self, other: &Conditions) -> bool {
        self.numbers
            .iter()
            .any(|(attr, values)| other.numbers.get(attr).is_some_and(|theirs| !values.intersects(theirs)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_operations_agree_with_the_comparator() {
        let edges = [0, 1, 2, 999, 1000, u32::MAX - 1, u32::MAX];
        let tests: Vec<(Op, u32)> =
            Op::ALL.iter().filter(|op| !op.is_bitwise()).flat_map(|op| edges.map(|value| (*op, value))).collect();
        let has = |values: &Values, x: u32| values.ranges().iter().any(|range| (range.0..=range.1).contains(&x));
        for (a, b) in tests.iter().flat_map(|a| tests.iter().map(move |b| (a, b))) {
            let (left, right) = (Values::passing(a.0, a.1).unwrap(), Values::passing(b.0, b.1).unwrap());
            for x in edges {
                let (in_left, in_right) = (a.0.holds(x, a.1), b.0.holds(x, b.1));
                assert_eq!(has(&left.union(&right), x), in_left || in_right);
                assert_eq!(has(&left.intersection(&right), x), in_left && in_right);
            }
            assert_eq!(left.is_subset(&right), left.intersection(&right) == left);
            assert_eq!(left.intersects(&right), !left.intersection(&right).is_empty());
        }
    }
}

//! Which earlier rules could take some of a rule's events, in a few instructions for each.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::list::{RuleList, Slot};
use crate::rule::{Attr, Field};

/// The least and the greatest value that a rule allows for the attribute of this number.
type Span = (u8, u32, u32);

#[derive(Clone, Copy)]
struct Signature {
    /// Two bits for each opaque field: a rule can cover another only if it has no bit that the other lacks.
    bits: u64,
    /// Of its spans, the one that the fewest rules share.
    span: Span,
}

/// For no attribute, so that it lets every rule through.
const ANY: Span = (u8::MAX, 0, u32::MAX);

/// A summary of each rule that shows, for most pairs, that one cannot shadow the other.
pub struct Prefilter(Vec<Signature>);

impl Prefilter {
    pub fn of(list: &RuleList<'_>) -> Prefilter {
        let mut uses: FxHashMap<Span, usize> = FxHashMap::default();
        list.slots().flat_map(spans).for_each(|span| *uses.entry(span).or_default() += 1);
        let signature = |slot: &Slot| {
            let fields = slot.conditions.opaque.iter().filter(|field| !matches!(field, Field::Perm(_)));
            let hashes = fields.map(|field| FxBuildHasher.hash_one(field));
            Signature {
                bits: hashes.fold(0, |bits, hash| bits | 1 << (hash >> 58) | 1 << (hash >> 52 & 63)),
                span: spans(slot).min_by_key(|span| uses[span]).unwrap_or(ANY),
            }
        };
        Prefilter(list.slots().map(signature).collect())
    }

    pub fn remove(&mut self, index: usize) {
        self.0.remove(index);
    }

    pub fn earlier_than(&self, index: usize, slot: &Slot) -> impl Iterator<Item = usize> + use<'_> {
        let mut allowed = [(0, u32::MAX); 256];
        spans(slot).for_each(|(attr, low, high)| allowed[usize::from(attr)] = (low, high));
        let own_bits = self.0[index].bits;
        let may_take = move |Signature { bits, span: (attr, low, high) }: Signature| {
            let own = allowed[usize::from(attr)];
            bits & !own_bits == 0 && low.max(own.0) <= high.min(own.1)
        };
        self.0[..index]
            .iter()
            .enumerate()
            .filter(move |(_, signature)| may_take(**signature))
            .map(|(earlier, _)| earlier)
    }
}

fn spans(slot: &Slot) -> impl Iterator<Item = Span> {
    let span = |attr: Attr, ranges: &[(u32, u32)]| Some((attr as u8, ranges.first()?.0, ranges.last()?.1));
    slot.conditions.numbers.iter().filter_map(move |(attr, values)| span(*attr, values.ranges()))
}

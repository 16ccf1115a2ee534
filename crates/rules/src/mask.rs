//! The set of syscall numbers that a rule applies to.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// The kernel's mask has 2048 bits, but the top 16 name syscall classes and are cleared at load.
pub const CALL_LIMIT: u32 = 2032;
const WORDS: usize = 32;

/// The bitmap of syscall numbers in a rule.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mask([u64; WORDS]);

impl Mask {
    pub const EMPTY: Mask = Mask([0; WORDS]);
    pub const ALL: Mask = {
        let mut words = [u64::MAX; WORDS];
        words[WORDS - 1] >>= 16;
        Mask(words)
    };

    /// Numbers that no mask can hold are ignored.
    pub fn insert(&mut self, nr: u32) {
        if nr < CALL_LIMIT {
            self.0[nr as usize / 64] |= 1 << (nr % 64);
        }
    }

    pub fn contains(&self, nr: u32) -> bool {
        nr < CALL_LIMIT && self.0[nr as usize / 64] >> (nr % 64) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn intersects(&self, other: &Mask) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + use<> {
        self.0.into_iter().zip((0..).step_by(64)).flat_map(|(word, base): (u64, u32)| {
            let remaining =
                std::iter::successors((word != 0).then_some(word), |w| Some(w & (w - 1)).filter(|w| *w != 0));
            remaining.map(move |w| base + w.trailing_zeros())
        })
    }

    fn zip_with(self, other: Mask, op: impl Fn(u64, u64) -> u64) -> Mask {
        Mask(std::array::from_fn(|i| op(self.0[i], other.0[i])))
    }
}

impl FromIterator<u32> for Mask {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Mask {
        let mut mask = Mask::EMPTY;
        numbers.into_iter().for_each(|nr| mask.insert(nr));
        mask
    }
}

impl BitOr for Mask {
    type Output = Mask;
    fn bitor(self, other: Mask) -> Mask {
        self.zip_with(other, |a, b| a | b)
    }
}

impl BitOrAssign for Mask {
    fn bitor_assign(&mut self, other: Mask) {
        *self = *self | other;
    }
}

impl BitAnd for Mask {
    type Output = Mask;
    fn bitand(self, other: Mask) -> Mask {
        self.zip_with(other, |a, b| a & b)
    }
}

impl Sub for Mask {
    type Output = Mask;
    fn sub(self, other: Mask) -> Mask {
        self.zip_with(other, |a, b| a & !b)
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Mask::ALL { f.write_str("all") } else { f.debug_set().entries(self.iter()).finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_every_number_below_the_class_bits() {
        assert_eq!(Mask::ALL.iter().collect::<Vec<_>>(), (0..CALL_LIMIT).collect::<Vec<_>>());
        let mask: Mask = [0, 63, 64, 2031, 2032, 1 << 30].into_iter().collect();
        assert_eq!(mask.iter().collect::<Vec<_>>(), [0, 63, 64, 2031]);
        assert_eq!((Mask::ALL - mask).len(), 2028);
    }
}

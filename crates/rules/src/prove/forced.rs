//! The variables that a condition forces to one value. They rule out most pairs of rules without a walk of a diagram.

use std::collections::BTreeMap;

use biodivine_lib_bdd::Bdd;

/// A value for every variable, one bit each.
#[derive(Clone, Debug)]
pub struct Sample(Vec<u64>);

impl Sample {
    pub fn of(values: &[bool]) -> Sample {
        let block = |values: &[bool]| values.iter().rev().fold(0, |bits, value| bits << 1 | u64::from(*value));
        Sample(values.chunks(64).map(block).collect())
    }

    pub fn get(&self, variable: usize) -> bool {
        self.0[variable / 64] >> (variable % 64) & 1 == 1
    }

    pub fn flip(&mut self, variable: usize) {
        self.0[variable / 64] ^= 1 << (variable % 64);
    }
}

/// The forced ones among 64 variables.
#[derive(Clone, Copy, Default)]
struct Block {
    index: usize,
    forced: u64,
    values: u64,
}

/// The variables that have one value wherever a condition holds.
pub struct Forced {
    /// Low bits and atoms tell rules apart soonest, so the last block is also kept at hand.
    last: Block,
    blocks: Vec<Block>,
}

impl Forced {
    /// A variable is forced if every path to true tests it, and all of them take the same branch.
    pub fn by(diagram: &Bdd) -> Forced {
        // For each variable, whether some path takes either branch, and the furthest variable that one then jumps to.
        let mut levels: BTreeMap<usize, ([bool; 2], usize)> = BTreeMap::new();
        for node in diagram.pointers().filter(|node| !node.is_terminal()) {
            let (branches, furthest) = levels.entry(diagram.var_of(node).to_index()).or_default();
            for (is_taken, next) in branches.iter_mut().zip([diagram.low_link_of(node), diagram.high_link_of(node)]) {
                if !next.is_zero() {
                    *is_taken = true;
                    *furthest = diagram.var_of(next).to_index().max(*furthest);
                }
            }
        }
        let (mut blocks, mut jumped_to) = (BTreeMap::new(), 0);
        for (variable, ([low, high], furthest)) in levels {
            if low != high && jumped_to <= variable {
                let index = variable / 64;
                let block = blocks.entry(index).or_insert(Block { index, forced: 0, values: 0 });
                block.forced |= 1 << (variable % 64);
                block.values |= u64::from(high) << (variable % 64);
            }
            jumped_to = jumped_to.max(furthest);
        }
        Forced { last: blocks.values().last().copied().unwrap_or_default(), blocks: blocks.into_values().collect() }
    }

    pub fn admits(&self, sample: &Sample) -> bool {
        let admits = |block: &Block| sample.0[block.index] & block.forced == block.values;
        admits(&self.last) && self.blocks.iter().all(admits)
    }

    pub fn contradicts(&self, other: &Forced) -> bool {
        let clash = |a: &Block, b: &Block| a.index == b.index && a.forced & b.forced & (a.values ^ b.values) != 0;
        self.blocks.iter().any(|own| other.blocks.iter().any(|theirs| clash(own, theirs)))
    }
}

#[cfg(test)]
mod tests {
    use biodivine_lib_bdd::{BddVariable, BddVariableSet};

    use super::*;

    #[test]
    fn exactly_the_variables_with_one_possible_value_are_forced() {
        let variables = BddVariableSet::new_anonymous(200);
        let used = [0, 3, 63, 64, 130, 199];
        let mut random = fastrand::Rng::with_seed(1);
        let mut forced_in_all = 0;
        for _ in 0..500 {
            let mut term = || {
                let literal = |_| variables.mk_literal(BddVariable::from_index(used[random.usize(..6)]), random.bool());
                (0..4).map(literal).fold(variables.mk_true(), |all, literal| all.and(&literal))
            };
            let diagram = term().or(&term());
            let Some(clause) = diagram.necessary_clause() else { continue };
            let found = Forced::by(&diagram);
            for variable in 0..200 {
                let block =
                    found.blocks.iter().find(|it| it.index == variable / 64 && it.forced >> (variable % 64) & 1 == 1);
                let value = block.map(|block| block.values >> (variable % 64) & 1 == 1);
                assert_eq!(value, clause.get_value(BddVariable::from_index(variable)), "{diagram}");
                forced_in_all += usize::from(value.is_some());
            }
        }
        assert!(forced_in_all > 500);
    }
}

//! The calls that a rule can match, judged by meaning rather than by its mask.

use std::ops::{BitAnd, BitOr, Sub};

use crate::calls::CallTable;
use crate::mask::Mask;
use crate::rule::{List, Rule};
use crate::values::Conditions;

/// Calls of the native ABI, then of the 32-bit one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach(pub [Mask; 2]);

impl Reach {
    /// An io_uring rule reaches the calls that can run its operations; rules of the other lists reach none.
    pub fn of(rule: &Rule, tables: &[CallTable; 2]) -> Reach {
        if !rule.list.is_prioritised() || Conditions::of(&rule.fields).is_contradictory() {
            return Reach::default();
        }
        Reach(tables.each_ref().map(|table| {
            if !rule.admits_arch(table.abi.audit_arch()) {
                return Mask::EMPTY;
            }
            let calls = if rule.list == List::Uring { table.runs_uring } else { rule.mask };
            let calls = rule.perms().fold(calls, |calls, perm| calls & table.perm_calls(perm));
            if rule.needs_name() { calls - table.nameless } else { calls }
        }))
    }

    pub fn by(tables: &[CallTable; 2], calls: impl Fn(&CallTable) -> Mask) -> Reach {
        Reach(tables.each_ref().map(calls))
    }

    pub fn native(&self) -> Mask {
        self.0[0]
    }

    /// The numbers that a mask must hold for it.
    pub fn numbers(&self) -> Mask {
        self.0[0] | self.0[1]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Mask::is_empty)
    }

    pub(crate) fn intersects(&self, other: &Reach) -> bool {
        self.0[0].intersects(&other.0[0]) || self.0[1].intersects(&other.0[1])
    }
}

impl BitOr for Reach {
    type Output = Reach;
    fn bitor(self, other: Reach) -> Reach {
        Reach([0, 1].map(|abi| self.0[abi] | other.0[abi]))
    }
}

impl BitAnd for Reach {
    type Output = Reach;
    fn bitand(self, other: Reach) -> Reach {
        Reach([0, 1].map(|abi| self.0[abi] & other.0[abi]))
    }
}

impl Sub for Reach {
    type Output = Reach;
    fn sub(self, other: Reach) -> Reach {
        Reach([0, 1].map(|abi| self.0[abi] - other.0[abi]))
    }
}

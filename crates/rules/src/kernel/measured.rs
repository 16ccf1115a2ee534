//! The facts of one kernel, as a guest showed them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::history::Feature;
use crate::abi::Abi;
use crate::mask::Mask;

/// What `audit facts --kernel-image` has measured. It holds for this release alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct MeasuredKernel {
    /// As `uname -r` gives it.
    pub release: String,
    /// The native one, and the 32-bit one if the kernel runs that.
    pub abis: Vec<MeasuredAbi>,
    pub features: BTreeMap<Feature, bool>,
}

/// The calls of one ABI, each by its name or else its number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct MeasuredAbi {
    pub abi: Abi,
    /// The members of `r`, `w`, `x` and `a`, but for those that go by their arguments, as open does.
    pub classes: [BTreeSet<String>; 4],
    /// Calls with a name that fail with ENOSYS.
    pub missing: BTreeSet<String>,
    /// Calls that left no record, so that their classes are unknown.
    pub unseen: BTreeSet<String>,
}

impl MeasuredKernel {
    pub fn of_abi(&self, abi: Abi) -> Option<&MeasuredAbi> {
        self.abis.iter().find(|measured| measured.abi == abi)
    }

    /// What is wrong with it, if it was read from a damaged file.
    pub fn check(&self) -> Result<(), String> {
        for measured in &self.abis {
            let mut names = measured.classes.iter().chain([&measured.missing, &measured.unseen]).flatten();
            if let Some(name) = names.find(|name| number_of(measured.abi, name).is_none()) {
                return Err(format!("its measured kernel has `{name}`, which is no call of {}", measured.abi));
            }
        }
        Ok(())
    }
}

fn number_of(abi: Abi, name: &str) -> Option<u32> {
    abi.call_number(name).or_else(|| name.parse().ok().filter(|nr| Mask::ALL.contains(*nr)))
}

impl MeasuredAbi {
    pub fn new(abi: Abi, classes: [Mask; 4], missing: Mask, unseen: Mask) -> MeasuredAbi {
        let names = |calls: Mask| -> BTreeSet<String> {
            calls.iter().map(|nr| abi.call_name(nr).map_or_else(|| nr.to_string(), str::to_owned)).collect()
        };
        MeasuredAbi { abi, classes: classes.map(names), missing: names(missing), unseen: names(unseen) }
    }

    pub(super) fn mask(&self, names: &BTreeSet<String>) -> Mask {
        names.iter().filter_map(|name| number_of(self.abi, name)).collect()
    }
}

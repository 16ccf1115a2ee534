//! What a target's kernel does where kernels differ: by measurement if there is one, and else by its version.

mod history;
mod measured;

use std::array::from_fn;

use history::{Arrival, CALLS, CLASSES, EXECVEAT_ELSEWHERE, LATER_MEMBERS, PLAUSIBLE_MEMBERS, REFUSES_ABSENT_EXE, RUN};
use systoll_text::listed;

use crate::abi::{Abi, Machine};
use crate::mask::Mask;
use crate::version::Version;

pub use history::{BY_DESCRIPTOR, Feature};
pub use measured::{MeasuredAbi, MeasuredKernel};

const LETTERS: [char; 4] = ['r', 'w', 'x', 'a'];

/// Whether a kernel has something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Has {
    Yes,
    No,
    /// Its series is checked, and some releases of that have it.
    InSomeReleases,
    /// A vendor may have ported it back, or nothing is known of its series.
    Unknown,
}

/// All that is known of which kernel a target runs.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    pub machine: Machine,
    pub version: Option<Version>,
    /// As `uname -r` gives it.
    pub release: Option<&'a str>,
    pub measured: Option<&'a MeasuredKernel>,
}

/// The members of `r`, `w`, `x` and `a` on one ABI, but for the calls that go by their arguments.
pub struct Classes {
    pub sure: [Mask; 4],
    /// Some kernel that is in question has them.
    pub later: [Mask; 4],
    /// None is known to, but one might.
    pub plausible: [Mask; 4],
}

fn series(Version(major, minor, _): Version) -> (u16, u16) {
    (major, minor)
}

impl Kernel<'_> {
    fn is_vendors(&self) -> bool {
        self.release.is_some_and(|release| history::VENDORS_MARKS.iter().any(|mark| release.contains(mark)))
    }

    /// Whether the model is checked on kernels of this number.
    pub fn is_of_checked_series(&self) -> bool {
        let is_within = |version, first, last| version >= first && series(version) <= series(last);
        RUN.iter().any(|run| run.0 == self.machine && self.version.is_some_and(|it| is_within(it, run.1, run.2)))
    }

    pub fn is_checked(&self) -> bool {
        self.measured.is_some() || (self.is_of_checked_series() && !self.is_vendors())
    }

    /// The release that was run, where the user has named only its series.
    pub fn as_run(&self) -> Option<Version> {
        let version = self.version?;
        let is_bare = self.release == Some(&format!("{}.{}", version.0, version.1)) && self.measured.is_none();
        let run = RUN.iter().find(|run| is_bare && run.0 == self.machine && series(run.2) == series(version));
        Some(run.map_or(version, |run| run.2))
    }

    fn has_arrived(&self, arrival: Arrival) -> Has {
        let Some(version) = self.version else { return Has::Unknown };
        let is_backported = arrival.backports.iter().any(|it| series(*it) == series(version) && version >= *it);
        match (version >= arrival.surely || is_backported, self.is_of_checked_series() && !self.is_vendors()) {
            (true, _) => Has::Yes,
            (false, false) => Has::Unknown,
            (false, true) if version >= arrival.earliest => Has::InSomeReleases,
            (false, true) => Has::No,
        }
    }

    pub fn has(&self, feature: Feature) -> Has {
        let is_in_doubt =
            feature == Feature::AbsentExe && self.version.is_some_and(|it| REFUSES_ABSENT_EXE.contains(&it));
        match self.measured.and_then(|measured| measured.features.get(&feature)) {
            Some(true) => Has::Yes,
            Some(false) => Has::No,
            None if is_in_doubt => Has::Unknown,
            None => self.has_arrived(feature.arrival()),
        }
    }

    /// A kernel of unknown version may have every call.
    pub fn has_call(&self, abi: Abi, name: &str) -> bool {
        if let Some(measured) = self.measured.and_then(|measured| measured.of_abi(abi)) {
            return !measured.missing.contains(name);
        }
        let since = CALLS.iter().find(|row| row.1.split(' ').any(|call| call == name)).map(|row| row.0);
        self.version.is_none() || self.version >= since
    }

    /// `judge` says whether a change counts.
    fn classes_by(&self, abi: Abi, judge: impl Fn(Arrival) -> Has) -> Classes {
        let is_x86_or_generic = matches!(abi, Abi::X86_64 | Abi::I386 | Abi::Aarch64);
        let execveat = ('x', "execveat", if is_x86_or_generic { Has::Yes } else { judge(EXECVEAT_ELSEWHERE) });
        let rows = LATER_MEMBERS.map(|(letter, names, arrival)| (letter, names, judge(arrival)));
        let members = |has: Has, letter: usize| {
            let rows = rows.iter().chain([&execveat]).filter(|row| row.0 == LETTERS[letter] && row.2 == has);
            rows.fold(Mask::EMPTY, |mask, row| mask | abi.mask_of(row.1))
        };
        let guessed =
            |letter: usize| abi.mask_of(if self.is_of_checked_series() { "" } else { PLAUSIBLE_MEMBERS[letter] });
        Classes {
            sure: from_fn(|letter| abi.mask_of(CLASSES[letter]) | members(Has::Yes, letter)),
            later: from_fn(|letter| members(Has::InSomeReleases, letter)),
            plausible: from_fn(|letter| members(Has::Unknown, letter) | guessed(letter)),
        }
    }

    /// Of this very kernel.
    pub fn classes(&self, abi: Abi) -> Classes {
        match self.measured.and_then(|measured| measured.of_abi(abi)) {
            Some(measured) => Classes {
                sure: measured.classes.each_ref().map(|names| measured.mask(names)),
                later: [Mask::EMPTY; 4],
                plausible: [measured.mask(&measured.unseen); 4],
            },
            None => self.classes_by(abi, |arrival| self.has_arrived(arrival)),
        }
    }

    /// Of this kernel and of every other that we know, since a host changes its kernel.
    pub fn classes_of_any(&self, abi: Abi) -> Classes {
        let known = self.classes_by(abi, |_| Has::InSomeReleases);
        let Some(own) = self.measured.and_then(|it| it.of_abi(abi)).map(|_| self.classes(abi)) else { return known };
        Classes {
            sure: from_fn(|letter| known.sure[letter] & own.sure[letter]),
            later: from_fn(|it| (known.later[it] | known.sure[it] | own.sure[it]) - (known.sure[it] & own.sure[it])),
            plausible: from_fn(|letter| known.plausible[letter] | own.plausible[letter]),
        }
    }

    /// Where the measurement contradicts what its version says, in words.
    pub fn surprises(&self) -> Vec<String> {
        let (Some(measured), expected) = (self.measured, Kernel { measured: None, ..*self }) else { return Vec::new() };
        let mut found = Vec::new();
        for (feature, has) in &measured.features {
            if expected.has(*feature) == if *has { Has::No } else { Has::Yes } {
                found.push(format!("it {} {}", if *has { "has" } else { "lacks" }, feature.title()));
            }
        }
        for MeasuredAbi { abi, missing, .. } in &measured.abis {
            let (own, known) = (self.classes(*abi), expected.classes(*abi));
            let mut tell = |calls: Mask, what: &str| {
                let names = Vec::from_iter(calls.iter().map(|nr| abi.show_call(nr)));
                found.extend(names.first().map(|_| format!("on {abi}, {what} {}", listed(&names))));
            };
            for (index, letter) in LETTERS.iter().enumerate() {
                let possible = known.sure[index] | known.later[index] | known.plausible[index];
                tell(own.sure[index] - possible, &format!("perm={letter} also takes"));
                let due = known.sure[index] - own.plausible[index];
                tell(due - own.sure[index], &format!("perm={letter} does not take"));
            }
            let names = CALLS.iter().flat_map(|row| row.1.split(' '));
            let early = names.filter(|name| expected.is_checked() && !expected.has_call(*abi, name));
            tell(
                early.filter(|name| !missing.contains(*name)).filter_map(|name| abi.call_number(name)).collect(),
                "it has",
            );
        }
        found
    }
}

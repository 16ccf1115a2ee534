//! The kernel that runs, against the ones that will.

use serde::{Deserialize, Serialize};

use crate::Machine;
use crate::args::{self, Arg, Difference, without_loader_args};
use crate::setup::{Choice, Entry};

/// The kernel that runs, and how the coming boots differ from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Running {
    pub release: Option<String>,
    pub args: Vec<Arg>,
    /// The entry that would boot just this.
    pub index: Option<usize>,
    /// Null if the default is not known.
    pub to_default: Option<Transition>,
    /// Null if the next boot is not known.
    pub to_next: Option<Transition>,
    #[serde(skip)]
    pub boot_id: Option<String>,
    #[serde(skip)]
    image: Option<String>,
}

/// What booting an entry would change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Transition {
    /// Null if the running kernel is not known.
    pub same_kernel: Option<bool>,
    #[serde(flatten)]
    pub args: Difference,
}

impl Transition {
    pub fn is_none(&self) -> bool {
        self.same_kernel != Some(false) && self.args.is_none()
    }

    /// Also where what only the boot will tell accounts for the difference.
    pub fn may_be_none(&self) -> bool {
        let is_open = self.args.added.is_empty() && !self.args.reordered && !self.args.open.is_empty();
        self.same_kernel != Some(false) && (self.args.is_none() || is_open)
    }
}

impl Running {
    pub fn read(machine: &Machine) -> Option<Running> {
        let Machine { tree, setup } = machine;
        let text = |path: &str| tree.try_read(path).map(|text| text.trim().to_owned());
        let all = args::split(&text("/proc/cmdline").filter(|_| !setup.is_detached)?);
        let from_version = || text("/proc/version")?.split_whitespace().nth(2).map(str::to_owned);
        let mut running = Running {
            release: text("/proc/sys/kernel/osrelease").or_else(from_version),
            image: all.iter().find(|arg| arg.key() == "BOOT_IMAGE").and_then(Arg::value).map(str::to_owned),
            boot_id: text("/proc/sys/kernel/random/boot_id"),
            args: without_loader_args(all),
            index: None,
            to_default: None,
            to_next: None,
        };
        let transition = |choice: &Choice| choice.index.map(|index| running.transition_to(&setup.entries[index]));
        (running.to_default, running.to_next) = (transition(&setup.default), transition(&setup.next));
        let default_first = setup.default_entry().into_iter().chain(&setup.entries);
        running.index =
            default_first.into_iter().find(|entry| running.transition_to(entry).may_be_none()).map(|entry| entry.index);
        Some(running)
    }

    pub fn transition_to(&self, entry: &Entry) -> Transition {
        let name = |path: &str| path.rsplit(['/', ')']).next().map(str::to_owned);
        let by_image = self.image.as_ref().zip(entry.kernel.as_ref()).map(|(ours, theirs)| name(ours) == name(theirs));
        let by_release = self.release.as_ref().map(|release| entry.boots_release(release));
        // A name such as vmlinuz-linux tells no release.
        let tells_release = entry.kernel.as_ref().is_none_or(|path| path.contains('.')) || entry.version.is_some();
        let same_kernel = by_image.or(by_release.filter(|_| tells_release));
        Transition { same_kernel, args: Difference::between(&self.args, &without_loader_args(entry.args.clone())) }
    }
}

//! The machine that a rule set is meant for, and what is known of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use systoll_text::worded;

use crate::abi::Machine;
use crate::kernel::{Feature, Has, Kernel, MeasuredKernel};
use crate::version::{Release, Version};

/// What lies in these is made anew at each boot, cleaned out, or mounted on demand.
const TRANSIENT_FOLDERS: &str = "/run /var/run /var/lock /tmp /var/tmp /dev /proc /sys /mnt /media";
/// auditd cannot start before these are mounted.
pub const EARLIEST_MOUNTS: [&str; 2] = ["/etc", "/usr"];

worded!(
    /// How a tuned set gets into the kernel. auditctl loads a plain file unchecked, so that may rely on no path and no
    /// account. A bundle is checked at each load and falls back to its source, so it may rely on what lasts.
    Form { File = "file", Bundle = "bundle" }
);

worded!(
    /// What a path of the target is.
    PathFact {
        Directory = "directory",
        /// A symbolic link that leads to a directory.
        DirectoryLink = "directory-link",
        /// Anything else that exists.
        File = "file",
        Absent = "absent",
        Unknown = "unknown",
    }
);

impl PathFact {
    pub fn is_directory(self) -> bool {
        matches!(self, PathFact::Directory | PathFact::DirectoryLink)
    }
}

/// The target's paths and accounts. Whatever is not listed is unknown: a user may come from a directory service.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub paths: BTreeMap<String, PathFact>,
    pub users: BTreeMap<String, u32>,
    pub groups: BTreeMap<String, u32>,
    /// Of the paths, those that are symbolic links, and where each leads.
    pub links: BTreeMap<String, String>,
    /// Of the paths, those that are spelled through a link or with `..`, and where each really is.
    pub real: BTreeMap<String, String>,
    /// The mount points that may still be empty when the rules load at boot, if the target's mounts are known.
    pub late_mounts: Option<BTreeSet<String>>,
    /// Whether SELinux is known to run without a policy.
    pub lacks_selinux_policy: bool,
}

impl Facts {
    /// A final symbolic link is followed only if a slash comes after it, as in the kernel.
    pub fn real_path<'a>(&'a self, path: &'a str) -> &'a str {
        let bare = without_trailing_slashes(path);
        self.links.get(bare).filter(|_| bare != path).or(self.real.get(bare)).map_or(bare, String::as_str)
    }

    pub fn path(&self, path: &str) -> PathFact {
        match without_trailing_slashes(path) {
            "/" => PathFact::Directory,
            path => self.paths.get(path).copied().unwrap_or(PathFact::Unknown),
        }
    }

    /// Whether what is at a path today will also be there when the rules load at boot.
    pub fn lasts(&self, path: &str) -> bool {
        let path = without_trailing_slashes(path);
        let mut places =
            [Some(path), self.real.get(path).map(String::as_str), self.links.get(path).map(String::as_str)]
                .into_iter()
                .flatten();
        places.all(|place| {
            let is_transient = TRANSIENT_FOLDERS.split(' ').any(|folder| place != folder && is_within(place, folder));
            let is_mounted_in_time = match &self.late_mounts {
                Some(mounts) => !mounts.iter().any(|mount| is_within(place, mount)),
                None => EARLIEST_MOUNTS.iter().any(|mount| is_within(place, mount)),
            };
            !is_transient && is_mounted_in_time
        })
    }
}

/// The machine that a set is loaded on: its architecture, its releases and its files.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub machine: Machine,
    pub kernel: Option<Version>,
    /// The kernel's whole name, as `uname -r` gives it.
    pub release: Option<String>,
    /// It counts only while the target has that very release.
    pub measured: Option<Arc<MeasuredKernel>>,
    pub auditctl: Option<Version>,
    /// Whether its awk is known to be GNU's, which changes how augenrules reads stray spaces.
    pub has_gawk: bool,
    pub facts: Facts,
    /// Set if this stands for the machine at any later load, when all may have changed that this form cannot rely on.
    pub later: Option<Form>,
}

impl Target {
    pub fn known_kernel(&self) -> Kernel<'_> {
        let release = self.release.as_deref().filter(|release| release.parse().ok() == self.kernel);
        let is_of_this =
            |it: &&MeasuredKernel| Some(&*it.release) == release && it.of_abi(self.machine.native()).is_some();
        Kernel {
            machine: self.machine,
            version: self.kernel,
            release,
            measured: self.measured.as_deref().filter(is_of_this),
        }
    }

    /// A later load may meet another release than the one that was measured, and will know only its version.
    pub(crate) fn surely_has(&self, feature: Feature) -> bool {
        let kernel = self.known_kernel();
        let by_version = Kernel { measured: kernel.measured.filter(|_| self.later.is_none()), ..kernel };
        [kernel, by_version].iter().all(|kernel| kernel.has(feature) == Has::Yes)
    }

    pub fn kernel_is_checked(&self) -> bool {
        self.known_kernel().is_checked()
    }

    pub fn with_release(self, release: Option<Release>) -> Target {
        let (kernel, release) = release.map(|release| (release.version, release.name)).unzip();
        Target { kernel, release, ..self }
    }

    pub fn with_measured(self, measured: MeasuredKernel) -> Target {
        let release = measured.release.parse().ok();
        Target { measured: Some(Arc::new(measured)), ..self.with_release(release) }
    }

    pub(crate) fn at_later_load(&self, form: Form) -> Target {
        Target { later: Some(form), ..self.clone() }
    }

    /// Whether a path will be at the load what the facts say that it is today.
    pub(crate) fn is_settled(&self, path: &str) -> bool {
        without_trailing_slashes(path) == "/"
            || self.later.is_none_or(|form| form == Form::Bundle && self.facts.lasts(path))
    }

    /// The releases of auditctl that a proof must cover, likeliest first: the target's and, for a later load, its
    /// upgrades. Where it is unknown, one for each way of reading a file.
    pub fn auditctl_releases(&self) -> Vec<Version> {
        let spread = [
            Version(4, 2, 2),
            Version(4, 1, 2),
            Version(4, 0, 5),
            Version(4, 0, 2),
            Version(3, 1, 5),
            Version(3, 0, 9),
            Version(2, 8, 5),
        ];
        let Some(known) = self.auditctl else { return spread.to_vec() };
        let upgrades = spread.into_iter().filter(|release| self.later.is_some() && *release > known);
        [known].into_iter().chain(upgrades).collect()
    }
}

/// The machine that a result is for. A version that is not known is null.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Platform {
    pub arch: String,
    pub kernel: Option<String>,
    /// As `uname -r` gives it, where that says more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_release: Option<String>,
    /// Whether the model has been checked against this kernel, or its facts have been measured.
    pub kernel_checked: bool,
    pub auditctl: Option<String>,
}

impl From<&Target> for Platform {
    fn from(target: &Target) -> Platform {
        let [kernel, auditctl] = [target.kernel, target.auditctl].map(|version| version.map(|it| it.to_string()));
        let kernel_release = target.known_kernel().release.map(str::to_owned).filter(|it| Some(it) != kernel.as_ref());
        Platform {
            arch: target.machine.to_string(),
            kernel,
            kernel_release,
            kernel_checked: target.kernel_is_checked(),
            auditctl,
        }
    }
}

impl Platform {
    /// Of the kernel and of auditctl, each to follow its name.
    pub fn versions(&self) -> [&str; 2] {
        [&self.kernel, &self.auditctl].map(|version| version.as_deref().unwrap_or("of unknown version"))
    }
}

impl std::fmt::Display for Platform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [kernel, auditctl] = self.versions();
        write!(f, "{}, Linux {kernel}, auditctl {auditctl}", self.arch)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Platform::from(self).fmt(f)
    }
}

pub fn without_trailing_slashes(path: &str) -> &str {
    match path.trim_end_matches('/') {
        "" if !path.is_empty() => "/",
        trimmed => trimmed,
    }
}

pub fn parent_of(path: &str) -> &str {
    let path = without_trailing_slashes(path);
    path.rfind('/').map_or("/", |slash| without_trailing_slashes(&path[..=slash]))
}

/// Whether `path` is `dir` or lies below it, going by the text alone.
pub fn is_within(path: &str, dir: &str) -> bool {
    let dir = dir.trim_end_matches('/');
    path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_split_as_the_kernel_splits_them() {
        assert_eq!(["/a/b", "/a/b//", "/a//b", "/a", "/"].map(parent_of), ["/a", "/a", "/a", "/", "/"]);
        assert!(is_within("/a/b", "/a/") && is_within("/a", "/a") && is_within("/a", "/"));
        assert!(!is_within("/ab", "/a"));
    }
}

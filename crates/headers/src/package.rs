//! The package that has a kernel's headers.

use serde::{Deserialize, Serialize};

/// The package that has a kernel's headers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Package {
    pub name: String,
    /// The command that installs it.
    pub install: String,
}

/// Distributions that name their kernels' packages alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Debian,
    RedHat,
    Suse,
}

const RPM_ARCHES: [&str; 7] = ["x86_64", "aarch64", "ppc64le", "ppc64", "s390x", "i686", "riscv64"];
const SUSE_FLAVOURS: [&str; 8] = ["default", "azure", "rt", "64kb", "preempt", "kvmsmall", "longterm", "xen"];

impl Family {
    /// `ids` are the words of `ID` and `ID_LIKE`. The kernel's name decides where it can, or where they are missing.
    pub fn of(release: &str, ids: &[&str]) -> Option<Family> {
        let is_tag =
            |part: &str| ["el", "fc", "amzn"].iter().any(|tag| part.strip_prefix(tag).is_some_and(starts_with_digit));
        let by_id = ids.iter().find_map(|id| match *id {
            "debian" | "ubuntu" => Some(Family::Debian),
            "rhel" | "fedora" | "centos" | "ol" => Some(Family::RedHat),
            id => (id.contains("suse") || id.starts_with("sles")).then_some(Family::Suse),
        });
        let by_flavour = || match release.rsplit('-').next()? {
            "amd64" | "arm64" | "generic" | "lowlatency" | "aws" | "gcp" => Some(Family::Debian),
            "default" | "64kb" | "kvmsmall" => Some(Family::Suse),
            _ => None,
        };
        release
            .split('.')
            .any(is_tag)
            .then_some(Family::RedHat)
            .or(by_id)
            .or_else(|| by_flavour().filter(|_| ids.is_empty()))
    }
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

/// The package's version, and the variant of the kernel, which each generation marks in its own way.
fn red_hat_parts(release: &str) -> (&str, Vec<String>) {
    let after_arch = release.rsplit_once('.').filter(|(rest, _)| RPM_ARCHES.iter().any(|arch| rest.ends_with(arch)));
    let after_tag = ["debug", "xen", "PAE"].iter().find_map(|variant| Some((release.strip_suffix(variant)?, *variant)));
    let (version, variant) = release.split_once('+').or(after_arch).or(after_tag).unwrap_or((release, ""));
    let is_real_time = version.split('.').any(|part| part.strip_prefix("rt").is_some_and(starts_with_digit));
    let families = [(version.contains("uek"), "uek"), (is_real_time, "rt")];
    let families = families.into_iter().filter(|family| family.0).map(|family| family.1);
    let variants = variant.split(['-', '+', '_']).filter(|variant| !variant.is_empty());
    let mut parts: Vec<String> = families.chain(variants).map(str::to_owned).collect();
    parts.dedup();
    (version, parts)
}

impl Package {
    pub fn for_kernel(release: &str, family: Family) -> Option<Package> {
        let (name, command) = match family {
            Family::Debian if release.ends_with("-pve") => return None,
            Family::Debian => (format!("linux-headers-{release}"), "apt-get install"),
            // ELRepo's kernel-ml and kernel-lt cannot be told apart by their releases.
            Family::RedHat if release.contains(".elrepo") => return None,
            Family::RedHat => {
                let (version, parts) = red_hat_parts(release);
                let parts: String = parts.iter().map(|part| format!("-{part}")).collect();
                let is_old = [".el5", ".el6", ".el7", ".amzn1", ".amzn2."].iter().any(|tag| release.contains(tag));
                (format!("kernel{parts}-devel-{version}"), if is_old { "yum install" } else { "dnf install" })
            }
            Family::Suse => {
                // The package's own release has a count of rebuilds more, but it provides this one.
                let (version, flavour) = release.rsplit_once('-').filter(|pair| SUSE_FLAVOURS.contains(&pair.1))?;
                (format!("kernel-{flavour}-devel={version}"), "zypper install --oldpackage --capability")
            }
        };
        Some(Package { install: format!("{command} {name}"), name })
    }
}

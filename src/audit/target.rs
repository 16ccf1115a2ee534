//! The flags that name the target.

use std::path::PathBuf;

use systoll_host::Host;
use systoll_rules::abi::Machine;
use systoll_rules::target::Target;
use systoll_rules::version::{Release, Version};

/// Which machine the rules are for.
#[derive(clap::Args)]
#[command(next_help_heading = "The target (this machine unless told)")]
pub struct TargetFlags {
    /// Take the target's files, users, /proc and /boot from this folder.
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    pub root: PathBuf,
    /// Take all that is known of the target from this file of `audit facts`.
    #[arg(long, value_name = "FILE", conflicts_with = "root")]
    pub facts: Option<PathBuf>,
    /// x86_64, aarch64, ppc64le or s390x.
    #[arg(long, value_name = "ARCH")]
    arch: Option<Machine>,
    /// The kernel's version, or its whole release.
    #[arg(long, value_name = "X.Y")]
    kernel: Option<Release>,
    /// auditctl's version, such as 3.0.9 or 4.0.
    #[arg(long, value_name = "X.Y")]
    auditctl: Option<Version>,
}

impl TargetFlags {
    /// The versions that the user has named, or saved.
    pub fn wanted(&self, target: &Target) -> [Option<Version>; 2] {
        let is_saved = self.facts.is_some();
        [
            target.kernel.filter(|_| is_saved || self.kernel.is_some()),
            target.auditctl.filter(|_| is_saved || self.auditctl.is_some()),
        ]
    }

    pub fn host(&self) -> anyhow::Result<Host> {
        let host = self.facts.as_deref().map_or_else(|| Ok(Host::at(&self.root)), Host::of_facts)?;
        Ok(Host { arch: self.arch, kernel: self.kernel.clone(), auditctl: self.auditctl, ..host })
    }
}

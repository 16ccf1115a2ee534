//! What tuning needs to know of a host, saved for use elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_rules::kernel::MeasuredKernel;
use systoll_rules::lint::Service;
use systoll_rules::source::File;
use systoll_rules::target::{Facts, PathFact, Target};
use systoll_rules::version::Version;
use systoll_store::Stored;

/// The result of `audit facts`: what tuning needs to know of a host.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct HostFacts {
    pub host: Option<String>,
    pub arch: String,
    pub abis: Vec<String>,
    pub kernel: Option<String>,
    /// As `uname -r` gives it, where that says more than the version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_release: Option<String>,
    /// With `--kernel-image`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_kernel: Option<MeasuredKernel>,
    /// Where that measurement contradicts the kernel's version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_surprises: Vec<String>,
    pub auditctl: Option<String>,
    pub has_gawk: bool,
    pub paths: BTreeMap<String, PathFact>,
    pub links: BTreeMap<String, String>,
    pub real_paths: BTreeMap<String, String>,
    /// Null where the mounts are not known.
    pub late_mounts: Option<BTreeSet<String>>,
    pub users: BTreeMap<String, u32>,
    pub groups: BTreeMap<String, u32>,
    /// Whether SELinux runs without a policy, so that the kernel refuses every label.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_selinux_policy: bool,
    pub service: Service,
    /// Of the paths, those that are scripts, each by where it really is and with its line after `#!`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scripts: BTreeMap<String, String>,
    /// Those of the kernel's arguments that are about audit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub audit_arguments: Vec<String>,
    /// What the host loads at boot.
    pub rules: Option<RuleFiles>,
    /// As `audit show` prints them.
    pub loaded_rules: Option<String>,
}

/// A `rules.d` folder, or one file of rules.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RuleFiles {
    pub folder: Option<String>,
    pub files: Vec<SavedFile>,
}

/// A file with every byte of it.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SavedFile {
    name: String,
    contents: Contents,
}

/// A comment may be in any encoding, and a hash needs every byte.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(untagged)]
enum Contents {
    Text(String),
    Bytes(Vec<u8>),
}

impl SavedFile {
    pub fn new(name: String, bytes: Vec<u8>) -> SavedFile {
        let contents =
            String::from_utf8(bytes).map_or_else(|error| Contents::Bytes(error.into_bytes()), Contents::Text);
        SavedFile { name, contents }
    }

    pub fn to_file(&self) -> File {
        let bytes = match &self.contents {
            Contents::Text(text) => text.clone().into(),
            Contents::Bytes(bytes) => bytes.clone(),
        };
        File { name: self.name.clone(), bytes }
    }
}

impl HostFacts {
    pub fn of(target: &Target, service: Service) -> HostFacts {
        let Facts { paths, users, groups, links, real, late_mounts, lacks_selinux_policy } = target.facts.clone();
        let (known, kernel) = (target.known_kernel(), target.kernel.map(|version| version.to_string()));
        HostFacts {
            host: None,
            arch: target.machine.to_string(),
            abis: target.machine.abis().map(|abi| abi.to_string()).into(),
            kernel_release: known
                .release
                .map(str::to_owned)
                .filter(|it| Some(it) != kernel.as_ref() || known.measured.is_some()),
            measured_kernel: known.measured.cloned(),
            kernel_surprises: known.surprises(),
            kernel,
            auditctl: target.auditctl.map(|version| version.to_string()),
            has_gawk: target.has_gawk,
            paths,
            links,
            real_paths: real,
            late_mounts,
            users,
            groups,
            lacks_selinux_policy,
            service,
            scripts: BTreeMap::new(),
            audit_arguments: Vec::new(),
            rules: None,
            loaded_rules: None,
        }
    }

    /// The same host, with this target's architecture and kernel.
    pub fn with_kernel_of(self, target: &Target) -> HostFacts {
        let HostFacts { arch, abis, kernel, kernel_release, measured_kernel, kernel_surprises, .. } =
            HostFacts::of(target, Service::default());
        HostFacts { arch, abis, kernel, kernel_release, measured_kernel, kernel_surprises, ..self }
    }

    /// With the symbolic links resolved that the facts know of.
    pub fn real_path(&self, path: &str, follow_last: bool) -> String {
        let real = Path::new(path).ancestors().find_map(|above| {
            let (name, rest) = (above.to_str()?, Path::new(path).strip_prefix(above).ok()?);
            let link = self.links.get(name).filter(|_| follow_last || above != Path::new(path));
            Some(Path::new(link.or(self.real_paths.get(name))?).join(rest).to_string_lossy().into_owned())
        });
        real.unwrap_or_else(|| path.to_owned())
    }

    pub fn target(&self) -> anyhow::Result<Target> {
        let version = |text: &Option<String>| text.as_deref().map(str::parse::<Version>).transpose();
        let HostFacts { paths, users, groups, links, real_paths: real, late_mounts, lacks_selinux_policy, .. } =
            self.clone();
        Ok(Target {
            machine: self.arch.parse()?,
            kernel: version(&self.kernel)?,
            release: self.kernel_release.clone(),
            measured: self.measured_kernel.clone().map(Arc::new),
            auditctl: version(&self.auditctl)?,
            has_gawk: self.has_gawk,
            facts: Facts { paths, users, groups, links, real, late_mounts, lacks_selinux_policy },
            later: None,
        })
    }
}

impl Stored for HostFacts {
    const FORMAT: &str = "systoll-facts";

    fn check(&self) -> anyhow::Result<()> {
        if let Some(RuleFiles { folder: None, files }) = &self.rules {
            files.first().context("its rules are neither a folder nor a file")?;
        }
        self.measured_kernel.iter().try_for_each(MeasuredKernel::check).map_err(anyhow::Error::msg)?;
        self.target().map(drop)
    }
}

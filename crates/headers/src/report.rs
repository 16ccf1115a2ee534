//! What `headers` finds.

use serde::{Deserialize, Serialize};
use systoll_store::Printed;
use systoll_text::worded;

use crate::package::Package;

/// Whether a module can be built for a kernel, and what is missing, by `headers`.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Headers {
    pub release: String,
    pub can_build: bool,
    /// The build tree, past any symbolic link.
    pub tree: Option<String>,
    /// Where Debian and SUSE keep what all flavours share.
    pub source_tree: Option<String>,
    /// The tree's `UTS_RELEASE`.
    pub tree_release: Option<String>,
    pub version_h: Option<String>,
    pub findings: Vec<Finding>,
    /// Each comes in a package of its name.
    #[serde(default)]
    pub missing_tools: Vec<String>,
    /// Null if it is not known.
    pub package: Option<Package>,
    /// The links that `--fix` would make.
    pub fixes: Vec<Link>,
    /// The links that it has made.
    pub fixed: Vec<Link>,
    #[serde(skip)]
    pub mode: Mode,
}

impl Printed for Headers {
    const KIND: &str = "headers";
}

/// What is done about the links that are missing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Check,
    DryRun,
    Fix,
}

worded!(
    /// What a finding about headers is.
    HeadersCode {
        NoTree = "no-tree",
        OtherTrees = "other-trees",
        NoBuildLink = "no-build-link",
        DanglingLink = "dangling-link",
        WrongRelease = "wrong-release",
        NotPrepared = "not-prepared",
        NoVersionH = "no-version-h",
        WrongVersionH = "wrong-version-h",
        NoSourceTree = "no-source-tree",
        Incomplete = "incomplete",
        NoSymbols = "no-symbols",
        NoTool = "no-tool",
        OldInstallers = "old-installers",
    }
);

/// Something that is wrong with a build tree, or worth knowing of it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Finding {
    pub code: HeadersCode,
    /// It stops a build.
    pub is_fatal: bool,
    pub message: String,
}

impl Finding {
    /// Whether installing the package mends it.
    pub fn needs_package(&self) -> bool {
        self.is_fatal && !matches!(self.code, HeadersCode::NoBuildLink | HeadersCode::NoTool)
    }
}

/// A symbolic link.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Link {
    pub path: String,
    pub target: String,
}

impl Headers {
    /// The command that installs the headers' package, and the tools with it.
    pub fn install(&self) -> Option<String> {
        Some(self.missing_tools.iter().fold(self.package.as_ref()?.install.clone(), |words, tool| words + " " + tool))
    }
}

//! What `audit tune` is asked to do.

use std::path::{Path, PathBuf};

use systoll_host::Host;
use systoll_rules::calibration::Calibration;
use systoll_rules::guard::Policy;
use systoll_rules::passes::Pass;

use crate::{keep, live};

/// The arguments of `audit tune`.
pub struct Request<'a> {
    pub host: &'a Host,
    pub rules: &'a [PathBuf],
    /// With `-`, the rules become part of the result.
    pub output: Option<&'a Path>,
    pub map: Option<&'a Path>,
    pub bundle: Option<&'a Path>,
    pub keep_going: bool,
    pub only_this_kernel: bool,
    pub allows_dearer: bool,
    /// A result of `bill`.
    pub workload: Option<&'a Path>,
    pub skip: &'a [Pass],
    pub keep: keep::Request<'a>,
    pub policy: Policy,
    pub calibration: &'a Calibration,
    pub live: Option<live::Request<'a>>,
}

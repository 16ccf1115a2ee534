//! Whether a module can be built for a kernel.
//!
//! This crate is internal to systoll and has no stable interface.

mod files;
mod inspect;
mod package;

use std::{fs, io};

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use systoll_linux::files::Root;

use files::Files;
pub use package::Package;

const MODULE_FOLDERS: [&str; 2] = ["/lib/modules", "/usr/lib/modules"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Headers {
    pub release: String,
    pub can_build: bool,
    /// Past any symbolic link.
    pub tree: Option<String>,
    /// Where Debian and SUSE keep what all flavours share.
    pub source_tree: Option<String>,
    pub tree_release: Option<String>,
    pub version_h: Option<String>,
    pub findings: Vec<Finding>,
    pub package: Option<Package>,
    /// The links that `--fix` makes.
    pub fixes: Vec<Link>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    /// It stops a build.
    pub is_fatal: bool,
    pub message: String,
    /// Installing the package mends it.
    #[serde(skip)]
    pub needs_package: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Link {
    pub path: String,
    pub target: String,
}

/// The running kernel's, or in an image, the only one installed.
fn release_of(files: &Files) -> anyhow::Result<String> {
    let third_word = |path| files.text(path)?.split_whitespace().nth(2).map(str::to_owned);
    let running = files.text("/proc/sys/kernel/osrelease").map(|release| release.trim().to_owned());
    if let Some(release) = running.or_else(|| third_word("/proc/version")).or_else(|| third_word("/uname")) {
        return Ok(release);
    }
    let installed: std::collections::BTreeSet<String> =
        MODULE_FOLDERS.iter().flat_map(|folder| files.list(folder)).collect();
    match Vec::from_iter(installed).as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!("{} runs no kernel and has none in /lib/modules; name one with --kernel", files.root.0.display()),
        several => bail!("{} runs no kernel; name one with --kernel: {}", files.root.0.display(), several.join(", ")),
    }
}

fn package_for(files: &Files, release: &str) -> Option<Package> {
    let text =
        ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(|path| files.text(path)).unwrap_or_default();
    let values = text.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let mut ids: Vec<&str> = values.flat_map(|value| value.trim().trim_matches(['"', '\'']).split(' ')).collect();
    let markers = [("/etc/debian_version", "debian"), ("/etc/redhat-release", "rhel"), ("/etc/SuSE-release", "suse")];
    ids.extend(markers.into_iter().filter(|(path, _)| files.exists(path)).map(|marker| marker.1));
    Package::for_kernel(release, package::Family::of(release, &ids)?)
}

pub fn check(root: &Root, release: Option<&str>) -> anyhow::Result<Headers> {
    let files = Files::of(root);
    let release = release.map_or_else(|| release_of(&files), |release| Ok(release.to_owned()));
    let release = files.check_limits().and(release)?;
    // It goes into paths, and into a command that the user will paste.
    let is_sound = release.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-+~".contains(letter));
    ensure!(
        is_sound && release.starts_with(|first: char| first.is_ascii_digit()),
        "`{release}` is no kernel release; give it as `uname -r` does"
    );
    let headers = inspect::inspect(&files, &release)?;
    let package = package_for(&files, &release);
    files.check_limits().map(|()| Headers { package, ..headers })
}

impl Link {
    /// It takes the place of a link that leads nowhere, and of nothing else.
    pub fn make(&self, root: &Root) -> anyhow::Result<()> {
        let make = || {
            let (folder, name) = self.path.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
            let (above, last) = folder.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
            if root.look_up(folder, true).is_err() {
                fs::create_dir(root.look_up(above, true)?.0.join(last))?;
            }
            let link = root.look_up(folder, true)?.0.join(name);
            if link.is_symlink() && root.look_up(&self.path, true).is_err() {
                fs::remove_file(&link)?;
            }
            std::os::unix::fs::symlink(&self.target, link)
        };
        make().with_context(|| format!("cannot make the link {}", self.path))
    }
}

//! What a target's files say of its kernel, its auditctl and its accounts. What cannot be read is unknown, and only
//! what is past a limit is an error.

use std::collections::BTreeMap;
use std::io;

use systoll_formats::proc::accounts;
use systoll_linux::bounded::{self, unless_unreadable};
use systoll_linux::files::Root;
use systoll_rules::version::Version;

pub fn text(root: &Root, path: &str) -> io::Result<Option<String>> {
    Ok(unless_unreadable(path, root.read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn names(root: &Root, folder: &str) -> io::Result<Vec<String>> {
    Ok(unless_unreadable(folder, bounded::names_in(root, folder))?.unwrap_or_default())
}

pub fn account_ids(root: &Root, path: &str) -> io::Result<BTreeMap<String, u32>> {
    Ok(accounts(&text(root, path)?.unwrap_or_default()).collect())
}

pub fn newest_kernel(root: &Root) -> io::Result<Option<Version>> {
    Ok(names(root, "/boot")?.iter().filter_map(|name| name.strip_prefix("vmlinuz-")?.parse().ok()).max())
}

pub fn auditctl(root: &Root) -> io::Result<Option<Version>> {
    for path in ["/usr/sbin/auditctl", "/sbin/auditctl"] {
        if let Some(version) = unless_unreadable(path, root.read(path))?.and_then(|bytes| Version::in_auditctl(&bytes))
        {
            return Ok(Some(version));
        }
    }
    Ok(text(root, "/var/lib/dpkg/status")?.and_then(|status| version_in_dpkg_status(&status)))
}

/// libaudit does the parsing, and always comes in the same version as auditctl.
fn version_in_dpkg_status(status: &str) -> Option<Version> {
    let package = status
        .split("\n\n")
        .find(|package| package.starts_with("Package: libaudit1\n") && package.contains(" ok installed\n"))?;
    let version = package.lines().find_map(|line| line.strip_prefix("Version: "))?;
    version.split_once(':').map_or(version, |(_, after_epoch)| after_epoch).parse().ok()
}

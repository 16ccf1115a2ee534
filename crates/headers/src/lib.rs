//! Whether a module can be built for a kernel.
//!
//! This crate is internal to systoll and has no stable interface.

mod files;
mod inspect;
mod package;
mod report;

use std::{fs, io};

use anyhow::{Context, bail, ensure};
use files::Files;
use inspect::MODULE_FOLDERS;
use systoll_linux::files::Root;

pub use package::Package;
pub use report::{Finding, Headers, HeadersCode, Link, Mode};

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

fn examine(root: &Root, release: Option<&str>) -> anyhow::Result<Headers> {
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

/// It takes the place of a link that leads nowhere, and of nothing else.
fn make_link(link: &Link, root: &Root) -> anyhow::Result<()> {
    let make = || {
        let (folder, name) = link.path.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
        let (above, last) = folder.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
        if root.look_up(folder, true).is_err() {
            fs::create_dir(root.look_up(above, true)?.0.join(last))?;
        }
        let path = root.look_up(folder, true)?.0.join(name);
        if path.is_symlink() && root.look_up(&link.path, true).is_err() {
            fs::remove_file(&path)?;
        }
        std::os::unix::fs::symlink(&link.target, path)
    };
    make().with_context(|| format!("cannot make the link {}", link.path))
}

/// After a fix, the result is of the tree as it then is.
pub fn check(root: &Root, release: Option<&str>, mode: Mode) -> anyhow::Result<Headers> {
    let found = examine(root, release)?;
    if mode != Mode::Fix || found.fixes.is_empty() {
        return Ok(Headers { mode, ..found });
    }
    found.fixes.iter().try_for_each(|link| make_link(link, root))?;
    Ok(Headers { mode, fixed: found.fixes, ..examine(root, Some(&found.release))? })
}

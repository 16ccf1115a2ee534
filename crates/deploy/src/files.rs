//! Removing files and giving them their SELinux labels.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

/// Whether it was there.
pub fn remove(path: &Path) -> anyhow::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).with_context(|| format!("cannot remove {}", path.display())),
    }
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let ended = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(ended.status.success(), "{name} failed: {}", String::from_utf8_lossy(&ended.stderr).trim());
    Ok(())
}

/// A new file takes its folder's label, which is not always the one that the policy has for it.
pub fn restore_labels(paths: &[&Path]) -> anyhow::Result<()> {
    if !Path::new("/sys/fs/selinux/enforce").exists() {
        return Ok(());
    }
    let Some(program) = ["/usr/sbin/restorecon", "/sbin/restorecon"].into_iter().find(|path| Path::new(path).exists())
    else {
        // Without a policy there is nothing to label by.
        let has_policy = fs::read_dir("/sys/fs/selinux/class").is_ok_and(|mut classes| classes.next().is_some());
        ensure!(!has_policy, "SELinux is on, and new files cannot be labelled: install restorecon (policycoreutils)");
        return Ok(());
    };
    run(Command::new(program).arg("-F").args(paths))
}

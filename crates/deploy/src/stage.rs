//! The files of a bundle that waits for the next boot.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};
use systoll_host::unit::{LoadStep, drop_in_paths};
use systoll_linux::files::{Root, replace};
use systoll_linux::resolve::make_folders;

use crate::bundle::{Bundle, Packed};
use crate::drop_in::{deletes_every_rule, program_in};
use crate::files::{remove, restore_labels, run};
use crate::this_boot::{HAS_LOADED, forget_fall_back};
use crate::unload;

pub const STAGED: &str = "/etc/audit/systoll-staged.json";
const STAGED_MODE: u32 = 0o640;
const DROP_IN_MODE: u32 = 0o644;
/// All that staging may write.
fn paths() -> impl Iterator<Item = String> {
    drop_in_paths().into_iter().chain([STAGED.to_owned()])
}

fn is_live(root: &Root) -> bool {
    root.0 == Path::new("/")
}

/// Where a file is or would be. Links in its folders stay inside the root.
fn location(root: &Root, path: &str) -> io::Result<PathBuf> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    match root.look_up(folder, true) {
        Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_empty() => {
            Ok(location(root, folder)?.join(name))
        }
        found => Ok(found?.0.join(name)),
    }
}

/// Else systemd would go on with the unit as it was, when auditd is restarted.
fn reload_units(root: &Root) -> anyhow::Result<()> {
    match is_live(root) && Path::new("/run/systemd/system").exists() {
        true => run(Command::new("systemctl").arg("daemon-reload")),
        false => Ok(()),
    }
}

/// Whether it changed the file.
fn put(root: &Root, path: &str, bytes: &[u8], mode: u32) -> anyhow::Result<bool> {
    let write = || {
        let file = location(root, path)?;
        if root.read(path).is_ok_and(|old| old == bytes) {
            return Ok(false);
        }
        if file.is_symlink() {
            bail!("it is a symbolic link");
        }
        let folder = file.parent().unwrap_or(&root.0);
        let is_new = !folder.exists();
        make_folders(folder, 0o755)?;
        replace(&file, bytes, mode)?;
        if is_live(root) {
            restore_labels(&[folder, &file][usize::from(!is_new)..])?;
        }
        Ok(true)
    };
    write().with_context(|| format!("cannot write {path}"))
}

/// Whether anything changed; on an error, nothing has. The bundle goes first, so that no drop-in ever lacks it.
pub fn stage(root: &Root, bundle: &Bundle, path: &str, drop_in: &str) -> anyhow::Result<bool> {
    let old: Vec<(Option<Vec<u8>>, String)> = paths().map(|path| (root.read(&path).ok(), path)).collect();
    let write = || -> anyhow::Result<bool> {
        let text = format!("{:#}\n", systoll_store::to_json(bundle.packed()));
        Ok(put(root, STAGED, text.as_bytes(), STAGED_MODE)? | put_drop_in(root, path, drop_in)?)
    };
    let has_changed = write().map_err(|error| match put_back(root, &old) {
        Ok(()) => error.context("nothing was staged"),
        Err(other) => error.context(format!("the staged files could not be put back ({other:#})")),
    })?;
    if has_changed && is_live(root) {
        forget_fall_back()?;
    }
    Ok(has_changed)
}

fn put_back(root: &Root, old: &[(Option<Vec<u8>>, String)]) -> anyhow::Result<()> {
    let changed = old.iter().filter(|(bytes, path)| root.read(path).ok() != *bytes);
    // One that fails must not keep the others from being tried.
    let results = changed.map(|(bytes, path)| match bytes {
        Some(bytes) => put(root, path, bytes, if path == STAGED { STAGED_MODE } else { DROP_IN_MODE }),
        None if path == STAGED => remove(&location(root, path)?),
        None => remove_drop_in(root, path),
    });
    results.collect::<Vec<_>>().into_iter().try_for_each(|result| result.map(drop))?;
    reload_units(root)
}

/// In the place of any other of ours. Whether anything changed.
pub fn put_drop_in(root: &Root, path: &str, drop_in: &str) -> anyhow::Result<bool> {
    if is_live(root) {
        unload::catch_up()?;
    }
    let mut has_changed = put(root, path, drop_in.as_bytes(), DROP_IN_MODE)?;
    for other in drop_in_paths().iter().filter(|other| *other != path) {
        has_changed |= remove_drop_in(root, other)?;
    }
    reload_units(root).map(|()| has_changed)
}

/// The text of the drop-in of ours that is there.
pub fn drop_in(root: &Root) -> Option<String> {
    drop_in_paths().iter().find_map(|path| root.read(path).ok()).map(|text| String::from_utf8_lossy(&text).into_owned())
}

pub fn has_outdated_drop_in(root: &Root) -> bool {
    drop_in(root).is_some_and(|text| deletes_every_rule(&text))
}

/// Ahead of the fall-back of an outdated drop-in, deletes our rules, so that it has no need to delete everyone's.
pub fn spare_foreign_rules(root: &Root) -> anyhow::Result<()> {
    let Some(step) = LoadStep::find(root).filter(|_| has_outdated_drop_in(root)) else { return Ok(()) };
    unload::catch_up()?;
    // Its status is that of the last deletion, which may have found nothing to delete.
    Command::new("/bin/sh").args(["-c", &crate::drop_in::unload(&step)]).status().context("cannot run /bin/sh")?;
    remove(HAS_LOADED.as_ref()).map(drop)
}

fn remove_drop_in(root: &Root, path: &str) -> anyhow::Result<bool> {
    let file = location(root, path)?;
    let was_there = remove(&file)?;
    // It stays if it has other drop-ins.
    let _ = file.parent().filter(|_| was_there).map(fs::remove_dir);
    Ok(was_there)
}

/// Of the files that staging writes, those that are there.
pub fn files(root: &Root) -> Vec<String> {
    paths().filter(|path| root.look_up(path, false).is_ok()).collect()
}

/// What is wrong with our step at the next boot: an upgrade of audit or another drop-in can move the load.
pub fn drop_in_fault(root: &Root) -> Option<String> {
    let Some(step) = LoadStep::find(root) else {
        return Some("no unit loads the rules in a way that is understood".to_owned());
    };
    let text = String::from_utf8_lossy(&root.read(&step.path()).unwrap_or_default()).into_owned();
    let Some(program) = program_in(&text).filter(|_| crate::drop_in::replaces(&step, &text)) else {
        return Some(format!("the drop-in is not for {} as it is now; stage the bundle again", step.unit));
    };
    let can_run = root.look_up(program, true).is_ok_and(|(_, found)| found.is_file() && found.len() > 0);
    (!can_run).then(|| format!("{program} is missing or empty"))
}

pub fn unstage(root: &Root) -> anyhow::Result<()> {
    drop_in_paths().iter().try_for_each(|path| remove_drop_in(root, path).map(drop))?;
    remove(&location(root, STAGED)?)?;
    reload_units(root)
}

pub fn staged(root: &Root) -> anyhow::Result<Option<Packed>> {
    match root.look_up(STAGED, true) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => systoll_store::open(&found.with_context(|| format!("cannot read {STAGED}"))?.0).map(Some),
    }
}

//! Where augenrules reads and writes, so that no output is loaded or overwritten by it unawares.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use systoll_linux::bounded::{self, Bounded};
use systoll_linux::files::Root;
use systoll_linux::noclobber::{self, Destination, Inode};
use systoll_rules::source::MAX_BYTES;
use systoll_store::cannot_write;

use crate::unit::{COMPILED_RULES, DEFAULT_RULES, LoadStep};

const HOW_TO_LOAD: &str = "to load the tuned rules at each boot, write a bundle with `--bundle DIR`, and stage it with \
                           `systoll audit apply DIR --next-boot`";

fn rule_files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = bounded::names(folder).unwrap_or_default().into_iter().map(|name| folder.join(name));
    paths.filter(|path| is_rules_file(path)).collect()
}

/// Keeps outputs out of the folders that these `RULES` arguments stand for: one that is named, a `rules.d` with one
/// of the files in it, and any other but the working directory whose files are all named, as by `site/*.rules`.
pub fn keep_outputs_out_of(arguments: &[PathBuf]) {
    let mut folders = Vec::new();
    for path in arguments.iter().map(|path| if path == Path::new("-") { Path::new("/proc/self/fd/0") } else { path }) {
        let names = [std::path::absolute(path), path.canonicalize()].into_iter().flatten();
        folders.extend(names.filter(|name| name.is_file()).filter_map(|name| Some(name.parent()?.to_owned())));
    }
    folders.sort();
    folders.dedup();
    let named: Vec<Option<Inode>> = arguments.iter().map(|path| Inode::at(path)).collect();
    let is_all_named = |folder: &Path| {
        let files = rule_files_in(folder);
        let is_here = Inode::at(folder) == Inode::at(".".as_ref());
        !is_here && files.len() > 1 && files.iter().all(|file| named.contains(&Inode::at(file)))
    };
    folders.retain(|folder| folder.ends_with("rules.d") || arguments.len() > 1 && is_all_named(folder));
    folders.iter().for_each(|folder| keep_outputs_out_of_folder(folder));
}

pub fn keep_outputs_out_of_folder(folder: &Path) {
    let objection = "augenrules would load it along with its own source; write it outside that folder";
    noclobber::register_set(folder, is_rules_file, objection);
}

/// The augenrules of a machine that loads its rules by it.
pub struct Augenrules {
    folder: Option<PathBuf>,
    compiled: Option<Destination>,
}

impl Augenrules {
    /// Where no unit says how the rules are loaded, a `rules.d` is taken as the sign of it.
    pub fn of(root: &Root) -> Option<Augenrules> {
        let find = |path: &str| root.look_up(path, true).ok().map(|found| found.0);
        let folder = find(DEFAULT_RULES);
        let compiled = find(COMPILED_RULES).or_else(|| Some(find("/etc/audit")?.join("audit.rules")));
        let is_used = LoadStep::find(root).map_or(folder.is_some(), |step| step.rules == DEFAULT_RULES);
        is_used.then(|| Augenrules { folder, compiled: compiled.and_then(|file| Destination::of(&file).ok()?) })
    }

    pub fn reads(&self, folder: &Path) -> bool {
        self.folder.as_deref().and_then(Inode::at).is_some_and(|own| Inode::at(folder) == Some(own))
    }

    /// A tuned file may go into `rules.d` only as the one file with rules there: the others are as a rule its source.
    pub fn check_output(&self, path: &Path) -> anyhow::Result<()> {
        let Some(output) = Destination::of(path).with_context(|| cannot_write(path))? else { return Ok(()) };
        ensure!(
            !self.compiled.as_ref().is_some_and(|compiled| compiled.is(&output)),
            "cannot write {}: augenrules makes {COMPILED_RULES} anew from {DEFAULT_RULES} whenever auditd starts, so the \
             tuned rules would be lost\n    fix: {HOW_TO_LOAD}",
            path.display()
        );
        let Some((folder, inode)) = self.folder.as_deref().and_then(|it| Some((it, Inode::at(it)?))) else {
            return Ok(());
        };
        let (own, others): (Vec<PathBuf>, Vec<PathBuf>) =
            rule_files_in(folder).into_iter().partition(|file| path.exists() && Inode::at(file) == Inode::at(path));
        let is_loaded = output.is_in(inode, is_rules_file) || !own.is_empty();
        if let Some(other) = others.iter().find(|file| is_loaded && may_hold_rules(file)) {
            bail!(
                "cannot write {}: augenrules would load it along with the rules of {}\n    fix: {HOW_TO_LOAD}",
                path.display(),
                other.display()
            );
        }
        Ok(())
    }
}

/// More than settings, which are all that a distribution's own file has.
fn may_hold_rules(file: &Path) -> bool {
    let is_rule = |line: &[u8]| matches!(line.trim_ascii_start(), [b'-', b'a' | b'A' | b'w', ..]);
    let bytes = Bounded::found(file, MAX_BYTES as u64).and_then(Bounded::bytes);
    bytes.map_or(true, |bytes| bytes.split(|byte| *byte == b'\n').any(is_rule))
}

/// Whether augenrules would read a file of this name.
pub fn is_rules_file(path: &Path) -> bool {
    path.file_name().map(OsStrExt::as_bytes).is_some_and(|name| name.ends_with(b".rules") && !name.starts_with(b"."))
}

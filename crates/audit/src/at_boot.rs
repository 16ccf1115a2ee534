//! What `lint` asks about the target's boot: the kernel's arguments, and the files of augenrules.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use systoll_boot::args::{self, Arg};
use systoll_boot::{Machine, Tree};
use systoll_host::augenrules::Augenrules;
use systoll_host::input::Input;
use systoll_host::unit::{COMPILED_RULES, DEFAULT_RULES};
use systoll_host::{Host, installed};
use systoll_linux::noclobber::Inode;
use systoll_rules::lint::Compiled;
use systoll_rules::target::Target;

/// Those about audit: of the running kernel, or else of the entry that boots by default.
pub fn audit_arguments(host: &Host) -> anyhow::Result<Vec<String>> {
    if let Some(saved) = &host.saved {
        return Ok(saved.audit_arguments.clone());
    }
    let by_default = || {
        let setup = Machine::read(Tree::new(host.root()), None).ok()?.setup;
        Some(setup.entries.get(setup.default.index?)?.args.clone())
    };
    let running = installed::text(&host.root(), "/proc/cmdline")?.map(|text| args::split(&text));
    // What follows `--` is init's.
    let all = running.or_else(by_default).unwrap_or_default().into_iter().take_while(|arg| arg.text != "--");
    let of_audit = |arg: Arg| {
        let key = Some(arg.key()).filter(|key| matches!(&**key, "audit" | "audit_backlog_limit"))?;
        Some(format!("{key}={}", arg.value()?))
    };
    Ok(all.filter_map(of_audit).collect())
}

/// If the target loads its rules by augenrules, and one of `rules` is what that reads or writes.
pub fn compiled(rules: &[PathBuf], host: &Host, target: &Target) -> Option<Compiled> {
    let root = host.root();
    Augenrules::of(&root).filter(|_| host.saved.is_none())?;
    let [folder, file] = [DEFAULT_RULES, COMPILED_RULES].map(|path| root.look_up(path, true).ok());
    let ((folder, of_folder), (file, of_file)) = (folder?, file.filter(|(_, found)| found.is_file())?);
    let is_own =
        |path: &Path| Inode::at(path).is_some_and(|it| [Inode::of(&of_folder), Inode::of(&of_file)].contains(&it));
    rules.iter().find(|path| is_own(path) || path.parent().is_some_and(is_own))?;
    let [folder, file] = [folder, file].map(|path| {
        let mut input = Input::read(&path).ok()?;
        input.mend();
        Some(input)
    });
    let (folder, file) = (folder?, file?);
    let changes = folder.files.iter().filter_map(|file| Some(std::fs::metadata(&file.name).ok()?.mtime()));
    // Files that were copied together are of the same moment.
    let is_older = changes.chain([of_folder.mtime()]).any(|changed| changed > of_file.mtime() + 1);
    let as_expected = Target { has_gawk: true, ..target.clone() };
    let folder = if folder.files.is_empty() { Default::default() } else { folder.source(&as_expected).ok()? };
    Some(Compiled { folder, file: file.source(target).ok()?, is_older })
}

//! Keeping an edit of one entry in a generated `grub.cfg`.
//!
//! grub-mkconfig has no setting for a single kernel. On Debian and Ubuntu, a hook that runs after it makes the edit
//! again.

use super::draft::Draft;
use crate::args::{Edit, joined};
use crate::setup::Entry;
use crate::syntax::line::Quoting;

/// Installing a kernel and removing one both make `grub.cfg` afresh.
const HOOK_FOLDERS: [&str; 2] = ["/etc/kernel/postinst.d", "/etc/kernel/postrm.d"];
const UPDATER: &str = "zz-update-grub";
const PROGRAM_FOLDERS: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
const CALL: &str = "again";

fn flag(name: &str, value: &str) -> String {
    format!(" --{name}='{}'", Quoting::Single.escape(value))
}

fn start_of_call(entry: &Entry) -> String {
    format!("{CALL}{} ", flag("entry", &entry.name))
}

fn call(entry: &Entry, edit: &Edit) -> String {
    let replaced = edit.add.iter().filter(|_| edit.is_like_grubby).map(|arg| crate::args::Arg::new(arg.key()));
    let remove: Vec<_> = edit.remove.iter().cloned().chain(replaced).collect();
    let flags = [("remove", &remove), ("add", &edit.add)].into_iter().filter(|(_, args)| !args.is_empty());
    flags.fold(start_of_call(entry).trim_end().to_owned(), |call, (name, args)| call + &flag(name, &joined(args)))
}

fn script(calls: &[String]) -> String {
    format!(
        "#!/bin/sh\n\
         # Written by `systoll boot args`. {UPDATER} has just undone these edits; delete a line to let one go.\n\
         PATH={}\n\
         command -v systoll >/dev/null || echo \"$0: there is no systoll, so the edits are lost\" >&2\n\
         {CALL}() {{ systoll boot --info=\"${{1#*=}}\" >/dev/null 2>&1 && systoll boot args --temporary \"$@\" >&2; true; }}\n\
         {}\n",
        PROGRAM_FOLDERS.join(":"),
        calls.join("\n")
    )
}

impl Draft<'_> {
    /// `is_in_settings`: grub-mkconfig will make this edit by itself, and only an earlier call could undo it.
    pub(super) fn keep_for_updates(
        &mut self,
        edit: &Edit,
        entries: &[&Entry],
        is_in_settings: bool,
    ) -> anyhow::Result<()> {
        let tree = &mut self.machine.tree;
        let hooks = HOOK_FOLDERS.map(|folder| format!("{folder}/{UPDATER}-systoll"));
        let old = tree.read(&hooks[0])?.unwrap_or_default();
        let is_of = |call: &str, entry: &Entry| call.starts_with(&start_of_call(entry));
        let is_alive = |call: &&str| self.before.entries.iter().any(|entry| is_of(call, entry));
        let mut calls: Vec<String> = old.lines().filter(is_alive).map(str::to_owned).collect();
        let has_updater = tree.exists(&format!("{}/{UPDATER}", HOOK_FOLDERS[0]));
        for entry in entries.iter().filter(|entry| !is_in_settings || old.lines().any(|call| is_of(call, entry))) {
            if has_updater && !entry.name.split('>').any(|level| level.parse::<usize>().is_ok()) {
                let call = call(entry, edit) + if self.is_forced { " --force" } else { "" };
                calls.retain(|earlier| *earlier != call);
                calls.push(call);
            } else {
                let lost = format!("{} loses this edit when grub-mkconfig next runs", entry.describe());
                self.warnings
                    .push(format!("{lost}, which has no setting for one entry; an edit of the default or --all lasts"));
            }
        }
        let text = (!calls.is_empty()).then(|| script(&calls));
        if text.as_deref().unwrap_or_default() == &*old {
            return Ok(());
        }
        hooks.iter().try_for_each(|hook| tree.write(hook, text.as_deref()))?;
        if text.is_some() && !PROGRAM_FOLDERS.iter().any(|folder| tree.exists(&format!("{folder}/systoll"))) {
            self.warnings.push(format!("{} needs systoll in {}, and it is not there", hooks[0], PROGRAM_FOLDERS[1]));
        }
        Ok(())
    }
}

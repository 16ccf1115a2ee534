//! Editing the arguments of entries.

use anyhow::{Context, bail, ensure};

use super::draft::Draft;
use crate::args::{Edit, joined};
use crate::new_kernels;
use crate::setup::{Entry, Kind, Setup};
use crate::syntax::line::{Dialect, Line};
use crate::syntax::newline_of;

/// The entries whose arguments are edited.
pub enum Scope<'a> {
    /// These entries and nothing else.
    Entries(Vec<&'a Entry>),
    /// The default entry, and the kernels that will take its place.
    Default,
    All,
}

impl<'a> Draft<'a> {
    fn chosen<'b>(&mut self, scope: &Scope<'b>) -> anyhow::Result<Vec<&'b Entry>>
    where
        'a: 'b,
    {
        let mut chosen: Vec<&Entry> = match scope {
            Scope::Entries(entries) => entries.clone(),
            Scope::Default => vec![self.before.default_entry()?],
            Scope::All => self.before.entries.iter().filter(|entry| entry.kernel.is_some()).collect(),
        };
        ensure!(!chosen.is_empty(), "no entry boots Linux");
        for entry in
            chosen.extract_if(.., |entry| matches!(scope, Scope::All) && (entry.foreign || entry.kind == Kind::Uki))
        {
            let cause = entry.flaw.as_deref().unwrap_or("it is no kernel of this system");
            self.warnings.push(format!("{} is left as it is: {cause}", entry.describe()));
        }
        for entry in &chosen {
            ensure!(entry.kernel.is_some(), "{} boots no Linux kernel, and has no arguments", entry.describe());
            if let Some(flaw) = &entry.flaw {
                bail!("{}: {} cannot be edited: {flaw}", entry.file, entry.describe());
            }
        }
        Ok(chosen)
    }

    /// `kernelopts` is shared. The entries that are not meant first get what it holds written out.
    fn edit_shared(&mut self, edit: &Edit, chosen: &[&Entry]) -> anyhow::Result<()> {
        let mut trial = Draft { machine: self.machine.clone(), warnings: Vec::new(), ..*self };
        trial.edit_kernelopts(edit)?;
        let now = trial.now()?;
        let others = self.before.entries.iter().filter(|entry| !chosen.iter().any(|one| one.index == entry.index));
        let reached = others.filter(|entry| now.entries.get(entry.index).is_some_and(|now| now.args != entry.args));
        self.machine
            .tree
            .splice(reached.flat_map(|entry| &entry.lines).flat_map(|line| line.pin("$kernelopts")).collect())?;
        self.edit_kernelopts(edit)
    }

    fn edit_entries(&mut self, edit: &Edit, chosen: &[&Entry]) -> anyhow::Result<()> {
        let (now, mut splices) = (self.now()?, Vec::new());
        for entry in chosen.iter().filter_map(|entry| now.entries.get(entry.index)) {
            for line in &entry.lines {
                let replacements = edit.replacements(&line.args()).with_context(|| entry.describe())?;
                let is_emptied =
                    line.dialect == Dialect::Blscfg && replacements.iter().all(Vec::is_empty) && !entry.args.is_empty();
                ensure!(
                    !is_emptied,
                    "{} would have no arguments left, and GRUB would give it others",
                    entry.describe()
                );
                splices.extend(line.splices(&replacements));
            }
            let wanted = edit.apply(&entry.args)?;
            if entry.lines.is_empty() && wanted != entry.args {
                // GRUB stops reading at a blank line.
                let text = self.machine.tree.read(&entry.file)?.unwrap_or_default();
                let (keys, rest) = text.split_at(text.trim_end().len());
                let options = self.before.dialect().write_all(&wanted);
                self.machine
                    .tree
                    .write(&entry.file, Some(&format!("{keys}{}options {options}{rest}", newline_of(&text))))?;
            }
        }
        self.machine.tree.splice(splices)
    }

    fn check_entries(&mut self, edit: &Edit, chosen: &[&Entry], now: &Setup) -> anyhow::Result<()> {
        for (old, new) in self.before.entries.iter().zip(&now.entries) {
            let all = |entry: &Entry| Vec::from_iter(entry.lines.iter().map(Line::args));
            if !chosen.iter().any(|one| one.index == old.index) {
                let is_same = old.args == new.args && all(old) == all(new);
                ensure!(is_same, "{} shares its arguments, and would change too; give --all", old.describe());
                continue;
            }
            let is_done = edit.is_done(&old.args, &new.args)
                && all(old).iter().zip(all(new)).all(|(old, new)| edit.is_done(old, &new));
            ensure!(is_done && new.flaw.is_none(), "{} would be read back as `{}`", old.describe(), joined(&new.args));
            self.check_args(edit, old, new)?;
        }
        let choices = |setup: &Setup| [setup.default.index, setup.next.index];
        ensure!(choices(now) == choices(self.before), "the edit would change which entry boots");
        let present = || chosen.iter().flat_map(|entry| &entry.args);
        for unwanted in edit.remove.iter().filter(|unwanted| !present().any(|arg| arg.key() == unwanted.key())) {
            let open = present().find(|arg| arg.is_open).map(|arg| format!(", unless {arg} gives it at boot"));
            self.warnings.push(format!("no chosen entry has `{unwanted}`{}", open.unwrap_or_default()));
        }
        Ok(())
    }

    /// Entries that `40_custom` and its like hold word for word are edited there too. Gives back the others.
    fn edit_generators<'b>(&mut self, chosen: &[&'b Entry], now: &Setup) -> anyhow::Result<Vec<&'b Entry>> {
        let mut others = Vec::new();
        for &entry in chosen {
            let (Some((path, old)), Some((_, new))) = (&entry.generated, &now.entries[entry.index].generated) else {
                continue;
            };
            match self
                .machine
                .tree
                .try_read(path)
                .filter(|text| text.contains("\nexec tail ") && text.matches(old).count() == 1)
            {
                Some(text) => self.machine.tree.write(path, Some(&text.replace(old, new)))?,
                None => others.push(entry),
            }
        }
        Ok(others)
    }

    pub(super) fn edit_args(&mut self, edit: &Edit, scope: &Scope, is_temporary: bool) -> anyhow::Result<()> {
        let (chosen, dialect) = (self.chosen(scope)?, self.before.dialect());
        edit.add.iter().try_for_each(|arg| dialect.check(arg))?;
        let is_for_all = matches!(scope, Scope::All);
        let is_lasting = !is_temporary && !self.before.is_detached;
        let is_for_later =
            is_lasting && !matches!(scope, Scope::Entries(_)) && !chosen.iter().any(|entry| entry.foreign);
        // kernel-install runs grub-mkconfig if the first of these files is the newer.
        if is_for_later {
            self.edit_defaults(edit, is_for_all)?;
        }
        if is_for_later && dialect != Dialect::Grub {
            self.edit_kernel_install(edit)?;
        }
        if dialect == Dialect::Blscfg && (is_for_all || (is_for_later && new_kernels::uses_kernelopts(self.before))) {
            self.edit_shared(edit, &chosen)?;
        }
        self.edit_entries(edit, &chosen)?;
        let now = self.now()?;
        self.check_entries(edit, &chosen, &now)?;
        if is_lasting {
            let regenerated = self.edit_generators(&chosen, &now)?;
            self.keep_for_updates(edit, &regenerated, is_for_later)?;
        }
        if is_for_later
            && !is_for_all
            && dialect == Dialect::Grub
            && self.before.grub.is_generated()
            && self.before.entries.len() > 1
        {
            self.warnings
                .push("the next kernel update gives this to the other kernels too; --entry keeps it to one".to_owned());
        }
        Ok(())
    }
}

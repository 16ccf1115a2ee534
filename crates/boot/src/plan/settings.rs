//! Carrying an edit into the files from which a kernel update makes the entries.

use anyhow::{Context, bail, ensure};

use super::dangers::root_of;
use super::draft::Draft;
use crate::args::{Arg, Edit, without_loader_args};
use crate::new_kernels::{self, DEFAULTS, KERNEL_INSTALL, KERNEL_INSTALL_FALLBACK, VARIABLES, kernel_install_line};
use crate::running::Running;
use crate::setup::Entry;
use crate::syntax::line::{Dialect, Line, Quoting, Splice, UNKNOWN};
use crate::syntax::shell::Shell;
use crate::syntax::{script, with_line_added};

const WAY_OUT: &str = "edit that by hand, or give --temporary to leave it alone";

impl Draft<'_> {
    /// Refuses if one of these variables may have another value than it seems to.
    fn defaults(&self, names: &[&str]) -> anyhow::Result<Option<Shell>> {
        let shell = new_kernels::defaults(&self.machine.tree, self.before)?;
        if let Some(doubt) =
            shell.iter().flat_map(|shell| names.iter().filter_map(|name| shell.doubt_about(name))).next()
        {
            bail!("{doubt}");
        }
        Ok(shell)
    }

    fn add_setting(&mut self, name: &str, value: &str) -> anyhow::Result<()> {
        let text = self.machine.tree.read(DEFAULTS)?.unwrap_or_default();
        let line = format!("{name}=\"{}\"", Quoting::Double.escape(value));
        self.machine.tree.write(DEFAULTS, Some(&with_line_added(&text, &line)))
    }

    /// `value` is what stands between the quotes in `grub.cfg`.
    pub(super) fn keep_default(&mut self, entry: &Entry, value: &str) -> anyhow::Result<()> {
        const NAME: &str = "GRUB_DEFAULT";
        let Some(shell) = self.defaults(&[NAME])? else { return Ok(()) };
        let wanted = if self.before.grub.default_is_saved() { "saved" } else { value };
        match shell.get(NAME) {
            Some(old) if old.value.text == wanted => return Ok(()),
            Some(old) if old.value.text == "saved" => return self.set_env("saved_entry", Some(&entry.name)),
            Some(old) => {
                let text = Quoting::Bare.escape(wanted);
                self.machine.tree.splice(vec![Splice {
                    file: old.file.clone(),
                    span: old.written_at.clone(),
                    text,
                }])?;
            }
            None => self.add_setting(NAME, wanted)?,
        }
        let now = self.defaults(&[NAME])?.and_then(|shell| Some(shell.get(NAME)?.value.text.clone()));
        ensure!(now.as_deref() == Some(wanted), "{NAME} would not be read back from {DEFAULTS}");
        Ok(())
    }

    /// What is added for the default alone is kept out of the entries for recovery, where that can be done.
    pub(super) fn edit_defaults(&mut self, edit: &Edit, is_for_all: bool) -> anyhow::Result<()> {
        let dialect = self.before.dialect();
        let read = |draft: &Draft| {
            let shell = draft.defaults(&VARIABLES).map_err(|error| anyhow::anyhow!("{error}; {WAY_OUT}"))?;
            anyhow::Ok(shell.map(|shell| VARIABLES.map(|name| new_kernels::line_of(&shell, name, dialect))))
        };
        let args =
            |lines: &[Option<Line>; 2]| lines.each_ref().map(|line| line.as_ref().map(Line::args).unwrap_or_default());
        let Some(lines) = read(self)? else {
            let is_generated = dialect == Dialect::Grub && self.before.grub.is_generated();
            let lost = format!(
                "{} is generated, and no {DEFAULTS} goes with it: a kernel update will undo this",
                self.before.config
            );
            self.warnings.extend(is_generated.then_some(lost));
            return Ok(());
        };
        for (name, line) in VARIABLES.iter().zip(&lines).filter_map(|(name, line)| Some((name, line.as_ref()?))) {
            line.flaw.as_ref().map_or(Ok(()), |flaw| Err(anyhow::anyhow!("{name}: {flaw}; {WAY_OUT}")))?;
            ensure!(
                edit.remove.is_empty() || !line.text().contains(UNKNOWN),
                "{name} holds a command or a variable that may give what is to be removed; {WAY_OUT}"
            );
        }
        let old = args(&lines);
        let mut first = edit.replacements(&old.concat())?;
        let appended = first.pop().unwrap_or_default();
        let mut second = first.split_off(old[0].len());
        // Of two values of a key, the one that is added must stay the last.
        let follows_second = appended.iter().any(|new| second.iter().flatten().any(|other| other.key() == new.key()));
        let goes_last = lines[1].is_some() && (!is_for_all || follows_second);
        if goes_last { &mut second } else { &mut first }.push(appended.clone());
        let splices = lines
            .iter()
            .zip([&first, &second])
            .flat_map(|(line, replacements)| line.iter().flat_map(|line| line.splices(replacements)));
        self.machine.tree.splice(splices.collect())?;
        if lines[0].is_none() && !goes_last && !appended.is_empty() {
            self.add_setting(VARIABLES[0], &dialect.write_all(&appended))?;
        }
        let new = read(self)?.map(|lines| args(&lines).concat()).unwrap_or_default();
        ensure!(edit.is_done(&old.concat(), &new), "{DEFAULTS} would not be read back as it should; {WAY_OUT}");

        let is_generated = |arg: &&Arg| dialect == Dialect::Grub && ["ro", "root"].contains(&arg.key().as_str());
        let back =
            edit.remove.iter().filter(is_generated).map(|arg| format!("grub-mkconfig will put `{arg}` back by itself"));
        self.warnings.extend(back);
        Ok(())
    }

    fn edited(&self, edit: &Edit, what: &str, text: &str) -> anyhow::Result<String> {
        let read = |text: &str| kernel_install_line("", text, self.before.dialect());
        let line = read(text);
        line.flaw.as_ref().map_or(Ok(()), |flaw| Err(anyhow::anyhow!("{what}: {flaw}")))?;
        let mut splices = line.splices(&edit.replacements(&line.args())?);
        splices.sort_by_key(|splice| (splice.span.start, splice.span.end));
        let new = Splice::apply(&splices, text).filter(|new| edit.is_done(&line.args(), &read(new).args()));
        new.with_context(|| format!("{what} would not be read back as it should"))
    }

    /// The arguments to start new kernels from. The default entry may be another system's, with another root.
    fn own_args(&self) -> anyhow::Result<Vec<Arg>> {
        let running = Running::read(&self.machine).map(|running| running.args).unwrap_or_default();
        let has_our_root = |entry: &Entry| root_of(&running).is_none_or(|root| root_of(&entry.args) == Some(root));
        let mut entries = self.before.default_entry().into_iter().chain(&self.before.entries);
        let Some(model) = entries.find(|entry| entry.kernel.is_some() && !entry.foreign && has_our_root(entry)) else {
            bail!("there is no {KERNEL_INSTALL}, and no entry has the running root= to make it from; {WAY_OUT}");
        };
        Ok(without_loader_args(
            model.written_args.iter().filter(|arg| !arg.text.starts_with("$tuned")).cloned().collect(),
        ))
    }

    /// Without this file, a new kernel would get the arguments of the running one.
    pub(super) fn edit_kernel_install(&mut self, edit: &Edit) -> anyhow::Result<()> {
        let text = match self.machine.tree.read_small(KERNEL_INSTALL)? {
            None if new_kernels::uses_kernelopts(self.before) => return Ok(()),
            None => self.machine.tree.read_small(KERNEL_INSTALL_FALLBACK)?.map(|text| text.to_string()),
            Some(text) => Some(text.to_string()),
        };
        let text = match text.filter(|text| !text.trim().is_empty()) {
            Some(text) => text,
            None => self.before.dialect().write_all(&self.own_args()?) + "\n",
        };
        let new = self.edited(edit, KERNEL_INSTALL, &text)?;
        self.machine.tree.write(KERNEL_INSTALL, Some(&new))
    }

    /// In `grubenv`, and where `grub.cfg` has a copy for when that is lost.
    pub(super) fn edit_kernelopts(&mut self, edit: &Edit) -> anyhow::Result<()> {
        let grub = &self.before.grub;
        if let Some(text) = grub.env.as_ref().and_then(|env| env.get("kernelopts")).filter(|text| !text.is_empty()) {
            self.set_env("kernelopts", Some(&self.edited(edit, "kernelopts", &text)?))?;
        }
        let Some(script) = &grub.script else { return Ok(()) };
        let mut splices = Vec::new();
        for word in script::commands(&script.body).into_iter().flat_map(|command| command.words.iter().take(2)) {
            let Some((name @ ("kernelopts" | "default_kernelopts"), _)) = word.start().split_once('=') else {
                continue;
            };
            // GRUB's quotes are the shell's.
            let mut shell = Shell::default();
            shell.read(&script.path, &script.text, word.span.clone())?;
            if let Some(line) =
                new_kernels::line_of(&shell, name, Dialect::Blscfg).filter(|line| !line.text().trim().is_empty())
            {
                splices.extend(line.splices(&edit.replacements(&line.args())?));
            }
        }
        self.machine.tree.splice(splices)
    }
}

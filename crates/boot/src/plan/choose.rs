//! Choosing the entry to boot: from now on, or once.

use anyhow::{Context, ensure};

use super::draft::Draft;
use crate::setup::{Entry, Loader};
use crate::syntax::bls::Conf;
use crate::syntax::efivar::{DEFAULT, ONE_SHOT, VARIABLES, variable_contents, variable_path};
use crate::syntax::line::{Quoting, Splice};
use crate::syntax::{newline_of, start_of, with_line_added};
use crate::systemd_boot;
use crate::tree::Tree;

/// For GRUB's double quotes, in which a backtick means nothing.
fn in_quotes(text: &str) -> String {
    Quoting::Double.escape(text).replace("\\`", "`")
}

/// GRUB writes only to plain blocks of one disk. The kind of place that this file is on, if it is another.
fn unwritable_place(tree: &Tree, path: &str) -> Option<&'static str> {
    let path = std::path::PathBuf::from(tree.resolve(path).ok()?);
    let table =
        ["/proc/self/mounts", "/proc/mounts", "/etc/fstab"].into_iter().find_map(|table| tree.try_read(table))?;
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let above = rows.filter(|row| row.len() > 2 && !row[0].starts_with('#') && path.starts_with(row[1]));
    let row = above.max_by_key(|row| row[1].len())?;
    match (row[0], row[2]) {
        (_, "btrfs") => Some("Btrfs"),
        (_, "zfs") => Some("ZFS"),
        (device, _) if device.starts_with("/dev/md") => Some("RAID"),
        (device, _) if device.starts_with("/dev/mapper/") || device.starts_with("/dev/dm-") => {
            Some("LVM or encryption")
        }
        _ => None,
    }
}

impl Draft<'_> {
    fn default_of_grub(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let (grub, value) = (&self.before.grub, in_quotes(&entry.name));
        if grub.default_is_saved() {
            // While an old grub-reboot's choice is pending, the default waits in this one.
            let is_aside =
                grub.env.as_ref().and_then(|env| env.get("prev_saved_entry")).is_some_and(|it| !it.is_empty());
            self.set_env(if is_aside { "prev_saved_entry" } else { "saved_entry" }, Some(&entry.name))?;
        } else if let Some(script) = &grub.script {
            let (start, newline) = (start_of(&script.text), newline_of(&script.text));
            let (file, span, text) = match &grub.default_set_by {
                Some(set) => (set.script.path.clone(), set.word.span.clone(), format!("default=\"{value}\"")),
                None => (script.path.clone(), start..start, format!("set default=\"{value}\"{newline}")),
            };
            self.machine.tree.splice(vec![Splice { file, span, text }])?;
        }
        self.keep_default(entry, &value)
    }

    fn default_of_systemd_boot(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let (tree, path) = (&mut self.machine.tree, &self.before.config);
        let conf = Conf { path: path.as_str().into(), text: tree.read(path)?.unwrap_or_default() };
        match conf.spans("default").pop() {
            Some(span) => tree.splice(vec![Splice { file: conf.path, span, text: entry.name.clone() }])?,
            None => tree.write(path, Some(&with_line_added(&conf.text, &format!("default {}", entry.name))))?,
        }
        // The variable would override the file.
        if !self.before.is_detached && systemd_boot::variable(tree, DEFAULT).is_some() {
            tree.write(&variable_path(DEFAULT), None)?;
        }
        Ok(())
    }

    pub(super) fn set_default(&mut self, entry: &Entry) -> anyhow::Result<()> {
        self.check_bootable(entry)?;
        match self.before.loader {
            Loader::Grub => self.default_of_grub(entry)?,
            Loader::SystemdBoot => self.default_of_systemd_boot(entry)?,
        }
        let now = self.now()?;
        ensure!(
            now.default.index == Some(entry.index),
            "{} would not be the default: {}",
            entry.describe(),
            now.default.why
        );
        if now.next.index != now.default.index {
            self.warnings.push(format!("the next boot is still another: {}; see `boot once --clear`", now.next.why));
        }
        if entry.kernel.is_none() || entry.foreign {
            self.warnings.push(format!("{} does not boot this system", entry.describe()));
        }
        if now.saves_default {
            self.warnings
                .push("with GRUB_SAVEDEFAULT, an entry that is chosen at the menu replaces this default".to_owned());
        }
        if self.before.loader == Loader::Grub && entry.name.split('>').any(|level| level.parse::<usize>().is_ok()) {
            self.warnings
                .push("the entry has no name of its own, so it goes by a position that new kernels shift".to_owned());
        }
        Ok(())
    }

    fn once_of_grub(&mut self, entry: Option<&Entry>) -> anyhow::Result<()> {
        let grub = &self.before.grub;
        self.set_env("next_entry", entry.map(|entry| entry.name.as_str()))?;
        let Some(entry) = entry else { return Ok(()) };
        let now = self.now()?;
        let config = &now.config;
        let is_heeded = now.once && now.next.index == Some(entry.index);
        ensure!(is_heeded, "{config} would not boot next_entry: {}", now.next.why);
        ensure!(now.grub.forgets_next_entry, "{config} never clears next_entry, so the choice would hold for good");
        let elsewhere =
            grub.unread_env.as_ref().map(|place| format!("{place} keeps it in a block that systoll cannot write"));
        let unwritable = unwritable_place(&self.machine.tree, &grub.env_path)
            .map(|place| format!("{} is on {place}, where GRUB cannot write", grub.env_path));
        elsewhere.or(unwritable).map_or(Ok(()), |cause| {
            self.unless_forced(format!("GRUB could not clear the choice, and would boot it every time: {cause}"))
        })
    }

    pub(super) fn once(&mut self, entry: Option<&Entry>) -> anyhow::Result<()> {
        entry.map_or(Ok(()), |entry| self.check_bootable(entry))?;
        if self.before.loader == Loader::Grub {
            self.once_of_grub(entry)?;
        } else {
            let has_variables = !self.before.is_detached && self.machine.tree.exists(VARIABLES);
            ensure!(has_variables, "systemd-boot takes this choice from an EFI variable, and there is no {VARIABLES}");
            let contents = entry.map(|entry| variable_contents(&entry.name));
            self.machine.tree.write(&variable_path(ONE_SHOT), contents.as_deref())?;
        }
        let now = self.now()?;
        let wanted = entry.map_or(now.default.index, |entry| Some(entry.index));
        ensure!(now.next.index == wanted, "the next boot would be another: {}", now.next.why);
        (now.default.index == self.before.default.index).then_some(()).context("the default would change too")
    }
}

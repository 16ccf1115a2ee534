//! A campaign on a real host that takes turns among its boot entries.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_boot::editor::{Edited, Editor, Options};
use systoll_boot::plan::Request;
use systoll_boot::running::Running;
use systoll_boot::setup::Entry;
use systoll_linux::files::Root;
use systoll_store::Printed;
use systoll_text::Messages;

use super::{Campaign, NextBoot, append};
use crate::bench::Plan;

/// The boot entries that a host is to take turns among.
pub struct Turns<'a> {
    pub entries: &'a [String],
    /// Of each entry.
    pub boots: usize,
    pub plan: Plan,
    pub editing: Options,
    pub reboot: bool,
}

/// What `campaign --alternate` has done in this boot, and what it has chosen for the next.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Step {
    /// The campaign's file.
    pub output: String,
    /// How many it now holds.
    pub runs: usize,
    /// The label of the entry that boots next. Null once the campaign is complete.
    pub next: Option<String>,
    /// As `boot once` gives it.
    pub edit: Option<Edited>,
    pub reboots: bool,
    /// The label that this boot was measured under, or in a dry run would be. Null if it needed no measuring.
    pub measured: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
}

impl Printed for Step {
    const KIND: &str = "campaign-alternate";
}

fn entries(words: &[String], editor: &Editor) -> anyhow::Result<Vec<Entry>> {
    let entries = words.iter().map(|word| editor.setup().select_one(word).cloned());
    let entries: Vec<Entry> = entries.collect::<anyhow::Result<_>>()?;
    for (at, entry) in entries.iter().enumerate() {
        ensure!(entry.kernel.is_some(), "{} boots no Linux kernel", entry.describe());
        if let Some(twin) =
            entries[..at].iter().find(|other| (&other.kernel, &other.args) == (&entry.kernel, &entry.args))
        {
            bail!("{} and {} have one kernel and the same arguments", twin.describe(), entry.describe());
        }
        // What would be refused in a later boot is refused now, while someone is watching.
        editor.plan(&Request::Once(Some(entry)))?;
    }
    Ok(entries)
}

/// Titles, unless two are the same.
fn labels(entries: &[Entry]) -> Vec<String> {
    let are_unique = entries.iter().all(|entry| entries.iter().filter(|other| other.title == entry.title).count() == 1);
    entries.iter().map(|entry| if are_unique { &entry.title } else { &entry.name }.clone()).collect()
}

/// Through the init system, so that the database shuts down in good order.
pub fn reboot() -> anyhow::Result<()> {
    let status = match Command::new("systemctl").arg("reboot").status() {
        Err(error) if error.kind() == ErrorKind::NotFound => Command::new("shutdown").args(["-r", "now"]).status(),
        status => status,
    };
    let status = status.context("cannot reboot: there is neither systemctl nor shutdown")?;
    ensure!(status.success(), "the command to reboot ended with {status}; the next boot is chosen all the same");
    Ok(())
}

/// Measures this boot if it is due, and chooses the next. If the result `reboots`, that is left to the caller.
pub fn step(turns: &Turns<'_>, file: &Path, messages: &dyn Messages) -> anyhow::Result<Step> {
    let (options, dry_run) = (&turns.editing, turns.editing.dry_run);
    ensure!(
        !turns.reboot || Root::named(&options.root)?.0 == Path::new("/"),
        "--reboot is for this machine, not for --root"
    );
    let (entries, running) = {
        let editor = Editor::open(options)?;
        (entries(turns.entries, &editor)?, Running::read(&editor.machine).context("there is no /proc/cmdline")?)
    };
    let (labels, boot_id) = (labels(&entries), running.boot_id.clone().context("the kernel gives no boot_id")?);
    let is_new = dry_run && !file.exists();
    let mut campaign = if is_new { Campaign::default() } else { Campaign::resume(file, None)? };

    let is_repeated = campaign.asked.as_ref().is_some_and(|asked| asked.in_boot == boot_id);
    let awaited = campaign.asked.clone().and_then(|asked| asked.label).filter(|_| !is_repeated);
    let may_be_running = entries.iter().zip(&labels).filter(|(entry, _)| running.transition_to(entry).may_be_none());
    let present =
        may_be_running.map(|pair| pair.1).find(|label| awaited.as_ref().is_none_or(|awaited| awaited == *label));
    // Else a kernel that panics, and a fall back to the default, would reboot the machine for ever.
    if let Some(label) = awaited.as_ref().filter(|_| present.is_none()) {
        if !dry_run {
            Campaign::ask(file, NextBoot { in_boot: boot_id, label: None })?;
        }
        bail!("`{label}` was to boot, and something else has. The campaign stops here; run this again to go on");
    }
    let measured = present.filter(|label| !is_repeated && campaign.boots_labelled(label) < turns.boots).cloned();
    if measured.is_some() && !dry_run {
        append::this_boot(&turns.plan, file, measured.clone(), messages)?;
        campaign = Campaign::resume(file, None)?;
    }

    let next = campaign.next_label(&labels, turns.boots);
    if !dry_run {
        campaign = Campaign::ask(file, NextBoot { in_boot: boot_id, label: next.map(|at| labels[at].clone()) })?;
    }
    let edited = next.map(|at| {
        let editor = Editor::open(options)?;
        editor.make(&Request::Once(Some(editor.setup().select_one(&turns.entries[at])?)), messages)
    });
    Ok(Step {
        output: file.to_string_lossy().into_owned(),
        runs: campaign.runs.len(),
        next: next.map(|at| labels[at].clone()),
        edit: edited.transpose()?,
        reboots: turns.reboot && next.is_some() && !dry_run,
        measured,
        dry_run,
    })
}

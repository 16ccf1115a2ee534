//! Which of a machine's boot configurations is in use.

use anyhow::{bail, ensure};

use crate::setup::{Loader, Setup};
use crate::syntax::efivar;
use crate::tree::{HAS_MARK, Tree};
use crate::{grub, new_kernels, systemd_boot};

const GRUB_FOLDERS: [&str; 2] = ["/boot/grub2", "/boot/grub"];
const ESPS: [&str; 3] = ["/efi", "/boot/efi", "/boot"];
const MOST_NOTES_IN_ERROR: usize = 5;
const BLS_FOLDER: &str = "/boot/loader/entries";

/// A machine's files, and what is known of its boot loader.
#[derive(Clone)]
pub struct Machine {
    pub(crate) tree: Tree,
    pub setup: Setup,
}

fn loader_of(config: &str) -> Loader {
    if config.ends_with("/loader.conf") { Loader::SystemdBoot } else { Loader::Grub }
}

fn is_efi(tree: &Tree) -> Option<bool> {
    tree.exists("/sys/firmware").then(|| tree.exists("/sys/firmware/efi"))
}

/// What GRUB calls the firmware.
fn platform(tree: &Tree) -> Option<&'static str> {
    let marks = [("/sys/firmware/efi", "efi"), ("/sys/firmware/acpi", "pc")];
    marks.into_iter().find(|(path, _)| tree.exists(path)).map(|mark| mark.1)
}

/// A file on the ESP that only leads to the real one has no menu of its own.
fn has_menu(tree: &Tree, config: &str) -> anyhow::Result<bool> {
    let is_stub = |text: &str| text.contains("configfile") && !text.contains("menuentry") && !text.contains("blscfg");
    Ok(tree.read(config)?.is_some_and(|text| !is_stub(&text)))
}

fn candidates(tree: &Tree) -> anyhow::Result<Vec<String>> {
    let mut folders = GRUB_FOLDERS.map(str::to_owned).to_vec();
    let mut found: Vec<String> = Vec::new();
    for esp in ESPS {
        // Only root may look into the ESP of most machines. It matters if nothing else is found.
        let vendors = tree.list(&format!("{esp}/EFI")).unwrap_or_default();
        folders.extend(vendors.iter().map(|vendor| format!("{esp}/EFI/{vendor}")));
        let config = format!("{esp}/loader/loader.conf");
        found.extend((tree.exists(&config) || vendors.iter().any(|vendor| vendor == "systemd")).then_some(config));
    }
    for config in folders.iter().rev().map(|folder| format!("{folder}/grub.cfg")) {
        if has_menu(tree, &config)? {
            found.insert(0, config);
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|config| seen.insert(tree.resolve(config).ok()));
    if found.is_empty() {
        let has_entries =
            |esp: &&str| ["loader/entries", "EFI/Linux"].iter().any(|part| tree.exists(&format!("{esp}/{part}")));
        let with_env =
            folders.iter().find(|folder| tree.exists(&format!("{folder}/grubenv")) && tree.exists(BLS_FOLDER));
        let of_grub = with_env.map(|folder| format!("{folder}/grub.cfg"));
        found.extend(
            of_grub.or_else(|| ESPS.into_iter().find(has_entries).map(|esp| format!("{esp}/loader/loader.conf"))),
        );
    }
    Ok(found)
}

/// Drops those that the way this machine was booted rules out.
fn narrow(tree: &Tree, found: &mut Vec<String>) {
    let mut keep = |is_possible: &dyn Fn(&String) -> bool| {
        if found.iter().any(is_possible) {
            found.retain(is_possible);
        }
    };
    let Some(is_efi) = is_efi(tree) else { return };
    let by_systemd = systemd_boot::variable(tree, "LoaderInfo").is_some_and(|name| name.starts_with("systemd-boot"));
    if !is_efi || tree.exists(efivar::VARIABLES) {
        keep(&|config| (loader_of(config) == Loader::SystemdBoot) == by_systemd);
    }
    // Red Hat up to 8 has a menu on the ESP, and may keep another in /boot. Elsewhere, one on the ESP may well be
    // another system's.
    let is_red_hats = |config: &String| tree.resolve("/etc/grub2-efi.cfg").ok() == tree.resolve(config).ok();
    keep(&|config| if is_efi { is_red_hats(config) } else { !config.contains("/EFI/") });
}

fn nothing_found(tree: &Tree) -> anyhow::Error {
    if let Some(error) = ESPS.iter().find_map(|esp| tree.list(&format!("{esp}/EFI")).err()) {
        return error;
    }
    let others = ["/boot/grub/grub.conf", "/boot/grub/menu.lst", "/boot/extlinux/extlinux.conf", "/etc/zipl.conf"];
    let remedy = match others.into_iter().find(|path| tree.exists(path)) {
        Some(path) => format!("{path} is of a boot loader that systoll does not know"),
        None => "is /boot mounted? --config names a file that is elsewhere".to_owned(),
    };
    anyhow::anyhow!("{} has no configuration of GRUB 2 or systemd-boot; {remedy}", tree.root().0.display())
}

fn read(tree: &Tree, config: &str, is_detached: bool) -> anyhow::Result<Setup> {
    let mut setup = match loader_of(config) {
        Loader::SystemdBoot => systemd_boot::read(tree, config, !is_detached)?,
        Loader::Grub if is_detached => {
            let folder = config.rsplit_once('/').map_or("", |pair| pair.0);
            let near = [format!("{folder}/../loader/entries"), format!("{folder}/loader/entries")];
            let [above, beside] = near.map(|folder| tree.resolve(&folder).unwrap_or(folder));
            grub::read(tree, config, if tree.exists(&above) { above } else { beside }, None)?
        }
        Loader::Grub => grub::read(tree, config, BLS_FOLDER.to_owned(), platform(tree))?,
    };
    let cut_short = "it may be cut short, or its BLS entries may be missing";
    let notes = || setup.notes.iter().take(MOST_NOTES_IN_ERROR).map(|note| format!("\n{note}")).collect::<String>();
    ensure!(!setup.entries.is_empty(), "{config} gives no boot entry; {cut_short}{}", notes());
    setup.is_detached = is_detached;
    if is_detached {
        return Ok(setup);
    }
    setup.future = new_kernels::read(tree, &setup);
    setup.unapplied = new_kernels::unapplied(tree, &setup);
    let marked = tree.marked_files().into_iter().filter(|path| !path.starts_with(new_kernels::DEFAULTS));
    setup.notes.extend(marked.map(|path| format!("{path} {HAS_MARK}.")));
    let has_kernels = setup.has_kernels(tree);
    for entry in setup.entries.iter().filter(|_| has_kernels) {
        let missing = entry.missing_files(tree);
        setup.notes.extend(missing.iter().map(|path| format!("{path} is missing, which {} needs.", entry.describe())));
    }
    let mut args =
        setup.entries.iter().flat_map(|entry| &entry.args).chain(setup.future.iter().flat_map(|one| &one.args));
    let pasted = args.find(|arg| arg.text.contains('\u{a0}'));
    setup.notes.extend(pasted.map(|arg| format!("`{arg}` holds a no-break space, as text from a web page can.")));
    if setup.entries.iter().flat_map(|entry| &entry.args).any(|arg| arg.key() == "ostree") {
        setup.doubts.push("OSTree writes these entries afresh for each deployment; use `rpm-ostree kargs`".to_owned());
    }
    if tree.exists("/etc/zipl.conf") {
        setup.doubts.push("zipl boots this machine, and would not see an edit".to_owned());
    }
    Ok(setup)
}

impl Machine {
    /// `config` is a `grub.cfg` or a `loader.conf`, by its absolute path in the tree.
    pub fn read(tree: Tree, config: Option<&str>) -> anyhow::Result<Machine> {
        let Some(config) = config else {
            let mut found = candidates(&tree)?;
            narrow(&tree, &mut found);
            let Some(first) = found.first() else { return Err(nothing_found(&tree)) };
            let mut setup = read(&tree, first, false)?;
            if found.len() > 1 {
                let all = found.join(" and ");
                setup.doubts.push(format!("there are {all}, and nothing shows which boots; name it with --config"));
            }
            return Ok(Machine { tree, setup });
        };
        let config = tree.resolve(config)?;
        if !tree.exists(&config) {
            bail!("{} has no {config}", tree.root().0.display());
        }
        let is_it = |usual: &String| tree.resolve(usual).is_ok_and(|usual| usual == config);
        let setup = read(&tree, &config, !candidates(&tree).unwrap_or_default().iter().any(is_it))?;
        Ok(Machine { tree, setup })
    }

    /// With the changes that are planned so far.
    pub(crate) fn read_again(&self) -> anyhow::Result<Setup> {
        read(&self.tree, &self.setup.config, self.setup.is_detached)
    }
}

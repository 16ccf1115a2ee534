//! The boot loader measures what it reads into the TPM. A disk key that is sealed to that is lost by any edit.

use super::draft::Draft;
use crate::setup::Loader;

/// The registers that an edit changes, with systemd's names for them.
fn registers(loader: Loader) -> (&'static str, &'static [&'static str]) {
    match loader {
        Loader::Grub => ("8 and 9", &["8", "9", "kernel-initrd"]),
        Loader::SystemdBoot => ("9 and 12", &["9", "12", "kernel-initrd", "kernel-config"]),
    }
}

/// In a line of crypttab or an argument, such as `tpm2-pcrs=7+8`.
fn names_register(options: &str, registers: &[&str]) -> bool {
    let lists = options.split([',', ' ', '\t']).filter_map(|option| option.split_once("tpm2-pcrs="));
    lists.flat_map(|list| list.1.split('+')).any(|one| one.split(':').next().is_some_and(|it| registers.contains(&it)))
}

impl Draft<'_> {
    /// Which registers a key is sealed to is in the disk's own header, so mostly this can only warn.
    pub(super) fn check_seals(&mut self) -> anyhow::Result<()> {
        let tree = &self.machine.tree;
        if self.before.is_detached || tree.changes.is_empty() {
            return Ok(());
        }
        let crypttab = tree.try_read("/etc/crypttab").unwrap_or_default();
        let disks = crypttab.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let args = self.before.entries.iter().flat_map(|entry| &entry.args).map(|arg| arg.text.as_str());
        let unlocking =
            args.filter(|arg| ["rd.luks.", "luks.", "cryptdevice="].iter().any(|start| arg.starts_with(start)));
        let settings: Vec<&str> = disks.chain(unlocking).collect();
        let (numbers, names) = registers(self.before.loader);
        let change = format!("this changes the TPM's PCRs {numbers} at the next boot");
        if settings.iter().any(|options| names_register(options, names)) {
            return self.unless_forced(format!(
                "{change}, and a disk's key is sealed to them (tpm2-pcrs), so that boot will ask for its passphrase"
            ));
        }
        let has_tpm = ["/sys/class/tpm/tpm0", "/dev/tpm0"].iter().any(|path| tree.exists(path));
        // An image has no /sys to tell.
        let may_have_tpm = !tree.exists("/sys/class") || settings.iter().any(|options| options.contains("tpm"));
        if has_tpm || (may_have_tpm && !settings.is_empty()) {
            self.warnings.push(format!(
                "{change}. A disk whose key is sealed to them stays locked, so have its passphrase at hand, and seal the key again"
            ));
        }
        Ok(())
    }
}

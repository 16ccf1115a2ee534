//! Edits that are well formed, and may still leave a machine that does not come up. Each needs `--force`.

use super::draft::Draft;
use crate::args::{Arg, Edit, joined};
use crate::setup::Entry;

/// The kernel's own limit on x86 and arm64. GRUB drops what is beyond it, without a word.
const LONGEST_LINE: usize = 2047;
/// For `BOOT_IMAGE=` or `initrd=`, besides their paths.
const LOADERS_SHARE: usize = 32;
/// By these the initramfs finds and mounts the root filesystem.
const LEAD_TO_ROOT: [&str; 8] =
    ["cryptdevice", "netroot", "rd.luks.name", "rd.luks.uuid", "rd.lvm.lv", "rd.lvm.vg", "rd.md.uuid", "rootflags"];
/// Of MemTotal. With more in huge pages, the boot may run out of memory.
const MOST_HUGE_PERCENT: u128 = 95;
const USUAL_HUGE_PAGE: u128 = 2 << 20;

/// As the kernel reads `2M` or `1GB`.
fn size_of(text: &str) -> Option<u128> {
    let (digits, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let power = unit.chars().next().map_or(Some(0), |unit| Some(1 + "kmgt".find(unit.to_ascii_lowercase())?))?;
    Some(u128::from(digits.parse::<u64>().ok()?) << (10 * power))
}

/// What these arguments set aside at boot. A count is `N`, or `NODE:N,NODE:N`.
fn huge_bytes(args: &[Arg]) -> u128 {
    let size = |arg: &Arg, key: &str| arg.value().filter(|_| arg.key() == key).and_then(size_of);
    let mut page = args.iter().find_map(|arg| size(arg, "default_hugepagesz")).unwrap_or(USUAL_HUGE_PAGE);
    let mut total = 0_u128;
    for arg in args.iter().take_while(|arg| arg.text != "--") {
        page = size(arg, "hugepagesz").or(size(arg, "default_hugepagesz")).unwrap_or(page);
        let counts = arg.value().filter(|_| arg.key() == "hugepages").unwrap_or_default().split(',');
        let counts = counts.filter_map(|count| count.rsplit(':').next()?.parse::<u128>().ok());
        total = counts.fold(total, |total, count| total.saturating_add(count.saturating_mul(page)));
    }
    total
}

pub(super) fn root_of(args: &[Arg]) -> Option<&str> {
    args.iter().rev().find(|arg| arg.key() == "root")?.value().filter(|device| !device.is_empty())
}

/// What each says follows the entry's name.
fn of_args(edit: &Edit, old: &Entry, new: &Entry, memory_bytes: Option<u128>) -> Vec<String> {
    let loses_root = root_of(&old.args).is_some() && root_of(&new.args).is_none();
    // One that is named in full is meant. A bare key, or another value, takes them unseen.
    let is_lost =
        |arg: &&Arg| LEAD_TO_ROOT.contains(&&*arg.key()) && !new.args.contains(arg) && !edit.remove.contains(arg);
    let lost = joined(old.args.iter().filter(is_lost));
    let length = joined(&new.args).len() + new.kernel.as_ref().map_or(0, String::len) + LOADERS_SHARE;
    let is_too_long = length > LONGEST_LINE && joined(&new.args).len() > joined(&old.args).len();
    let huge = huge_bytes(&new.args);
    let too_little = memory_bytes.filter(|all| huge > huge_bytes(&old.args) && huge > all * MOST_HUGE_PERCENT / 100);
    let dangers = [
        loses_root.then(|| "would have no root=, and may not boot".to_owned()),
        (!lost.is_empty())
            .then(|| format!("would lose `{lost}`, and may not find its root; if you mean that, remove it in full")),
        is_too_long
            .then(|| format!("would have a command line of {length} bytes, and the kernel takes {LONGEST_LINE}")),
        too_little.map(|all| {
            format!("would set aside {} MiB of huge pages, and the machine has {} MiB", huge >> 20, all >> 20)
        }),
    ];
    dangers.into_iter().flatten().collect()
}

impl Draft<'_> {
    pub(super) fn check_args(&mut self, edit: &Edit, old: &Entry, new: &Entry) -> anyhow::Result<()> {
        let meminfo = self.machine.tree.try_read("/proc/meminfo").unwrap_or_default();
        let total = meminfo.lines().find_map(|line| size_of(&line.strip_prefix("MemTotal:")?.replace(' ', "")));
        let dangers = of_args(edit, old, new, total);
        dangers.iter().try_for_each(|danger| self.unless_forced(format!("{} {danger}", old.describe())))
    }

    pub(super) fn check_bootable(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let has_kernels = self.before.has_kernels(&self.machine.tree);
        for path in entry.missing_files(&self.machine.tree).into_iter().filter(|_| has_kernels) {
            self.unless_forced(format!("{} needs {path}, which is missing", entry.describe()))?;
        }
        if entry.asks_password && !self.before.default_entry().is_ok_and(|default| default.asks_password) {
            let cause = "it or its submenu is not --unrestricted";
            self.unless_forced(format!("{} would wait for GRUB's password at boot: {cause}", entry.describe()))?;
        }
        Ok(())
    }

    /// A GRUB that checks signatures drops to its rescue prompt at a file that has changed.
    pub(super) fn check_signatures(&mut self) -> anyhow::Result<()> {
        let tree = &self.machine.tree;
        let paths = tree.changes.iter().map(|change| change.path.clone());
        for path in Vec::from_iter(paths.filter(|path| tree.exists(&format!("{path}.sig")))) {
            self.unless_forced(format!(
                "{path} is signed by {path}.sig, and GRUB may refuse it until it is signed again"
            ))?;
        }
        Ok(())
    }
}

//! Which of a host's mounts may not be there yet when its rules load at boot.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use systoll_formats::mounts::{self, Mount};
use systoll_linux::files::Root;
use systoll_rules::target::{EARLIEST_MOUNTS, without_trailing_slashes};

/// Filesystems on a disk of the host's own. Any other needs a network or a daemon, or starts empty.
const LOCAL_KINDS: [&str; 8] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "auto"];
/// With one of these, local-fs.target does not wait for the mount, and so neither does auditd.
const LATE_OPTIONS: [&str; 6] =
    ["noauto", "nofail", "_netdev", "x-systemd.automount", "x-systemd.wanted-by=", "x-systemd.required-by="];

/// `None` if a table is there, and cannot be read.
pub fn late_mounts(root: &Root) -> Option<BTreeSet<String>> {
    let text = |path: &str| match root.read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Some(String::new()),
        bytes => Some(String::from_utf8_lossy(&bytes.ok()?).into_owned()),
    };
    Some(late_among(&text("/etc/fstab")?, &(text("/proc/self/mounts")? + &text("/proc/mounts")?)))
}

/// All but those that fstab has the boot wait for.
fn late_among(fstab: &str, mounted: &str) -> BTreeSet<String> {
    let point = |mount: Mount<'_>| without_trailing_slashes(&mount.point).to_owned();
    let is_awaited = |mount: &Mount<'_>| {
        let is_late = |option: &str| LATE_OPTIONS.iter().any(|late| option.starts_with(late));
        LOCAL_KINDS.contains(&mount.kind) && !mount.options.split(',').any(is_late)
    };
    let (awaited, late): (Vec<_>, Vec<_>) = mounts::table(fstab).partition(is_awaited);
    let awaited: BTreeSet<String> = awaited.into_iter().map(point).collect();
    let unlisted = mounts::table(mounted).map(point).filter(|point| !awaited.contains(point));
    let all = late.into_iter().map(point).chain(unlisted);
    all.filter(|point| point != "/" && !EARLIEST_MOUNTS.contains(&point.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_mounts_that_the_boot_waits_for_are_in_time() {
        let fstab = "# /dev/x /old nfs\r\nUUID=1 / xfs defaults 0 0\r\nUUID=2\t/var/log/ xfs nodev\nUUID=3 none swap sw\n\
            db:/x /srv/my\\040data nfs4 rw\n/dev/b /backup ext4 rw,nofail\n/dev/c /san xfs _netdev\ntmpfs /cache tmpfs rw\n";
        let mounted =
            "overlay / overlay rw 0 0\n/dev/a /var/log xfs rw 0 0\n/dev/d /by-hand ext4 rw 0 0\n/dev/e /usr xfs ro\n";
        assert_eq!(
            Vec::from_iter(late_among(fstab, mounted)),
            ["/backup", "/by-hand", "/cache", "/san", "/srv/my data"]
        );
    }
}

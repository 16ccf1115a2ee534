//! From 3.1.3 on, auditctl adds syscalls to the mask when `-F perm=` follows an `arch` or a `-S`.

use super::refused::Refused;
use crate::abi::{Abi, spelling};
use crate::code::Code;
use crate::mask::Mask;
use crate::rule::Perm;
use crate::version::Version;

pub const SINCE: Version = Version(3, 1, 3);
/// Before this release, a name that the ABI lacks makes the line fail.
const SKIPS_MISSING_SINCE: Version = Version(4, 0, 4);

/// The letter, the calls added for it, and the first release that adds them.
const ADDED: [(Perm, &str, Version); 11] = [
    (Perm::EXEC, "execve", SINCE),
    (
        Perm::WRITE,
        "open openat openat2 creat rename renameat renameat2 mkdir mkdirat rmdir link linkat unlink unlinkat symlink \
         symlinkat mknod mknodat acct swapon quotactl truncate ftruncate bind fallocate",
        SINCE,
    ),
    (
        Perm::READ,
        "open openat openat2 readlink readlinkat quotactl getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr",
        SINCE,
    ),
    (
        Perm::ATTR,
        "chmod fchmod fchmodat chown lchown fchown fchownat setxattr lsetxattr fsetxattr removexattr lremovexattr \
         fremovexattr link linkat",
        SINCE,
    ),
    (Perm::READ, "getxattrat listxattrat", Version(4, 0, 4)),
    (Perm::ATTR, "setxattrat removexattrat", Version(4, 0, 4)),
    (Perm::WRITE, "quotactl_fd", Version(4, 1, 2)),
    (Perm::READ, "file_getattr", Version(4, 1, 2)),
    (Perm::ATTR, "fchmodat2 file_setattr", Version(4, 1, 2)),
    (Perm::EXEC, "execveat", Version(4, 2, 0)),
    (Perm::READ, "stat lstat fstat newfstatat statx quotactl_fd", Version(4, 2, 0)),
];

pub fn added_calls(perm: Perm, abi: Abi, auditctl: Version) -> Result<Mask, Refused> {
    let mut mask = Mask::EMPTY;
    let rows = ADDED.iter().filter(|row| perm.intersects(row.0) && auditctl >= row.2);
    for name in rows.flat_map(|row| row.1.split_ascii_whitespace()) {
        match spelling::number(abi, name, auditctl) {
            Some(nr) => mask.insert(nr),
            None if auditctl >= SKIPS_MISSING_SINCE => {}
            None => {
                let cause = format!("auditctl {auditctl} expands `perm` into `{name}`, which {abi} lacks");
                return Err(
                    Refused::of(Code::PermExpansion, cause).fix("put `-F perm=` before `arch` and `-S`, or use `-p`")
                );
            }
        }
    }
    Ok(mask)
}

//! What is asked of the target's files.

use systoll_rules::objects::{Files, NamesOnly};

/// The first id of a login account, by the default of `login.defs`.
const FIRST_USER: u32 = 1000;
/// `root`, `adm`, `wheel`, `sudo`, `staff` and `users`. An ACL that lets a user write also shows as the group's bit.
const SHARED_GROUPS: [u32; 6] = [0, 4, 10, 27, 50, 100];

/// The entries of a folder through which a path can go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Directory,
    Link,
}

/// The folders and links in a folder, by name.
pub type Listing = hashbrown::HashMap<Box<str>, EntryKind>;

/// The target's files, for millions of questions. All paths are real ones.
pub trait Disk: Files + Sync {
    /// `None` if each name in the folder must be asked for by itself.
    fn listing(&self, _folder: &str) -> Option<Listing> {
        None
    }

    /// The second from which the file has had its inode. An inode's number is used again once its file is gone.
    fn born(&self, _path: &str) -> Option<i64> {
        None
    }

    /// Whether users can write to it, or to a folder above or below it. `None` if that is not known.
    fn can_users_write(&self, _path: &str) -> Option<bool> {
        None
    }
}

impl Disk for NamesOnly {
    fn listing(&self, _: &str) -> Option<Listing> {
        Some(Listing::new())
    }
}

/// Whose log it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    Target,
    /// It may be any host's, so that the target's files are only a hint.
    Unknown,
}

/// Whether a login account other than root can write to a file. A service's own files are not users'.
pub fn is_open_to_users(permissions: u32, uid: u32, gid: u32) -> bool {
    // Root gives a group its files so that the members can write to them.
    let is_users_group = uid == 0 || gid >= FIRST_USER || SHARED_GROUPS.contains(&gid);
    permissions & 0o002 != 0 || uid >= FIRST_USER || (permissions & 0o020 != 0 && is_users_group)
}

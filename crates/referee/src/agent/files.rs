//! The guest's files: a fresh root for each round, and the fixtures of each probe.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chroot, lchown, symlink};

use rustix::fs::{CWD, FileType, IFlags, Mode, ioctl_setflags, makedev, mknodat};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use systoll_guest::inside::TOOLS;
use systoll_host::scratch::{Node, ScratchRoot};

use crate::job::{Fixture, FixtureKind, HOME};

/// Makes and restores the guest's files.
pub struct Files {
    first_root: File,
    stub: Vec<u8>,
}

impl Files {
    pub fn new() -> io::Result<Files> {
        Ok(Files {
            first_root: File::open("/")?,
            stub: systoll_linux::stub::program().ok_or(io::ErrorKind::Unsupported)?,
        })
    }

    /// Makes the scratch root this process's root. Rules can then name any path, the libraries' included, without harm.
    pub fn enter(&self, scratch_root: &ScratchRoot) -> io::Result<()> {
        rustix::process::fchdir(&self.first_root)?;
        chroot(".")?;
        fs::create_dir_all("/stage")?;
        mount("stage", "/stage", "tmpfs", MountFlags::empty(), None)?;
        scratch_root.build_in("/stage".as_ref(), &self.stub)?;
        let home = format!("/stage{HOME}");
        ["tools", "proc"].iter().try_for_each(|name| fs::create_dir_all(format!("{home}/{name}")))?;
        fs::create_dir_all(TOOLS)?;
        mount_bind(TOOLS, format!("{home}/tools"))?;
        mount("proc", format!("{home}/proc"), "proc", MountFlags::empty(), None)?;
        chroot("/stage")?;
        std::env::set_current_dir("/")?;
        // Following a stranger's link in a sticky folder then writes a side record.
        let _ = fs::write(format!("{HOME}/proc/sys/fs/protected_symlinks"), "1");
        self.arrange(&Fixture::new(HOME, FixtureKind::Directory))?;
        self.arrange(&Fixture::new(&format!("{HOME}/stub"), FixtureKind::Program))
    }

    /// What is already of the right kind keeps its inode, so that its watches are left alone.
    pub fn arrange(&self, fixture: &Fixture) -> io::Result<()> {
        let path = &fixture.path;
        match (fs::symlink_metadata(path), &fixture.kind) {
            (Ok(found), FixtureKind::Directory) if found.is_dir() => {}
            (Ok(found), FixtureKind::Program) if found.is_file() => {}
            (Ok(found), _) if found.is_dir() => fs::remove_dir_all(path)?,
            (Ok(_), _) => fs::remove_file(path)?,
            (Err(_), _) => {}
        }
        match &fixture.kind {
            FixtureKind::Absent => return Ok(()),
            FixtureKind::Link(target) => {
                return symlink(target, path).and_then(|()| lchown(path, Some(fixture.owner.0), Some(fixture.owner.1)));
            }
            FixtureKind::Directory => fs::create_dir_all(path)?,
            FixtureKind::Program if fixture.replaced > 0 => {
                let spare = format!("{HOME}/replacement");
                (0..fixture.replaced)
                    .try_for_each(|_| fs::write(&spare, &self.stub).and_then(|()| fs::rename(&spare, path)))?;
            }
            FixtureKind::Program => fs::write(path, &self.stub)?,
            FixtureKind::Special(kind, device) => {
                mknodat(CWD, path, FileType::from_raw_mode(*kind), Mode::empty(), makedev(device.0, device.1))?
            }
        }
        lchown(path, Some(fixture.owner.0), Some(fixture.owner.1))?;
        fs::set_permissions(path, Permissions::from_mode(fixture.mode))?;
        let has_no_flags = fixture.immutable && !set_flags(path, IFlags::IMMUTABLE);
        if has_no_flags && fixture.kind == FixtureKind::Program && path.starts_with(HOME) {
            // A namespace's file is immutable in every kernel.
            let _ = mount_bind(format!("{HOME}/proc/self/ns/uts"), path);
        }
        Ok(())
    }

    /// The program keeps its inode, so that the rules on it still apply.
    pub fn as_32_bit<T>(&self, program: &str, run: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        fs::write(program, systoll_linux::stub::arm::program())?;
        let outcome = run();
        fs::write(program, &self.stub).and(outcome)
    }

    pub fn restore(&self, fixture: &Fixture, scratch_root: &ScratchRoot) -> io::Result<()> {
        if fixture.immutable && !set_flags(&fixture.path, IFlags::empty()) {
            let _ = unmount(&fixture.path, UnmountFlags::DETACH);
        }
        let kind = match scratch_root.node(&fixture.path) {
            _ if fixture.path == HOME => FixtureKind::Directory,
            Some(Node::Directory) => FixtureKind::Directory,
            Some(Node::File) => FixtureKind::Program,
            None => FixtureKind::Absent,
        };
        self.arrange(&Fixture { replaced: fixture.replaced, ..Fixture::new(&fixture.path, kind) })
    }
}

/// Whether it could. Before Linux 6.0, tmpfs has no flags.
fn set_flags(path: &str, flags: IFlags) -> bool {
    File::open(path).is_ok_and(|file| ioctl_setflags(file, flags).is_ok())
}

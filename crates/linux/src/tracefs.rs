//! Reaching tracefs, mounted or not. Nothing here changes a setting.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use perf_event::events::Software;
use perf_event::{Builder, SampleFlag};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

fn mount_point() -> Option<String> {
    fs::read_to_string("/proc/self/mounts").ok()?.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..]
    {
        [_, folder, "tracefs", ..] => Some(folder.to_owned()),
        _ => None,
    })
}

/// A kernel that is locked down for confidentiality holds no mount of tracefs itself, and Linux 6.12 oopses when the
/// last one goes. The same lock refuses an event that would sample the kernel's registers, so this opens one.
fn check_is_not_locked_down() -> io::Result<()> {
    let mut event = Builder::new(Software::DUMMY);
    // The crate's own `sample_regs_intr` sets another field.
    event.attrs_mut().sample_regs_intr = 1;
    event.include_kernel().sample(SampleFlag::REGS_INTR).build().map(drop)
}

/// The root of tracefs.
/// Where tracefs is not mounted, this is a mount that is attached nowhere and ends with this value.
pub struct Tracefs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    fn with(attributes: MountAttrFlags) -> io::Result<Tracefs> {
        if let Some(folder) = mount_point() {
            return Ok(Tracefs { root: folder.into(), _mount: None });
        }
        check_is_not_locked_down()?;
        let filesystem = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&filesystem)?;
        let mount = fsmount(&filesystem, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;
        Ok(Tracefs { root: format!("/proc/self/fd/{}", mount.as_raw_fd()).into(), _mount: Some(mount) })
    }

    pub fn for_writing() -> io::Result<Tracefs> {
        Tracefs::with(MountAttrFlags::empty())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn read(&self, name: &str) -> io::Result<String> {
        fs::read_to_string(self.path(name))
    }
}

pub fn read(name: &str) -> io::Result<String> {
    Tracefs::with(MountAttrFlags::MOUNT_ATTR_RDONLY)?.read(name)
}

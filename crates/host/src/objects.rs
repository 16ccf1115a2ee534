//! The target's files, as `explain` and `lint` ask about them.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use systoll_linux::files::device_of;
use systoll_rules::objects::{Files, Identity, Runner};

use crate::installed;
use crate::scratch::plain;
use crate::target::Host;

impl Host {
    fn look_up(&self, real: &str) -> io::Result<(PathBuf, Metadata)> {
        match &self.saved {
            Some(_) => Err(ErrorKind::Unsupported.into()),
            None if self.are_live() => Ok((real.into(), fs::symlink_metadata(real)?)),
            None => self.root().look_up(real, false),
        }
    }
}

impl Files for Host {
    fn real_path(&self, path: &str, follow_last: bool) -> String {
        let real = self.resolve_links(path, follow_last);
        // `/proc/PID/root` reads as `/` even where it leads into a container.
        let leads_elsewhere = || {
            let found = |path: &str| if follow_last { fs::metadata(path) } else { fs::symlink_metadata(path) };
            let [given, resolved] = [path, &real].map(|path| found(path).ok().map(|it| (it.dev(), it.ino())));
            given != resolved
        };
        if self.are_live() && plain(path).starts_with("/proc/") && leads_elsewhere() { plain(path) } else { real }
    }

    fn identity(&self, real: &str) -> Option<(Identity, i64)> {
        let (_, found) = self.look_up(real).ok()?;
        Some((Identity { device: device_of(&found), inode: found.ino() }, found.ctime()))
    }

    fn link(&self, real: &str) -> Option<String> {
        let (place, _) = self.look_up(real).ok().filter(|(_, found)| found.is_symlink())?;
        Some(fs::read_link(place).ok()?.to_string_lossy().into_owned())
    }

    fn runner(&self, real: &str) -> Option<Runner> {
        match &self.saved {
            Some(saved) => saved.scripts.get(real).cloned().map(Runner::Interpreter),
            None => installed::runner(&self.look_up(real).ok().filter(|(_, found)| found.is_file())?.0),
        }
    }

    fn is_absent(&self, real: &str) -> bool {
        self.look_up(real).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    fn are_live(&self) -> bool {
        self.is_this_machine()
    }
}

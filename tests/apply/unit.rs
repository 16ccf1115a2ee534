//! What systemd would do with auditd's unit, in a guest that has only busybox.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use crate::common::auditd::write_for_root;
use crate::common::{self, Run};

pub const PROGRAM: &str = "/usr/local/bin/systoll";
pub const DROP_IN: &str = "/etc/systemd/system/auditd.service.d/00-systoll.conf";
const BUSYBOX: &str = "/tools/busybox/program";

pub fn tools() -> Vec<(String, PathBuf)> {
    let augenrules = crate::common::auditctl().with_file_name("augenrules");
    let more = [("busybox", common::unpacked("busybox").join("bin/busybox")), ("augenrules", augenrules)];
    crate::tools().into_iter().chain(more.map(|(name, path)| (name.to_owned(), path))).collect()
}

fn write_program(path: &str, text: &str) {
    write_for_root(path, text);
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// A shell with its tools, audit's programs, systoll and the unit.
pub fn install() {
    fs::set_permissions("/", Permissions::from_mode(0o755)).unwrap();
    ["/bin", "/usr/bin"].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    symlink(BUSYBOX, "/bin/busybox").unwrap();
    common::run(Command::new("/bin/busybox").args(["--install", "-s", "/bin"]), b"").exits(0);
    let auditctl = "exec /tools/auditctl/loader --library-path /tools/auditctl /tools/auditctl/program \"$@\"";
    write_program("/sbin/auditctl", &format!("#!/bin/sh\n{auditctl}\n"));
    symlink("/tools/augenrules/program", "/sbin/augenrules").unwrap();
    mend_program();
    write_for_root("/lib/systemd/system/auditd.service", "[Service]\nExecStartPost=-/sbin/augenrules --load\n");
}

pub fn mend_program() {
    write_program(PROGRAM, "#!/bin/sh\nLD_LIBRARY_PATH=/tools/systoll exec /tools/systoll/program \"$@\"\n");
}

pub fn shell(script: &str) -> Run {
    common::run(Command::new("/bin/sh").env("PATH", "/bin:/sbin:/usr/local/bin").args(["-c", script]), b"")
}

/// Runs the drop-in's command.
#[track_caller]
pub fn start() -> Run {
    let text = fs::read_to_string(DROP_IN).unwrap().replace("\\\n", " ").replace("$$", "$");
    shell(text.split('\'').nth(1).unwrap()).exits(0)
}

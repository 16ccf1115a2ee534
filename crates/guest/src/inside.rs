//! The guest's side: being init.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::mount::{MountFlags, mount};
use rustix::termios::{OptionalActions, tcdrain, tcgetattr, tcsetattr};
use serde::Serialize;
use serde::de::DeserializeOwned;
use systoll_linux::livepatch::{self, FastPathState};

use crate::initramfs::JOB;
pub use crate::initramfs::{MODULE, TOOLS};
use crate::wire;

/// Set by the guest's kernel command line.
pub(crate) const MARKER: &str = "SYSTOLL_GUEST";

const SHARES_CONSOLE: bool = cfg!(target_arch = "aarch64");

/// Whether this process is the init of a guest that we booted in this role.
/// Only then may it change the machine freely.
pub fn is_guest(role: &str) -> bool {
    std::process::id() == 1
        && std::env::var_os(MARKER).is_some_and(|given| given == role)
        && std::env::args().next().is_some_and(|name| name == "/init")
}

/// The serial port on which the guest answers the host.
pub struct HostPort(File);

impl HostPort {
    fn open() -> io::Result<HostPort> {
        fs::create_dir_all("/dev")?;
        mount("dev", "/dev", "devtmpfs", MountFlags::empty(), None)?;
        let port = File::options().write(true).open(if SHARES_CONSOLE { "/dev/ttyAMA0" } else { "/dev/ttyS1" })?;
        let mut settings = tcgetattr(&port)?;
        settings.make_raw();
        tcsetattr(&port, OptionalActions::Now, &settings)?;
        Ok(HostPort(port))
    }

    fn mark(&self, mark: u8) {
        // If the line is broken, the host finds out by the silence.
        let _ = (&self.0).write_all(&[mark]);
    }

    /// From here on, a failure is the job's and not the set-up's.
    pub fn set_up_is_done(&self) {
        self.mark(wire::SET_UP);
    }

    pub fn step_is_done(&self) {
        self.mark(wire::PROGRESS);
    }
}

/// If the guest has been given its module.
fn turn_fast_path_on() -> io::Result<()> {
    let Ok(module) = File::open(MODULE) else { return Ok(()) };
    fs::create_dir_all("/sys")?;
    mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None)?;
    livepatch::load(&module)?;
    livepatch::wait_for_transition(Duration::from_secs(60), || false);
    let state = FastPathState::of("/".as_ref()).filter(|state| *state == FastPathState::On);
    state.ok_or_else(|| io::Error::other("it is another module, or its transition has stalled"))?;
    Ok(rustix::mount::unmount("/sys", rustix::mount::UnmountFlags::DETACH)?)
}

/// Does the host's job and sends the answer. Init then exits, which stops the guest.
pub fn serve<Job: DeserializeOwned, Answer: Serialize>(
    work: impl FnOnce(Job, &HostPort) -> Result<Answer, String>,
) -> io::Result<()> {
    let host = HostPort::open()?;
    host.mark(wire::BOOTED);
    let job = postcard::from_bytes(&fs::read(JOB)?).map_err(|error| format!("cannot read the job: {error}"));
    let patched = turn_fast_path_on().map_err(|error| format!("cannot turn the fast path on: {error}"));
    let answer = patched.and(job).and_then(|job| work(job, &host));
    if SHARES_CONSOLE {
        // Or a line of the kernel's could land in the middle of the answer.
        systoll_linux::console::silence()?;
    }
    (&host.0).write_all(&wire::encode(&answer).map_err(io::Error::other)?)?;
    Ok(tcdrain(&host.0)?)
}

/// Makes the guest look like a machine: /proc, /sys, /tmp and a loopback interface.
pub fn mount_filesystems() -> io::Result<()> {
    for (folder, kind) in [("/proc", "proc"), ("/sys", "sysfs"), ("/tmp", "tmpfs")] {
        fs::create_dir_all(folder)?;
        // A minimal kernel may lack sysfs, which only describes the machine.
        mount(kind, folder, kind, MountFlags::empty(), None)
            .or_else(|error| if kind == "sysfs" { Ok(()) } else { Err(error) })?;
    }
    let _ = mount("securityfs", "/sys/kernel/security", "securityfs", MountFlags::empty(), None);
    let _ = systoll_linux::netlink::bring_loopback_up();
    Ok(())
}

/// Loads a compiled policy, with selinuxfs mounted at `folder` unless it is there already.
pub fn load_selinux_policy(folder: &Path, policy: &[u8]) -> io::Result<()> {
    if !folder.exists() {
        fs::create_dir_all(folder)?;
        mount("selinuxfs", folder, "selinuxfs", MountFlags::empty(), None)
            .map_err(|error| io::Error::other(format!("this kernel has no SELinux ({error})")))?;
    }
    fs::write(folder.join("load"), policy)
}

/// A command for one of the guest's tools, given where [`TOOLS`] can now be found.
pub fn tool(tools: &Path, name: &str) -> Command {
    let folder = tools.join(name);
    if !folder.join("loader").exists() {
        return Command::new(folder.join("program"));
    }
    let mut command = Command::new(folder.join("loader"));
    command.arg("--library-path").arg(&folder).arg(folder.join("program"));
    command
}

//! What the jobs that run as a guest's init share.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use systoll_guest::inside::{self, HostPort};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::script::{Script, Step};
use systoll_rules::abi::Abi;

use crate::inputs::Set;

/// Where the files that the rules name are made, out of init's own way.
pub const STAGE: &str = "/tmp/stage";
pub const STUB: &str = "/tmp/stub";

/// Returns at once anywhere but in a guest of that role.
pub fn serve_if_guest<Job: DeserializeOwned, Answer: Serialize>(
    role: &str,
    work: fn(Job, &HostPort) -> anyhow::Result<Answer>,
) {
    if !inside::is_guest(role) {
        return;
    }
    let furnished = |job, host: &HostPort| {
        inside::mount_filesystems()?;
        fs::write(STUB, systoll_linux::stub::program().context("there is no stub")?)?;
        fs::set_permissions(STUB, Permissions::from_mode(0o755))?;
        host.set_up_is_done();
        work(job, host)
    };
    inside::serve(|job, host| furnished(job, host).map_err(|error| format!("{error:#}"))).unwrap();
    std::process::exit(0);
}

/// The rules as netlink carries them, with their paths under [`STAGE`].
pub fn encoded(set: &Set) -> Vec<Vec<u8>> {
    set.rules().iter().filter_map(|rule| systoll_rules::wire::encode(&ScratchRoot::moved_under(rule, STAGE))).collect()
}

pub fn call(abi: Abi, name: &str, given: &[u64]) -> Step {
    let (nr, mut args) = (abi.call_number(name).unwrap(), [0; 6]);
    args[..given.len()].copy_from_slice(given);
    if abi.is_32_bit() { Step::Call32 { nr, args } } else { Step::Call { nr, args } }
}

/// In a new process, which audit treats as any other.
pub fn run(script: &Script) -> anyhow::Result<()> {
    let mut file = tempfile::tempfile_in("/tmp")?;
    file.write_all(&script.assemble().context("the script is too long")?)?;
    let status = Command::new(STUB).arg("run").stdin(file).status()?;
    ensure!(status.success(), "a script ended with {status}");
    Ok(())
}

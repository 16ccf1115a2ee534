//! The flags that give the event to explain, or name its records.

use std::path::{Path, PathBuf};

use systoll_rules::explain::{EventType, PartialEvent};
use systoll_rules::target::Target;

/// By the two lowest bits of an open's flags.
const OPEN_MODES: [&str; 3] = ["r", "w", "rw"];

/// The flags that describe an event, or name its records.
#[derive(clap::Args)]
#[command(next_help_heading = "The event (what is left out makes cases)")]
pub struct EventFlags {
    /// Take the events from these records of audit.log, ausearch, syslog or the journal [default: standard input]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["type", "detail"])]
    records: Option<PathBuf>,
    /// The call's name or number.
    #[arg(long, value_name = "CALL", group = "type")]
    syscall: Option<String>,
    /// A message or record in place of a call, such as USER_AUTH.
    #[arg(long, value_name = "TYPE", group = "type")]
    msgtype: Option<String>,
    #[command(flatten)]
    details: Details,
}

#[derive(clap::Args)]
#[group(id = "detail", multiple = true, requires = "type")]
struct Details {
    /// The call's ABI [default: b64]
    #[arg(long, value_parser = ["b64", "b32"])]
    abi: Option<String>,
    /// A file that the call is given. For rename or link, give both, in order.
    #[arg(long)]
    path: Vec<String>,
    /// What the file is opened for.
    #[arg(long, value_name = "MODE", value_parser = OPEN_MODES)]
    open: Option<String>,
    /// Whether the open has O_CREAT, as a shell's `>` does.
    #[arg(long, value_name = "WORD", value_parser = ["yes", "no"])]
    create: Option<String>,
    /// The program that makes the call; after an execve, the new one.
    #[arg(long, value_name = "PATH")]
    exe: Option<String>,
    /// The login user: a number, a name, or unset.
    #[arg(long, value_name = "USER", allow_hyphen_values = true)]
    auid: Option<String>,
    /// The real user.
    #[arg(long, value_name = "USER")]
    uid: Option<String>,
    /// The effective user.
    #[arg(long, value_name = "USER")]
    euid: Option<String>,
    /// The real group.
    #[arg(long, value_name = "GROUP")]
    gid: Option<String>,
    /// All the supplementary groups, which `gid` and `egid` in a rule also look at.
    #[arg(long, value_name = "LIST")]
    groups: Option<String>,
    /// The result: a number, or an error such as -EACCES.
    #[arg(long, value_name = "RESULT", allow_hyphen_values = true)]
    exit: Option<String>,
    /// yes or no.
    #[arg(long, value_name = "WORD")]
    success: Option<String>,
    /// Any other field that a rule can test, such as a0=4, obj_uid=0 or subj_type=sshd_t.
    #[arg(long, short = 'F', value_name = "NAME=VALUE")]
    field: Vec<String>,
}

impl EventFlags {
    /// The file that the events come from, if they are not given in flags.
    pub fn records(&self) -> Option<&Path> {
        let is_in_flags = self.syscall.is_some() || self.msgtype.is_some();
        (!is_in_flags).then(|| self.records.as_deref().unwrap_or(Path::new("-")))
    }

    /// For when there are no records.
    pub fn event(&self, target: &Target) -> Result<PartialEvent, String> {
        let Details { abi, path, open, create, exe, auid, uid, euid, gid, groups, exit, success, field } =
            &self.details;
        let abi = target.machine.abis()[usize::from(abi.as_deref() == Some("b32"))];
        let mut event = PartialEvent::new(match &self.syscall {
            Some(name) => EventType::call(abi, name)?,
            None => EventType::record(self.msgtype.as_deref().unwrap_or_default())?,
        });
        event.set_paths(path)?;
        exe.iter().try_for_each(|exe| event.set_exe(exe))?;
        groups.iter().try_for_each(|list| event.set_groups(list, target))?;
        event.creates = create.as_ref().map(|word| word == "yes");
        event.access_mode = (0..).zip(OPEN_MODES).find(|(_, word)| open.as_deref() == Some(word)).map(|mode| mode.0);
        let own = [("auid", auid), ("uid", uid), ("euid", euid), ("gid", gid), ("exit", exit), ("success", success)];
        for (name, value) in own {
            value.iter().try_for_each(|value| event.set(name, value, target))?;
        }
        for field in field {
            let (name, value) = field.split_once('=').ok_or_else(|| format!("write `{field}` as NAME=VALUE"))?;
            event.set(name, value, target)?;
        }
        Ok(event)
    }
}

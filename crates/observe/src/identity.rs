//! Who makes a call, as far as audit rules can tell.

use std::fs;

use serde::{Deserialize, Serialize};
use systoll_rules::event::Process;
use systoll_rules::rule::{Attr, UNSET};
use systoll_rules::set::RuleSet;
use systoll_trace::procfs;

/// The credentials and the program of a process, as far as audit rules can test them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Identity {
    /// Real, effective, saved and filesystem.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    pub groups: Vec<u32>,
    /// The audit uid. Null if it is unset.
    pub login_id: Option<u32>,
    /// Null if it could not be read.
    pub program: Option<String>,
}

impl Identity {
    /// A service account, for processes that were gone before they could be read.
    pub fn unknown() -> Identity {
        let ids = [systoll_rules::cost::Caller::SERVICE_ID; 4];
        Identity { uids: ids, gids: ids, groups: Vec::new(), login_id: None, program: None }
    }

    pub fn of(pid: i32) -> Option<Identity> {
        let status = procfs::text(pid, "status")?;
        let ids = |key: &str| systoll_formats::proc::ids(&status, key);
        Some(Identity {
            uids: ids("Uid")?.try_into().ok()?,
            gids: ids("Gid")?.try_into().ok()?,
            groups: ids("Groups")?,
            login_id: procfs::text(pid, "loginuid").and_then(|id| id.parse().ok()).filter(|id| *id != UNSET),
            program: fs::read_link(format!("/proc/{pid}/exe")).ok().map(|path| path.to_string_lossy().into_owned()),
        })
    }

    /// For the rules of this set, which may spell its program without `/usr`.
    pub fn process(&self, set: &RuleSet) -> Process {
        let users = [Attr::Uid, Attr::Euid, Attr::Suid, Attr::Fsuid].into_iter().zip(self.uids);
        let session = self.login_id.map_or(UNSET, |_| 1);
        let login = [(Attr::Auid, self.login_id.unwrap_or(UNSET)), (Attr::Session, session)];
        let program = self.program.as_deref().unwrap_or_default();
        let is_own = |path: &&str| *path == program || program.strip_prefix("/usr") == Some(path);
        Process {
            numbers: users.chain(Attr::GROUP_IDS.into_iter().zip(self.gids)).chain(login).collect(),
            groups: self.groups.iter().copied().collect(),
            exe: set.rules().filter_map(|rule| rule.exe()).filter(is_own).map(str::to_owned).collect(),
            ..Process::default()
        }
    }
}

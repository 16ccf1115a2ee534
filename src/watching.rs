//! The flags by which every command that follows a workload chooses it, and those that save its result.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use systoll_trace::cgroup::Cgroup;
use systoll_trace::scope::{Scope, Watch};
use systoll_trace::split::By;

use crate::words::one_of;

const USUAL_TIME: Duration = Duration::from_secs(5);
pub const CHOICES: &str = "-p PID, --user USER, --unit UNIT, --cgroup PATH, or -- COMMAND";

/// The flags that name a workload, say how long it is followed, and split its figures.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject"), group = clap::ArgGroup::new("workload").multiple(true))]
pub struct Workload {
    /// These processes, with their threads and descendants. Repeat it, or give a list.
    #[arg(short, long, value_name = "PID", value_parser = pids, groups = ["subject", "workload"])]
    pid: Vec<Vec<i32>>,
    /// The processes of this effective user, by name or number, and all that they start.
    #[arg(long, value_name = "USER", groups = ["subject", "workload"])]
    user: Option<String>,
    /// This systemd unit, such as postgresql or redis.service.
    #[arg(long, value_name = "UNIT", groups = ["subject", "workload"])]
    unit: Option<String>,
    /// This cgroup: its folder, or its name in /proc/PID/cgroup.
    #[arg(long, value_name = "PATH", groups = ["subject", "workload"])]
    cgroup: Option<PathBuf>,
    /// How long to watch; a command that still runs then gets SIGTERM [default: 5s, or until the command ends]
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration, requires = "workload")]
    pub duration: Option<Duration>,
    /// Also give the figures of each process, or of each thread.
    #[arg(long, value_name = "WHAT", value_parser = one_of(By::ALL, By::word), requires = "workload")]
    by: Option<By>,
    /// Run this, and follow it and its children. Its output goes to standard error.
    #[arg(last = true, value_name = "COMMAND", groups = ["subject", "workload"])]
    command: Vec<OsString>,
}

/// As pidof and pgrep print them, or with commas.
fn pids(text: &str) -> Result<Vec<i32>, &'static str> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Option<Vec<i32>> = words.map(|word| word.parse().ok().filter(|pid| *pid > 0)).collect();
    pids.filter(|pids| !pids.is_empty()).ok_or("give process ids, such as 1234 or 1234,1250")
}

impl Workload {
    fn scope(&self) -> anyhow::Result<Option<Scope>> {
        Ok(if let Some(name) = self.user.clone() {
            let id = systoll_host::accounts::user_id(&name).with_context(|| format!("there is no user {name}"))?;
            Some(Scope::User { name, id })
        } else if let Some(unit) = &self.unit {
            Some(Scope::Cgroup(Cgroup::of_unit(unit)?))
        } else if let Some(path) = &self.cgroup {
            Some(Scope::Cgroup(Cgroup::at(path)?))
        } else if self.command.is_empty() {
            (!self.pid.is_empty()).then(|| Scope::Processes(self.pid.concat()))
        } else {
            Some(Scope::Command(self.command.clone()))
        })
    }

    /// For `usual_time`, unless it is of a command or the user has named a time.
    pub fn watch_of(&self, scope: Scope, usual_time: Duration) -> Watch {
        Watch { duration: self.duration.or((!scope.is_command()).then_some(usual_time)), by: self.by, scope }
    }

    pub fn watch_for(&self, usual_time: Duration) -> anyhow::Result<Option<Watch>> {
        self.scope()?.map(|scope| scope.check().map(|()| self.watch_of(scope, usual_time))).transpose()
    }

    pub fn watch(&self) -> anyhow::Result<Option<Watch>> {
        self.watch_for(USUAL_TIME)
    }

    pub fn required_watch(&self) -> anyhow::Result<Watch> {
        self.watch()?.with_context(|| format!("say what to watch: {CHOICES}"))
    }
}

/// The flag that names a file for the result.
#[derive(clap::Args)]
pub struct SaveFlag {
    /// Also save the result here, for `compare` and `report`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl SaveFlag {
    /// It finds out, before the work, whether the result could be saved.
    pub fn checked(&self) -> anyhow::Result<Option<&Path>> {
        self.output.as_deref().filter(|path| *path != Path::new("-")).map(systoll_store::check_writable).transpose()?;
        Ok(self.output.as_deref())
    }
}

//! What `why` and `bill` share: choosing what to watch, and saving the result.

use std::path::{Path, PathBuf};

use systoll_store::Stored;
use systoll_trace::scope::Scope;

use crate::output::Output;

/// The flags that name a process or a cgroup, and a file for the result.
#[derive(clap::Args)]
pub struct WatchFlags {
    /// This process, with its threads and descendants.
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..), group = "subject")]
    pid: Option<i32>,
    /// This cgroup: its folder, or its name in /proc/PID/cgroup.
    #[arg(long, value_name = "PATH", group = "subject")]
    cgroup: Option<PathBuf>,
    /// Also save the result here.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl WatchFlags {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// It also finds out whether the result could be saved.
    pub fn scope(&self) -> anyhow::Result<Option<Scope>> {
        self.file().map(systoll_store::check_writable).transpose()?;
        let scope = self.pid.map(Scope::Process).or_else(|| self.cgroup.clone().map(Scope::Cgroup));
        scope.iter().try_for_each(Scope::check)?;
        Ok(scope)
    }

    /// `--json` prints just what is saved.
    pub fn deliver<T: Stored>(&self, result: &T, text: fn(&T) -> String, output: &Output) -> anyhow::Result<()> {
        output.deliver(result, self.output.as_deref(), text)
    }
}

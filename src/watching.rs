//! What `why` and `bill` share: choosing what to watch, and saving the result.

use std::path::{Path, PathBuf};

use systoll_measure::store::{self, Stored};
use systoll_observe::scope::Scope;

use crate::output::Output;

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
    /// It also finds out whether the result could be saved.
    pub fn scope(&self) -> anyhow::Result<Option<Scope>> {
        self.output
            .iter()
            .filter(|path| *path != Path::new("-"))
            .try_for_each(|path| crate::output::check_writable(path))?;
        let scope = self.pid.map(Scope::Process).or_else(|| self.cgroup.clone().map(Scope::Cgroup));
        scope.iter().try_for_each(Scope::check)?;
        Ok(scope)
    }

    /// `--json` prints just what is saved.
    pub fn deliver(&self, result: &impl Stored, text: impl FnOnce() -> String, output: &Output) -> anyhow::Result<()> {
        let file = self.output.as_deref().filter(|path| *path != Path::new("-"));
        let printed =
            Output { json: output.json || file != self.output.as_deref() }.result(|| store::to_json(result), text);
        file.map_or(Ok(()), |path| store::save(path, result)).and(printed)
    }
}

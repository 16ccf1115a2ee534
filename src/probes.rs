//! Choosing probes, and the flags that `bench` and `campaign` share.

use std::path::PathBuf;

use systoll_measure::Probe;
use systoll_measure::bench::Plan;
use systoll_measure::results::Method;

/// Which calls to time, and how.
#[derive(clap::Args)]
pub struct ProbeFlags {
    /// Probes, or the sets default, database and all; `systoll bench --list` describes them [default: default]
    #[arg(value_name = "PROBE", value_delimiter = ',')]
    probes: Vec<String>,
    /// Fresh processes for each probe [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=1000))]
    processes: Option<u16>,
    /// Time to spend in each probe's loop [default: 0.7s]
    #[arg(long, value_name = "TIME", value_parser = crate::times::loop_time)]
    time: Option<f64>,
    /// The CPU to pin to [default: the last one allowed]
    #[arg(long, value_name = "N")]
    pub cpu: Option<usize>,
    /// Where probes make their files; for fdatasync, choose the disk that matters [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Also time single calls, for p99 and p99.9.
    #[arg(long)]
    tails: bool,
    /// Run even the probes that audit may log, at a record a call, or of which that cannot be told.
    #[arg(long)]
    allow_logged: bool,
}

/// For a command that takes no sets.
pub fn one(name: &str) -> Result<Probe, String> {
    let names = || Probe::ALL.iter().map(|probe| probe.name()).collect::<Vec<_>>().join(", ");
    Probe::named(name).ok_or_else(|| format!("choose from {}", names()))
}

impl ProbeFlags {
    pub fn plan(&self, method: Method) -> anyhow::Result<Plan> {
        let usual = Plan::new(&self.probes, method)?;
        Ok(Plan {
            probes: usual.probes,
            processes: self.processes.map_or(usual.processes, usize::from),
            seconds: self.time.unwrap_or(usual.seconds),
            cpu: self.cpu,
            folder: self.dir.clone().unwrap_or(usual.folder),
            tails: self.tails,
            allow_logged: self.allow_logged,
        })
    }
}

//! Rule sets as they load where every file and user that they name is in place.

use std::path::PathBuf;

use anyhow::ensure;
use systoll_referee::stage::Stage;
use systoll_rules::abi::Machine;
use systoll_rules::load::Load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

use super::input::{self, Tolerate};
use super::target::TargetFlags;
use crate::output::Output;

pub struct Staged {
    pub stage: Stage,
    /// With the stage as its files and accounts.
    pub target: Target,
    pub loads: Vec<Load>,
}

impl Staged {
    pub fn of(sources: Vec<Source>, like: &Target, keep_going: bool) -> anyhow::Result<Staged> {
        let all: Vec<&Source> = sources.iter().collect();
        let stage = Stage::for_sources(&all, like);
        let target = stage.as_target(&all, like);
        Ok(Staged { loads: input::load_whole(&sources, &target, keep_going, Tolerate::NoStop)?, stage, target })
    }

    pub fn read(paths: &[PathBuf], flags: &TargetFlags, keep_going: bool, output: &Output) -> anyhow::Result<Staged> {
        let (sources, target) = input::read_sets(paths, flags)?;
        let staged = Staged::of(sources, &target, keep_going)?;
        staged.loads.iter().for_each(|load| input::warn_of_refusals(load, output));
        Ok(staged)
    }

    pub fn check_fits_guest(&self) -> anyhow::Result<()> {
        ensure!(self.target.machine == Machine::X86_64, "guests are x86_64, and the target is {}", self.target.machine);
        Ok(())
    }
}

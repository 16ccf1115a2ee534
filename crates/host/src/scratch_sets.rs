//! Rule sets as they load where every file and user that they name is in place.

use std::path::PathBuf;

use systoll_rules::load::Load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_text::Messages;

use crate::input;
use crate::loading::{self, Tolerate};
use crate::scratch::ScratchRoot;
use crate::target::Host;

/// Sets as they load on a scratch root that was made for them.
pub struct ScratchSets {
    pub scratch_root: ScratchRoot,
    /// With the scratch root as its files and accounts.
    pub target: Target,
    pub loads: Vec<Load>,
}

impl ScratchSets {
    pub fn of(sources: Vec<Source>, like: &Target, keep_going: bool) -> anyhow::Result<ScratchSets> {
        let all: Vec<&Source> = sources.iter().collect();
        let scratch_root = ScratchRoot::for_sources(&all, like);
        let target = scratch_root.as_target(&all, like);
        Ok(ScratchSets {
            loads: loading::load_whole(&sources, &target, keep_going, Tolerate::NoStop)?,
            scratch_root,
            target,
        })
    }

    pub fn read(
        paths: &[PathBuf],
        host: &Host,
        keep_going: bool,
        messages: &dyn Messages,
    ) -> anyhow::Result<ScratchSets> {
        let (sources, target) = input::read_sets(paths, host)?;
        let sets = ScratchSets::of(sources, &target, keep_going)?;
        sets.loads.iter().for_each(|load| loading::warn_of_refusals(load, messages));
        Ok(sets)
    }
}

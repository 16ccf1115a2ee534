//! `audit cost`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use systoll_guest::Guest;
use systoll_host::scratch_sets::ScratchSets;
use systoll_host::{Host, input, loading};
use systoll_linux::livepatch::FastPathState;
use systoll_referee::count::{Count, count};
use systoll_rules::calibration::Calibration;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::{HOT_CALLS, Model};
use systoll_rules::load::Refusal;
use systoll_rules::target::{Platform, Target};
use systoll_rules::tune::Summary;
use systoll_store::Printed;
use systoll_text::Messages;

use crate::live::{self, Live, Measurement};
use crate::summary::{Counted, ModelBasis, SetCosts};

/// The result of `audit cost`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Costs {
    pub target: Platform,
    pub calibration: ModelBasis,
    /// With `--guest`.
    pub guest: Option<GuestFloor>,
    /// With `--live`.
    pub live: Option<Live>,
    pub sets: Vec<PricedSet>,
    /// On the target. Null if its module is not loaded.
    pub fastpath: Option<FastPathState>,
}

impl Printed for Costs {
    const KIND: &str = "audit-cost";
}

/// Makes the guest for a target.
pub type GuestFor<'a> = &'a dyn Fn(&Target) -> anyhow::Result<Guest>;

/// The guest that counted, and its counts under one unrelated rule.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct GuestFloor {
    pub kernel: String,
    pub auditctl: String,
    pub floor: Vec<Count>,
    /// Then all counts are with it, the floor's too.
    #[serde(default)]
    pub has_fastpath: bool,
}

/// One `RULES` argument.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PricedSet {
    #[serde(flatten)]
    pub costs: SetCosts,
    pub name: String,
    pub refused: Vec<Refusal>,
}

/// What to price, and by which means besides the model.
pub struct Request<'a> {
    pub rules: &'a [PathBuf],
    pub keep_going: bool,
    pub calibration: &'a Calibration,
    pub guest: Option<GuestFor<'a>>,
    pub live: Option<live::Request<'a>>,
}

impl Request<'_> {
    pub fn run(&self, host: &Host, messages: &dyn Messages) -> anyhow::Result<Costs> {
        let paths = input::or_default(self.rules, host);
        let (sources, target) = input::read_sets(&paths, host)?;
        let is_measured = self.guest.is_some() || self.live.is_some();
        let scratch = is_measured.then(|| ScratchSets::of(sources.clone(), &target, self.keep_going)).transpose()?;
        let (loads, target) = match &scratch {
            Some(scratch) => (scratch.loads.clone(), &scratch.target),
            None => (loading::load_on_target(&sources, host, &target, self.keep_going)?, &target),
        };
        loads.iter().for_each(|load| loading::warn_of_refusals(load, messages));
        let mut has_fastpath = false;
        let counted = scratch.as_ref().zip(self.guest).map(|(scratch, guest)| {
            let sets: Vec<_> = sources.iter().map(|source| (source, &scratch.scratch_root)).collect();
            let loops = HOT_CALLS.map(|hot| (hot.name, hot.calls));
            let guest = guest(target)?;
            has_fastpath = guest.module.is_some();
            anyhow::Ok(count(&guest, &loops, &sets, &|done, total| messages.progress("counting", done, total))?)
        });
        let counted = counted.transpose()?;
        let timed = self.live.as_ref().map(|live| live.measure(&sources, target, self.keep_going)).transpose()?;
        let calibration = Measurement::best_calibration(timed.as_ref(), self.calibration);

        let tables = target.call_tables(Kernels::Target);
        let sets = loads.into_iter().zip(&paths).map(|(load, path)| PricedSet {
            costs: Summary::of(&load.set, &Model::new(&load.set, target, &tables, &calibration)).into(),
            name: input::name_of(path),
            refused: load.refusals,
        });
        let mut sets: Vec<PricedSet> = sets.collect();
        let counts = counted.iter().flat_map(|counted| &counted.sets).flatten();
        for (call, count) in sets.iter_mut().flat_map(|set| &mut set.costs.calls).zip(counts) {
            let Count { counted_instructions, counted_rule_instructions, logged, .. } = *count;
            let is_logged_in_model = std::mem::replace(&mut call.modelled.logged, logged);
            call.counted = Some(Counted { counted_instructions, counted_rule_instructions, is_logged_in_model });
        }
        Ok(Costs {
            target: target.into(),
            calibration: ModelBasis::from(&calibration),
            guest: counted.map(|it| GuestFloor {
                kernel: it.versions.kernel,
                auditctl: it.versions.auditctl,
                floor: it.floor,
                has_fastpath,
            }),
            live: timed.map(|timed| timed.into_result(sets.iter_mut().map(|set| &mut set.costs), &calibration)),
            sets,
            fastpath: host.fast_path(),
        })
    }
}

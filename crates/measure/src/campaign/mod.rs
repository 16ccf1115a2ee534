//! The same measurement over many boots, in one file that is whole after each of them.

pub mod alternate;
pub mod append;
pub mod guests;
pub(crate) mod job;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use systoll_store::Stored;

use crate::Probe;
use crate::results::Run;

/// Runs of one benchmark over many boots, as `campaign` saves them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Campaign {
    /// Of a campaign in guests. Null in one that real hosts append to.
    pub design: Option<Design>,
    /// In the order of their boots.
    pub runs: Vec<Run>,
    /// Of a host that takes turns among its boot entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<NextBoot>,
}

/// The entry that a host was last told to boot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct NextBoot {
    /// The id of the boot that asked.
    pub in_boot: String,
    /// None once the campaign is complete, or has stopped.
    pub label: Option<String>,
}

/// What must stay the same when a campaign is taken up again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Design {
    pub arms: Vec<Arm>,
    pub probes: Vec<Probe>,
}

/// One combination of kernel, command line and rules that a campaign boots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Arm {
    pub label: String,
    pub kernel_sha256: String,
    pub command_line: String,
    pub rules_sha256: Option<String>,
}

impl Stored for Campaign {
    const FORMAT: &str = "systoll-campaign";

    fn check(&self) -> anyhow::Result<()> {
        self.runs.iter().try_for_each(Run::check)
    }

    fn on_saving(json: &mut serde_json::Value) {
        Run::on_saving(json);
    }

    fn on_opening(json: &mut serde_json::Value) {
        Run::on_opening(json);
    }
}

/// Fails if a run that is saved here would replace a campaign.
pub fn check_is_spared(path: &Path) -> anyhow::Result<()> {
    // By its text, so that one that is damaged or newer is safe too.
    let is_campaign = path.is_file()
        && systoll_store::read_old_output(path).is_ok_and(|text| text.contains(&format!("\"{}\"", Campaign::FORMAT)));
    ensure!(
        !is_campaign,
        "{} holds a campaign, which would be lost; `systoll campaign --append` adds to one",
        path.display()
    );
    Ok(())
}

impl Campaign {
    /// The campaign in the file, or a new one if there is no file. It must have this design.
    fn resume(path: &Path, design: Option<&Design>) -> anyhow::Result<Campaign> {
        Campaign::update(path, design, None, None)
    }

    /// The samples of the batches are dropped: over a hundred boots they would fill the file, and tell nothing more.
    fn append(path: &Path, design: Option<&Design>, mut run: Run) -> anyhow::Result<Campaign> {
        run.results.iter_mut().for_each(|result| result.samples_ns.clear());
        Campaign::update(path, design, Some(run), None)
    }

    fn ask(path: &Path, asked: NextBoot) -> anyhow::Result<Campaign> {
        Campaign::update(path, None, None, Some(asked))
    }

    /// The folder is locked, since the file itself is replaced.
    fn update(
        path: &Path,
        design: Option<&Design>,
        run: Option<Run>,
        asked: Option<NextBoot>,
    ) -> anyhow::Result<Campaign> {
        ensure!(path != Path::new("-"), "a campaign needs a file, since it is saved after each boot");
        let place = systoll_linux::files::folder_of(path)?;
        let folder = File::open(&place).with_context(|| format!("cannot write {}", path.display()))?;
        systoll_linux::resolve::lock(&folder).with_context(|| format!("cannot write in {}", place.display()))?;

        let is_new = path.metadata().map_or(true, |found| found.is_file() && found.len() == 0);
        let mut campaign = if is_new { Campaign::default() } else { systoll_store::open_old_output(path)? };
        if campaign.runs.is_empty() {
            campaign.design = design.cloned();
        }
        campaign
            .check_design(design)
            .with_context(|| format!("{} holds another campaign; name a new file", path.display()))?;
        let has_changed = run.is_some() || asked.is_some() || campaign.runs.is_empty();
        campaign.runs.extend(run);
        campaign.asked = asked.or(campaign.asked);
        if has_changed {
            systoll_store::save(path, &campaign)?;
        }
        Ok(campaign)
    }

    fn check_design(&self, wanted: Option<&Design>) -> anyhow::Result<()> {
        let Some((own, wanted)) = self.design.as_ref().zip(wanted) else {
            ensure!(
                self.design.is_none() && wanted.is_none(),
                "boots of guests and of real hosts do not go into one file"
            );
            return Ok(());
        };
        let names: Vec<&str> = own.probes.iter().map(|probe| probe.name()).collect();
        ensure!(own.probes == wanted.probes, "its probes are {}", names.join(" "));
        let labels: Vec<&str> = own.arms.iter().map(|arm| arm.label.as_str()).collect();
        ensure!(own.arms == wanted.arms, "its kernels, command lines or rules were others: {}", labels.join("; "));
        Ok(())
    }

    fn boots_labelled(&self, label: &str) -> usize {
        self.runs.iter().filter(|run| run.label.as_deref() == Some(label)).count()
    }

    pub fn next_arm(&self, boots: usize) -> Option<usize> {
        self.next_label(&self.design.as_ref()?.arms.iter().map(|arm| arm.label.clone()).collect::<Vec<_>>(), boots)
    }

    /// The index of the arm to boot next, until each has had so many. Each round starts one arm later than the last,
    /// so that a drift of the machine falls on all alike.
    fn next_label(&self, labels: &[String], boots: usize) -> Option<usize> {
        let round = labels.iter().map(|label| self.boots_labelled(label)).min().filter(|round| *round < boots)?;
        (0..labels.len())
            .map(|turn| (round + turn) % labels.len())
            .find(|at| self.boots_labelled(&labels[*at]) == round)
    }
}

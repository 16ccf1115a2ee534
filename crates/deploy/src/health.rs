//! How this machine's loaded rules stand against its files and its bundle, for `metrics`. It only reads.

use std::collections::{BTreeSet, HashSet};

use crate::plan::identity;
use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use systoll_host::input::{self, Input};
use systoll_host::snapshot::LOADED;
use systoll_host::{Host, accounts};
use systoll_rules::code::Code;
use systoll_rules::guard::Policy;
use systoll_rules::hide::add_hidden_rules;
use systoll_rules::load::{When, load, requested_rule};
use systoll_rules::prove::{Change, Mismatch, ProofScope, Prover, Verdict};
use systoll_rules::rule::Rule;

use crate::approval::{Against, BundleCheck, deployed_bundle};

/// The state of the bundle that is staged, else of the one last applied.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct BundleHealth {
    /// Null if it has been altered.
    pub sha256: Option<String>,
    /// That of `audit attest`.
    pub verdict: Verdict,
    pub loads_at_boot: bool,
}

/// The bundle that is staged, else the one last applied.
pub struct Deployed {
    pub health: BundleHealth,
    /// What its approval allows: its guard level, and those of the loaded rules that it declares foreign.
    allowance: Option<(Policy, HashSet<Rule>)>,
}

impl Deployed {
    pub fn find() -> anyhow::Result<Option<Deployed>> {
        let host = Host::this_machine();
        let Some((bundle, against)) = deployed_bundle(&host)? else { return Ok(None) };
        let Ok(bundle) = bundle else {
            let health = BundleHealth { sha256: None, verdict: Verdict::Different, loads_at_boot: false };
            return Ok(Some(Deployed { health, allowance: None }));
        };
        let checked = BundleCheck::of(bundle, against, &host)?;
        let drift = checked.drift(&host)?;
        let health = BundleHealth {
            sha256: Some(checked.bundle.id()),
            verdict: checked.verdict(drift.as_ref()),
            loads_at_boot: against == Against::Boot && checked.faults_at_boot(&host).is_empty(),
        };
        let foreign = drift.iter().flat_map(|drift| &drift.foreign).map(|entry| identity(&entry.rule));
        Ok(Some(Deployed { health, allowance: Some((checked.bundle.policy(), foreign.collect())) }))
    }
}

/// The difference in meaning from the files that the machine boots with to the loaded rules.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FileDrift {
    pub verdict: Verdict,
    pub lost: u32,
    pub gained: u32,
    pub rekeyed: u32,
    /// Loaded rules that a guard keeps from firing.
    pub hidden: u32,
    pub settings: u32,
}

impl FileDrift {
    /// `policy` holds where there is no bundle. It fails if the proof is undecided.
    pub fn find(deployed: Option<&Deployed>, policy: &Policy) -> anyhow::Result<FileDrift> {
        let host = Host::this_machine();
        let mut target = host.target()?;
        let mut inputs = vec![Input::at_boot(&host)?.context("this machine has no rule files")?];
        inputs.extend(Input::read_all(&[LOADED.into()], &host, &target)?);
        let mut sources = input::sources_of(&inputs, &host, &mut target)?;
        accounts::learn(&mut target, &sources[0]);
        // A watch in a directory that does not exist cannot be loaded, and has nothing to log.
        // A rule that is refused for its label is still drift.
        let refusals =
            load(&sources[0], &target, true).refusals.into_iter().filter(|it| it.diagnostic.code != Code::NoPolicy);
        let absent: BTreeSet<usize> = refusals.filter(|it| it.when == When::Today).map(|it| it.order).collect();
        absent.iter().rev().for_each(|order| drop(sources[0].lines.remove(*order)));
        let allowance = deployed.and_then(|deployed| deployed.allowance.as_ref());
        if let Some((_, foreign)) = allowance {
            let is_foreign =
                |text: &str| requested_rule(text, &target).is_some_and(|it| foreign.contains(&identity(&it.0)));
            sources[1].lines.retain(|line| !is_foreign(&line.text));
        }
        let prover = Prover { target: &target, policy: allowance.map_or(policy, |it| &it.0), scope: ProofScope::Today };
        // The files are read past a line that stops their load, so that the rules lost behind it count as drift.
        let mut proof = prover.compare_sources([&sources[0], &sources[1]], [true; 2]);
        add_hidden_rules(&mut proof, &target);
        if proof.verdict() == Verdict::Undecided {
            bail!("the proof is undecided: {}", proof.doubts.join("; "));
        }
        let count = |change| proof.differences.iter().filter(|difference| difference.change == change).count() as u32;
        let [lost, gained, rekeyed] = [Change::Lost, Change::Gained, Change::Rekeyed].map(count);
        let mut drift = FileDrift { verdict: proof.verdict(), lost, gained, rekeyed, hidden: 0, settings: 0 };
        for mismatch in proof.mismatches {
            *match mismatch {
                Mismatch::Setting { .. } => &mut drift.settings,
                Mismatch::HiddenRule { .. } => &mut drift.hidden,
                Mismatch::RemovalRecord { side: 0, .. } | Mismatch::StaleWatch { side: 1, .. } => &mut drift.lost,
                Mismatch::RemovalRecord { .. } | Mismatch::StaleWatch { .. } => &mut drift.gained,
                // Only an upgrade has these.
                Mismatch::RefusedLine { .. } | Mismatch::KernelRecords { .. } => continue,
            } += 1;
        }
        Ok(drift)
    }
}

//! `audit attest`: is the approved set in force?

use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_host::Host;
use systoll_linux::livepatch::FastPathState;
use systoll_rules::meaning::Meaning;
use systoll_rules::prove::Verdict;
use systoll_rules::target::Platform;
use systoll_store::Printed;
use systoll_text::Messages;

use crate::approval::{Against, BundleCheck, check_hash, deployed_bundle};
use crate::bundle::Bundle;
use crate::drift::Drift;
use crate::plan::rule_texts;

/// The result of `audit attest` on a bundle that is intact.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Attestation {
    pub verdict: Verdict,
    /// Always null.
    pub altered: (),
    pub bundle_sha256: String,
    /// The version of systoll that made the bundle.
    pub made_by: String,
    pub target: Platform,
    /// Null if the source files are not on this host.
    pub inputs: Option<SourceFiles>,
    pub changed_facts: Vec<String>,
    /// To the proof, made again.
    pub objections: Vec<String>,
    /// Null if the loaded rules are not known.
    pub loaded: Option<LoadedRules>,
    /// Null if its module is not loaded. It changes no record, and so has no say in the verdict.
    pub fastpath: Option<FastPathState>,
}

impl Printed for Attestation {
    const KIND: &str = "audit-attest";
}

/// The result of `audit attest` on a bundle that has been altered, or is not the expected one.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Altered {
    /// Always `different`.
    pub verdict: Verdict,
    /// Why the bundle is not intact.
    pub altered: String,
}

impl Printed for Altered {
    const KIND: &str = "audit-attest-altered";
}

/// Today's source files against the approved ones.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SourceFiles {
    pub changes: Vec<String>,
    /// Whether the target boots with files that are not the bundle's source.
    pub boots_otherwise: bool,
    /// Null unless the files have changed, and can be read as rules.
    pub meaning: Option<Meaning>,
}

/// The loaded rules against the approved ones. A rule is given as its text.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LoadedRules {
    pub matches: bool,
    /// Approved, and not loaded.
    pub missing: Vec<String>,
    /// Loaded, and neither approved nor declared foreign.
    pub extra: Vec<String>,
    pub foreign: Vec<String>,
    /// Approved, and left out by a load under `-i`.
    pub skipped: Vec<String>,
    pub reordered: bool,
    pub settings: Vec<SettingDrift>,
    /// Null if the rules are the very same.
    pub meaning: Option<Meaning>,
}

/// An option of auditctl whose value is not the approved one.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SettingDrift {
    pub option: String,
    pub approved: u32,
    pub loaded: u32,
}

impl From<Drift> for LoadedRules {
    fn from(drift: Drift) -> LoadedRules {
        let setting =
            |&(option, approved, loaded): &(&str, _, _)| SettingDrift { option: option.into(), approved, loaded };
        LoadedRules {
            matches: drift.is_none(),
            missing: rule_texts(&drift.missing),
            extra: rule_texts(&drift.extra),
            foreign: rule_texts(&drift.foreign),
            skipped: rule_texts(&drift.skipped),
            reordered: drift.is_reordered,
            settings: drift.settings.iter().map(setting).collect(),
            meaning: drift.meaning.as_ref().map(Meaning::from),
        }
    }
}

/// With no folder, it takes the bundle that is staged, else the one last applied.
pub fn attest(
    folder: Option<&Path>,
    expect: Option<&str>,
    host: &Host,
    messages: &dyn Messages,
) -> anyhow::Result<Result<Attestation, Altered>> {
    let (bundle, against) = match folder {
        Some(folder) => (Bundle::read(folder)?, Against::Either),
        None => {
            deployed_bundle(host)?.context("no bundle is staged or has been applied since boot; name one's folder")?
        }
    };
    let checked = match bundle.and_then(|bundle| check_hash(&bundle.id(), expect).map(|()| bundle)) {
        Ok(bundle) => BundleCheck::of(bundle, against, host)?,
        Err(error) => return Ok(Err(Altered { verdict: Verdict::Different, altered: format!("{error:#}") })),
    };
    let drift = checked.drift(host).inspect_err(|error| messages.warn(&format!("{error:#}"))).ok().flatten();
    let meaning = checked.change_of_source().as_ref().map(Meaning::from);
    Ok(Ok(Attestation {
        verdict: checked.verdict(drift.as_ref()),
        altered: (),
        bundle_sha256: checked.bundle.id(),
        made_by: checked.bundle.manifest.systoll,
        target: Platform::from(&checked.target),
        inputs: checked.inputs.map(|it| SourceFiles {
            changes: it.changes,
            boots_otherwise: it.boots_otherwise,
            meaning,
        }),
        changed_facts: checked.broken_facts,
        objections: checked.objections,
        loaded: drift.map(LoadedRules::from),
        fastpath: host.fast_path(),
    }))
}

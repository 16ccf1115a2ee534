//! `audit apply --status`: what has become of the staged bundle.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use systoll_host::Host;
use systoll_store::Printed;
use systoll_text::worded;

use crate::approval::{Against, BundleCheck};
use crate::bundle::Bundle;
use crate::{journal, stage, this_boot};

worded!(
    /// Whether the staged bundle is loaded.
    Phase { None = "none", Active = "active", FellBack = "fell-back", Pending = "pending" }
);

worded!(
    /// What the next boot loads, as things are.
    NextBoot { Bundle = "bundle", Original = "original" }
);

/// The result of `audit apply --status`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Status {
    pub status: Phase,
    pub bundle_sha256: Option<String>,
    /// Why this boot fell back to the original rules.
    pub reason: Option<String>,
    /// Whether the kernel has been changed since the bundle was loaded.
    pub drifted: bool,
    pub next_boot: NextBoot,
    /// What keeps the next boot from loading the bundle.
    pub faults: Vec<String>,
    /// Whether the drop-in is an earlier release's, which `--restage` mends.
    pub drop_in_outdated: Option<bool>,
}

impl Printed for Status {
    const KIND: &str = "audit-apply-status";
}

impl Status {
    pub fn of(host: &Host) -> anyhow::Result<Status> {
        let root = host.root();
        host.target()?;
        if stage::files(&root).is_empty() {
            return Ok(Status {
                status: Phase::None,
                bundle_sha256: None,
                reason: None,
                drifted: false,
                next_boot: NextBoot::Original,
                faults: Vec::new(),
                drop_in_outdated: Some(false),
            });
        }
        ensure!(
            root.read(stage::STAGED).err().is_none_or(|error| error.kind() != std::io::ErrorKind::PermissionDenied),
            "reading {} takes root",
            stage::STAGED
        );
        let staged =
            stage::staged(&root).and_then(|staged| Bundle::unpack(staged.context("the staged bundle is gone")?));
        let checked = staged.and_then(|bundle| BundleCheck::of(bundle, Against::Boot, host));
        let faults = match &checked {
            Ok(checked) => checked.faults_at_boot(host),
            Err(error) => [format!("{error:#}")].into_iter().chain(stage::drop_in_fault(&root)).collect(),
        };
        let checked = checked.ok();
        let drift = checked.as_ref().map(|checked| checked.drift(host)).transpose()?.flatten();
        let last = host.is_this_machine().then(journal::last).transpose()?.flatten().and_then(|last| last.bundle);
        // Where tuning has changed little, the original rules can pass for the bundle's.
        let was_sent = checked.as_ref().is_some_and(|checked| last.as_ref() == Some(checked.bundle.packed()));
        let fall_back = this_boot::fall_back(&root);
        let is_active =
            drift.as_ref().is_some_and(|drift| drift.has_approved_rules()) && (was_sent || fall_back.is_none());
        let reason = fall_back.filter(|_| !is_active);
        let has_drifted = reason.is_none() && (is_active || was_sent) && drift.is_some_and(|drift| !drift.is_none());
        Ok(Status {
            status: match reason {
                _ if is_active => Phase::Active,
                Some(_) => Phase::FellBack,
                None => Phase::Pending,
            },
            bundle_sha256: checked.map(|checked| checked.bundle.id()),
            reason,
            drifted: has_drifted,
            next_boot: if faults.is_empty() { NextBoot::Bundle } else { NextBoot::Original },
            faults,
            drop_in_outdated: Some(stage::has_outdated_drop_in(&root)),
        })
    }

    pub fn is_fine(&self) -> bool {
        self.reason.is_none() && !self.drifted && self.faults.is_empty()
    }
}

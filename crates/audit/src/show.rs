//! `audit show`.

use serde::{Deserialize, Serialize};
use systoll_host::Host;
use systoll_host::snapshot::Snapshot;
use systoll_rules::rule::{Action, List, show_key};
use systoll_store::Printed;

/// The result of `audit show`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Listing {
    pub status: KernelStatus,
    pub rules: Vec<ListedRule>,
    /// How many rules cannot be written as text.
    pub left_out: usize,
    /// The rules and the settings as a rule file.
    pub rules_text: String,
}

impl Printed for Listing {
    const KIND: &str = "audit-show";
}

/// As `auditctl -s` gives it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KernelStatus {
    pub enabled: u32,
    pub failure: u32,
    pub daemon_pid: u32,
    pub rate_limit_per_second: u32,
    pub backlog_limit: u32,
    pub backlog_wait_ticks: Option<u32>,
    pub backlog: u32,
    pub lost: u32,
    pub loginuid_immutable: bool,
}

/// A loaded rule. All is null for one that is newer than systoll.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ListedRule {
    /// Null if it is left out.
    pub text: Option<String>,
    pub list: Option<List>,
    pub action: Option<Action>,
    pub key: Option<String>,
}

pub fn run() -> anyhow::Result<Listing> {
    let snapshot = Snapshot::take(&Host::this_machine().target()?)?;
    let rules = snapshot.rules.iter().map(Option::as_ref).zip(&snapshot.shown.lines).map(|(rule, text)| ListedRule {
        text: text.clone(),
        list: rule.map(|rule| rule.list),
        action: rule.map(|rule| rule.action),
        key: rule.and_then(|rule| rule.key.as_deref()).map(show_key),
    });
    let status = snapshot.status;
    let status = KernelStatus {
        enabled: status.enabled,
        failure: status.failure,
        daemon_pid: status.daemon_pid,
        rate_limit_per_second: status.rate_limit,
        backlog_limit: status.backlog_limit,
        backlog_wait_ticks: status.backlog_wait_time,
        backlog: status.backlog,
        lost: status.lost,
        loginuid_immutable: snapshot.settings.loginuid_immutable,
    };
    Ok(Listing { status, rules: rules.collect(), left_out: snapshot.shown.left_out(), rules_text: snapshot.text() })
}

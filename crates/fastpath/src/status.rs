//! `fastpath`: whether it is on, could be, and what it saves.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use systoll_headers::Mode;
use systoll_host::input;
use systoll_host::snapshot::LOADED;
use systoll_host::{Host, installed};
use systoll_linux::files::Root;
use systoll_linux::livepatch::{self, FastPathState};
use systoll_rules::calibration::Calibration;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::Model;
use systoll_rules::load::load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_rules::version::Version;
use systoll_rules::workload::{Price, Toll, Usage};
use systoll_store::Printed;
use systoll_text::listed;

use crate::{module, source};

/// Parts of the names of the functions that no other patch may have replaced, as in the module's `patch.c`.
const OF_AUDIT: [&str; 6] = ["audit", "tree_ref", "handle_one", "handle_path", "lsm_rule", "kill_rules"];

/// The result of `fastpath`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Status {
    pub state: FastPathState,
    pub release: String,
    /// What keeps it from being turned on. Only the build shows whether the kernel's audit code is one that it was checked against.
    pub obstacles: Vec<String>,
    /// Whether the kernel loads only modules that are signed with a key which it trusts.
    pub needs_signature: bool,
    /// The one that has been built for this kernel.
    pub module: Option<String>,
    pub can_build: bool,
    pub other_patches: Vec<String>,
    /// Null if no rules could be read.
    pub saving: Option<Saving>,
}

impl Printed for Status {
    const KIND: &str = "fastpath";
}

/// What the fast path does to one of each hot call. It is modelled.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Saving {
    pub rules: String,
    /// Of audit's toll: the walk and the fixed work together. It is negative where most calls may match a rule.
    pub removed_share: f64,
    /// The same for each of those calls.
    #[serde(default)]
    pub removed_share_by_call: BTreeMap<String, f64>,
    /// The hot calls that some `always` rule may match, so that they walk the rules as before.
    pub unspared_calls: Vec<String>,
    /// Without any, calls pay for the hook and gain nothing.
    pub has_rules: bool,
}

fn text(root: &Root, path: &str) -> String {
    installed::text(root, path).ok().flatten().unwrap_or_default().trim().to_owned()
}

pub(crate) fn needs_signature(root: &Root) -> bool {
    let lockdown = text(root, "/sys/kernel/security/lockdown");
    text(root, "/sys/module/module/parameters/sig_enforce") == "Y"
        || !(lockdown.is_empty() || lockdown.contains("[none]"))
}

pub(crate) fn obstacles(root: &Root, target: &Target) -> Vec<String> {
    let (checked, mut all) = (source::checked_series(&target.machine.to_string()), Vec::new());
    let series = target.kernel.map(|Version(major, minor, _)| format!("{major}.{minor}")).unwrap_or_default();
    let mut note = |holds: bool, obstacle: String| all.extend(holds.then_some(obstacle));
    note(checked.is_empty(), format!("It is written for x86_64 and aarch64, and this is {}.", target.machine));
    note(
        !checked.is_empty() && !source::is_checked_against(&target.into()),
        format!("On {} it has been checked against Linux {}, and this is {series}.", target.machine, listed(&checked)),
    );
    note(
        !livepatch::is_supported(&root.0),
        "This kernel takes no live patches, or /sys does not show them.".to_owned(),
    );
    note(root.look_up("/sys/kernel/btf/vmlinux", true).is_err(), "This kernel has no BTF.".to_owned());
    note(
        text(root, "/proc/sys/kernel/modules_disabled") == "1",
        "kernel.modules_disabled is set, until the next boot.".to_owned(),
    );
    for (patch, functions) in livepatch::others(&root.0) {
        let function = functions.iter().find(|name| OF_AUDIT.iter().any(|word| name.contains(word)));
        all.extend(
            function
                .map(|name| format!("The live patch {patch} has replaced {}.", name.split(',').next().unwrap_or(name))),
        );
    }
    all
}

/// Whether nothing on this host keeps the fast path from being turned on, once it is built.
pub fn is_possible(host: &Host) -> bool {
    host.target().is_ok_and(|target| obstacles(&host.root(), &target).is_empty())
}

impl Saving {
    fn of(rules: String, source: &Source, target: &Target) -> Saving {
        let (set, tables, calibration) =
            (load(source, target, true).set, target.call_tables(Kernels::Target), Calibration::default());
        let (abi, model) = (target.machine.native(), Model::new(&set, target, &tables, &calibration));
        let hot = Usage::of_hot_calls(abi);
        let [without, with] = [false, true].map(|is_on| Price::of(&hot, &set, &model.clone().with_fast_path(is_on)));
        let charges = hot.iter().zip(without.charges.iter().zip(&with.charges));
        let by_call = charges.map(|(usage, (&before, &after))| (abi.show_call(usage.nr), Toll { before, after }));
        let unspared = by_call.clone().filter(|(_, toll)| toll.after.ns() > toll.before.ns()).map(|(call, _)| call);
        let whole = Toll { before: without.total(), after: with.total() };
        let share = |toll: Toll| (1000.0 * toll.removed_share()).round() / 1000.0;
        Saving {
            rules,
            removed_share: share(whole),
            removed_share_by_call: by_call.map(|(call, toll)| (call, share(toll))).collect(),
            unspared_calls: unspared.collect(),
            has_rules: whole.before.ns() > 0.0,
        }
    }

    /// Under the rules that are named, or else the loaded ones, or else those of the next boot.
    fn find(rules: &[PathBuf], host: &Host, target: &mut Target) -> anyhow::Result<Option<Saving>> {
        if let Some(source) = input::read_more(rules, host, target)? {
            return Ok(Some(Saving::of(
                listed(&Vec::from_iter(rules.iter().map(|path| input::name_of(path)))),
                &source,
                target,
            )));
        }
        let loaded = host.is_this_machine().then(|| input::read_more(&[LOADED.into()], host, target).ok()?).flatten();
        let at_boot = || Some(("the rules that load at boot", input::read_at_boot(host, target).ok()??));
        let found = loaded.map(|source| ("the loaded rules", source)).or_else(at_boot);
        Ok(found.map(|(name, source)| Saving::of(name.to_owned(), &source, target)))
    }
}

impl Status {
    pub fn of(host: &Host, rules: &[PathBuf]) -> anyhow::Result<Status> {
        let (root, mut target) = (host.root(), host.target()?);
        let headers = systoll_headers::check(&root, None, Mode::Check)?;
        Ok(Status {
            state: host.fast_path().unwrap_or(FastPathState::Off),
            obstacles: obstacles(&root, &target),
            needs_signature: needs_signature(&root),
            module: module::find(&root, &headers.release),
            can_build: headers.can_build,
            other_patches: livepatch::others(&root.0).into_iter().map(|(name, _)| name).collect(),
            saving: Saving::find(rules, host, &mut target)?,
            release: headers.release,
        })
    }
}

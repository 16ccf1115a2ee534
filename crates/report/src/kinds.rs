//! Which command printed a JSON object. No field says so, but each command has fields that no other has together.

use anyhow::Context;
use serde_json::Value;
use systoll_page::{Basis, Section};

use super::node::{self, Node};
use super::views::{boot, cache, change, costs, deploy, findings, fleet, mem, plain, proof, stacks, toll, waits};

enum View {
    Own(fn(Node<'_>) -> Section),
    /// Its fields as they are, under this title.
    Plain(&'static str, Option<Basis>),
}

use View::{Own, Plain};

/// The first whose format, or all of whose fields, the object has.
const KINDS: &[(&str, View)] = &[
    ("systoll-bill", Own(toll::bill)),
    ("systoll-facts", Own(deploy::facts)),
    ("systoll-calibration", Plain("Calibration of the cost model", Some(Basis::Timed))),
    ("systoll-apply", Plain("Record of an apply", None)),
    ("systoll-boot-edit", Plain("Record of a boot edit", None)),
    ("verdict passes before after", Own(costs::tune)),
    ("verdict altered", Own(deploy::attest)),
    ("verdict differences assumptions", Own(proof::diff)),
    ("verdict coverage model_disagreements", Own(proof::verify)),
    ("verdict probes a b", Own(proof::verify_kernels)),
    ("verdict roots changes", Own(stacks::dive_diff)),
    ("verdict doubts", Own(proof::undecided_tuning)),
    ("sets calibration", Own(costs::cost)),
    ("findings unjudged", Own(findings::lint)),
    ("findings can_build", Own(findings::headers)),
    ("addresses_from cache", Own(cache::view)),
    ("action outcome rules_before", Own(deploy::apply)),
    ("groups comparisons outliers", Own(fleet::saved)),
    ("sides changes across_boots", Own(change::view)),
    ("per before_ns parts", Own(toll::why_change)),
    ("changes fail_above", Own(mem::change)),
    ("tolls next", Own(toll::overview)),
    ("variants splits", Own(waits::sleep)),
    ("threads wakeups", Own(waits::wakeups)),
    ("clocks clock_source", Own(waits::clock)),
    ("functions probes_ns", Own(waits::func)),
    ("tree invocations", Own(stacks::dive)),
    ("stacks pile_ups", Own(stacks::profile)),
    ("events refused", Own(findings::explain)),
    ("rules rules_text", Plain("The loaded rules", Some(Basis::Counted))),
    ("classes", Plain("Hosts that can share a bundle", None)),
    ("codes", Plain("The codes of lint", None)),
    ("action outcome", Plain("A change to the rules in force", None)),
    ("status next_boot", Plain("The staged bundle", None)),
    ("entries", Own(boot::entries)),
    ("changes dry_run", Own(boot::edit)),
    ("mode notice", Plain("A dry run", None)),
    ("dry_run functions", Plain("A dry run", None)),
];

pub fn section(json: &Value) -> anyhow::Result<Section> {
    let fits = |signature: &str| match json["format"].as_str() {
        Some(format) => format == signature,
        None => signature.split(' ').all(|field| json.get(field).is_some()),
    };
    let kind = KINDS.iter().find(|kind| fits(kind.0)).context(match json.get("runs") {
        Some(_) => "it tells of one step of a campaign; name the campaign's file",
        None => "it is no result that this systoll can show; it may be damaged, or from a newer release",
    })?;
    node::read(json, |node| match kind.1 {
        Own(view) => view(node),
        Plain(title, basis) => plain::view(title, basis, node.value),
    })
}

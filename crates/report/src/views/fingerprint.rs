//! What a result was measured on, or worked out for.

use serde_json::Value;
use systoll_measure::fingerprint::{cpu_name, facts};
use systoll_page::{Blocks, Cell};

use crate::node::Node;

pub fn add(body: &mut Blocks, title: &str, fingerprint: &Value) {
    let known = facts(fingerprint);
    if known.is_empty() {
        return;
    }
    let fact = |name: &str| known.get(name).cloned().unwrap_or_default();
    let audit = known.get("audit.enabled").map_or("unknown, for want of root".to_owned(), |enabled| {
        let state = if enabled == "0" { "off" } else { "on" };
        format!("{state}, with {} rules", fact("audit.rules"))
    });
    let main = [
        ("Kernel", fact("kernel.release")),
        ("CPU", cpu_name(fingerprint)),
        ("Hypervisor", fact("hypervisor")),
        ("Governor", fact("governor")),
        ("Clock source", fact("clock_source")),
        ("Audit", audit),
    ];
    body.facts(title, &main);
    let all: Vec<(&str, String)> = known.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
    body.folded("The whole fingerprint", &|inner| inner.facts("", &all));
}

/// Of a comparison, whose sides have these names.
pub fn add_differences(body: &mut Blocks, comparison: Node<'_>, names: &[String]) {
    let rows = comparison.rows("fingerprint_differences", &|difference| {
        let values = difference.lines("values", &|side| {
            let values: Vec<&str> = side.as_items().into_iter().map(Node::as_text).collect();
            if values.is_empty() { "unknown".to_owned() } else { values.join(" or ") }
        });
        [vec![difference.text("fact")], values].concat()
    });
    let columns: Vec<_> =
        [(Cell::Text, "Fact")].into_iter().chain(names.iter().map(|name| (Cell::Code, &name[..]))).collect();
    body.table("What differs between the machines", None, &columns, rows);
}

pub fn target(result: Node<'_>) -> String {
    let target = result.at("target");
    let version = |key| target.maybe(key).map_or("of unknown version", Node::as_text);
    format!("Linux {} on {}, with auditctl {}", version("kernel"), target.text("arch"), version("auditctl"))
}

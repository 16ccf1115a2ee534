//! What a result was measured on.

use systoll_host::fingerprint::{FactDifference, Fingerprint};
use systoll_page::{Blocks, Cell};

pub fn add(body: &mut Blocks, title: &str, fingerprint: &Fingerprint) {
    let known = fingerprint.facts();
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
        ("CPU", fingerprint.cpu_name()),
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
pub fn add_differences(body: &mut Blocks, differences: &[FactDifference], names: &[String]) {
    let row = |difference: &FactDifference| {
        let cell = |values: &Vec<String>| if values.is_empty() { "unknown".to_owned() } else { values.join(" or ") };
        [difference.fact.clone()].into_iter().chain(difference.values.iter().map(cell)).collect()
    };
    let rows = differences.iter().map(row).collect();
    let columns: Vec<_> =
        [(Cell::Text, "Fact")].into_iter().chain(names.iter().map(|name| (Cell::Code, &name[..]))).collect();
    body.table("What differs between the machines", None, &columns, rows);
}

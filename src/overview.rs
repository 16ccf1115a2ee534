//! `systoll` with no command.

use serde_json::json;
use systoll_measure::fingerprint;
use systoll_observe::overview::Overview;
use systoll_rules::source::printable;
use systoll_units::figure;

use crate::output::{Exit, Output, aligned};

pub fn run(output: &Output) -> anyhow::Result<Exit> {
    let overview = Overview::take()?;
    output.result(|| json!(overview), || text(&overview))?;
    Ok(Exit::Fine)
}

fn text(overview: &Overview) -> String {
    let release = overview.fingerprint["kernel"]["release"].as_str().unwrap_or("of an unknown version");
    let mut text = printable(&format!("Linux {release} on {}", fingerprint::cpu_name(&overview.fingerprint))) + "\n";
    text.extend(overview.getpid_ns.map(|ns| format!("getpid takes {} ns, timed.\n", figure(ns))));
    let rows = overview.tolls.iter().map(|toll| {
        let price = toll.price_ns.map_or(String::new(), |ns| format!("{ns:.0} ns"));
        vec![format!("  {}", toll.name), price, toll.priced_by.unwrap_or_default().to_owned(), printable(&toll.state)]
    });
    text += &format!("\n{}\n", aligned(&rows.collect::<Vec<_>>(), 1..2));
    text += &crate::output::paragraphs(&overview.notes);
    text + &format!("Next: `{}` {}. `systoll --help` lists the rest.\n", overview.next.command, overview.next.reason)
}

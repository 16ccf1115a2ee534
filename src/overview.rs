//! `systoll` with no command.

use systoll_audit::log::space;
use systoll_host::Host;
use systoll_observe::overview::{Overview, PricedBy};
use systoll_text::units::figure;
use systoll_text::{aligned, printable};

use crate::output::{Exit, Output};

pub fn run(output: &Output) -> anyhow::Result<Exit> {
    // `audit log` says why a disk cannot be judged.
    let log_stop = space::storage(&Host::this_machine()).ok().flatten().and_then(|storage| storage.stop);
    output.show(&Overview::take(log_stop.as_ref())?, text).map(|()| Exit::Fine)
}

fn text(overview: &Overview) -> String {
    let release = overview.fingerprint.kernel.release.as_deref().unwrap_or("of an unknown version");
    let mut text = printable(&format!("Linux {release} on {}", overview.fingerprint.cpu_name())) + "\n";
    text.extend(overview.getpid_ns.map(|ns| format!("getpid takes {} ns, timed.\n", figure(ns))));
    let rows = overview.tolls.iter().map(|toll| {
        let price = toll.price_ns.map_or(String::new(), |ns| format!("{ns:.0} ns"));
        vec![
            format!("  {}", toll.name),
            price,
            toll.priced_by.map_or("", PricedBy::word).to_owned(),
            printable(&toll.state),
        ]
    });
    text += &format!("\n{}\n", aligned(&rows.collect::<Vec<_>>(), 1..2));
    text += &crate::output::paragraphs(&overview.notes);
    text + &format!("Next: `{}` {}. `systoll --help` lists the rest.\n", overview.next.command, overview.next.reason)
}

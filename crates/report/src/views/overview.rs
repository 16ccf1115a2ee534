//! `systoll` with no command.

use systoll_observe::overview::{Overview, PricedBy};
use systoll_page::Cell::{Number, Text};
use systoll_page::{Basis, Section};

use super::fingerprint;
use crate::words::ns;

pub fn view(overview: &Overview) -> Section {
    let getpid = overview.getpid_ns.map(|time| format!("getpid takes {} (timed). ", ns(time))).unwrap_or_default();
    let headline = format!("{getpid}Next: `{}` {}.", overview.next.command, overview.next.reason);
    let mut section = Section::new("What is on the syscall path", None, &headline);
    let rows = overview.tolls.iter().map(|toll| {
        let on_path = toll.on_path.map_or("unknown", |is_on| if is_on { "yes" } else { "no" });
        let basis = toll.priced_by.map_or("", |by| match by {
            PricedBy::Sampled => Basis::Sampled.words(),
            PricedBy::Modelled => Basis::Modelled.words(),
            PricedBy::Timed => Basis::Timed.words(),
        });
        let price = toll.price_ns.map(ns).unwrap_or_default();
        vec![toll.name.clone(), on_path.to_owned(), toll.state.clone(), price, basis.to_owned()]
    });
    let columns = [(Text, "Toll"), (Text, "On the path"), (Text, "State"), (Number, "A call"), (Text, "")];
    section.body.table("", None, &columns, rows.collect());
    section.body.list("Notes", Text, overview.notes.clone());
    fingerprint::add(&mut section.body, "The machine", &overview.fingerprint);
    section
}

//! `mem`, and `compare` on its results.

use systoll_measure::store;
use systoll_memory::report::Memory;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Chart, Scale, Section, Series, Tone};

use super::{add_notes, before_and_after, ranking};
use crate::node::Node;
use crate::words::{bytes, many, signed};

const ROWS_SHOWN: usize = 12;

fn bars(items: Vec<Node<'_>>, key: &'static str) -> Chart {
    let bar = |item: Node<'_>| Bar::new(&item.text("name"), Series::Main, item.number(key), bytes(item.number(key)));
    ranking(items.into_iter().filter(|item| item.number(key) > 0.0).take(ROWS_SHOWN).map(bar).collect())
}

pub fn saved(memory: &Memory) -> anyhow::Result<Section> {
    crate::node::read(&store::to_json(memory), view)
}

fn view(result: Node<'_>) -> Section {
    let total = result.at("total");
    let [pss, summed] = ["pss_bytes", "summed_rss_bytes"].map(|key| bytes(total.number(key)));
    let (processes, subject) = (many(total.number("processes"), "process"), result.text("subject"));
    let headline = format!(
        "{pss} in {processes} ({subject}), with shared pages counted once. Adding up their RSS gives {summed}."
    );
    let mut section = Section::new("Memory", None, &headline);
    let body = &mut section.body;
    for (label, key) in [
        ("PSS", "pss_bytes"),
        ("Page tables", "page_tables_bytes"),
        ("Huge pages", "huge_bytes"),
        ("Swap", "swap_bytes"),
    ] {
        body.tile(label, &bytes(total.number(key)), Basis::Counted);
    }
    if let Some(advice) = result.maybe("advice") {
        body.tile("Huge pages would save", &bytes(advice.number("modelled_saving_bytes")), Basis::Modelled);
    }
    let caption = format!("The largest, of {}.", many(result.items("groups").len() as f64, "group"));
    body.figure(
        &format!("PSS by {}", result.text("by")),
        Basis::Counted,
        &caption,
        bars(result.items("groups"), "pss_bytes"),
    );
    let segments = result.rows("segments", &|segment| {
        let size = |key| segment.maybe_number(key).map(bytes).unwrap_or_default();
        let resident =
            if segment.is("resident_is_exact") { "" } else { "at least " }.to_owned() + &size("resident_bytes");
        vec![
            segment.text("name"),
            segment.text("kind"),
            segment.maybe_text("owner"),
            size("size_bytes"),
            resident,
            size("page_bytes"),
        ]
    });
    let columns =
        [(Code, "Segment"), (Text, "Kind"), (Text, "Owner"), (Number, "Size"), (Number, "Resident"), (Number, "Page")];
    body.table("Shared segments", Some(Basis::Counted), &columns, segments);
    let pools = result.items("pools").into_iter().filter(|pool| pool.number("total_pages") > 0.0).map(|pool| {
        let counts = ["total_pages", "used_pages", "reserved_pages", "wasted_pages"].map(|key| pool.count(key));
        [vec![bytes(pool.number("page_bytes"))], counts.into()].concat()
    });
    let columns = [(Text, "Page"), (Number, "Pages"), (Number, "Used"), (Number, "Reserved"), (Number, "Wasted")];
    body.table("Pools of huge pages", Some(Basis::Counted), &columns, pools.collect());
    if let Some(machine) = result.maybe("machine") {
        let [whole, unexplained] = ["total_bytes", "unexplained_bytes"].map(|key| bytes(machine.number(key)));
        let caption = format!("Of {whole}; {unexplained} is not explained.");
        body.figure("The whole machine", Basis::Counted, &caption, bars(machine.items("parts"), "size_bytes"));
    }
    add_notes(body, result);
    section
}

pub fn change(result: Node<'_>) -> Section {
    let changes = result.items("changes");
    let headline = changes.first().map(|first| {
        let [before, after] = ["before_bytes", "after_bytes"].map(|key| bytes(first.number(key)));
        format!("{}: {before} before, and {after} after.", first.text("name"))
    });
    let mut section = Section::new("Memory, before and after", None, &headline.unwrap_or_default());
    section.verdict = result.maybe("fail_above").map(|limit| {
        let (tone, word) = if limit.is("exceeded") { (Tone::Bad, "grew by over") } else { (Tone::Good, "within") };
        (tone, format!("{word} {}%", limit.number("limit_percent")))
    });
    let (totals, others): (Vec<Node<'_>>, Vec<_>) = changes.into_iter().partition(|one| one.text("section") == "total");
    let has_any = |one: &Node<'_>| one.number("before_bytes") + one.number("after_bytes") > 0.0;
    let groups = totals.into_iter().filter(has_any).map(|one| {
        let bars = before_and_after(["before_bytes", "after_bytes"].map(|key| one.number(key)), bytes);
        let remarks = vec![(Tone::Plain, signed(one.number("change_bytes"), bytes))];
        BarGroup { remarks, ..BarGroup::new(&one.text("name"), bars) }
    });
    section.body.figure("All chosen processes", Basis::Counted, "", Chart::Bars(Scale::Shared, groups.collect()));
    let rows = others.into_iter().filter(|one| one.number("change_bytes") != 0.0).map(|one| {
        let [before, after] = ["before_bytes", "after_bytes"].map(|key| bytes(one.number(key)));
        vec![one.text("section"), one.text("name"), before, after, signed(one.number("change_bytes"), bytes)]
    });
    let columns = [(Text, "Among"), (Text, "Name"), (Number, "Before"), (Number, "After"), (Number, "Change")];
    section.body.table("What changed", Some(Basis::Counted), &columns, rows.collect());
    add_notes(&mut section.body, result);
    section
}

//! Call stacks: `profile`, perf's text, and folded stacks.

use systoll_formats::folded::Stacks;
use systoll_observe::profile::skew::Skew;
use systoll_observe::profile::{Profile, Samples};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Blocks, Chart, Frame, Section};
use systoll_text::units::percent;

use crate::task_tables;
use crate::words::{many, number, whole};

const FUNCTIONS_SHOWN: usize = 15;
/// Weights are whole numbers, so shares are scaled up by this.
const PARTS: f64 = 1e6;
pub const HOW_TO_READ: &str = "Each box sits on its caller, and its width is its share. Kernel functions are blue.";

pub fn flame(stacks: &Stacks<'_>, all_are_kernel: bool, show: &dyn Fn(f64) -> String) -> Chart {
    Chart::Flame(Frame::all_of(stacks, all_are_kernel, show))
}

pub fn folded(lines: &[(String, f64)]) -> Section {
    let total: f64 = lines.iter().map(|line| line.1).sum();
    let (mut stacks, scale) = (Stacks::new(""), PARTS * PARTS / total);
    lines.iter().for_each(|(stack, weight)| stacks.add(stack.split(';'), (weight * scale).round() as u64));
    let headline = format!("{}, with a weight of {} in all.", many(lines.len() as f64, "stack"), number(total));
    let mut section = Section::new("Call stacks", None, &headline);
    let caption =
        format!("{HOW_TO_READ} The weights are the file's, which does not say whether they are samples or time.");
    let chart = flame(&stacks, false, &|weight| number(weight / scale));
    section.body.figure("Flame graph", Basis::Counted, &caption, chart);
    section
}

/// The output of `perf script` or `perf report`. Unlike the JSON of `profile`, it has every stack.
pub fn perf(events: &[Samples], note: Option<String>) -> Section {
    let others = events[1..].iter().map(|other| format!("The event {} is left out.", other.event));
    let notes = note.into_iter().chain(others).collect();
    let stacks = events[0].weighted_stacks();
    let chart = flame(&stacks, false, &|weight| format!("{} {}", whole(weight), stacks.unit));
    profile_with(&Profile { notes, ..Profile::of(&events[0], FUNCTIONS_SHOWN) }, chart, "")
}

pub fn profile(profile: &Profile) -> Section {
    let is_partial = (0.001..1.0).contains(&(1.0 - profile.stacks.iter().map(|stack| stack.share).sum::<f64>()));
    let samples = profile.samples.map(|all| all as f64);
    let show = |weight: f64| {
        samples.map_or("samples".to_owned(), |all| many((all * weight / Profile::WEIGHT).round(), "sample"))
    };
    let caution = if is_partial { " The file has only the top stacks; `profile -o` saves all." } else { "" };
    profile_with(profile, flame(&profile.weighted_stacks(), false, &show), caution)
}

fn add_skew(body: &mut Blocks, skew: &Skew) {
    let [a, b] = skew.events.each_ref().map(String::as_str);
    let verdict = if skew.skewed { "disagree" } else { "agree, within five points or the noise" };
    let title = format!("{a} and {b} {verdict}: {} of the samples fall elsewhere", percent(skew.moved_share));
    let rows = skew.functions.iter().take(FUNCTIONS_SHOWN).map(|function| {
        let [first, second] = function.shares.map(percent);
        vec![function.name.clone(), first, second, if function.skewed { "skewed" } else { "" }.to_owned()]
    });
    let columns = [(Code, "Function"), (Number, a), (Number, b), (Text, "")];
    body.table(&title, Some(Basis::Sampled), &columns, rows.collect());
}

fn profile_with(profile: &Profile, chart: Chart, caution: &str) -> Section {
    let samples = profile.samples.map_or("Samples".to_owned(), |count| many(count as f64, "sample"));
    let of = profile.recording.as_ref().map(|recording| format!(" of {}", recording.subject)).unwrap_or_default();
    let headline =
        format!("{samples}{of} by {}, {} of them in the kernel.", profile.event, percent(profile.kernel_share));
    let mut section = Section::new("Profile", None, &headline);
    let body = &mut section.body;
    body.figure("Flame graph", Basis::Sampled, &format!("{HOW_TO_READ}{caution}"), chart);
    let top = profile.functions.iter().take(FUNCTIONS_SHOWN);
    let rows =
        top.map(|one| vec![one.name.clone(), one.binary.clone(), percent(one.self_share), percent(one.total_share)]);
    let columns = [(Code, "Function"), (Text, "In"), (Number, "Self"), (Number, "With callees")];
    body.table("The top functions", Some(Basis::Sampled), &columns, rows.collect());
    task_tables::add(body, "Samples, by task", Basis::Sampled, &profile.tasks);
    profile.skew.iter().for_each(|skew| add_skew(body, skew));
    body.list("Where the samples mislead", Text, profile.pile_ups.iter().map(ToString::to_string).collect());
    body.list("Notes", Text, profile.notes.clone());
    section
}

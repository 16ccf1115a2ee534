//! The tables and sentences about a fleet that the terminal and the report share.

use std::collections::BTreeMap;

use systoll_fleet::{Comparison, Design, FEWEST_HOSTS, Gate, Outlier, Setup, Summary};
use systoll_text::units::figure;
use systoll_text::{Table, abridged, counted, listed};

const HASH_DIGITS: usize = 12;
const HOSTS_NAMED: usize = 3;
/// Of hosts that something is wrong with.
const FAULTY_HOSTS_NAMED: usize = 20;
const ODD_FACTS_SHOWN: usize = 3;
const LONGEST_FACT: usize = 50;
pub const EXPECTED: &str = "Expected is the canaries' own earlier time, moved as the controls' time moved.";

fn short(hash: Option<&String>) -> String {
    hash.map_or("unknown".to_owned(), |hash| hash.chars().take(HASH_DIGITS).collect())
}

fn some_of(names: &[&str], most: usize) -> String {
    let more = (names.len() > most).then(|| format!("{} more", names.len() - most));
    listed(&names.iter().take(most).map(ToString::to_string).chain(more).collect::<Vec<_>>())
}

pub fn census(summary: &Summary) -> String {
    let (measured, groups) = (summary.hosts.iter().filter(|host| host.group.is_some()).count(), summary.groups.len());
    let (hosts, outliers) = (counted(summary.hosts.len(), "host"), counted(summary.outliers.len(), "outlier"));
    format!(
        "{measured} of {hosts} measured, in {} by kernel, CPU and rules, with {outliers}.",
        counted(groups, "group")
    )
}

pub fn groups(summary: &Summary) -> Table {
    let mut names: BTreeMap<Option<usize>, Vec<&str>> = BTreeMap::new();
    summary.hosts.iter().for_each(|host| names.entry(host.group).or_default().push(&host.name));
    let rows = summary.groups.iter().map(|group| {
        let Setup { kernel, cpu, rules_sha256, .. } = &group.setup;
        let entries = group.exit_list_entries.map(|count| count.to_string()).unwrap_or_default();
        let counts = [group.group, group.hosts, group.canaries].map(|count| count.to_string());
        let hosts = some_of(
            names.get(&Some(group.group)).map_or(&[], Vec::as_slice),
            if group.hosts > HOSTS_NAMED { 1 } else { HOSTS_NAMED },
        );
        [counts.into(), vec![entries, short(rules_sha256.as_ref()), kernel.clone(), cpu.clone(), hosts]].concat()
    });
    let heading = ["group", "hosts", "canaries", "exit list", "rules", "kernel", "CPU", "names"];
    Table::new(&heading, 0..4, rows)
}

pub fn spreads(summary: &Summary) -> Table {
    let rows = summary.groups.iter().flat_map(|group| {
        group.probes.iter().map(|one| {
            let figures = [one.p5_per_call, one.median_per_call, one.p95_per_call].map(figure);
            [vec![group.group.to_string(), one.probe.clone(), group.setup.method().unit().to_owned()], figures.into()]
                .concat()
        })
    });
    Table::new(&["group", "probe", "per call", "p5", "median", "p95"], 3..6, rows)
}

pub fn side_names(comparison: &Comparison) -> [&'static str; 2] {
    match comparison.design {
        Design::Controls => ["controls", "canaries"],
        Design::PairedControls => ["expected", "canaries"],
        Design::BeforeAndAfter => ["before", "after"],
    }
}

pub fn title(comparison: &Comparison) -> String {
    let Comparison { group, hosts, base_hosts, .. } = *comparison;
    let canaries = if hosts == 1 { "1 canary".to_owned() } else { format!("{hosts} canaries") };
    match comparison.is_of_canaries() {
        true => format!("Group {group}: {canaries} against {}", counted(base_hosts, "control")),
        false => format!("Group {group}: {}, before and after", counted(hosts, "host")),
    }
}

pub fn explanation(comparison: &Comparison) -> String {
    let Comparison { setup, base_setups, .. } = comparison;
    let rules: Vec<String> = base_setups.iter().map(|base| short(base.rules_sha256.as_ref())).collect();
    let rules = some_of(&rules.iter().map(String::as_str).collect::<Vec<_>>(), HOSTS_NAMED);
    let earlier = base_setups
        .iter()
        .find(|base| !base.is_like(setup))
        .map(|base| format!(", and before on Linux {} and {}", base.kernel, base.cpu));
    let design = match comparison.design {
        Design::Controls => "",
        Design::PairedControls => EXPECTED,
        Design::BeforeAndAfter => "With no controls, whatever else changed meanwhile is part of the change.",
    };
    let own = short(setup.rules_sha256.as_ref());
    format!(
        "Rules {own} against {rules}, on Linux {} and {}{}. {design}",
        setup.kernel,
        setup.cpu,
        earlier.unwrap_or_default()
    )
}

/// A terminal has no room for the counts of hosts and the unit, which its verdicts and notes have.
pub fn changes(comparisons: &[&Comparison], is_for_terminal: bool) -> Table {
    let rows = comparisons.iter().flat_map(|comparison| {
        let hosts = match comparison.is_of_canaries() {
            true => format!("{} : {}", comparison.hosts, comparison.base_hosts),
            false => comparison.hosts.to_string(),
        };
        comparison.changes.iter().map(move |change| {
            let interval = change.interval_percent.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%"));
            let [base, other] = [change.base_per_call, change.other_per_call].map(figure);
            let (group, probe) = (comparison.group.to_string(), change.probe.clone());
            let names = match is_for_terminal {
                true => vec![group, probe],
                false => vec![group, hosts.clone(), probe, comparison.setup.method().unit().to_owned()],
            };
            let size = format!("{:+.1}%", change.change_percent);
            [names, vec![base, other, size, interval.unwrap_or_default(), change.verdict.to_string()]].concat()
        })
    });
    let [base, other] = comparisons.first().map(|first| side_names(first)).unwrap_or_default();
    let is_mixed = comparisons.windows(2).any(|pair| pair[0].design != pair[1].design);
    let hosts = if comparisons.iter().any(|one| one.is_of_canaries()) { "canaries : controls" } else { "hosts" };
    let base = if is_mixed { "controls or expected" } else { base };
    let names = if is_for_terminal { vec!["group", "probe"] } else { vec!["group", hosts, "probe", "per call"] };
    let figures = names.len()..names.len() + 4;
    Table::new(&[names, vec![base, other, "change", "95% interval", "verdict"]].concat(), figures, rows)
}

/// `is_counted` keeps only the counted or the timed ones.
pub fn outliers(summary: &Summary, is_counted: Option<bool>) -> Table {
    let setups: BTreeMap<usize, &Setup> = summary.groups.iter().map(|group| (group.group, &group.setup)).collect();
    let row = |outlier: &Outlier| {
        let setup =
            setups.get(&outlier.group).filter(|setup| is_counted.is_none_or(|wanted| wanted == setup.counted))?;
        let (far, others) = outlier.probes.split_first()?;
        let probe =
            far.probe.clone() + &if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let facts = outlier.differs_in.iter().take(ODD_FACTS_SHOWN).map(|odd| {
            format!(
                "{} is {}, not {}",
                odd.fact,
                abridged(&odd.value, LONGEST_FACT),
                abridged(&odd.peers_value, LONGEST_FACT)
            )
        });
        let marks = [(outlier.canary, "a canary"), (outlier.noisy, "a noisy run")].into_iter().filter(|mark| mark.0);
        let remarks: Vec<String> = marks.map(|mark| mark.1.to_owned()).chain(facts).collect();
        let [own, peers] = [far.per_call, far.peers_median_per_call]
            .map(|value| format!("{} {}", figure(value), setup.method().unit()));
        let change = format!("{:+.0}%", far.change_percent);
        Some(vec![outlier.host.clone(), outlier.group.to_string(), probe, own, peers, change, remarks.join("; ")])
    };
    let heading = ["outlier", "group", "probe", "its own", "its peers'", "change", "what sets it apart"];
    Table::new(&heading, 3..6, summary.outliers.iter().filter_map(row))
}

/// A row for each set of cells that hosts share, the commonest first. Each host has its name, cells and how many to name.
fn tally<'a>(heading: &[&str], hosts: impl Iterator<Item = (&'a str, (Vec<String>, usize))>) -> Table {
    let mut alike: BTreeMap<(Vec<String>, usize), Vec<&str>> = BTreeMap::new();
    hosts.for_each(|(name, key)| alike.entry(key).or_default().push(name));
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let rows = alike
        .into_iter()
        .map(|((cells, named), names)| [vec![names.len().to_string()], cells, vec![some_of(&names, named)]].concat());
    Table::new(&[&["hosts"], heading, &["names"]].concat(), 0..1, rows)
}

pub fn attestations(summary: &Summary) -> Table {
    let hosts = summary.hosts.iter().filter_map(|host| {
        let attest = host.attest.as_ref()?;
        let (word, named) = match attest.verdict.as_str() {
            "same" => ("attested", HOSTS_NAMED),
            "different" => ("not attested", FAULTY_HOSTS_NAMED),
            other => (other, FAULTY_HOSTS_NAMED),
        };
        Some((host.name.as_str(), (vec![word.to_owned(), short(attest.bundle_sha256.as_ref())], named)))
    });
    tally(&["verdict", "bundle"], hosts)
}

pub fn installed(summary: &Summary) -> Table {
    let hosts = summary.hosts.iter().filter_map(|host| {
        let facts = host.facts.as_ref()?;
        let [kernel, auditctl] =
            [&facts.kernel, &facts.auditctl].map(|version| version.as_deref().unwrap_or("unknown").to_owned());
        Some((
            host.name.as_str(),
            (vec![facts.arch.clone(), kernel, auditctl, short(facts.rule_files_sha256.as_ref())], HOSTS_NAMED),
        ))
    });
    tally(&["arch", "kernel", "auditctl", "rule files"], hosts)
}

pub fn notes(summary: &Summary) -> Vec<String> {
    let unmeasured = summary.hosts.iter().filter(|host| host.group.is_none() && !summary.groups.is_empty());
    let lists = [
        ("With no usable measurement", unmeasured.map(|host| host.name.as_str()).collect::<Vec<_>>()),
        ("Canaries that are not in the folder", summary.absent_canaries.iter().map(String::as_str).collect()),
    ];
    let lists = lists.iter().filter(|list| !list.1.is_empty());
    let mut notes: Vec<String> =
        lists.map(|(what, names)| format!("{what}: {}.", some_of(names, FAULTY_HOSTS_NAMED))).collect();
    let mut changes = summary.comparisons.iter().flat_map(|comparison| &comparison.changes).peekable();
    notes.extend(
        changes.peek().map(|_| {
            "The host is the unit, and the intervals of all groups and probes hold together at 95%.".to_owned()
        }),
    );
    let lacks_interval = changes.any(|change| change.interval_percent.is_none());
    notes.extend(lacks_interval.then(|| format!("An interval takes {FEWEST_HOSTS} hosts on each side.")));
    notes.extend(summary.notes.iter().cloned());
    notes
}

pub fn gate_notes(gate: &Gate) -> Vec<String> {
    let regressed = gate.regressed.iter().map(|failure| format!("Regressed: {}.", failure.reason));
    let mut notes: Vec<String> =
        regressed.chain(gate.undecided.iter().map(|failure| format!("Undecided: {}.", failure.reason))).collect();
    if notes.is_empty() {
        let worst = gate.at_worst_percent.filter(|worst| *worst > gate.limit_percent);
        let worst =
            worst.map(|worst| format!(" The intervals reach {worst:+.1}%, so more hosts would make that surer."));
        notes.push(format!("No probe is more than {}% slower.{}", gate.limit_percent, worst.unwrap_or_default()));
    }
    notes
}

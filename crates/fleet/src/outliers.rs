//! Hosts that lie far from their peers: the others of their group, with canaries and controls kept apart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_measure::CONFIDENCE;
use systoll_stats::{Estimate, median};

use crate::host::{Member, probes};

/// With fewer, one host cannot be told from the spread.
pub const FEWEST_PEERS: usize = 8;
/// However alike its peers are, a host that is nearer than this factor is not worth a look.
const LEAST_FACTOR: f64 = 1.1;
/// Makes the median absolute deviation a normal distribution's standard deviation.
const MAD_TO_DEVIATION: f64 = 1.4826;
/// It is as precise as a standard deviation of this share of the values.
const MAD_EFFICIENCY: f64 = 0.37;

/// A host whose time for some probe lies far from that of its peers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Outlier {
    pub host: String,
    pub group: usize,
    pub canary: bool,
    /// Its own run was called so.
    pub noisy: bool,
    /// The furthest first.
    pub probes: Vec<Deviation>,
    pub differs_in: Vec<DifferingFact>,
}

/// How far one probe of an outlier lies from its peers' median.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Deviation {
    pub probe: String,
    pub per_call: f64,
    pub peers_median_per_call: f64,
    pub change_percent: f64,
}

impl Deviation {
    fn distance(&self) -> f64 {
        (self.per_call / self.peers_median_per_call).ln().abs()
    }
}

/// A fact of an outlier's fingerprint in which most of its peers agree on something else.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DifferingFact {
    pub fact: String,
    pub value: String,
    pub peers_value: String,
}

/// The median of these logarithms, and how far from it one of them strays with no more than this chance.
fn fence(logarithms: &[f64], chance: f64) -> Option<(f64, f64)> {
    let (centre, count) = (median(logarithms), logarithms.len() as f64);
    let deviations: Vec<f64> = logarithms.iter().map(|value| (value - centre).abs()).collect();
    // In a small sample the deviations come out too small.
    let deviation = MAD_TO_DEVIATION * median(&deviations) * count / (count - 0.8);
    let freedom = (MAD_EFFICIENCY * count).round() as usize;
    let reach = Estimate::reported(0.0, deviation, freedom + 1).interval(1.0 - chance)?.high;
    Some((centre, reach.max(LEAST_FACTOR.ln())))
}

/// The facts of the fingerprint in which more than half of the peers agree.
fn usual_facts<'a>(peers: &[Member<'a>]) -> Vec<(&'a String, &'a String)> {
    let mut counts: BTreeMap<(&String, &String), usize> = BTreeMap::new();
    peers.iter().flat_map(|peer| &peer.now.facts).for_each(|fact| *counts.entry(fact).or_default() += 1);
    counts.into_iter().filter(|(_, count)| 2 * count > peers.len()).map(|(fact, _)| fact).collect()
}

fn among(peers: &[Member<'_>], group: usize, chance: f64) -> Vec<Outlier> {
    let mut far_probes: BTreeMap<usize, Vec<Deviation>> = BTreeMap::new();
    for probe in probes(peers) {
        let (places, logarithms): (Vec<usize>, Vec<f64>) =
            peers.iter().enumerate().filter_map(|(place, peer)| Some((place, peer.now.of(probe)?.ln()))).unzip();
        let Some((centre, reach)) = (places.len() >= FEWEST_PEERS).then(|| fence(&logarithms, chance)).flatten() else {
            continue;
        };
        for (place, value) in places.into_iter().zip(logarithms).filter(|(_, value)| (value - centre).abs() > reach) {
            far_probes.entry(place).or_default().push(Deviation {
                probe: probe.to_owned(),
                per_call: value.exp(),
                peers_median_per_call: centre.exp(),
                change_percent: 100.0 * (value - centre).exp_m1(),
            });
        }
    }
    let usual = if far_probes.is_empty() { Vec::new() } else { usual_facts(peers) };
    let outlier = |(place, mut probes): (usize, Vec<Deviation>)| {
        let Member { host, now } = peers[place];
        probes.sort_by(|a, b| b.distance().total_cmp(&a.distance()));
        let odd = usual.iter().filter_map(|(fact, theirs)| {
            let value = now.facts.get(*fact).filter(|value| value != theirs)?.clone();
            Some(DifferingFact { fact: (*fact).clone(), value, peers_value: (*theirs).clone() })
        });
        let differs_in = odd.collect();
        Outlier { host: host.name.clone(), group, canary: host.is_canary, noisy: now.is_noisy, probes, differs_in }
    };
    far_probes.into_iter().map(outlier).collect()
}

/// The furthest first, and how many hosts had enough peers to be judged.
/// Where the logarithms are normal, the chance of naming any host at all is under 5%.
pub fn find(groups: &[Vec<Member<'_>>]) -> (Vec<Outlier>, usize) {
    let mut judged: Vec<(usize, Vec<Member<'_>>)> = Vec::new();
    for (group, members) in (1..).zip(groups) {
        let (canaries, controls) = members.iter().partition(|one| one.host.is_canary);
        judged.extend([(group, controls), (group, canaries)]);
    }
    judged.retain(|(_, peers)| peers.len() >= FEWEST_PEERS);
    let hosts = || judged.iter().flat_map(|(_, peers)| peers);
    let tests: usize = hosts().map(|peer| peer.now.per_call.len()).sum();
    let chance = (1.0 - CONFIDENCE) / tests as f64;
    let mut outliers: Vec<Outlier> = judged.iter().flat_map(|(group, peers)| among(peers, *group, chance)).collect();
    outliers.sort_by(|a, b| b.probes[0].distance().total_cmp(&a.probes[0].distance()));
    (outliers, hosts().count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::invented::{host, named, normal};
    use crate::host::{Host, grouped};

    fn fleet(random: &mut fastrand::Rng, hosts: usize, spread: f64) -> Vec<Host> {
        named(
            (0..hosts)
                .map(|_| host(false, "k c r", &[0; 3].map(|_| 500.0 * (spread * normal(random)).exp())))
                .collect(),
        )
    }

    fn names(hosts: &[Host]) -> Vec<String> {
        find(&grouped(hosts)).0.into_iter().map(|outlier| outlier.host).collect()
    }

    #[test]
    fn under_5_healthy_fleets_in_100_have_a_host_named() {
        let random = &mut fastrand::Rng::with_seed(1);
        for (hosts, fleets) in [(8, 1000), (9, 1000), (15, 1000), (40, 500), (300, 200)] {
            // So wide that the least factor plays no part.
            let alarms = (0..fleets).filter(|_| !names(&fleet(random, hosts, 0.5)).is_empty()).count();
            println!("{hosts} hosts: {alarms} of {fleets} fleets");
            assert!(100 * alarms <= 5 * fleets + 200, "{alarms} of {fleets} fleets of {hosts}");
        }
    }

    #[test]
    fn a_fifth_of_the_hosts_cannot_hide_each_other() {
        for seed in 0..50 {
            let mut hosts = fleet(&mut fastrand::Rng::with_seed(seed), 50, 0.03);
            hosts[..10].iter_mut().for_each(|host| host.now.as_mut().unwrap().per_call[1].1 *= 1.6);
            let found = names(&hosts);
            assert!(hosts[..10].iter().all(|host| found.contains(&host.name)) && found.len() <= 11, "{found:?}");
        }
    }

    #[test]
    fn among_equal_hosts_only_a_real_distance_counts_and_it_comes_with_the_odd_fact() {
        let mut hosts =
            named([100.0; 8].iter().chain(&[104.0, 50.0]).map(|time| host(false, "k c r", &[*time])).collect());
        for (index, host) in hosts.iter_mut().enumerate() {
            let facts = [("governor", if index == 9 { "performance" } else { "powersave" }), ("boot_id", &host.name)];
            host.now.as_mut().unwrap().facts = facts.map(|(fact, value)| (fact.to_owned(), value.to_owned())).into();
        }
        let (found, judged) = find(&grouped(&hosts));
        assert_eq!((found.len(), judged, found[0].probes[0].change_percent.round()), (1, 10, -50.0));
        assert_eq!(found[0].differs_in.iter().map(|odd| &odd.fact).collect::<Vec<_>>(), ["governor"]);
        assert_eq!(names(&hosts[3..]), [""; 0], "seven hosts are too few");
    }
}

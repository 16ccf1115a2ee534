//! What a result was measured on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use systoll_linux::livepatch::FastPathState;
use systoll_rules::cache::Geometry;
use systoll_store::sha256;

use crate::loaded::Loaded;

/// Facts that a later release has added. They are kept, so that a comparison still names them.
type Later = Map<String, Value>;

/// The machine that a result was measured on. A fact that could not be read is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Fingerprint {
    pub kernel: Kernel,
    pub cpu: Cpu,
    /// `none` on bare metal.
    pub hypervisor: Option<String>,
    /// By the name of its file in `/sys/devices/system/cpu/vulnerabilities`.
    pub mitigations: BTreeMap<String, Option<String>>,
    pub governor: Option<String>,
    pub clock_source: Option<String>,
    /// Null without root.
    pub audit: Option<AuditState>,
    /// Only where its module is loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fastpath: Option<FastPathState>,
    pub seccomp: Seccomp,
    pub lsms: Option<String>,
    pub boot_id: Option<String>,
    /// The release that measured.
    pub systoll: Option<String>,
    /// Only where the measurement was made in a timing trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialRules>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    pub later: Later,
}

/// The running kernel, as `uname` and `/proc/cmdline` give it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Kernel {
    pub release: Option<String>,
    pub version: Option<String>,
    pub command_line: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    later: Later,
}

/// The processor, by `/proc/cpuinfo` and sysfs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Cpu {
    pub arch: Option<String>,
    pub model: Option<String>,
    pub family: Option<String>,
    pub model_number: Option<String>,
    pub microcode: Option<String>,
    pub online: Option<String>,
    pub smt: Option<String>,
    /// Of the CPU that was measured on, by names such as `l1d` and `l2`.
    #[serde(default)]
    pub caches: BTreeMap<String, Cache>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    later: Later,
}

/// The shape of one CPU cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Cache {
    pub size_bytes: Option<u64>,
    pub ways: Option<u64>,
    pub line_bytes: Option<u64>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    later: Later,
}

/// What the kernel's audit was doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct AuditState {
    /// As `auditctl -s` gives it: 2 is locked until reboot.
    pub enabled: Option<u32>,
    pub daemon: Option<bool>,
    pub rules: Option<usize>,
    /// Null if a loaded rule could not be decoded.
    pub exit_list_entries: Option<u64>,
    /// Of the rules as the kernel lists them.
    pub rules_sha256: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    later: Later,
}

/// The seccomp state of the process that measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Seccomp {
    /// 2 is filter mode.
    pub mode: Option<u32>,
    pub filters: Option<u32>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemars", schemars(skip))]
    later: Later,
}

/// The rules that a timing trial had loaded, which `audit` does not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TrialRules {
    /// The name of their file or folder.
    pub rules: String,
    pub exit_list_entries: usize,
}

/// A fact that is not the same on all sides of a comparison.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FactDifference {
    /// A dotted name, such as `kernel.release`.
    pub fact: String,
    /// For each side, the values that its runs have; none where it is unknown.
    pub values: Vec<Vec<String>>,
}

struct Files<'a>(&'a Path);

impl Files<'_> {
    fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.0.join(path)).ok()?).trim().to_owned())
    }

    /// The value in the first `key: value` line that has one of these keys.
    fn field(&self, path: &str, keys: &[&str]) -> Option<String> {
        let text = self.text(path)?;
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(key, _)| keys.contains(&key.trim())).map(|(_, value)| value.trim().to_owned())
    }

    fn entries(&self, folder: &str) -> BTreeMap<String, PathBuf> {
        let names = fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.map(|name| (name.to_string_lossy().into_owned(), Path::new(folder).join(name))).collect()
    }

    fn caches(&self, cpu_folder: &str) -> BTreeMap<String, Cache> {
        let cache = |index: &PathBuf| {
            let number = |name: &str| self.text(index.join(name))?.trim_end_matches('K').parse::<u64>().ok();
            let kind = match self.text(index.join("type"))?.as_str() {
                "Data" => "d",
                "Instruction" => "i",
                _ => "",
            };
            let size_bytes = number("size").and_then(|kibibytes| kibibytes.checked_mul(1024));
            let (ways, line_bytes) = (number("ways_of_associativity"), number("coherency_line_size"));
            Some((format!("l{}{kind}", number("level")?), Cache { size_bytes, ways, line_bytes, later: Later::new() }))
        };
        self.entries(&format!("{cpu_folder}/cache")).values().filter_map(cache).collect()
    }

    /// "none" only where the CPU would say so if there were one.
    fn hypervisor(&self) -> Option<String> {
        let is_virtual =
            self.field("proc/cpuinfo", &["flags"]).map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
        let clocks = self.text("sys/devices/system/clocksource/clocksource0/available_clocksource").unwrap_or_default();
        let by_clock = ["kvm", "xen", "hyperv"].into_iter().find(|name| clocks.contains(name)).map(str::to_owned);
        let by_firmware = || self.text("sys/class/dmi/id/sys_vendor").unwrap_or_else(|| "unidentified".to_owned());
        let named = self.text("sys/hypervisor/type").or(by_clock);
        named.or_else(|| is_virtual.map(|is_virtual| if is_virtual { by_firmware() } else { "none".to_owned() }))
    }
}

impl Fingerprint {
    /// `root` has the machine's `proc` and `sys`; `cpu` is the one that is measured on.
    pub fn take(root: &Path, cpu: usize, audit: Option<&Loaded>) -> Fingerprint {
        let files = Files(root);
        let cpu_folder = format!("sys/devices/system/cpu/cpu{cpu}");
        let about_cpu = |keys: &[&str]| files.field("proc/cpuinfo", keys);
        let own = |key: &str| files.field("proc/self/status", &[key])?.parse().ok();
        let vulnerabilities = files.entries("sys/devices/system/cpu/vulnerabilities");
        Fingerprint {
            kernel: Kernel {
                release: files.text("proc/sys/kernel/osrelease"),
                version: files.text("proc/sys/kernel/version"),
                command_line: files.text("proc/cmdline"),
                later: Later::new(),
            },
            cpu: Cpu {
                arch: Some(std::env::consts::ARCH.to_owned()),
                model: about_cpu(&["model name", "cpu", "CPU part", "machine"]),
                family: about_cpu(&["cpu family", "CPU implementer"]),
                model_number: about_cpu(&["model"]),
                microcode: about_cpu(&["microcode"]),
                online: files.text("sys/devices/system/cpu/online"),
                smt: files.text("sys/devices/system/cpu/smt/control"),
                caches: files.caches(&cpu_folder),
                later: Later::new(),
            },
            hypervisor: files.hypervisor(),
            mitigations: vulnerabilities.into_iter().map(|(name, path)| (name, files.text(path))).collect(),
            governor: files.text(format!("{cpu_folder}/cpufreq/scaling_governor")),
            clock_source: files.text("sys/devices/system/clocksource/clocksource0/current_clocksource"),
            audit: audit.map(|audit| AuditState {
                enabled: Some(audit.status.enabled),
                daemon: Some(audit.status.daemon_pid != 0),
                rules: Some(audit.raw_rules.len()),
                exit_list_entries: audit
                    .rules()
                    .map(|all| all.iter().filter(|rule| rule.is_on_exit_list()).count() as u64),
                rules_sha256: Some(sha256(&audit.raw_rules.concat())),
                later: Later::new(),
            }),
            fastpath: FastPathState::of(root),
            seccomp: Seccomp { mode: own("Seccomp"), filters: own("Seccomp_filters"), later: Later::new() },
            lsms: files.text("sys/kernel/security/lsm"),
            boot_id: files.text("proc/sys/kernel/random/boot_id"),
            systoll: Some(env!("CARGO_PKG_VERSION").to_owned()),
            ..Fingerprint::default()
        }
    }

    /// The CPU's model, down to the numbers that tell apart those that a hypervisor gives one name.
    pub fn cpu_name(&self) -> String {
        let model = self.cpu.model.as_deref().unwrap_or("an unknown CPU");
        match (&self.cpu.family, &self.cpu.model_number) {
            (Some(family), Some(number)) => format!("{model} (family {family}, model {number})"),
            _ => model.to_owned(),
        }
    }

    pub fn l1d_geometry(&self) -> Option<Geometry> {
        let cache = self.cpu.caches.get("l1d")?;
        Geometry::of_size(cache.size_bytes?, cache.ways?, cache.line_bytes?)
    }

    pub fn is_audit_enabled(&self) -> Option<bool> {
        Some(self.audit.as_ref()?.enabled? != 0)
    }

    pub fn exit_list_entries(&self) -> Option<u64> {
        self.audit.as_ref()?.exit_list_entries
    }

    pub fn rules_sha256(&self) -> Option<&str> {
        self.audit.as_ref()?.rules_sha256.as_deref()
    }

    /// Every known fact, by a dotted name such as `kernel.release`.
    pub fn facts(&self) -> BTreeMap<String, String> {
        let (mut facts, mut pending) =
            (BTreeMap::new(), vec![(String::new(), serde_json::to_value(self).unwrap_or_default())]);
        while let Some((name, value)) = pending.pop() {
            let dot = if name.is_empty() { "" } else { "." };
            match value {
                Value::Object(fields) => {
                    pending.extend(fields.into_iter().map(|(key, value)| (format!("{name}{dot}{key}"), value)))
                }
                Value::Null => {}
                Value::String(text) => _ = facts.insert(name, text),
                other => _ = facts.insert(name, other.to_string()),
            }
        }
        facts
    }
}

/// The facts that are not the same in all these groups of fingerprints. A group that is empty has no say.
pub fn differences(groups: &[Vec<&Fingerprint>]) -> Vec<FactDifference> {
    let mut table: BTreeMap<String, Vec<BTreeSet<String>>> = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        for (name, value) in group.iter().flat_map(|fingerprint| fingerprint.facts()) {
            table.entry(name).or_insert_with(|| vec![BTreeSet::new(); groups.len()])[index].insert(value);
        }
    }
    table.retain(|_, values| {
        let known: Vec<_> =
            values.iter().zip(groups).filter(|(_, group)| !group.is_empty()).map(|pair| pair.0).collect();
        known.iter().any(|values| values.len() > 1 || *values != known[0])
    });
    table
        .into_iter()
        .map(|(fact, values)| FactDifference { fact, values: values.into_iter().map(Vec::from_iter).collect() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_are_read_and_those_that_differ_are_named() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        write("proc/cpuinfo", "cpu family\t: 6\nmodel\t\t: 85\nmodel name\t: Xeon\nflags\t\t: fpu sse\n");
        write("proc/self/status", "Name:\tx\nSeccomp:\t2\nSeccomp_filters:\t3\n");
        for (name, text) in [("type", "Data\n"), ("level", "1\n"), ("size", "48K\n"), ("ways_of_associativity", "12\n")]
        {
            write(&format!("sys/devices/system/cpu/cpu3/cache/index0/{name}"), text);
        }
        write("sys/devices/system/cpu/vulnerabilities/mds", "Vulnerable\n");
        let before = Fingerprint::take(root.path(), 3, None);
        assert_eq!(before.cpu_name(), "Xeon (family 6, model 85)");
        let known = before.facts();
        let wanted = ["cpu.caches.l1d.size_bytes", "seccomp.filters", "hypervisor", "mitigations.mds", "governor"];
        assert_eq!(
            wanted.map(|name| known.get(name).map(String::as_str)),
            [Some("49152"), Some("3"), Some("none"), Some("Vulnerable"), None]
        );

        write("sys/devices/system/cpu/cpu3/cpufreq/scaling_governor", "powersave\n");
        write("sys/devices/system/cpu/vulnerabilities/mds", "Mitigation: Clear CPU buffers\n");
        let found = differences(&[vec![&before], vec![&Fingerprint::take(root.path(), 3, None)], vec![]]);
        assert_eq!(found.iter().map(|row| row.fact.as_str()).collect::<Vec<_>>(), ["governor", "mitigations.mds"]);
    }

    #[test]
    fn facts_of_a_later_release_are_saved_again_and_compared() {
        let later = r#"{"cpu": {"turbo": true}, "numa": {"nodes": 2}}"#;
        let saved = serde_json::to_string(&serde_json::from_str::<Fingerprint>(later).unwrap()).unwrap();
        let found = differences(&[vec![&serde_json::from_str(&saved).unwrap()], vec![&Fingerprint::default()]]);
        let rows: Vec<_> = found.iter().map(|row| format!("{} {:?}", row.fact, row.values)).collect();
        assert_eq!(rows, [r#"cpu.turbo [["true"], []]"#, r#"numa.nodes [["2"], []]"#]);
    }
}

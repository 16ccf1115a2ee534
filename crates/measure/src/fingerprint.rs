//! What a result was measured on. A fact that cannot be read is null.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::loaded::Loaded;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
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

    fn caches(&self, cpu_folder: &str) -> Map<String, Value> {
        let cache = |index: &PathBuf| {
            let number = |name: &str| self.text(index.join(name))?.trim_end_matches('K').parse::<u64>().ok();
            let kind = match self.text(index.join("type"))?.as_str() {
                "Data" => "d",
                "Instruction" => "i",
                _ => "",
            };
            let size_bytes = number("size").and_then(|kibibytes| kibibytes.checked_mul(1024));
            let shape = json!({ "size_bytes": size_bytes, "ways": number("ways_of_associativity"), "line_bytes": number("coherency_line_size") });
            Some((format!("l{}{kind}", number("level")?), shape))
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

/// `root` has the machine's `proc` and `sys`; `cpu` is the one that is measured on.
pub fn take(root: &Path, cpu: usize, audit: Option<&Loaded>) -> Value {
    let files = Files(root);
    let cpu_folder = format!("sys/devices/system/cpu/cpu{cpu}");
    let about_cpu = |keys: &[&str]| files.field("proc/cpuinfo", keys);
    let own = |key: &str| files.field("proc/self/status", &[key])?.parse::<u32>().ok();
    let vulnerabilities = files.entries("sys/devices/system/cpu/vulnerabilities");
    let audit = audit.map(|audit| {
        json!({
            "enabled": audit.status.enabled,
            "daemon": audit.status.daemon_pid != 0,
            "rules": audit.raw_rules.len(),
            "exit_list_entries": audit.rules().map(|rules| rules.iter().filter(|rule| rule.is_on_exit_list()).count()),
            "rules_sha256": sha256(&audit.raw_rules.concat()),
        })
    });
    json!({
        "kernel": {
            "release": files.text("proc/sys/kernel/osrelease"),
            "version": files.text("proc/sys/kernel/version"),
            "command_line": files.text("proc/cmdline"),
        },
        "cpu": {
            "arch": std::env::consts::ARCH,
            "model": about_cpu(&["model name", "cpu", "CPU part", "machine"]),
            "family": about_cpu(&["cpu family", "CPU implementer"]),
            "model_number": about_cpu(&["model"]),
            "microcode": about_cpu(&["microcode"]),
            "online": files.text("sys/devices/system/cpu/online"),
            "smt": files.text("sys/devices/system/cpu/smt/control"),
            "caches": files.caches(&cpu_folder),
        },
        "hypervisor": files.hypervisor(),
        "mitigations": vulnerabilities.into_iter().map(|(name, path)| (name, json!(files.text(path)))).collect::<Map<_, _>>(),
        "governor": files.text(format!("{cpu_folder}/cpufreq/scaling_governor")),
        "clock_source": files.text("sys/devices/system/clocksource/clocksource0/current_clocksource"),
        "audit": audit,
        "seccomp": { "mode": own("Seccomp"), "filters": own("Seccomp_filters") },
        "lsms": files.text("sys/kernel/security/lsm"),
        "boot_id": files.text("proc/sys/kernel/random/boot_id"),
        "systoll": env!("CARGO_PKG_VERSION"),
    })
}

/// The CPU's model, down to the numbers that tell apart those that a hypervisor gives one name.
pub fn cpu_name(fingerprint: &Value) -> String {
    let part = |key: &str| fingerprint["cpu"][key].as_str();
    let numbers =
        part("family").zip(part("model_number")).map(|(family, model)| format!(" (family {family}, model {model})"));
    part("model").unwrap_or("an unknown CPU").to_owned() + &numbers.unwrap_or_default()
}

/// Every known fact, by a dotted name such as `kernel.release`.
pub fn facts(fingerprint: &Value) -> BTreeMap<String, String> {
    match fingerprint {
        Value::Object(fields) => {
            let named = |key: &String, (below, fact): (String, String)| {
                (if below.is_empty() { key.clone() } else { format!("{key}.{below}") }, fact)
            };
            fields.iter().flat_map(|(key, value)| facts(value).into_iter().map(move |fact| named(key, fact))).collect()
        }
        Value::Null => BTreeMap::new(),
        Value::String(text) => [(String::new(), text.clone())].into(),
        other => [(String::new(), other.to_string())].into(),
    }
}

/// The facts that are not the same in all these groups of fingerprints, with each group's values.
/// A fact that a group does not know has no value there.
pub fn differences(groups: &[Vec<&Value>]) -> Vec<(String, Vec<BTreeSet<String>>)> {
    let mut table: BTreeMap<String, Vec<BTreeSet<String>>> = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        for (name, value) in group.iter().flat_map(|fingerprint| facts(fingerprint)) {
            table.entry(name).or_insert_with(|| vec![BTreeSet::new(); groups.len()])[index].insert(value);
        }
    }
    let differs = |values: &[BTreeSet<String>]| {
        let known: Vec<_> =
            values.iter().zip(groups).filter(|(_, group)| !group.is_empty()).map(|pair| pair.0).collect();
        known.iter().any(|values| values.len() > 1 || *values != known[0])
    };
    table.into_iter().filter(|(_, values)| differs(values)).collect()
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
        let before = take(root.path(), 3, None);
        assert_eq!(cpu_name(&before), "Xeon (family 6, model 85)");
        let known = facts(&before);
        let wanted = ["cpu.caches.l1d.size_bytes", "seccomp.filters", "hypervisor", "mitigations.mds", "governor"];
        assert_eq!(
            wanted.map(|name| known.get(name).map(String::as_str)),
            [Some("49152"), Some("3"), Some("none"), Some("Vulnerable"), None]
        );

        write("sys/devices/system/cpu/cpu3/cpufreq/scaling_governor", "powersave\n");
        write("sys/devices/system/cpu/vulnerabilities/mds", "Mitigation: Clear CPU buffers\n");
        let found = differences(&[vec![&before], vec![&take(root.path(), 3, None)], vec![]]);
        assert_eq!(found.iter().map(|row| row.0.as_str()).collect::<Vec<_>>(), ["governor", "mitigations.mds"]);
    }
}

//! Finding a cgroup by its path or by its systemd unit, and listing its members.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use systoll_text::{listed, suggestion};

const ROOT: &str = "/sys/fs/cgroup";
/// Below the root: cgroup v2 alone, v1's controller, v2 beside v1, and systemd's own tree on v1.
const HIERARCHIES: [&str; 4] = ["", "perf_event", "unified", "systemd"];
const UNIT_TYPES: [&str; 3] = [".service", ".scope", ".slice"];

/// A cgroup, with all that lie below it.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub folder: PathBuf,
    /// As the user named it.
    pub title: String,
}

fn is_cgroup(folder: &Path) -> bool {
    folder.join("cgroup.procs").is_file()
}

/// The folder and all below it that lie in folders which `enters` accepts, the nearest first.
fn tree(top: &Path, enters: fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![top.to_owned()], 0);
    while let Some(folder) = found.get(next) {
        let entries = (next == 0 || enters(folder)).then(|| fs::read_dir(folder).ok()).flatten();
        let folders = entries.into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        found.extend(folders.map(|entry| entry.path()));
        next += 1;
    }
    found
}

/// The unit itself. Or else its one instance: Debian's `postgresql.service` has no process, and so no cgroup.
fn choose<'a>(name: &str, units: &[&'a str]) -> anyhow::Result<&'a str> {
    let has_type = UNIT_TYPES.iter().any(|end| name.ends_with(end));
    let whole = if has_type { name.to_owned() } else { format!("{name}.service") };
    let template = format!("{}@", whole.trim_end_matches(".service"));
    let instances = Vec::from_iter(units.iter().copied().filter(|unit| unit.starts_with(&template)));
    match (units.iter().find(|unit| **unit == whole), &instances[..]) {
        (Some(unit), _) | (None, [unit]) => Ok(unit),
        (None, []) => {
            let hint = suggestion(&whole, units.iter().copied()).map(|hint| format!("; {hint}"));
            bail!("no unit {whole} is running{}", hint.unwrap_or_default())
        }
        _ => {
            let names = Vec::from_iter(instances.iter().map(ToString::to_string));
            bail!("{whole} runs as {}; name one of them", listed(&names))
        }
    }
}

impl Cgroup {
    /// As a folder, or as `/proc/PID/cgroup` and systemd name it.
    pub fn at(path: &Path) -> anyhow::Result<Cgroup> {
        let within = HIERARCHIES.map(|top| Path::new(ROOT).join(top).join(path.strip_prefix("/").unwrap_or(path)));
        let folder = [path.to_owned()].into_iter().chain(within).find(|folder| is_cgroup(folder));
        let folder = folder.with_context(|| format!("{} is no cgroup, here or under {ROOT}", path.display()))?;
        Ok(Cgroup { folder, title: format!("cgroup {}", path.display()) })
    }

    /// systemd names each unit's cgroup after it, so it need not be asked.
    pub fn of_unit(name: &str) -> anyhow::Result<Cgroup> {
        let tops = HIERARCHIES.iter().filter(|top| **top != "perf_event").map(|top| Path::new(ROOT).join(top));
        // What lies in a service or a scope is a container's, or a user's.
        let is_slice = |folder: &Path| folder.extension().is_some_and(|end| end == "slice");
        let folders = Vec::from_iter(tops.filter(|top| is_cgroup(top)).take(1).flat_map(|top| tree(&top, is_slice)));
        let names = Vec::from_iter(folders.iter().map(|it| it.file_name().and_then(|it| it.to_str()).unwrap_or("")));
        let unit = choose(name, &names)?;
        let folder = folders.iter().find(|folder| folder.ends_with(unit)).context("the unit has stopped")?;
        Ok(Cgroup { folder: folder.clone(), title: format!("the unit {unit}") })
    }

    pub fn is_v2(&self) -> bool {
        self.folder.join("cgroup.controllers").is_file()
    }

    /// As they are now.
    pub fn processes(&self) -> Vec<i32> {
        let lists =
            tree(&self.folder, |_| true).into_iter().flat_map(|folder| fs::read_to_string(folder.join("cgroup.procs")));
        lists.flat_map(|list| Vec::from_iter(list.lines().flat_map(str::parse::<i32>))).filter(|pid| *pid > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_found_by_its_name_or_as_the_one_instance() {
        let units =
            ["db.slice", "redis.service", "redis@a.service", "pg@15-main.service", "x@1.service", "x@2.service"];
        let found = |name| choose(name, &units).map_or_else(|error| error.to_string(), str::to_owned);
        assert_eq!(["redis", "db.slice", "pg", "pg.service"].map(found), [units[1], units[0], units[3], units[3]]);
        assert!(found("x").contains("x@1.service and x@2.service"));
        assert!(found("reddis").ends_with("did you mean `redis.service`?"));
    }
}

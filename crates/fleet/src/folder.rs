//! Reading a folder of hosts: `HOST/NAME.json`, or `HOST.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, anyhow, ensure};

use crate::canaries;
use crate::host::{Damaged, Host};
use crate::saved::{self, MOST_PROBES, Saved};

const MOST_HOSTS: usize = 20_000;
const MOST_FILES_OF_A_HOST: usize = 100;
/// `bench all` writes under 2 MiB.
const LARGEST_FILE: u64 = 64 << 20;
/// Each holds one file at a time.
const MOST_READERS: usize = 4;
const BEFORE: &str = "-before";
/// In the order in which a report shows them.
const USUAL_NAMES: [&str; 4] = ["bench-before.json", "bench.json", "attest.json", "facts.json"];

/// The hosts of a folder, as they were read.
#[derive(Default)]
pub struct Fleet {
    pub(crate) hosts: Vec<Host>,
    pub damaged: Vec<Damaged>,
    /// Sound results that have no part in a fleet's.
    pub(crate) unused: Vec<String>,
    /// Named in the canaries' file, and not in the folder.
    pub(crate) absent_canaries: Vec<String>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// The folders and JSON files, but for hidden ones, which are what a copy in progress leaves.
fn entries(folder: &Path, most: usize) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).context("cannot read it")? {
        let path = entry.context("cannot read it")?.path();
        if !name_of(&path).starts_with('.') && (is_json(&path) || path.is_dir()) {
            paths.push(path);
        }
        ensure!(paths.len() <= most, "it has more than {most} entries, which is systoll's limit");
    }
    paths.sort();
    Ok(paths)
}

/// `Some` if the folder is that of a single host, and not of a fleet.
pub fn files_of_one_host(folder: &Path) -> Option<Vec<PathBuf>> {
    let place = |path: &PathBuf| USUAL_NAMES.iter().position(|usual| *usual == name_of(path));
    let mut files = entries(folder, MOST_FILES_OF_A_HOST).ok()?;
    files.sort_by_key(|path| place(path).unwrap_or(usize::MAX));
    (place(files.first()?).is_some() && !files.iter().any(|path| path.is_dir())).then_some(files)
}

fn read_file(path: &Path) -> anyhow::Result<Saved> {
    let found = fs::metadata(path).context("cannot read it")?;
    // A pipe would never end.
    ensure!(found.is_file(), "it is not a regular file");
    ensure!(found.len() <= LARGEST_FILE, "it is larger than {} MiB, which is the limit for a host", LARGEST_FILE >> 20);
    saved::read(&systoll_store::read_text(path)?)
}

impl Fleet {
    /// The fleet of one host. Each path is its folder or its flat file.
    fn of_host(name: &str, paths: &[PathBuf]) -> Fleet {
        let (mut fleet, mut host) = (Fleet::default(), Host { name: name.to_owned(), ..Host::default() });
        let mut damage = |path: &Path, error: anyhow::Error| {
            let (file, reason) = (path.display().to_string(), format!("{error:#}"));
            fleet.damaged.push(Damaged { host: name.to_owned(), file, reason });
        };
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir().then(|| entries(path, MOST_FILES_OF_A_HOST)) {
                Some(Ok(inside)) => {
                    files.extend(inside.into_iter().filter(|file| is_json(file)).map(|file| (file, true)))
                }
                Some(Err(error)) => damage(path, error),
                None => files.push((path.clone(), false)),
            }
        }
        let mut taken = Vec::new();
        for (path, is_inside) in &files {
            let is_before = *is_inside && path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(BEFORE));
            let saved = read_file(path).map_err(|error| damage(path, error)).ok();
            let usual = match (&saved, is_before) {
                (None, _) => continue,
                (Some(Saved::Bench(_)), true) => USUAL_NAMES[0],
                (Some(Saved::Bench(_)), false) => USUAL_NAMES[1],
                (Some(Saved::Attest(_)), false) => USUAL_NAMES[2],
                (Some(Saved::Facts(_)), false) => USUAL_NAMES[3],
                _ => "",
            };
            // No other file stands in for the one of the usual name, even if that is damaged: it may be old.
            let has_rival =
                files.iter().any(|(other, is_inside)| *is_inside && other != path && name_of(other) == usual);
            if usual.is_empty() || has_rival {
                fleet.unused.push(path.display().to_string());
                continue;
            }
            let is_alone = !taken.contains(&usual);
            taken.push(usual);
            if !is_alone {
                damage(path, anyhow!("the host has another result of this kind; call the one to use {name}/{usual}"));
            }
            match saved {
                Some(Saved::Bench(run)) if is_before => host.before = is_alone.then_some(run),
                Some(Saved::Bench(run)) => host.now = is_alone.then_some(run),
                Some(Saved::Attest(attestation)) => host.attestation = is_alone.then_some(attestation),
                Some(Saved::Facts(installed)) => host.installed = is_alone.then_some(installed),
                _ => {}
            }
        }
        if host.now.as_ref().zip(host.before.as_ref()).is_some_and(|(now, before)| now.is_stale_beside(before)) {
            host.now = None;
            damage(
                &paths[0].join(USUAL_NAMES[1]),
                anyhow!("it is not newer than the run from before the change; measure again once that is in force"),
            );
        }
        // Only the setup of an earlier run is looked at.
        host.before.iter_mut().for_each(|run| run.facts.clear());
        fleet.hosts.push(host);
        fleet
    }

    fn of_folder(folder: &Path) -> anyhow::Result<Fleet> {
        let mut paths: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for path in entries(folder, MOST_HOSTS)? {
            let name = name_of(&if path.is_dir() { path.clone() } else { path.with_extension("") });
            paths.entry(name).or_default().push(path);
        }
        let (paths, next) = (Vec::from_iter(paths), AtomicUsize::new(0));
        let read = || -> Vec<Fleet> {
            let mine = std::iter::from_fn(|| paths.get(next.fetch_add(1, Ordering::Relaxed)));
            mine.map(|(name, paths)| Fleet::of_host(name, paths)).collect()
        };
        let readers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
        let mut parts = std::thread::scope(|scope| {
            // A thread that cannot start leaves its share to this one.
            let others: Vec<_> =
                (1..readers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, read)).collect();
            let mut parts = read();
            for other in others {
                parts.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            parts
        });
        parts.sort_by(|a, b| a.hosts[0].name.cmp(&b.hosts[0].name));
        let mut fleet = Fleet::default();
        for part in parts {
            // A saved comparison beside the hosts is not one of them.
            let is_stray = !part.unused.is_empty() && part.damaged.is_empty();
            fleet.hosts.extend(part.hosts.into_iter().filter(|host| host.has_results() || !is_stray));
            fleet.damaged.extend(part.damaged);
            fleet.unused.extend(part.unused);
        }
        let probes = fleet.hosts.iter().flat_map(|host| &host.now).flat_map(|run| &run.per_call).map(|one| &one.0);
        ensure!(
            BTreeSet::from_iter(probes).len() <= MOST_PROBES,
            "its hosts have more than {MOST_PROBES} probes, which is systoll's limit"
        );
        let first = fleet.damaged.first().map(|one| format!("; {}: {}", one.file, one.reason)).unwrap_or_default();
        ensure!(
            fleet.hosts.iter().any(Host::has_results),
            "it has no host's result of bench, audit attest or audit facts, as HOST/NAME.json or HOST.json; \
             other results are named one by one{first}"
        );
        Ok(fleet)
    }

    /// With `earlier`, each host's measurement there is its one from before. `canaries` are patterns of names.
    pub fn read(folder: &Path, earlier: Option<&Path>, canaries: &[String]) -> anyhow::Result<Fleet> {
        let read = |folder: &Path| Fleet::of_folder(folder).with_context(|| folder.display().to_string());
        let mut fleet = read(folder)?;
        if let Some(earlier) = earlier.map(read).transpose()? {
            let blank = |host: Host| (host.name.clone(), Host { before: None, ..host });
            let mut hosts: BTreeMap<String, Host> = fleet.hosts.into_iter().map(blank).collect();
            for Host { name, now, .. } in earlier.hosts {
                hosts.entry(name.clone()).or_insert_with(|| Host { name, ..Host::default() }).before = now;
            }
            fleet.hosts = hosts.into_values().collect();
            fleet.damaged.extend(earlier.damaged);
        }
        let file = folder.join(canaries::FILE);
        if !canaries.is_empty() {
            canaries::mark_matching(&mut fleet.hosts, canaries)?;
        } else if file.symlink_metadata().is_ok() {
            let text = canaries::text_of(&file).with_context(|| file.display().to_string())?;
            fleet.absent_canaries = canaries::mark_listed(&mut fleet.hosts, &text);
        }
        Ok(fleet)
    }
}

//! Learning about the target. It only reads, and what it cannot read stays unknown.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use systoll_linux::files::Root;
use systoll_linux::livepatch::FastPathState;
use systoll_linux::walk::Walker;
use systoll_rules::abi::Machine;
use systoll_rules::lint::{HOMES, Service};
use systoll_rules::load::paths_consulted;
use systoll_rules::source::Source;
use systoll_rules::target::{Facts, PathFact, Target};
use systoll_rules::version::{Release, Version};

use crate::facts::HostFacts;
use crate::installed;
use crate::mounts::late_mounts;
use crate::scratch::plain;
use crate::unit::{self, LAYOUTS};

/// The machine that rules are for: its files under a root, or its saved facts.
pub struct Host {
    pub root: PathBuf,
    pub saved: Option<HostFacts>,
    /// These three are what the user says, and count for more than what is found.
    pub arch: Option<Machine>,
    pub kernel: Option<Release>,
    pub auditctl: Option<Version>,
}

impl Host {
    pub fn at(root: &Path) -> Host {
        Host { root: root.to_owned(), saved: None, arch: None, kernel: None, auditctl: None }
    }

    pub fn this_machine() -> Host {
        Host::at("/".as_ref())
    }

    pub fn of_facts(file: &Path) -> anyhow::Result<Host> {
        Ok(Host { saved: Some(systoll_store::open(file)?), ..Host::this_machine() })
    }

    pub fn is_this_machine(&self) -> bool {
        self.saved.is_none() && self.root == Path::new("/")
    }

    /// `None` if its module is not loaded, or if that is not known.
    pub fn fast_path(&self) -> Option<FastPathState> {
        FastPathState::of(&self.root).filter(|_| self.saved.is_none())
    }

    pub fn name(&self) -> Option<String> {
        if let Some(saved) = &self.saved {
            return saved.host.clone();
        }
        let name = ["/proc/sys/kernel/hostname", "/etc/hostname"].iter().find_map(|path| self.root().read(path).ok());
        name.map(|name| String::from_utf8_lossy(&name).trim().to_owned())
    }

    pub fn root(&self) -> Root {
        Root(self.root.clone())
    }

    /// All but the facts about paths, which depend on the rules.
    pub fn target(&self) -> anyhow::Result<Target> {
        if let Some(saved) = self.saved.as_ref().map(HostFacts::target).transpose()? {
            return self.as_told(saved);
        }
        ensure!(self.root.is_dir(), "--root {}: no such folder", self.root.display());
        let root = self.root();
        let text = |path: &str| installed::text(&root, path);
        let (own_release, own_machine) = systoll_linux::uname();
        let machine = match (self.arch, text("/proc/sys/kernel/arch")?) {
            (Some(given), _) => given,
            (None, Some(told)) => told.trim().parse()?,
            (None, None) if self.root == Path::new("/") => own_machine.parse()?,
            (None, None) => installed::machine(&root).map_err(|reason| {
                anyhow!("--root {}: {reason}; give its architecture with --arch", self.root.display())
            })?,
        };
        let running = if self.root == Path::new("/") { Some(own_release) } else { text("/proc/sys/kernel/osrelease")? };
        let kernel = self.kernel.clone().or_else(|| running?.trim().parse().ok());
        let kernel = if kernel.is_none() { installed::newest_kernel(&root)? } else { kernel };
        let auditctl = if self.auditctl.is_none() { installed::auditctl(&root)? } else { self.auditctl };
        let ids = |path| installed::account_ids(&root, path);
        unit::check_limits(&root)?;
        let has_gawk = root
            .look_up("/usr/bin/awk", true)
            .is_ok_and(|(found, _)| found.file_name().is_some_and(|name| name.to_string_lossy().starts_with("gawk")));
        // SELinux gives every process this context until it has a policy. Other modules write no final NUL.
        let lacks_selinux_policy = root.read("/proc/self/attr/current").is_ok_and(|context| context == b"kernel\0");
        let facts =
            Facts { users: ids("/etc/passwd")?, groups: ids("/etc/group")?, lacks_selinux_policy, ..Facts::default() };
        Ok(Target { machine, auditctl, has_gawk, facts, ..Target::default() }.with_release(kernel))
    }

    /// With the architecture and the versions that the user has named.
    pub fn as_told(&self, target: Target) -> anyhow::Result<Target> {
        let (machine, auditctl) = (self.arch.unwrap_or(target.machine), self.auditctl.or(target.auditctl));
        let target = Target { machine, auditctl, ..target };
        let target = if self.kernel.is_some() { target.with_release(self.kernel.clone()) } else { target };
        ensure!(
            self.saved.iter().all(|saved| saved.measured_kernel.is_none()) || target.known_kernel().measured.is_some(),
            "the facts are of a measured kernel, and another kernel or architecture is named; leave out one or the other"
        );
        Ok(target)
    }

    pub fn learn_paths(&self, target: &mut Target, source: &Source) {
        if let Some(saved) = &self.saved {
            // The facts were gathered for other rules, but may know the links on the way.
            let unknown = paths_consulted(source, target).into_iter().filter(|path| !saved.paths.contains_key(path));
            for path in unknown.filter(|path| !path.contains("/..")) {
                let real = self.resolve_links(&path, false);
                target.facts.paths.extend(saved.paths.get(&real).map(|fact| (path.clone(), *fact)));
                target.facts.links.extend(saved.links.get(&real).map(|end| (path.clone(), end.clone())));
                target.facts.real.extend((real != path).then_some((path, real)));
            }
            return;
        }
        let root = self.root();
        // The unit that loads the rules may never see the homes.
        let hidden = HOMES.iter().filter(|_| matches!(self.loading_service(), Service::HidesHomes(_)));
        target.facts.late_mounts =
            late_mounts(&root).map(|mounts| mounts.into_iter().chain(hidden.map(ToString::to_string)).collect());
        let mut walker = Walker::new(&self.root);
        for path in paths_consulted(source, target) {
            let found = walker.look_up(&path, false);
            let mut fact = path_fact(&found);
            if let Some((link, _)) = found.ok().filter(|(_, found)| found.is_symlink()) {
                let end = match walker.look_up(&path, true) {
                    Ok((_, end)) => {
                        fact = if end.is_dir() { PathFact::DirectoryLink } else { PathFact::File };
                        Some(resolved(&mut walker, &path, true))
                    }
                    Err(_) => std::fs::read_link(link).ok().map(|end| end.to_string_lossy().into_owned()),
                };
                target.facts.links.extend(end.map(|end| (path.clone(), end)));
            }
            let real = Some(resolved(&mut walker, &path, false)).filter(|real| *real != path);
            target.facts.real.extend(real.map(|real| (path.clone(), real)));
            target.facts.paths.insert(path, fact);
        }
    }

    /// A path of the target with its symbolic links resolved, as far as it exists.
    pub(crate) fn resolve_links(&self, path: &str, follow_last: bool) -> String {
        match &self.saved {
            Some(saved) => plain(&saved.real_path(path, follow_last)),
            None => resolved(&mut Walker::new(&self.root), path, follow_last),
        }
    }

    pub fn loading_service(&self) -> Service {
        let of_root = || {
            LAYOUTS.iter().find_map(|(name, _)| Some(Service::of_unit(name, unit::texts(&self.root(), name)?.values())))
        };
        self.saved.as_ref().map_or_else(|| of_root().unwrap_or_default(), |saved| saved.service.clone())
    }
}

fn resolved(walker: &mut Walker<'_>, path: &str, follow_last: bool) -> String {
    plain(&walker.resolve(path, follow_last).to_string_lossy())
}

/// A link is unknown until it has been followed: what a dangling one will lead to is anyone's guess.
fn path_fact(found: &io::Result<(PathBuf, Metadata)>) -> PathFact {
    match found.as_ref().map_err(io::Error::kind) {
        Ok((_, found)) if found.is_dir() => PathFact::Directory,
        Ok((_, found)) if !found.is_symlink() => PathFact::File,
        Err(ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename) => PathFact::Absent,
        _ => PathFact::Unknown,
    }
}

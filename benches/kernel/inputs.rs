//! The kernels, rule sets and policies that the checks use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use systoll_guest::Guest;
use systoll_host::scratch::ScratchRoot;
use systoll_rules::rule::Rule;
use systoll_rules::source::{File, Source};
use systoll_rules::target::Target;

use crate::{Args, common, vocabulary};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Set {
    pub name: String,
    pub source: Source,
}

impl Set {
    pub fn new(name: &str, text: impl Into<Vec<u8>>) -> Set {
        let source = Source::from_file(&File { name: name.to_owned(), bytes: text.into() });
        Set { name: name.to_owned(), source: source.unwrap_or_else(|errors| panic!("{name}: {errors:?}")) }
    }

    fn read(path: &Path) -> Set {
        Set::new(&path.file_stem().unwrap().to_string_lossy(), std::fs::read(path).unwrap())
    }

    pub fn stage(&self) -> ScratchRoot {
        ScratchRoot::for_sources(&[&self.source], &vocabulary::target())
    }

    pub fn target(&self) -> Target {
        self.stage().as_target(&[&self.source], &vocabulary::target())
    }

    /// Those that load on its stage.
    pub fn rules(&self) -> Vec<Rule> {
        let entries = systoll_rules::load::load(&self.source, &self.target(), true).set.entries;
        entries.into_iter().filter(|entry| entry.deps.is_empty()).map(|entry| entry.rule.resolved()).collect()
    }
}

/// The folder's corpus, or else the example.
pub fn corpus(args: &Args) -> Vec<Set> {
    let Some(folder) = &args.folder else {
        let files = common::rule_files(Path::new(common::EXAMPLE));
        return vec![Set::new(
            "hardened",
            files.iter().flat_map(|path| std::fs::read(path).unwrap()).collect::<Vec<_>>(),
        )];
    };
    common::rule_files(&folder.join("corpus")).iter().map(|path| Set::read(path)).collect()
}

/// Each folder of rules as augenrules merges it.
pub fn profiles(args: &Args) -> Vec<Set> {
    let merged = |path: PathBuf| {
        Set::new(&path.file_name().unwrap().to_string_lossy(), common::Scratch::staged_for(&path).read("source.rules"))
    };
    args.folder.iter().flat_map(|folder| common::profiles(folder)).map(merged).collect()
}

/// Both sets of every pair.
pub fn pairs(args: &Args) -> Vec<Set> {
    let pairs = args.folder.iter().flat_map(|folder| common::pairs(folder));
    pairs.flat_map(|(title, sets)| sets.map(|text| Set::new(&title, text))).collect()
}

fn data(name: &str) -> PathBuf {
    Path::new(ROOT).join("benches/kernel/data").join(name)
}

/// The sets in a folder of `data`.
pub fn own(folder: &str) -> Vec<Set> {
    common::rule_files(&data(folder)).iter().map(|path| Set::read(path)).collect()
}

/// Rules of every shape that no `always` rule among them lets match a nameless read, write, futex, getpid or epoll_wait.
pub fn unrelated(rules: usize) -> Set {
    let calls = ["mount", "chmod,fchmod", "execve", "openat", "ptrace", "unlink,rename", "connect"];
    let rule = |n: usize| match (n % 8, calls[n % calls.len()]) {
        (0, _) => format!("-w /srv/tree{n}/ -p wa -k k{n}\n"),
        (1, _) => format!("-w /srv/files{}/f{n} -p rwa -k k{n}\n", n % 50),
        (2, _) => format!("-a always,exit -F dir=/srv/tree{n} -k k{n}\n"),
        (3, _) => format!("-a never,exit -S all -F uid={}\n", 10_000 + n),
        (4, _) => format!("-a always,exit -F arch=b32 -S all -F uid={} -k k{n}\n", 10_000 + n),
        (_, calls) => format!("-a always,exit -F arch=b64 -S {calls} -F uid={} -k k{n}\n", 10_000 + n),
    };
    Set::new(&format!("{rules} unrelated rules"), (0..rules).map(rule).collect::<String>())
}

/// The second gives the running processes' type another name, `late_t`.
pub fn policies() -> anyhow::Result<Vec<Vec<u8>>> {
    let (text, scratch) = (std::fs::read_to_string(data("policy.conf"))?, common::Scratch::new());
    let compile = |text: String| {
        scratch.write("policy.conf", text);
        let mut checkpolicy = Command::new("checkpolicy");
        checkpolicy.args(["-U", "allow", "-o"]).args(["policy", "policy.conf"].map(|name| scratch.path(name)));
        let output = checkpolicy.output().context("cannot run checkpolicy")?;
        ensure!(output.status.success(), "checkpolicy: {}", String::from_utf8_lossy(&output.stderr));
        Ok(std::fs::read(scratch.path("policy"))?)
    };
    [text.clone(), text.replace("#late ", "")].into_iter().map(compile).collect()
}

/// Builds the kernel if need be. `variant` is the arguments of `kernel/build`.
pub fn guest(variant: &str, role: &'static str) -> anyhow::Result<Guest> {
    let mut paths = common::kernel_build(variant).into_iter();
    let (kernel_image, module) = (paths.next().context("kernel/build printed no path")?, paths.next());
    let tools = vec![(systoll_referee::AUDITCTL.to_owned(), common::auditctl())];
    Ok(Guest {
        kernel_image,
        module,
        init: std::env::current_exe()?,
        role,
        tools,
        cpus: 1,
        timeout: Duration::from_secs(600),
    })
}

/// For work whose result does not depend on how busy the machine is.
pub fn at_once<T: Send>(guests: &[Guest], work: impl Fn(&Guest) -> anyhow::Result<T> + Sync) -> anyhow::Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = guests.iter().map(|guest| scope.spawn(|| work(guest))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn guests(variants: &[&str], role: &'static str) -> anyhow::Result<Vec<Guest>> {
    variants.iter().map(|variant| guest(variant, role)).collect()
}

pub fn stock_and_indexed(args: &Args, role: &'static str) -> anyhow::Result<Vec<Guest>> {
    let variants = ["stock", "indexed"].map(|variant| format!("{variant} --series {}", args.patched_series()));
    variants.iter().map(|variant| guest(variant, role)).collect()
}

pub fn without_and_with_module(args: &Args) -> anyhow::Result<Vec<Guest>> {
    let with = guest(&format!("module --series {}", args.series), systoll_referee::ROLE)?;
    Ok(vec![Guest { module: None, ..with.clone() }, with])
}

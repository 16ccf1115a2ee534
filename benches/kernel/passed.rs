//! `kernel/passed`: all that each part of the checks depended on when it last passed. A line is `PART INPUT DIGEST`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use sha2::{Digest, Sha256};

use crate::{Args, Part};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PASSED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kernel/passed");
const COVER_LETTER: &str = "0000-cover-letter.eml";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Input {
    /// The patches without their commit messages, or the module's source, and kernel/config.
    Patches,
    /// The scripts that build the kernels.
    Build,
    /// The release of Debian's source in the cache.
    Linux,
    /// The code and the data of the checks.
    Checks,
    /// The crates and the tests' helpers, which the checks are built from.
    Libraries,
    /// The folder's rule sets, --quick and --seed.
    Cases,
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}

/// The file itself, or all below the folder, by name.
fn files_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let below = fs::read_dir(path)?.map(|entry| files_of(&entry?.path()));
    let mut files = below.collect::<io::Result<Vec<_>>>()?.concat();
    files.sort();
    Ok(files)
}

fn digest(folder: &Path, names: &[&str]) -> io::Result<String> {
    let mut digest = Sha256::new();
    for name in names {
        for file in files_of(&folder.join(name))?.iter().filter(|file| !file.ends_with(COVER_LETTER)) {
            let bytes = fs::read(file)?;
            let diff = bytes.windows(12).position(|start| start == b"\ndiff --git ");
            let is_patch = file.extension() == Some("patch".as_ref());
            digest.update(&bytes[diff.filter(|_| is_patch).unwrap_or(0)..]);
        }
    }
    Ok(hex::encode(digest.finalize()))
}

/// `None` until the source is unpacked.
fn linux_release(series: &str) -> Option<String> {
    let makefile = systoll_guest::cache()?.join(format!("linux/linux-source-{series}/Makefile"));
    let text = fs::read_to_string(makefile).ok()?;
    Some(format!("{series}.{}", text.lines().find_map(|line| line.strip_prefix("SUBLEVEL = "))?))
}

pub struct Stamp {
    part: String,
    series: &'static str,
    /// Taken before the run, so that a file which is edited meanwhile is not said to have passed.
    digests: Vec<(Input, String)>,
}

impl Stamp {
    pub fn of(part: Part, args: &Args) -> io::Result<Stamp> {
        let root = Path::new(ROOT);
        let (series, sources): (_, &[&str]) = match (part, args.patched_series()) {
            (Part::Published, _) => ("6.1", &["6.1", "config/debug", "config/minimal"]),
            (Part::ModuleCounts | Part::ModuleEvents, _) => ("6.12", &["fastpath"]),
            (Part::ModuleChurn, _) => ("6.12", &["fastpath", "config/debug", "config/livepatch", "config/minimal"]),
            (_, "7.3") => ("7.3", &["7.3", "config/debug", "config/minimal", "config/side-records"]),
            _ => ("6.12", &["6.12", "config/debug", "config/minimal"]),
        };
        let sets = args.folder.as_ref().map_or_else(
            || digest(root, &["examples/hardened"]),
            |folder| digest(folder, &["corpus", "profiles", "pairs.txt"]),
        )?;
        let digests = vec![
            (Input::Patches, digest(&root.join("kernel"), sources)?),
            (Input::Build, digest(root, &["kernel/build", "kernel/common.sh", "kernel/module.sh", "scripts/apt.sh"])?),
            (Input::Checks, digest(root, &["benches/kernel", "scripts/check-kernel"])?),
            (Input::Libraries, digest(root, &["crates", "tests/common", "Cargo.toml", "Cargo.lock"])?),
            (Input::Cases, format!("{}-{}-{sets}", if args.quick { "quick" } else { "full" }, args.seed)),
        ];
        let names_series = series == "7.3" || matches!(part, Part::ModuleCounts | Part::ModuleEvents);
        Ok(Stamp {
            part: if names_series { format!("{}-{}", name(&part), args.series) } else { name(&part) },
            series,
            digests,
        })
    }

    fn line(&self, input: Input) -> Option<String> {
        let digest = match input {
            // The run itself may be what unpacks the source.
            Input::Linux => linux_release(self.series)?,
            _ => self.digests.iter().find(|known| known.0 == input)?.1.clone(),
        };
        Some(format!("{} {} {digest}", self.part, name(&input)))
    }

    /// The inputs that are not known to be those of the last pass.
    pub fn changed(&self) -> Vec<Input> {
        let passed = fs::read_to_string(PASSED).unwrap_or_default();
        let has_passed = |input: &Input| self.line(*input).is_some_and(|line| passed.lines().any(|old| old == line));
        Input::value_variants().iter().copied().filter(|input| !has_passed(input)).collect()
    }

    pub fn record(&self, is_met: bool) -> io::Result<()> {
        let old = fs::read_to_string(PASSED).unwrap_or_default();
        let others = old.lines().filter(|line| line.split(' ').next() != Some(&self.part)).map(str::to_owned);
        let own = Input::value_variants().iter().filter(|_| is_met).filter_map(|input| self.line(*input));
        let mut lines: Vec<String> = others.chain(own).map(|line| line + "\n").collect();
        lines.sort();
        fs::write(PASSED, lines.concat())
    }
}

/// What is known of a part that is left out.
pub fn summary(changed: &[Input]) -> String {
    match changed.iter().map(name).collect::<Vec<_>>().join(", ").as_str() {
        "" => "It has passed with all of these inputs.".to_owned(),
        names => format!("It is NOT KNOWN TO PASS with the present {names}. Leave out --if-changed to run it."),
    }
}

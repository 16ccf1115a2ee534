//! An approval bundle: a tuned set, its map, its source, and a manifest with the hash of all that it rests on.

mod folder;

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_host::input::Input;
use systoll_rules::describe;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::load::load;
use systoll_rules::preconditions::Preconditions;
use systoll_rules::prove::{ProofScope, Prover, Question};
use systoll_rules::source::{File, Source};
use systoll_rules::target::{Form, Target};
use systoll_store::{Document, Stored, sha256};

pub const MANIFEST: &str = "bundle.json";
pub const OUTPUT: &str = "audit.rules";
pub const MAP: &str = "map.md";
pub const SOURCE: &str = "source.rules";
pub const FOREIGN: &str = "foreign.rules";
pub const FILES: [&str; 5] = [MANIFEST, OUTPUT, MAP, SOURCE, FOREIGN];

/// A source file of a bundle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct InputHash {
    /// Without its folder.
    pub name: String,
    pub sha256: String,
}

pub fn input_hashes(files: &[File]) -> Vec<InputHash> {
    let name = |file: &File| file.name.rsplit('/').next().unwrap_or_default().to_owned();
    files.iter().map(|file| InputHash { name: name(file), sha256: sha256(&file.bytes) }).collect()
}

/// How today's files differ from the approved ones, in words. The name of a lone file does not matter.
pub fn changed_inputs(approved: &[InputHash], today: &[InputHash]) -> Vec<String> {
    let is_named = |among: &[InputHash], file: &InputHash| among.iter().any(|other| other.name == file.name);
    if matches!((approved, today), ([a], [b]) if a.sha256 == b.sha256) {
        return Vec::new();
    }
    let gone = approved.iter().filter(|file| !is_named(today, file)).map(|file| format!("{} is gone", file.name));
    let others = today.iter().filter(|file| !approved.contains(file));
    let others =
        others.map(|file| format!("{} {}", file.name, if is_named(approved, file) { "has changed" } else { "is new" }));
    gone.chain(others).collect()
}

/// The flags that a bundle was tuned with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub guard: String,
    pub guard_calls: Vec<String>,
    pub assume_nameless: Vec<String>,
    pub only_this_kernel: bool,
    pub keep_going: bool,
    pub scanner_safe: bool,
    pub keep_keys: Vec<String>,
}

/// A bundle's `bundle.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub systoll: String,
    pub inputs: Vec<InputHash>,
    /// Where the inputs were read; none if they are what the target loads at boot.
    pub input_paths: Option<Vec<String>>,
    /// Of each other file of the bundle.
    pub sha256: BTreeMap<String, String>,
    pub facts: Preconditions,
    pub facts_sha256: String,
    pub options: Options,
    pub assumptions: Vec<String>,
    pub cautions: Vec<String>,
}

pub fn hash_of_facts(facts: &Preconditions) -> String {
    sha256(facts.statements().iter().flat_map(|fact| [fact, "\n"]).collect::<String>().as_bytes())
}

impl Stored for Manifest {
    const FORMAT: &str = "systoll-bundle";

    fn check(&self) -> anyhow::Result<()> {
        Level::from_word(&self.options.guard).context("it has no known guard level")?;
        ensure!(hash_of_facts(&self.facts) == self.facts_sha256, "its facts do not have their hash");
        ensure!([OUTPUT, MAP, SOURCE].iter().all(|name| self.sha256.contains_key(*name)), "it lacks a file's hash");
        let is_known = |name: &String| name != MANIFEST && FILES.contains(&name.as_str());
        ensure!(self.sha256.keys().all(is_known), "it names a file that no bundle has");
        Ok(())
    }
}

/// The files of a bundle by name, in one piece, so that staging it is one atomic step.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Packed {
    files: BTreeMap<String, String>,
}

impl Stored for Packed {
    const FORMAT: &str = "systoll-staged";

    fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// One whose files have the hashes that its manifest gives.
#[derive(Clone)]
pub struct Bundle {
    pub manifest: Manifest,
    packed: Packed,
}

fn parse_manifest(text: &str) -> anyhow::Result<Manifest> {
    Document::parse(&systoll_text::decode(text.as_bytes())).and_then(Document::into).context(MANIFEST)
}

impl Bundle {
    /// Fills in the hashes of the files.
    pub fn new(mut manifest: Manifest, mut files: BTreeMap<String, String>) -> Bundle {
        manifest.sha256 = files.iter().map(|(name, text)| (name.clone(), sha256(text.as_bytes()))).collect();
        files.insert(MANIFEST.to_owned(), format!("{:#}\n", systoll_store::to_json(&manifest)));
        Bundle { manifest, packed: Packed { files } }
    }

    pub fn unpack(packed: Packed) -> anyhow::Result<Bundle> {
        let manifest = packed.files.get(MANIFEST).context("the bundle has no manifest")?;
        let manifest = parse_manifest(manifest)?;
        for (name, approved) in &manifest.sha256 {
            match packed.files.get(name) {
                None => bail!("the bundle lacks {name}"),
                Some(text) if sha256(text.as_bytes()) == *approved => {}
                Some(text) if text.contains("\r\n") => {
                    bail!("the bundle's {name} has been given CRLF line ends; copy it as binary")
                }
                Some(_) => bail!("the bundle's {name} has been changed since it was made"),
            }
        }
        Ok(Bundle { manifest, packed })
    }

    pub fn packed(&self) -> &Packed {
        &self.packed
    }

    /// The hash of the manifest, which holds all the others: the one thing to approve.
    pub fn id(&self) -> String {
        sha256(self.packed.files[MANIFEST].as_bytes())
    }

    /// `None` for a file that this bundle does not have.
    pub fn source(&self, name: &str) -> anyhow::Result<Option<Source>> {
        let text = self.packed.files.get(name).filter(|_| self.manifest.sha256.contains_key(name));
        let source = text.map(|text| Source::from_text(name, text)).transpose();
        source.map_err(|errors| anyhow!("the bundle is damaged: {}", errors[0]))
    }

    pub fn policy(&self) -> Policy {
        let options = &self.manifest.options;
        Policy {
            level: Level::from_word(&options.guard).unwrap_or(Level::None),
            calls: options.guard_calls.clone(),
            assume_nameless: options.assume_nameless.clone(),
        }
    }

    /// Makes the proof again, with this release and today's facts. Returns what stands in its way. The records of
    /// the rules' own removal depend on no fact, so they stay as they were approved.
    pub fn objections(&self, [source, output]: [&Source; 2], foreign: Option<&Source>, target: &Target) -> Vec<String> {
        let options = &self.manifest.options;
        let scope = ProofScope::of_tuning(Form::Bundle, options.only_this_kernel);
        let prover = Prover { target, policy: &self.policy(), scope };
        let proof = prover.ask_of_sources(Question::Same, [source, output], [options.keep_going, false], foreign);
        let differences =
            proof.differences.iter().map(|found| format!("{}: {}", found.change, describe::event(&found.event, &[])));
        let settings = [(source, options.keep_going), (output, false)]
            .map(|(text, keep_going)| load(text, target, keep_going).set.settings);
        let controls = (settings[0] != settings[1]).then(|| "its control lines are not those of its source".to_owned());
        differences.chain(controls).chain(proof.doubts.iter().cloned()).collect()
    }
}

/// Of the files of these `RULES` arguments.
pub fn hashes(inputs: &[Input]) -> Vec<InputHash> {
    inputs.iter().flat_map(|input| input_hashes(&input.files)).collect()
}

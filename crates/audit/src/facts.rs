//! `audit facts`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_deploy::bundle::{InputHash, changed_inputs, hash_of_facts, hashes};
use systoll_guest::Guest;
use systoll_host::Host;
use systoll_host::facts::HostFacts;
use systoll_host::input::{self, Input};
use systoll_host::snapshot::LOADED;
use systoll_referee::measure;
use systoll_rules::objects::{Files, Runner};
use systoll_rules::preconditions::Preconditions;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_store::{Printed, sha256};
use systoll_text::{Messages, printable};

use crate::at_boot;

/// The result of `audit facts --classify`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Classes {
    /// The largest comes first.
    pub classes: Vec<Class>,
}

impl Printed for Classes {
    const KIND: &str = "audit-facts-classes";
}

/// Hosts that one bundle can serve.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Class {
    pub hosts: Vec<Member>,
    pub inputs: Vec<InputHash>,
    pub facts_sha256: String,
    /// From the first class.
    pub differences: Vec<String>,
}

/// A file of facts, and the name of its host.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Member {
    pub file: String,
    pub host: Option<String>,
}

/// `more` are sets whose paths to look up too.
pub fn gather(more: &[PathBuf], host: &Host, messages: &dyn Messages) -> anyhow::Result<HostFacts> {
    let mut target = host.target()?;
    input::read_more(more, host, &mut target)?;
    let or_warn = |what: &str, input: anyhow::Result<Option<Input>>, target: &mut _| {
        let warn = |error: &anyhow::Error| messages.warn(&format!("the facts lack {what}: {error:#}"));
        let input = input.inspect_err(warn).ok().flatten()?;
        let _ = input::sources_of(std::slice::from_ref(&input), host, target).inspect_err(warn);
        Some(input)
    };
    let rules = or_warn("the host's own rules", Input::at_boot(host), &mut target);
    let loaded =
        host.is_this_machine().then(|| Input::read_all(&[LOADED.into()], host, &target).map(|mut one| one.pop()));
    let loaded = loaded.and_then(|loaded| or_warn("the loaded rules", loaded, &mut target));
    let script = |path: &String| {
        let real = host.real_path(path, false);
        if let Runner::Interpreter(line) = host.runner(&real)? { Some((real, line)) } else { None }
    };
    Ok(HostFacts {
        scripts: target.facts.paths.keys().filter_map(script).collect(),
        audit_arguments: at_boot::audit_arguments(host)?,
        host: host.name(),
        rules: rules.map(|rules| rules.to_saved(&host.root)),
        loaded_rules: loaded.map(|loaded| String::from_utf8_lossy(&loaded.files[0].bytes).into_owned()),
        ..HostFacts::of(&target, host.loading_service())
    })
}

/// The same host with the kernel of a guest, whose facts are measured there.
pub fn with_measured_kernel(facts: HostFacts, guest: &Guest, messages: &dyn Messages) -> anyhow::Result<HostFacts> {
    let measured = measure::kernel(guest, &|done, total| messages.progress("measuring", done, total))?;
    let target = Target { machine: guest.machine()?, ..facts.target()? };
    let is_own = match &target.release {
        Some(own) => *own == measured.release,
        None => target.kernel.is_none_or(|own| Some(own) == measured.release.parse().ok()),
    };
    if !is_own || facts.arch != target.machine.to_string() {
        let own = facts.kernel_release.as_ref().or(facts.kernel.as_ref()).map_or("of unknown version", String::as_str);
        let (own, image) = (printable(own), printable(&measured.release));
        messages.warn(&format!(
            "the host runs Linux {own} on {}, and these facts are now for the image's {image} on {}",
            facts.arch, target.machine
        ));
    }
    let facts = facts.with_kernel_of(&target.with_measured(measured));
    for surprise in &facts.kernel_surprises {
        messages.warn(&format!("this kernel is not as its version says: {surprise}"));
    }
    Ok(facts)
}

/// What decides whether a bundle for one host serves another.
struct TuningInputs {
    inputs: Vec<InputHash>,
    /// The same files are not read alike by every awk.
    source_sha256: String,
    facts: Preconditions,
    members: Vec<Member>,
}

impl TuningInputs {
    fn of(file: &Path, given: &[Input]) -> anyhow::Result<TuningInputs> {
        let host = Host::of_facts(file)?;
        let mut target = host.target()?;
        let own = given.is_empty().then(|| Input::read_all(&input::or_default(&[], &host), &host, &target)).transpose();
        let own = own.with_context(|| file.display().to_string())?;
        let inputs = own.as_deref().unwrap_or(given);
        let source: Source = input::join(input::sources_of(inputs, &host, &mut target)?)?;
        Ok(TuningInputs {
            inputs: hashes(inputs),
            source_sha256: sha256(source.text().as_bytes()),
            facts: Preconditions::of(&source, None, &target),
            members: vec![Member { file: input::name_of(file), host: host.saved.and_then(|saved| saved.host) }],
        })
    }

    /// In words; none if the two are one class.
    fn differences_from(&self, other: &TuningInputs) -> Vec<String> {
        let mut found = changed_inputs(&other.inputs, &self.inputs);
        if found.is_empty() && self.source_sha256 != other.source_sha256 {
            found.push("augenrules reads the same files differently".to_owned());
        }
        let [own, others]: [BTreeSet<String>; 2] = [self, other].map(|class| class.facts.statements());
        found.extend(own.difference(&others).cloned());
        found.extend(others.difference(&own).map(|fact| format!("not so: {fact}")));
        found
    }
}

/// `rules` are the set to tune, if that is not each host's own.
pub fn classify(files: &[PathBuf], rules: &[PathBuf], host: &Host) -> anyhow::Result<Classes> {
    let given = Input::read_all(rules, host, &host.target()?)?;
    let mut classes: Vec<TuningInputs> = Vec::new();
    for file in files {
        let one = TuningInputs::of(file, &given)?;
        match classes.iter_mut().find(|class| one.differences_from(class).is_empty()) {
            Some(class) => class.members.extend(one.members),
            None => classes.push(one),
        }
    }
    classes.sort_by_key(|class| std::cmp::Reverse(class.members.len()));
    let class = |class: &TuningInputs| Class {
        hosts: class.members.clone(),
        inputs: class.inputs.clone(),
        facts_sha256: hash_of_facts(&class.facts),
        differences: class.differences_from(&classes[0]),
    };
    Ok(Classes { classes: classes.iter().map(class).collect() })
}

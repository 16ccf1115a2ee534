//! Making an approval bundle of a tuning.

use std::collections::BTreeMap;

use systoll_deploy::bundle::{self, Bundle, Manifest, Options};
use systoll_host::input::{self, Input};
use systoll_rules::preconditions::Preconditions;
use systoll_rules::tune::{Job, Tuned};

use super::map;
use super::request::Request;

pub fn of(job: &Job<'_>, tuned: &Tuned, inputs: &[Input], request: &Request<'_>) -> Bundle {
    let facts = Preconditions::of(job.source, Some(&tuned.set), job.target);
    let facts = if request.only_this_kernel { facts.with_exact_kernel(job.target) } else { facts };
    let absolute = |path: &std::path::PathBuf| match path.exists() {
        true => input::name_of(&std::path::absolute(path).unwrap_or_else(|_| path.clone())),
        false => input::name_of(path),
    };
    let hashes = bundle::hashes(inputs);
    // Then it is the target's own files that must not change.
    let is_a_copy = Input::at_boot(request.host)
        .ok()
        .flatten()
        .is_some_and(|own| bundle::changed_inputs(&hashes, &bundle::hashes(&[own])).is_empty());
    let manifest = Manifest {
        systoll: env!("CARGO_PKG_VERSION").to_owned(),
        inputs: hashes,
        input_paths: request.rules.first().filter(|_| !is_a_copy).map(|_| request.rules.iter().map(absolute).collect()),
        sha256: BTreeMap::new(),
        facts_sha256: bundle::hash_of_facts(&facts),
        facts,
        options: Options {
            guard: job.policy.level.word().to_owned(),
            guard_calls: job.policy.calls.clone(),
            assume_nameless: job.policy.assume_nameless.clone(),
            only_this_kernel: request.only_this_kernel,
            keep_going: job.keep_going,
            scanner_safe: job.keep.keeps_listing(),
            keep_keys: job.keep.keys.clone(),
        },
        assumptions: tuned.assumptions.clone(),
        cautions: tuned.cautions.clone(),
    };
    let files = [
        (bundle::OUTPUT, tuned.text.clone()),
        (bundle::MAP, map::markdown(job, tuned, bundle::OUTPUT)),
        (bundle::SOURCE, job.source.text()),
    ];
    let foreign = job.keep.foreign.as_ref().map(|foreign| (bundle::FOREIGN, foreign.text()));
    Bundle::new(manifest, files.into_iter().chain(foreign).map(|(name, text)| (name.to_owned(), text)).collect())
}

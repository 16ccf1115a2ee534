//! Checking and writing the files of a tuning.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use systoll_deploy::bundle::{Bundle, OUTPUT};
use systoll_host::augenrules::Augenrules;
use systoll_linux::files::{Root, Staged};
use systoll_linux::{noclobber, outputs};
use systoll_rules::tune::{Job, Tuned};
use systoll_store::{cannot_write, check_writable};

use super::map;
use super::request::Request;

/// What is to be written: nothing in a dry run.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub file: Option<&'a Path>,
    pub map: Option<&'a Path>,
    /// The bundle's.
    pub folder: Option<&'a Path>,
}

impl Outputs<'_> {
    pub fn checked<'a>(request: &Request<'a>) -> anyhow::Result<Outputs<'a>> {
        let file = request.output.filter(|path| *path != Path::new("-"));
        let (map, folder) = (request.map, request.bundle);
        // This machine's files are within reach whatever the target is.
        let loaders = [request.host.root(), Root("/".into())].map(|root| Augenrules::of(&root));
        if let Some(folder) = folder {
            check_is_outside_rules(folder, &loaders)?;
            Bundle::check_can_go_in(folder)?;
        }
        for path in file.into_iter().chain(map) {
            ensure!(Some(path) != folder, "{} would be written twice: as a file, and as the bundle", path.display());
            check_writable(path)?;
        }
        // The shell may have sent standard output to a file.
        let printed = fs::canonicalize("/proc/self/fd/1").ok().filter(|_| request.output.is_some() && file.is_none());
        let printed = printed.filter(|path| noclobber::Destination::of(path).is_ok());
        for path in file.into_iter().chain(map).chain(printed.as_deref()) {
            noclobber::check_output(path).with_context(|| cannot_write(path))?;
            loaders.iter().flatten().try_for_each(|loader| loader.check_output(path))?;
        }
        let [file, map, folder] =
            [file, map, folder].map(|path| path.filter(|_| request.live.as_ref().is_none_or(|live| !live.dry_run)));
        Ok(Outputs { file, map, folder })
    }

    /// All is on the disk before anything takes its place, and the bundle goes last: a failure leaves the old one.
    pub fn write(self, job: &Job<'_>, tuned: &Tuned, bundle: Option<&Bundle>) -> anyhow::Result<()> {
        let pending = self.folder.zip(bundle).map(|(folder, bundle)| bundle.stage_in(folder)).transpose()?;
        let name = self.file.and_then(Path::file_name).map_or(OUTPUT.into(), |name| name.to_string_lossy());
        let map = self.map.map(|map| match map.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv")) {
            true => map::csv(job, tuned, &name),
            false => Ok(map::markdown(job, tuned, &name)),
        });
        let map = map.transpose()?;
        let mut staged = Vec::new();
        for (path, text) in [self.map.zip(map.as_ref()), self.file.zip(Some(&tuned.text))].into_iter().flatten() {
            staged.push((path, outputs::stage(path, text.as_bytes()).with_context(|| cannot_write(path))?));
        }
        for (path, file) in staged {
            file.map_or(Ok(()), Staged::commit).with_context(|| cannot_write(path))?;
        }
        pending.map_or(Ok(()), |pending| pending.commit())
    }
}

/// A bundle holds both the source and the tuned set as `*.rules`, and is no part of what is loaded.
fn check_is_outside_rules(folder: &Path, loaders: &[Option<Augenrules>]) -> anyhow::Result<()> {
    let absolute = std::path::absolute(folder).with_context(|| cannot_write(folder))?;
    let real: PathBuf = absolute.ancestors().find_map(|above| above.canonicalize().ok()).unwrap_or_default();
    for above in real.ancestors() {
        let is_loaded = loaders.iter().flatten().any(|loader| loader.reads(above));
        if is_loaded || above.ends_with("rules.d") && noclobber::is_set(above) {
            bail!("the bundle would be among the rules that augenrules loads; write it outside {}", above.display());
        }
    }
    Ok(())
}

//! Reading `RULES` arguments.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use systoll_linux::bounded::{self, Bounded, is_past_limit, past_limit};
use systoll_rules::code::Code;
use systoll_rules::source::{Diagnostic, File, LOADED_NAME, Line, MAX_BYTES, MAX_LINES, Source};
use systoll_rules::target::Target;
use systoll_text::units::size;

use crate::BadInput;
use crate::augenrules::{self, is_rules_file};
use crate::facts::{RuleFiles, SavedFile};
use crate::snapshot::{LOADED, Snapshot};
use crate::target::Host;
use crate::unit::{DEFAULT_RULES, LoadStep};

/// Stands for the rules that saved facts hold.
const OF_FACTS: &str = "facts:";
const MAX_FOLDER_BYTES: usize = 4 * MAX_BYTES;

pub fn or_default(rules: &[PathBuf], host: &Host) -> Vec<PathBuf> {
    match rules {
        [] if host.saved.is_some() => vec![OF_FACTS.into()],
        [] => vec![host.root.join(DEFAULT_RULES.trim_start_matches('/'))],
        _ => rules.to_vec(),
    }
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.to_string_lossy().into_owned() }
}

pub fn unreadable(path: &Path, error: &io::Error) -> Vec<Diagnostic> {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "run as root, or on a copy of the rules",
        _ => "name a file of audit rules, a folder of *.rules files, - for standard input, or loaded: for the kernel's",
    };
    let line = Line { file: name_of(path), number: 1, text: String::new() };
    vec![Diagnostic::new(Code::Unreadable, line, format!("cannot read it: {error}"), fix)]
}

fn read_file(path: &Path) -> Result<File, Vec<Diagnostic>> {
    let bytes =
        Bounded::named(path, MAX_BYTES as u64).and_then(Bounded::bytes).map_err(|error| unreadable(path, &error))?;
    Ok(File { name: name_of(path), bytes })
}

/// The files that augenrules would read.
fn read_folder(folder: &Path) -> Result<Vec<File>, Vec<Diagnostic>> {
    let names = bounded::names(folder).map_err(|error| unreadable(folder, &error))?;
    augenrules::keep_outputs_out_of_folder(folder);
    let paths = names.iter().map(|name| folder.join(name)).filter(|path| is_rules_file(path) && !path.is_dir());
    let (mut files, mut bytes) = (Vec::new(), 0);
    for path in paths {
        let file = Bounded::found(&path, MAX_BYTES as u64).and_then(Bounded::bytes);
        // One that is too large may have been read up to the limit.
        bytes += file.as_ref().map_or_else(|error| usize::from(is_past_limit(error)) * MAX_BYTES, Vec::len);
        files.push(file.map(|bytes| File { name: name_of(&path), bytes }).map_err(|error| unreadable(&path, &error)));
        if bytes > MAX_FOLDER_BYTES {
            let error = past_limit(format!("its rules are larger than {} together", size(MAX_FOLDER_BYTES as u64)));
            files.push(Err(unreadable(folder, &error)));
            break;
        }
    }
    all_or_errors(files.into_iter())
}

/// The bytes that one `RULES` argument stands for.
pub struct Input {
    /// Set if they are a folder's files, and not one.
    folder: Option<String>,
    pub files: Vec<File>,
}

impl Input {
    pub fn read_all(paths: &[PathBuf], host: &Host, target: &Target) -> anyhow::Result<Vec<Input>> {
        ensure!(
            paths.iter().filter(|path| *path == Path::new("-")).count() < 2,
            "standard input can be read only once"
        );
        let read = |path: &PathBuf| match (path.to_str(), &host.saved) {
            (Some(LOADED), None) => Ok(Ok(Input { folder: None, files: vec![Snapshot::take(target)?.into_file()?] })),
            (Some(LOADED), Some(saved)) => {
                let text =
                    saved.loaded_rules.clone().context("the facts hold no loaded rules: run `audit facts` as root")?;
                Ok(Ok(Input { folder: None, files: vec![File { name: LOADED_NAME.to_owned(), bytes: text.into() }] }))
            }
            (Some(OF_FACTS), Some(_)) => {
                Input::at_boot(host)?.context("the facts hold no rules: name a file or a folder of them").map(Ok)
            }
            _ => Ok(Input::read(path)),
        };
        augenrules::keep_outputs_out_of(paths);
        let inputs = paths.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(all_or_errors(inputs.into_iter()).map_err(BadInput::from)?)
    }

    /// What the target loads at boot, unless it has no such files.
    pub fn at_boot(host: &Host) -> anyhow::Result<Option<Input>> {
        if let Some(saved) = &host.saved {
            let input = |rules: &RuleFiles| Input {
                folder: rules.folder.clone(),
                files: rules.files.iter().map(SavedFile::to_file).collect(),
            };
            return Ok(saved.rules.as_ref().map(input));
        }
        let rules = LoadStep::find(&host.root()).map_or_else(|| DEFAULT_RULES.to_owned(), |step| step.rules);
        let place = match host.root().look_up(&rules, true) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.map_err(|error| BadInput::from(unreadable(rules.as_ref(), &error)))?.0,
        };
        Ok(Some(Input::read(&place).map_err(BadInput::from)?).filter(|input| !input.files.is_empty()))
    }

    /// With the names that the files have on the target.
    pub fn to_saved(&self, root: &Path) -> RuleFiles {
        let inside = |name: &String| {
            Path::new(name).strip_prefix(root).map_or_else(|_| name.clone(), |rest| name_of(&Path::new("/").join(rest)))
        };
        let files = self.files.iter().map(|file| SavedFile::new(inside(&file.name), file.bytes.clone()));
        RuleFiles { folder: self.folder.as_ref().map(inside), files: files.collect() }
    }

    pub fn read(path: &Path) -> Result<Input, Vec<Diagnostic>> {
        if !path.is_dir() {
            return Ok(Input { folder: None, files: vec![read_file(path)?] });
        }
        Ok(Input { folder: Some(name_of(path)), files: read_folder(path)? })
    }

    /// A file past the limit, which only saved facts can hold, must stay too large.
    pub fn mend(&mut self) {
        self.files.iter_mut().filter(|file| file.bytes.len() <= MAX_BYTES).for_each(|file| *file = file.mended());
    }

    pub fn source(&self, target: &Target) -> Result<Source, Vec<Diagnostic>> {
        match &self.folder {
            Some(folder) => Source::from_folder(folder, &self.files, target),
            None => Source::from_file_or_listing(&self.files[0]),
        }
    }
}

fn all_or_errors<T>(results: impl Iterator<Item = Result<T, Vec<Diagnostic>>>) -> Result<Vec<T>, Vec<Diagnostic>> {
    let mut errors = Vec::new();
    let values = results.filter_map(|result| result.map_err(|more| errors.extend(more)).ok()).collect();
    if errors.is_empty() { Ok(values) } else { Err(errors) }
}

/// Reads each argument as a set of its own, and learns what the target has of the paths that they name.
pub fn read_sets(paths: &[PathBuf], host: &Host) -> anyhow::Result<(Vec<Source>, Target)> {
    read_sets_mending(0, paths, host)
}

/// The first `mended` are read as their author saw them, whatever their byte order mark and line ends: they are never loaded.
pub fn read_sets_mending(mended: usize, paths: &[PathBuf], host: &Host) -> anyhow::Result<(Vec<Source>, Target)> {
    let mut target = host.target()?;
    let mut inputs = Input::read_all(paths, host, &target)?;
    inputs[..mended].iter_mut().for_each(Input::mend);
    let sources = sources_of(&inputs, host, &mut target)?;
    sources[..mended].iter().try_for_each(Source::check_is_decoded).map_err(BadInput::from)?;
    Ok((sources, target))
}

/// Also learns what the target has of the paths that they name.
pub fn sources_of(inputs: &[Input], host: &Host, target: &mut Target) -> anyhow::Result<Vec<Source>> {
    let sources = all_or_errors(inputs.iter().map(|input| input.source(target))).map_err(BadInput::from)?;
    sources.iter().for_each(|source| host.learn_paths(target, source));
    Ok(sources)
}

/// The arguments of a flag as one set, if there are any.
pub fn read_more(paths: &[PathBuf], host: &Host, target: &mut Target) -> anyhow::Result<Option<Source>> {
    let sources = sources_of(&Input::read_all(paths, host, target)?, host, target)?;
    (!paths.is_empty()).then(|| join(sources)).transpose()
}

/// The set that the target loads at boot, if it has one.
pub fn read_at_boot(host: &Host, target: &mut Target) -> anyhow::Result<Option<Source>> {
    Ok(sources_of(Input::at_boot(host)?.as_slice(), host, target)?.pop())
}

/// Several arguments as one set, one after the other.
pub fn join(sources: Vec<Source>) -> anyhow::Result<Source> {
    let mut joined = Source::default();
    for source in sources {
        joined.lines.extend(source.lines);
        joined.warnings.extend(source.warnings);
    }
    ensure!(
        joined.lines.len() <= MAX_LINES,
        "together the sets have more than {MAX_LINES} lines of rules, which is systoll's limit"
    );
    Ok(joined)
}

//! What a machine will boot, whichever loader it has.

use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::args::{Arg, Difference};
use crate::syntax::env::Env;
use crate::syntax::line::{Dialect, Line};
use crate::syntax::script::{Assignment, Script};
use crate::tree::Tree;

pub(crate) fn check_entry_count(count: usize, place: &str) -> anyhow::Result<()> {
    const MOST_ENTRIES: usize = 5000;
    ensure!(count <= MOST_ENTRIES, "{place}: there are more than {MOST_ENTRIES} entries, which is systoll's limit");
    Ok(())
}

/// A boot loader that systoll can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Loader {
    Grub,
    SystemdBoot,
}

impl Loader {
    pub fn name(self) -> &'static str {
        if self == Loader::Grub { "GRUB" } else { "systemd-boot" }
    }
}

/// How an entry is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Menuentry,
    Bls,
    /// A unified kernel image.
    Uki,
}

/// One item of the boot menu.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Entry {
    /// Among all entries, with the submenus opened out.
    pub index: usize,
    pub id: String,
    pub title: String,
    /// Its place in each menu, as in `1>2`.
    pub menu_path: String,
    /// As the running system would name it. Null for an entry that boots no Linux.
    pub kernel: Option<String>,
    pub initrd: Vec<String>,
    pub args: Vec<Arg>,
    pub kind: Kind,
    /// With `line`, where the entry is written.
    pub file: String,
    pub line: usize,
    /// Only the boot will tell whether the menu has it.
    pub conditional: bool,
    /// It belongs to another system, or is a memory tester.
    pub foreign: bool,
    /// GRUB wants a superuser's password before it boots this.
    pub asks_password: bool,
    /// What the loader is told to choose it.
    #[serde(skip)]
    pub name: String,
    /// Variables are left as they are written in these two, but for `$kernelopts`.
    #[serde(skip)]
    pub written_initrd: Vec<String>,
    #[serde(skip)]
    pub written_args: Vec<Arg>,
    #[serde(skip)]
    pub(crate) version: Option<String>,
    /// Of its kernel, where that is not the version.
    #[serde(skip)]
    pub(crate) release: Option<String>,
    /// All that could give its arguments: an entry may choose among several as it boots.
    #[serde(skip)]
    pub(crate) lines: Vec<Line>,
    /// Why its arguments cannot be edited.
    #[serde(skip)]
    pub(crate) flaw: Option<String>,
    /// The script of `/etc/grub.d` that wrote it, and what it wrote.
    #[serde(skip)]
    pub(crate) generated: Option<(String, String)>,
}

impl Entry {
    pub fn describe(&self) -> String {
        format!("entry {} ({})", self.index, self.title)
    }

    pub(crate) fn missing_files(&self, tree: &Tree) -> Vec<&str> {
        let files = self.kernel.iter().chain(&self.initrd).filter(|_| !self.foreign);
        files.map(String::as_str).filter(|path| !path.contains('$') && !tree.exists(path)).collect()
    }

    pub(crate) fn boots_release(&self, release: &str) -> bool {
        let is_it = |part: &str| part == release || part.split_once('-').is_some_and(|pair| pair.1 == release);
        let mut parts = self.kernel.iter().flat_map(|path| path.trim_end_matches(".efi.signed").split('/'));
        self.release.as_ref().or(self.version.as_ref()).is_some_and(|own| own == release) || parts.any(is_it)
    }
}

/// The entry that the loader will take, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Choice {
    /// Null where only the boot will tell.
    pub index: Option<usize>,
    pub why: String,
}

/// A place from which kernels that are installed later get their arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CmdlineSource {
    pub source: String,
    pub args: Vec<Arg>,
    /// Why they may be others.
    pub doubt: Option<String>,
    /// What they add to the default entry's, and drop. Null if that is not known, or boots no Linux.
    pub from_default: Option<Difference>,
    /// grub-mkconfig puts `root=` and `ro` before them.
    #[serde(skip)]
    pub(crate) is_partial: bool,
}

/// Arguments that a setting has, and no entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Unapplied {
    pub source: String,
    pub args: Vec<Arg>,
}

/// What an edit needs to know of GRUB's script and environment block.
#[derive(Clone, Debug, Default)]
pub(crate) struct GrubState {
    pub env_path: String,
    /// None if it is missing or damaged.
    pub env: Option<Env>,
    pub script: Option<Rc<Script>>,
    pub uses_bls: bool,
    pub default_set_by: Option<Assignment>,
    /// The boot will take `next_entry` out again.
    pub forgets_next_entry: bool,
    /// Where the script reads an environment block that cannot be seen from here.
    pub unread_env: Option<String>,
}

impl GrubState {
    pub fn is_generated(&self) -> bool {
        self.script.as_ref().is_none_or(|script| script.text.contains("### BEGIN /"))
    }

    pub fn default_is_saved(&self) -> bool {
        self.default_set_by.as_ref().is_some_and(|set| set.word.variables().eq(["saved_entry"]))
    }
}

/// A boot loader's configuration, as the loader would read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Setup {
    pub loader: Loader,
    /// The `grub.cfg` or `loader.conf`.
    pub config: String,
    pub entries: Vec<Entry>,
    pub default: Choice,
    pub next: Choice,
    /// An entry has been chosen for the next boot alone.
    pub once: bool,
    /// Whatever entry boots becomes the default.
    pub saves_default: bool,
    /// Where kernels that are installed later get their arguments.
    pub future: Vec<CmdlineSource>,
    #[serde(default)]
    pub unapplied: Vec<Unapplied>,
    pub notes: Vec<String>,
    /// Why nothing may be edited.
    pub doubts: Vec<String>,
    #[serde(skip)]
    pub(crate) grub: GrubState,
    /// It was named by hand and is in no usual place, so the machine's other files are not about it.
    #[serde(skip)]
    pub(crate) is_detached: bool,
}

impl Setup {
    pub(crate) fn new(loader: Loader, config: &str) -> Setup {
        Setup {
            loader,
            config: config.to_owned(),
            entries: Vec::new(),
            default: Choice::default(),
            next: Choice::default(),
            once: false,
            saves_default: false,
            future: Vec::new(),
            unapplied: Vec::new(),
            notes: Vec::new(),
            doubts: Vec::new(),
            grub: GrubState::default(),
            is_detached: false,
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.loader {
            Loader::SystemdBoot => Dialect::Kernel,
            Loader::Grub if self.grub.uses_bls => Dialect::Blscfg,
            Loader::Grub => Dialect::Grub,
        }
    }

    pub fn default_entry(&self) -> anyhow::Result<&Entry> {
        let index = self.default.index.with_context(|| format!("the default is not known: {}", self.default.why))?;
        Ok(&self.entries[index])
    }

    /// The entries that a user's word stands for. A kernel can have several.
    pub fn select(&self, word: &str) -> anyhow::Result<Vec<&Entry>> {
        let title = word.strip_prefix("TITLE=");
        let file_name = |path: &str| path.rsplit('/').next().map(str::to_owned);
        let has_kernel = |entry: &Entry, is_it: &dyn Fn(&str) -> bool| entry.kernel.as_deref().is_some_and(is_it);
        let tests: [&dyn Fn(&Entry) -> bool; 8] = [
            &|entry| word.eq_ignore_ascii_case("all") || word.parse() == Ok(entry.index),
            &|entry| word.contains('>') && entry.menu_path == word,
            &|entry| entry.name == word && word.parse::<usize>().is_err(),
            &|entry| entry.id.trim_end_matches(".conf") == word.trim_end_matches(".conf"),
            &|entry| entry.title == title.unwrap_or(word),
            &|entry| has_kernel(entry, &|path| path == word),
            &|entry| has_kernel(entry, &|path| path.ends_with(&format!("/{}", word.trim_start_matches('/')))),
            &|entry| {
                entry.boots_release(word)
                    || (word.starts_with("/boot/vmlinu")
                        && has_kernel(entry, &|path| file_name(path) == file_name(word)))
            },
        ];
        if word.eq_ignore_ascii_case("default") {
            return Ok(vec![self.default_entry()?]);
        }
        ensure!(!word.is_empty(), "name an entry by its index, id, title or kernel");
        let mut found = tests.iter().map(|test| self.entries.iter().filter(|entry| test(entry)).collect::<Vec<_>>());
        found.find(|entries| !entries.is_empty()).with_context(|| {
            format!("no entry has `{word}` as its index, id, title or kernel; `systoll boot` lists them")
        })
    }

    /// Of a kernel's entries, the first that is not for recovery.
    pub fn select_one(&self, word: &str) -> anyhow::Result<&Entry> {
        let mut found = self.select(word)?;
        let first = found[0];
        if found.iter().any(|entry| entry.kernel != first.kernel) || word.eq_ignore_ascii_case("all") {
            let all: Vec<String> = found.iter().map(|entry| entry.describe()).collect();
            bail!("`{word}` stands for {}; give one index", all.join(", "));
        }
        // The entry at the top of a generated menu passes to the next kernel; the one that names this kernel stays.
        found.retain(|entry| !entry.id.contains("-simple-") && !entry.id.contains("-recovery-"));
        Ok(found.first().copied().unwrap_or(first))
    }

    /// A copy such as a sosreport has no kernels at all, which tells nothing.
    pub(crate) fn has_kernels(&self, tree: &Tree) -> bool {
        self.entries.iter().filter_map(|entry| entry.kernel.as_ref()).any(|path| tree.exists(path))
    }
}

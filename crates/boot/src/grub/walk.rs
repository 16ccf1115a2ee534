//! Following `grub.cfg` on paper, to learn its menu and its variables.
//!
//! A value or a condition can be unknown. Then both branches are followed, and what they disagree on is unknown.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::bail;

use super::condition::{self, Truth};
use crate::syntax::env::Env;
use crate::syntax::line::{Dialect, Line, MappedText};
use crate::syntax::script::{Assignment, Block, Command, Script, Statement, Word};
use crate::tree::Tree;

/// GRUB's name for the disk in `$prefix`. Only paths on it can be looked up.
const OWN_DISK: &str = "(boot)";
const MOST_STEPS: usize = 300_000;
const MOST_VARIABLES: usize = 1000;
const DEEPEST: usize = 60;
const LONGEST_VALUE: usize = 1 << 14;
/// Of all the commands that are run and the values that they use. Loops and variables multiply a short script.
const MOST_TEXT: usize = 32 << 20;
const SET_BY_GRUB: [&str; 7] = ["root", "grub_cpu", "grub_platform", "cmdpath", "chosen", "fw_path", "match"];
const LOADS_LINUX: [&str; 3] = ["linux", "linux16", "linuxefi"];
/// Under Xen or tboot, Linux is the first module.
const LOADS_MODULE: [&str; 3] = ["module", "module2", "xen_module"];

/// A variable's value, which is `None` where only the boot will tell.
#[derive(Clone, Debug, Default)]
pub struct Value {
    pub text: Option<Rc<str>>,
    pub set_by: Option<Assignment>,
}

/// GRUB's variables at one point of the script.
#[derive(Clone, Default)]
pub struct State {
    pub variables: BTreeMap<Rc<str>, Value>,
    exported: BTreeSet<Rc<str>>,
    /// What `save_env` has written.
    pub saved: BTreeMap<Rc<str>, Value>,
    pub parameters: Rc<[Option<String>]>,
    status: Truth,
    /// Towards [`MOST_TEXT`]. All the states of one walk share it.
    spent: Rc<Cell<usize>>,
}

impl State {
    /// Whether that is still within the limit.
    fn spend(&self, bytes: usize) -> bool {
        self.spent.set(self.spent.get() + bytes);
        self.spent.get() <= MOST_TEXT
    }

    fn names(&self) -> usize {
        self.variables.len().max(self.exported.len()).max(self.saved.len())
    }

    /// Past the limit nothing is known, until the walk fails at its next check.
    pub fn get(&self, name: &str) -> Option<Rc<str>> {
        self.value(name).filter(|text| self.spend(text.len()))
    }

    fn value(&self, name: &str) -> Option<Rc<str>> {
        match (self.variables.get(name), name.parse::<usize>()) {
            (Some(value), _) => value.text.clone(),
            (_, Ok(place @ 1..)) => self.parameters.get(place - 1).map_or(Some(""), Option::as_deref).map(Rc::from),
            _ if name == "?" => self.status.map(|is_fine| if is_fine { "0" } else { "1" }.into()),
            _ if name.starts_with("feature_") => Some("y".into()),
            _ if SET_BY_GRUB.contains(&name) || "#*@".contains(name) => None,
            _ => Some("".into()),
        }
    }

    fn set(&mut self, name: &str, text: Option<&str>, set_by: Option<Assignment>) {
        let text = text.filter(|text| text.len() <= LONGEST_VALUE).map(Rc::from);
        self.variables.insert(name.into(), Value { text, set_by });
    }

    fn fields(&self, words: &[Word]) -> Vec<Option<String>> {
        let of_word = |word: &Word| word.fields(&|name| self.get(name)).map(|all| all.into_iter().map(Some).collect());
        words.iter().flat_map(|word| of_word(word).unwrap_or(vec![None])).collect()
    }

    fn merge(&mut self, other: State) {
        for (ours, theirs) in [(&mut self.variables, other.variables), (&mut self.saved, other.saved)] {
            let text = |value: Option<&Value>| value.map_or(Some("".into()), |value| value.text.clone());
            let names: BTreeSet<Rc<str>> = ours.keys().chain(theirs.keys()).cloned().collect();
            for name in names {
                if text(ours.get(&name)) != text(theirs.get(&name)) {
                    let set_by = [ours.get(&name), theirs.get(&name)].iter().find_map(|value| (*value)?.set_by.clone());
                    ours.insert(name, Value { text: None, set_by });
                }
            }
        }
        self.status = self.status.filter(|status| Some(*status) == other.status);
    }

    /// Whether a submenu sees a variable that is not exported depends on the distribution.
    pub fn enter_submenu(&mut self) {
        let hidden = self.variables.iter_mut().filter(|(name, _)| !self.exported.contains(*name));
        hidden.for_each(|(_, value)| value.text = value.text.take().filter(|text| text.is_empty()));
    }
}

/// A `menuentry` or a `submenu`, whose body has not run yet.
#[derive(Clone)]
pub struct Item {
    pub title: String,
    pub id: String,
    pub is_submenu: bool,
    /// It is only for superusers, if there are any.
    pub is_restricted: bool,
    /// Its title and the words after it, which its body sees as `$1`, `$2` and so on.
    pub parameters: Rc<[Option<String>]>,
    pub script: Rc<Script>,
    pub span: Range<usize>,
    pub body: Block,
}

/// What a script does that bears on the menu or on what boots.
pub enum Effect {
    Item(Item),
    /// With the variables at that moment.
    Blscfg(State),
    /// A kernel, or a module.
    Load {
        at: usize,
        command: String,
        path: String,
        line: Line,
    },
    Initrd(Vec<String>),
}

/// Runs GRUB's script without its side effects.
pub struct Walker<'a> {
    tree: &'a Tree,
    env: Option<(&'a str, &'a Env)>,
    /// Each with whether it may not happen.
    found: Vec<(Effect, bool)>,
    pub state: State,
    /// Environment blocks and scripts that are on some other disk.
    pub unread_envs: BTreeSet<String>,
    pub unread_scripts: BTreeSet<String>,
    pub scripts: BTreeMap<String, Rc<Script>>,
    functions: BTreeMap<String, (Rc<Script>, Block)>,
    unsure: usize,
    steps: usize,
    depth: usize,
}

impl<'a> Walker<'a> {
    pub fn new(tree: &'a Tree, folder: &str, env: Option<(&'a str, &'a Env)>, platform: Option<&str>) -> Walker<'a> {
        let mut state = State::default();
        let prefix = format!("{OWN_DISK}{folder}");
        for (name, text) in
            [("prefix", Some(&*prefix)), ("config_directory", Some(&prefix)), ("grub_platform", platform)]
        {
            state.set(name, text, None);
            state.exported.insert(name.into());
        }
        Walker {
            tree,
            env,
            found: Vec::new(),
            state,
            unread_envs: BTreeSet::new(),
            unread_scripts: BTreeSet::new(),
            scripts: BTreeMap::new(),
            functions: BTreeMap::new(),
            unsure: 0,
            steps: 0,
            depth: 0,
        }
    }

    /// What a menu's or an entry's script holds, from the present state on.
    pub fn follow(&mut self, script: &Rc<Script>, body: &Block) -> anyhow::Result<Vec<(Effect, bool)>> {
        self.block(script, body)?;
        Ok(std::mem::take(&mut self.found))
    }

    pub fn check_limits(&self, path: &str) -> anyhow::Result<()> {
        let past = match () {
            () if self.steps > MOST_STEPS => format!("runs more than {MOST_STEPS} commands"),
            () if self.depth > DEEPEST => format!("calls or includes more than {DEEPEST} levels deep"),
            () if self.state.names() > MOST_VARIABLES => format!("has more than {MOST_VARIABLES} variables"),
            () if !self.state.spend(0) => format!("expands to more than {} MiB", MOST_TEXT >> 20),
            () => return Ok(()),
        };
        bail!("{path} {past}, which is systoll's limit")
    }

    fn block(&mut self, script: &Rc<Script>, block: &Block) -> anyhow::Result<()> {
        self.depth += 1;
        for statement in block.iter() {
            self.steps += 1;
            self.check_limits(&script.path)?;
            self.statement(script, statement)?;
        }
        self.depth -= 1;
        self.check_limits(&script.path)
    }

    fn either(&mut self, script: &Rc<Script>, one: &Block, other: &Block) -> anyhow::Result<()> {
        self.steps += self.state.names() / 16;
        let before = self.state.clone();
        self.unsure += 1;
        self.block(script, other)?;
        let after_other = std::mem::replace(&mut self.state, before);
        self.block(script, one)?;
        self.unsure -= 1;
        self.state.merge(after_other);
        Ok(())
    }

    fn statement(&mut self, script: &Rc<Script>, statement: &Statement) -> anyhow::Result<()> {
        let nothing = || Block::from([]);
        match statement {
            Statement::Command(command) => self.state.status = self.command(script, command)?,
            Statement::Function { name, body } => {
                drop(self.functions.insert(name.clone(), (script.clone(), body.clone())))
            }
            Statement::If { condition, then, otherwise } => {
                self.block(script, condition)?;
                match self.state.status {
                    Some(holds) => self.block(script, if holds { then } else { otherwise })?,
                    None => self.either(script, then, otherwise)?,
                }
            }
            Statement::While { condition, body } => {
                self.block(script, condition)?;
                self.either(script, body, &nothing())?;
            }
            Statement::For { variable, words, body } => {
                self.state.spend(words.iter().map(|word| word.span.len()).sum());
                for field in self.state.fields(words) {
                    self.steps += usize::from(body.is_empty());
                    let known = field.filter(|field| !field.contains(['*', '?']));
                    self.state.set(variable, known.as_deref(), None);
                    if known.is_some() { self.block(script, body)? } else { self.either(script, body, &nothing())? }
                }
            }
        }
        Ok(())
    }

    /// Whether the word is an assignment.
    fn assign(&mut self, script: &Rc<Script>, word: &Word) -> bool {
        let Some((name, _)) = word.start().split_once('=') else { return false };
        let fields = word.fields(&|name| self.state.get(name));
        let text = fields.as_ref().map(|fields| &fields[0][name.len() + 1..]);
        // A stub on the ESP points the prefix at the folder that is being read.
        if name != "prefix" {
            self.state.set(name, text, Some(Assignment { script: script.clone(), word: word.clone().into() }));
        }
        true
    }

    fn load_env(&mut self, args: &[Option<&str>], place: String) -> Truth {
        let file_at = args.iter().position(|arg| matches!(arg, Some("-f" | "--file"))).map(|at| at + 1);
        let is_own = |path: &str| {
            let name = path.rsplit('/').next();
            path.starts_with(OWN_DISK) && name == Some("grubenv")
        };
        if file_at.is_some_and(|at| !args.get(at).copied().flatten().is_some_and(is_own)) {
            self.unread_envs.insert(place);
            return None;
        }
        let names = args.iter().enumerate().filter(|(at, _)| Some(*at) != file_at).filter_map(|(_, name)| *name);
        let names: BTreeSet<&str> = names.filter(|name| !name.starts_with('-')).collect();
        self.state.spend(self.env.map_or(0, |(_, env)| env.bytes));
        let pairs = self.env.iter().flat_map(|(_, env)| env.pairs());
        for (name, value) in pairs.filter(|(name, _)| names.is_empty() || names.contains(name)) {
            self.state.set(name, Some(&value), None);
        }
        Some(self.env.is_some())
    }

    fn include(&mut self, path: Option<&str>, place: String) -> anyhow::Result<Truth> {
        let Some(path) = path.and_then(|path| path.strip_prefix(OWN_DISK)) else {
            self.unread_scripts.insert(place);
            return Ok(None);
        };
        let Some(text) = self.tree.read(path)? else { return Ok(Some(false)) };
        let script = match self.scripts.get(path) {
            Some(script) => script.clone(),
            None => Rc::new(Script::parse(path, text)?),
        };
        self.scripts.insert(path.to_owned(), script.clone());
        self.block(&script, &script.body).map(|()| Some(true))
    }

    fn test(&self, args: &[Option<&str>]) -> Truth {
        condition::test(args, &|test, path| {
            let path = path.strip_prefix(OWN_DISK)?;
            if self.env.is_some_and(|(own, _)| own == path) {
                return Some(test != "-d");
            }
            let passes = |found: std::fs::Metadata| match test {
                "-s" => found.len() > 0,
                "-e" => true,
                _ => found.is_dir() == (test == "-d"),
            };
            Some(self.tree.metadata(path).is_some_and(passes))
        })
    }

    /// As it is written, if its value is not known.
    fn texts(&self, script: &Script, words: &[Word]) -> Vec<String> {
        let written = |word: &Word| vec![script.text[word.span.clone()].to_owned()];
        words
            .iter()
            .flat_map(|word| word.fields(&|name| self.state.get(name)).unwrap_or_else(|| written(word)))
            .collect()
    }

    fn item(&self, script: &Rc<Script>, command: &Command, body: &Block) -> Item {
        let (mut words, mut id, mut is_restricted) = (Vec::new(), None, true);
        let mut texts = self.texts(script, &command.words[1..]).into_iter();
        while let Some(text) = texts.next() {
            match text.as_str() {
                // Where it is not exported, a submenu may or may not see this variable.
                "--id" | "$menuentry_id_option" => id = texts.next(),
                "--unrestricted" => is_restricted = false,
                "--class" | "--users" | "--hotkey" | "--source" => drop(texts.next()),
                option if option.starts_with("--") => id = option.strip_prefix("--id=").map(str::to_owned).or(id),
                _ => words.push(text),
            }
        }
        let (title, is_submenu) = (words.first().cloned().unwrap_or_default(), command.words[0].start() == "submenu");
        let parameters = words.into_iter().map(|word| Some(word).filter(|word| !word.contains('$'))).collect();
        let id = id.unwrap_or_else(|| title.clone());
        Item {
            title,
            id,
            is_submenu,
            is_restricted,
            parameters,
            script: script.clone(),
            span: command.span.clone(),
            body: body.clone(),
        }
    }

    /// If the command loads a kernel or a module.
    pub fn load(&self, script: &Script, command: &Command) -> Option<Effect> {
        let name = command.words[0].start();
        let path_at = 1 + command.words[1..].iter().position(|word| !word.start().starts_with("--"))?;
        (LOADS_LINUX.contains(&name) || LOADS_MODULE.contains(&name)).then(|| {
            let span = command.words[path_at].span.start..command.words[command.words.len() - 1].span.end;
            let line = Line::new(MappedText::of(&script.path, &script.text, span), Dialect::Grub, &|name| {
                self.state.get(name)
            });
            let path = self.texts(script, &command.words[path_at..=path_at]).join(" ");
            Effect::Load { at: command.span.start, command: name.to_owned(), path, line: line.without_first_word() }
        })
    }

    fn command(&mut self, script: &Rc<Script>, command: &Command) -> anyhow::Result<Truth> {
        let (first, rest) = (&command.words[0], &command.words[1..]);
        self.state.spend(command.span.len());
        if self.assign(script, first) {
            return Ok(Some(true));
        }
        let fields = self.state.fields(rest);
        let args: Vec<Option<&str>> = fields.iter().map(Option::as_deref).collect();
        let names = || args.iter().flatten().filter(|name| !name.starts_with('-'));
        let place = || script.place(command.span.start);
        let found = match (first.start(), &command.block) {
            ("menuentry" | "submenu", Some(body)) => Some(Effect::Item(self.item(script, command, body))),
            ("blscfg" | "bls_import", _) => Some(Effect::Blscfg(self.state.clone())),
            ("initrd" | "initrd16" | "initrdefi", _) => Some(Effect::Initrd(self.texts(script, rest))),
            _ => self.load(script, command),
        };
        if let Some(found) = found {
            self.steps += self.state.names() / 16;
            self.found.push((found, self.unsure > 0));
            return Ok(Some(true));
        }
        match first.start() {
            "set" => rest.iter().take(1).for_each(|word| _ = self.assign(script, word)),
            "unset" => names().for_each(|name| drop(self.state.variables.remove(*name))),
            "export" => self.state.exported.extend(names().map(|name| Rc::from(*name))),
            "save_env" => {
                let value = |name: &&str| ((*name).into(), Value { text: self.state.get(name), set_by: None });
                let saved: Vec<_> = names().map(value).collect();
                self.state.saved.extend(saved);
            }
            "load_env" => return Ok(self.load_env(&args, place())),
            "source" | "." | "configfile" => return self.include(args.first().copied().flatten(), place()),
            "[" => return Ok(self.test(args.strip_suffix(&[Some("]")]).unwrap_or(&args))),
            "test" => return Ok(self.test(&args)),
            "true" | "echo" => {}
            "false" => return Ok(Some(false)),
            "read" | "increment" | "decrement" => names().for_each(|name| self.state.set(name, None, None)),
            name => {
                let Some((home, body)) = self.functions.get(name).cloned() else {
                    self.forget_results(&args);
                    return Ok(None);
                };
                let callers = std::mem::replace(&mut self.state.parameters, fields.clone().into());
                self.block(&home, &body)?;
                self.state.parameters = callers;
                return Ok(self.state.status);
            }
        }
        Ok(Some(true))
    }

    /// `search`, `probe`, `regexp` and their like put what they find in a variable.
    fn forget_results(&mut self, args: &[Option<&str>]) {
        for (at, arg) in args.iter().enumerate() {
            let name = match arg {
                Some("--set" | "-s") => args.get(at + 1).copied().flatten(),
                arg => arg.and_then(|arg| arg.strip_prefix("--set=")),
            };
            name.and_then(|name| name.rsplit(':').next()).into_iter().for_each(|name| self.state.set(name, None, None));
        }
    }
}

pub fn is_module(command: &str) -> bool {
    LOADS_MODULE.contains(&command)
}

/// A path of GRUB's as the running system would name it: GRUB's start at the root of a filesystem, often `/boot`.
pub fn locate(tree: &Tree, path: &str) -> String {
    let path = path.strip_prefix('(').and_then(|rest| rest.split_once(')')).map_or(path, |pair| pair.1);
    if !path.starts_with('/') {
        return path.to_owned();
    }
    let guess = path.rfind("/boot/").map_or_else(|| format!("/boot{path}"), |at| path[at..].to_owned());
    let places = [guess.clone(), format!("/boot{path}"), path.to_owned(), format!("/boot/efi{path}")];
    places.into_iter().find(|place| tree.exists(place)).unwrap_or(guess)
}

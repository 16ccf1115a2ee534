//! From what a walk through the script has found to entries.

use std::rc::Rc;

use anyhow::ensure;

use super::menu::{Node, Target};
use super::walk::{Effect, Item, State, Walker, is_module, locate};
use crate::setup::{Entry, Kind, check_entry_count};
use crate::syntax::bls::Conf;
use crate::syntax::line::{Dialect, Line, MappedText};
use crate::syntax::script::{self, Script};
use crate::syntax::versions;
use crate::tree::Tree;

const DEEPEST_MENU: usize = 16;

/// Gathers the entries of a menu and its submenus.
pub struct Builder<'a> {
    pub tree: &'a Tree,
    pub walker: Walker<'a>,
    /// Where blscfg looks unless `blsdir` says otherwise.
    pub bls_folder: String,
    pub entries: Vec<Entry>,
    pub uses_bls: bool,
    pub saves_default: bool,
    pub notes: &'a mut Vec<String>,
}

/// The script of `/etc/grub.d` that wrote this part of the file.
fn generator(script: &Script, at: usize) -> Option<&str> {
    script.heading_before(at)?.trim_end().strip_prefix("### BEGIN ")?.strip_suffix(" ###")
}

impl Builder<'_> {
    pub fn menu(
        &mut self,
        found: Vec<(Effect, bool)>,
        is_conditional: bool,
        depth: usize,
    ) -> anyhow::Result<Vec<Node>> {
        let (state, mut nodes) = (self.walker.state.clone(), Vec::new());
        for (found, is_unsure) in found {
            self.walker.state = state.clone();
            let (conditional, first) = (is_conditional || is_unsure, self.entries.len());
            let is_restricted = matches!(&found, Effect::Item(item) if item.is_restricted);
            match found {
                Effect::Item(item) if item.is_submenu => {
                    ensure!(
                        depth < DEEPEST_MENU,
                        "{}: menus are nested more than {DEEPEST_MENU} deep, which is systoll's limit",
                        item.script.place(item.span.start)
                    );
                    self.walker.state.enter_submenu();
                    self.walker.state.parameters = item.parameters.clone();
                    let inner = self.walker.follow(&item.script, &item.body)?;
                    let leads_to = Target::Menu(self.menu(inner, conditional, depth + 1)?);
                    let Item { id, title, .. } = item;
                    nodes.push(Node { id, title, is_conditional: is_unsure, has_borrowed_id: false, leads_to });
                }
                Effect::Item(item) => {
                    let (entry, command) = self.menuentry(&item)?;
                    let has_borrowed_id = depth == 0 && ["linux16", "linuxefi"].contains(&command.as_str());
                    nodes.push(Node { has_borrowed_id, ..self.add(Entry { conditional, ..entry }, is_unsure)? });
                }
                Effect::Blscfg(then) => {
                    for entry in self.blscfg(&then)? {
                        nodes.push(self.add(Entry { conditional, ..entry }, is_unsure)?);
                    }
                }
                _ => {}
            }
            if is_restricted && state.variables.contains_key("superusers") {
                self.entries[first..].iter_mut().for_each(|entry| entry.asks_password = true);
            }
        }
        Ok(nodes)
    }

    fn add(&mut self, entry: Entry, is_conditional: bool) -> anyhow::Result<Node> {
        let (index, id, title) = (self.entries.len(), entry.id.clone(), entry.title.clone());
        check_entry_count(index + 1, &entry.file)?;
        self.walker.check_limits(&entry.file)?;
        self.entries.push(Entry { index, ..entry });
        Ok(Node { id, title, is_conditional, has_borrowed_id: false, leads_to: Target::Entry(index) })
    }

    /// With the command that loads its kernel.
    fn menuentry(&mut self, item: &Item) -> anyhow::Result<(Entry, String)> {
        let Item { script, span, body, .. } = item;
        self.walker.state.saved.clear();
        self.walker.state.parameters = item.parameters.clone();
        let found = self.walker.follow(script, body)?;
        self.saves_default |= self.walker.state.saved.contains_key("saved_entry");

        let (mut kernel, mut initrd, mut lines) = (None, Vec::new(), std::collections::BTreeMap::new());
        for (found, _) in found {
            match found {
                Effect::Load { path, command, .. } if is_module(&command) && kernel.is_some() => initrd.push(path),
                Effect::Load { at, command, path, line } => {
                    kernel = Some((command, path, line.args()));
                    lines.insert(at, line);
                }
                Effect::Initrd(paths) => initrd = paths,
                _ => {}
            }
        }
        // A branch that is not taken today may be tomorrow.
        for unused in script::commands(body).into_iter().filter_map(|command| self.walker.load(script, command)) {
            match unused {
                Effect::Load { at, command, line, .. } if !is_module(&command) => drop(lines.entry(at).or_insert(line)),
                _ => {}
            }
        }
        let generator = generator(script, span.start);
        let (command, kernel, args) =
            kernel.map_or_else(Default::default, |(command, path, args)| (command, Some(path), args));
        let is_tester = |name: &str| name.contains("memtest");
        let initrd: Vec<String> = initrd.iter().map(|path| locate(self.tree, path)).collect();
        let entry = Entry {
            id: item.id.clone(),
            title: item.title.clone(),
            foreign: generator.is_some_and(|name| name.ends_with("os-prober"))
                || kernel.as_deref().is_some_and(is_tester),
            kernel: kernel.map(|path| locate(self.tree, &path)),
            written_initrd: initrd.clone(),
            initrd,
            written_args: args.clone(),
            args,
            file: script.path.to_string(),
            line: script.line_at(span.start),
            lines: lines.into_values().collect(),
            generated: generator.map(|name| (name.to_owned(), script.text[span.clone()].to_owned())),
            ..Entry::default()
        };
        Ok((entry, command))
    }

    /// Newest first.
    fn blscfg(&mut self, state: &State) -> anyhow::Result<Vec<Entry>> {
        if std::mem::replace(&mut self.uses_bls, true) {
            return Ok(Vec::new());
        }
        self.saves_default |= state.get("save_default").as_deref() == Some("true");
        let told = state.get("blsdir").filter(|folder| !folder.is_empty()).map(|folder| locate(self.tree, &folder));
        let folder = told.filter(|folder| self.tree.exists(folder)).unwrap_or_else(|| self.bls_folder.clone());
        let names = self.tree.list(&folder)?;
        let mut ids: Vec<&str> = names.iter().filter_map(|name| name.strip_suffix(".conf")).collect();
        check_entry_count(ids.len(), &folder)?;
        ids.sort_by_cached_key(|id| std::cmp::Reverse(versions::grub_key(id)));
        let mut entries = Vec::new();
        for id in ids {
            let path = format!("{folder}/{id}.conf");
            let Some(text) = self.tree.read_small(&path)? else { continue };
            let mut conf = Conf { path: path.into(), text };
            let cut = conf.cut_as_grub_does().map(|line| {
                format!("GRUB stops reading at line {line}, which is blank or has no value; remove that line")
            });
            self.notes.extend(cut.iter().map(|cut| format!("{}: {cut}.", conf.path)));
            match self.bls_entry(id, &conf, state) {
                Some(entry) => entries.push(Entry { flaw: cut.or(entry.flaw), ..entry }),
                None => self.notes.push(conf.note_on_no_kernel()),
            }
        }
        Ok(entries)
    }

    fn bls_entry(&self, id: &str, conf: &Conf, state: &State) -> Option<Entry> {
        let (kernel, variables) = (conf.first("linux")?, |name: &str| state.get(name));
        let read =
            |text: &str| Line::new(MappedText::of(&Rc::from(""), text, 0..text.len()), Dialect::Blscfg, &variables);
        let own = conf.options().map(|options| Line::new(options, Dialect::Blscfg, &variables));
        let line = own.clone().filter(|own| !own.args().is_empty()).unwrap_or_else(|| read("$default_kernelopts"));
        let several =
            (conf.all("options").len() > 1).then(|| "releases of GRUB differ on several `options` lines".into());
        let initrd = read(&conf.all("initrd").join(" "));
        let paths = |args: Vec<crate::args::Arg>| args.iter().map(|path| locate(self.tree, &path.text)).collect();
        Some(Entry {
            id: id.to_owned(),
            title: conf.first("title").unwrap_or(kernel).to_owned(),
            kernel: Some(locate(self.tree, kernel)),
            initrd: paths(initrd.args()),
            written_initrd: paths(initrd.args_filling_in("")),
            args: line.args(),
            written_args: line.args_filling_in("$kernelopts"),
            kind: Kind::Bls,
            file: conf.path.to_string(),
            line: 1,
            foreign: kernel.contains("memtest"),
            version: conf.first("version").map(str::to_owned),
            flaw: several.or(line.flaw),
            lines: own.into_iter().collect(),
            ..Entry::default()
        })
    }
}

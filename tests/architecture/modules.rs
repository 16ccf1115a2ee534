//! Which module of a crate names which, by its tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module or an item, from the root of its crate.
pub type Name = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// As they are written.
    paths: Vec<Name>,
    /// By the name that `pub use` gives them.
    exports: BTreeMap<String, Name>,
    /// Public types that have no doc comment.
    pub undocumented: Vec<String>,
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

/// Each path of a `use` tree, with the name that it brings in.
fn use_paths(prefix: &[String], tokens: &[TokenTree]) -> Vec<(String, Name)> {
    let (mut path, mut tokens) = (prefix.to_vec(), tokens.iter());
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Ident(word) if word == "as" => return vec![(tokens.next().unwrap().to_string(), path)],
            TokenTree::Ident(word) if word == "self" && !prefix.is_empty() => {}
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Group(group) => {
                let inner: Vec<TokenTree> = group.stream().into_iter().collect();
                let trees = inner.split(|token| is(Some(token), ",")).filter(|tree| !tree.is_empty());
                return trees.flat_map(|tree| use_paths(&path, tree)).collect();
            }
            _ => {}
        }
    }
    vec![(path.last().unwrap().clone(), path)]
}

/// Whether one of the attributes that these tokens end in is a doc comment.
fn ends_in_doc(tokens: &[TokenTree]) -> bool {
    let attributes = tokens.rchunks(2).map_while(|pair| match pair {
        [hash, TokenTree::Group(group)] if is(Some(hash), "#") => Some(group.stream().into_iter().next()),
        _ => None,
    });
    attributes.into_iter().any(|name| is(name.as_ref(), "doc"))
}

impl Module {
    pub fn of(text: &str) -> Module {
        let mut module = Module::default();
        module.read(text.parse().unwrap());
        module
    }

    fn read(&mut self, stream: TokenStream) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let (ahead, behind) = (|by: usize| tokens.get(at + by), |by: usize| tokens.get(at.wrapping_sub(by)));
            let mut length = 1;
            match token {
                _ if is(ahead(0), "mod") && is(ahead(1), "tests") => length = 3,
                _ if is(ahead(0), "use") && !is(ahead(1), "<") => {
                    length = tokens[at..].iter().position(|token| is(Some(token), ";")).unwrap();
                    let paths = use_paths(&[], &tokens[at + 1..at + length]);
                    match is(behind(1), "pub") || is(behind(2), "pub") {
                        true => self.exports.extend(paths),
                        false => self.paths.extend(paths.into_iter().map(|path| path.1)),
                    }
                }
                _ if is(ahead(0), "pub")
                    && ["struct", "enum", "trait", "type"].iter().any(|kind| is(ahead(1), kind)) =>
                {
                    let is_named = matches!(ahead(2), Some(TokenTree::Ident(_)));
                    self.undocumented
                        .extend(ahead(2).filter(|_| is_named && !ends_in_doc(&tokens[..at])).map(ToString::to_string));
                }
                TokenTree::Ident(word) => {
                    let mut path = vec![word.to_string()];
                    while let (true, Some(TokenTree::Ident(next))) =
                        (is(ahead(length), ":") && is(ahead(length + 1), ":"), ahead(length + 2))
                    {
                        path.push(next.to_string());
                        length += 3;
                    }
                    self.paths.extend((path.len() > 1).then_some(path));
                }
                TokenTree::Group(group) => {
                    if is(behind(2), "worded") && is(behind(1), "!") {
                        let first = group.stream().into_iter().next();
                        self.undocumented.extend(first.filter(|it| !is(Some(it), "#")).map(|name| name.to_string()));
                    }
                    // `pub(crate)` names no module.
                    if !(group.delimiter() == Delimiter::Parenthesis && is(behind(1), "pub")) {
                        self.read(group.stream());
                    }
                }
                _ => {}
            }
            at += length;
        }
    }
}

pub struct Crate(pub BTreeMap<Name, Module>);

impl Crate {
    pub fn read(source: &Path) -> Crate {
        fn walk(folder: &Path, name: &[String], found: &mut BTreeMap<Name, Module>) {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let stem = path.file_stem().unwrap().to_str().unwrap();
                let own = if ["lib", "main", "mod"].contains(&stem) {
                    name.to_vec()
                } else {
                    [name, &[stem.into()]].concat()
                };
                if path.is_dir() {
                    walk(&path, &own, found);
                } else if path.extension() == Some("rs".as_ref()) {
                    found.insert(own, Module::of(&fs::read_to_string(path).unwrap()));
                }
            }
        }
        let mut modules = BTreeMap::new();
        walk(source, &[], &mut modules);
        Crate(modules)
    }

    /// The module that defines what a path in `module` names, if it is one of this crate.
    fn owner(&self, module: &[String], path: &[String]) -> Option<Name> {
        let (mut at, mut rest) = match path[0].as_str() {
            "crate" => (Vec::new(), &path[1..]),
            "self" => (module.to_vec(), &path[1..]),
            "super" => (module.to_vec(), path),
            _ => (module.to_vec(), Some(path).filter(|_| self.0.contains_key(&[module, &path[..1]].concat()))?),
        };
        while let [next, after @ ..] = rest {
            let child = [&at[..], &rest[..1]].concat();
            if next == "super" {
                at.pop();
            } else if self.0.contains_key(&child) {
                at = child;
            } else if let Some(export) = self.0[&at].exports.get(next) {
                return self.owner(&at, &[export, after].concat());
            } else {
                break;
            }
            rest = after;
        }
        Some(at)
    }

    /// The modules that lie on a circle: of files, or of folders that are each taken as a whole.
    pub fn in_circles(&self) -> BTreeSet<String> {
        let (mut files, mut wholes) = (BTreeSet::new(), BTreeSet::new());
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.owner(from, path)).filter(|to| to != from) {
                let parting = from.iter().zip(&to).position(|(a, b)| a != b);
                wholes.extend(parting.map(|at| [&from[..=at], &to[..=at]].map(|name| name.join("::"))));
                files.insert([from, &to].map(|name| name.join("::")));
            }
        }
        [files, wholes].into_iter().flat_map(on_circles).collect()
    }
}

fn on_circles(mut edges: BTreeSet<[String; 2]>) -> Vec<String> {
    loop {
        let [starts, ends] = [0, 1].map(|side| edges.iter().map(|edge| edge[side].clone()).collect::<BTreeSet<_>>());
        if starts == ends {
            return starts.into_iter().collect();
        }
        edges.retain(|[from, to]| ends.contains(from) && starts.contains(to));
    }
}

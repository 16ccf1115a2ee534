//! The files and accounts that a rule set names, so that it can load whole somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use systoll_rules::load::{load, paths_consulted};
use systoll_rules::rule::{Field, Rule};
use systoll_rules::source::Source;
use systoll_rules::target::{Facts, PathFact, Target, parent_of};

const FIRST_INVENTED_ID: u32 = 60_001;

/// What a path of a scratch root is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    Directory,
    File,
}

/// The files and accounts to make, so that some sets load whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScratchRoot {
    /// By plain path. Every parent is listed too.
    nodes: BTreeMap<String, Node>,
    users: BTreeMap<String, u32>,
    groups: BTreeMap<String, u32>,
}

/// A path without `.`, `..` or spare slashes. A scratch root has no symbolic links, so the text is enough to go by.
pub fn plain(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

impl ScratchRoot {
    /// What the target has keeps its kind and id. What it lacks is made up: a path becomes a directory if
    /// the rules treat it as one, or if its name ends in `/` or `.d`.
    pub fn for_sources(sources: &[&Source], target: &Target) -> ScratchRoot {
        let mut root = ScratchRoot::default();
        let mut files = BTreeSet::from(["/etc/passwd".to_owned(), "/etc/group".to_owned()]);
        let mut directories = BTreeSet::from(["/dev".to_owned()]);
        for entry in sources.iter().flat_map(|source| load(source, target, true).set.entries) {
            for field in &entry.rule.fields {
                let (path, seems_directory) = match field {
                    Field::Dir(path) => (path, true),
                    Field::Watch(path) => {
                        (path, path.ends_with(".d") || entry.lines[0].text.contains(&format!("{path}/")))
                    }
                    Field::Path(path) | Field::Exe { path, .. } => (path, false),
                    Field::Account { attr, name, id, .. } => {
                        let accounts = if attr.is_user_id() { &mut root.users } else { &mut root.groups };
                        let invented = FIRST_INVENTED_ID + accounts.len() as u32;
                        accounts.entry(name.clone()).or_insert(id.unwrap_or(invented));
                        continue;
                    }
                    _ => continue,
                };
                let is_directory = seems_directory || target.facts.path(path).is_directory();
                if is_directory { &mut directories } else { &mut files }.insert(path.clone());
            }
        }
        let parents =
            files.iter().chain(&directories).flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        let is_file = |path: &str| target.facts.path(path) == PathFact::File;
        let all = files.iter().map(|path| (path.as_str(), Node::File));
        let all = all.chain(
            directories
                .iter()
                .map(String::as_str)
                .chain(parents)
                .map(|path| (path, if is_file(path) { Node::File } else { Node::Directory })),
        );
        root.nodes = all.map(|(path, node)| (plain(path), node)).collect();
        // Nothing can be made under a file, or with a name that is too long.
        for path in root.nodes.keys().cloned().collect::<Vec<_>>() {
            let has_parent = path == "/" || root.node(parent_of(&path)) == Some(Node::Directory);
            if !has_parent || path.len() > 3000 || path.split('/').any(|name| name.len() > 255) {
                root.nodes.remove(&path);
            }
        }
        root
    }

    pub fn node(&self, path: &str) -> Option<Node> {
        self.nodes.get(&plain(path)).copied()
    }

    /// The same machine with this scratch root as its files and accounts.
    pub fn as_target(&self, sources: &[&Source], like: &Target) -> Target {
        let fact = |path: &str| match self.node(path) {
            Some(Node::Directory) => PathFact::Directory,
            Some(Node::File) => PathFact::File,
            None => PathFact::Absent,
        };
        let paths = sources.iter().flat_map(|source| paths_consulted(source, like)).map(|path| (fact(&path), path));
        let facts = Facts {
            paths: paths.map(|(fact, path)| (path, fact)).collect(),
            users: self.users.clone(),
            groups: self.groups.clone(),
            ..Facts::default()
        };
        Target { facts, ..like.clone() }
    }

    /// The rule for a scratch root that is built under `root`.
    pub fn moved_under(rule: &Rule, root: &str) -> Rule {
        let mut rule = rule.clone();
        for field in &mut rule.fields {
            if let Field::Path(path) | Field::Dir(path) | Field::Watch(path) | Field::Exe { path, .. } = field {
                *path = plain(&format!("{root}{}", plain(path)));
            }
        }
        rule
    }

    /// Makes it all under `root`, open to everyone. Every file but the account lists gets these contents.
    pub fn build_in(&self, root: &Path, contents: &[u8]) -> io::Result<()> {
        for (path, node) in &self.nodes {
            let path = root.join(&path[1..]);
            match node {
                Node::Directory => fs::create_dir_all(&path)?,
                Node::File => fs::write(&path, contents)?,
            }
            fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        }
        let users: String = self.users.iter().map(|(name, id)| format!("{name}:x:{id}:{id}::/:/\n")).collect();
        let groups: String = self.groups.iter().map(|(name, id)| format!("{name}:x:{id}:\n")).collect();
        let lists = [("/etc/passwd", users), ("/etc/group", groups)];
        lists
            .iter()
            .filter(|list| self.node(list.0) == Some(Node::File))
            .try_for_each(|(path, text)| fs::write(root.join(&path[1..]), text))
    }
}

//! A line as its author wrote it, to make a mended line that still reads like it.

use std::collections::BTreeMap;
use std::fmt;

use super::fields::split_pair;
use super::tokens::{Opt, Options, escape, split};
use crate::rule::Attr;

/// The options of a rule's line, each with its value.
#[derive(Clone)]
pub struct Wording(Vec<(char, String)>);

/// A call to list, and where it has the arguments that the line tests.
pub type Listed = (String, Vec<usize>);

impl Wording {
    pub fn of(text: &str) -> Wording {
        let tokens = split(text);
        let short =
            |option| if let Opt::Short(letter, value) = option { Some((letter, value.to_owned())) } else { None };
        Wording(Options::new(&tokens).flatten().filter_map(short).collect())
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(letter, value)| format!("-{letter} {}", escape(value))).collect::<Vec<_>>().join(" ")
    }

    /// With an `arch` field, which must come before its calls.
    pub fn with_arch(mut self, arch: &str) -> Wording {
        self.0.insert(self.0.iter().position(|option| option.0 == 'S').unwrap_or(0), ('F', format!("arch={arch}")));
        self
    }

    /// What its `-S` options list.
    pub fn calls(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|option| option.0 == 'S')
            .flat_map(|option| option.1.split(','))
            .filter(|it| !it.is_empty())
    }

    /// The arguments that it tests, each once and in order.
    pub fn arguments(&self) -> Vec<usize> {
        let is_tested = |attr: Attr| self.0.iter().any(|option| field_name(option).as_deref() == Some(attr.word()));
        (0..Attr::ARGUMENTS.len()).filter(|index| is_tested(Attr::ARGUMENTS[*index])).collect()
    }

    /// Whether newer releases add calls for its `-F perm=`, which they do after an `arch` or a `-S`.
    pub fn expands_perm(&self) -> bool {
        let is_field = |option: &(char, String), name: &str| field_name(option).as_deref() == Some(name);
        self.0.iter().skip_while(|it| it.0 != 'S' && !is_field(it, "arch")).any(|option| is_field(option, "perm"))
    }

    /// With `-p` for `-F perm=`, to which no release adds calls.
    pub fn with_plain_perm(&self) -> Wording {
        self.with_fields(|name, rest| (name == "perm").then(|| ('p', rest.trim_start_matches('=').to_owned())))
    }

    /// With these in the place of its own.
    pub fn with_calls(&self, calls: &str) -> Wording {
        let mut options = self.0.clone();
        let first = options.iter().position(|option| option.0 == 'S').unwrap_or(options.len());
        options.retain(|option| option.0 != 'S');
        options.insert(first, ('S', calls.to_owned()));
        Wording(options)
    }

    /// Each `-F` field goes through `change`, by its name and as the rest of its text, and may become another option.
    pub fn with_fields(&self, change: impl Fn(&str, &str) -> Option<(char, String)>) -> Wording {
        let changed = |option: &(char, String)| {
            let name = field_name(option)?;
            change(&name, &option.1[name.len()..])
        };
        Wording(self.0.iter().map(|option| changed(option).unwrap_or_else(|| option.clone())).collect())
    }

    /// The field goes before the key.
    pub fn with_field(mut self, field: String) -> Wording {
        let is_key = |option: &(char, String)| option.0 == 'k' || field_name(option).as_deref() == Some("key");
        self.0.insert(self.0.iter().position(is_key).unwrap_or(self.0.len()), ('F', field));
        self
    }

    /// As few lines as list these calls. The first has the arguments where the line has them, if any call does.
    pub fn for_calls(&self, calls: Vec<Listed>) -> Vec<Wording> {
        let own = self.arguments();
        let mut groups: BTreeMap<(bool, Vec<usize>), Vec<String>> = BTreeMap::new();
        for (call, places) in calls {
            let group = groups.entry((places != own, places)).or_default();
            group.extend((!group.contains(&call)).then_some(call));
        }
        let line = |((_, places), calls): ((bool, Vec<usize>), Vec<String>)| {
            self.with_calls(&calls.join(",")).with_fields(|name, rest| {
                let index = own.iter().position(|argument| Attr::ARGUMENTS[*argument].word() == name)?;
                Some(('F', format!("{}{rest}", Attr::ARGUMENTS[places[index]])))
            })
        };
        groups.into_iter().map(line).collect()
    }
}

fn field_name((letter, value): &(char, String)) -> Option<String> {
    split_pair(value).ok().filter(|_| *letter == 'F').map(|pair| pair.name)
}

impl fmt::Display for Wording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text())
    }
}

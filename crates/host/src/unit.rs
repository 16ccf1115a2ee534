//! The systemd unit that loads the rules at boot.

use std::collections::BTreeMap;
use std::io;

use systoll_linux::bounded::past_limit;
use systoll_linux::files::Root;
use systoll_text::units::size;

use crate::installed;

pub const DEFAULT_RULES: &str = "/etc/audit/rules.d";
/// What augenrules makes of them.
pub const COMPILED_RULES: &str = "/etc/audit/audit.rules";
/// Drop-ins apply in the order of their names. Ours clears the commands ahead of it, so it goes first, where those that
/// are added later stay in force; and last only if another drop-in sets the load.
const DROP_INS: [&str; 2] = ["00-systoll.conf", "zz-systoll.conf"];
/// Where systemd looks for a unit, first to last.
const UNIT_FOLDERS: [&str; 4] =
    ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
/// Of a unit and its drop-ins together.
const MOST_BYTES: usize = 4 << 20;
/// Each unit and its setting with the load. audit 4.0 moved that to a service of its own.
pub const LAYOUTS: [(&str, &str); 2] = [("audit-rules.service", "ExecStart"), ("auditd.service", "ExecStartPost")];

/// The unit's text under an empty name, and that of each drop-in but ours, in the order in which they apply.
pub fn texts(root: &Root, unit: &str) -> Option<BTreeMap<String, String>> {
    read_texts(root, unit).ok()?
}

/// Elsewhere, a unit that is past a limit passes for one that is not understood.
pub fn check_limits(root: &Root) -> io::Result<()> {
    LAYOUTS.iter().try_for_each(|(unit, _)| read_texts(root, unit).map(drop))
}

fn read_texts(root: &Root, unit: &str) -> io::Result<Option<BTreeMap<String, String>>> {
    let mut found = UNIT_FOLDERS.iter().map(|folder| installed::text(root, &format!("{folder}/{unit}")));
    let Some(own) = found.find_map(Result::transpose).transpose()? else { return Ok(None) };
    let (mut bytes, mut texts) = (own.len(), BTreeMap::from([(String::new(), own)]));
    for folder in UNIT_FOLDERS.iter().rev().map(|folder| format!("{folder}/{unit}.d")) {
        let names = installed::names(root, &folder)?.into_iter();
        for name in names.filter(|name| name.ends_with(".conf") && !DROP_INS.contains(&name.as_str())) {
            let Some(text) = installed::text(root, &format!("{folder}/{name}"))? else { continue };
            bytes += text.len();
            if bytes > MOST_BYTES {
                return Err(past_limit(format!("{unit} and its drop-ins are larger than {}", size(MOST_BYTES as u64))));
            }
            texts.insert(name, text);
        }
    }
    Ok(Some(texts))
}

fn drop_in_path(unit: &str, name: &str) -> String {
    format!("{}/{unit}.d/{name}", UNIT_FOLDERS[0])
}

/// Wherever a drop-in of ours can be.
pub fn drop_in_paths() -> Vec<String> {
    LAYOUTS.iter().flat_map(|(unit, _)| DROP_INS.map(|name| drop_in_path(unit, name))).collect()
}

/// The values of a list setting in `[Service]`, which an empty one clears.
pub fn commands<'a>(texts: impl IntoIterator<Item = &'a str>, setting: &str) -> Vec<String> {
    let mut commands = Vec::new();
    for text in texts {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
        let mut section = "";
        for line in lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ").lines() {
            match line.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
                _ if line.starts_with('[') => section = if line == "[Service]" { "Service" } else { "" },
                Some((name, "")) if name == setting && section == "Service" => commands.clear(),
                Some((name, value)) if name == setting && section == "Service" => commands.push(value.to_owned()),
                _ => {}
            }
        }
    }
    commands
}

/// Neither systemd nor the shell reads anything into it.
pub fn is_plain(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c))
}

/// The command of a unit that loads the rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadStep {
    pub unit: &'static str,
    pub setting: &'static str,
    /// Of the drop-in.
    name: &'static str,
    /// The commands of the setting before and after the load.
    pub others: [Vec<String>; 2],
    /// Such as `-`, which lets it fail.
    pub prefix: String,
    /// With its last slash.
    pub folder: String,
    pub command: String,
    /// The file or folder that it loads.
    pub rules: String,
}

impl LoadStep {
    pub fn find(root: &Root) -> Option<LoadStep> {
        LAYOUTS.iter().find_map(|(unit, setting)| LoadStep::of(unit, setting, &texts(root, unit)?))
    }

    /// `None` unless just one command is a plain `augenrules --load` or `auditctl -R FILE`.
    pub fn of(unit: &'static str, setting: &'static str, texts: &BTreeMap<String, String>) -> Option<LoadStep> {
        let ahead_of = |name: &'static str| {
            let ahead = texts.iter().filter(|(other, _)| other.as_str() < name).map(|(_, text)| text.as_str());
            let mark = format!("[Service]\n{setting}={name}");
            let behind = texts.iter().filter(|(other, _)| other.as_str() > name).map(|(_, text)| text.as_str());
            let stays =
                commands([mark.as_str()].into_iter().chain(behind), setting).first().is_some_and(|first| first == name);
            LoadStep::among(unit, setting, name, &commands(ahead, setting)).filter(|_| stays)
        };
        LoadStep::among(unit, setting, "", &commands(texts.values().map(String::as_str), setting))?;
        DROP_INS.into_iter().find_map(ahead_of)
    }

    fn among(unit: &'static str, setting: &'static str, name: &'static str, all: &[String]) -> Option<LoadStep> {
        let step = |(index, line): (usize, &String)| {
            let command = line.trim_start_matches(['-', '+']);
            let words: Vec<&str> = command.split_whitespace().collect();
            let (folder, program) = words.first()?.split_at(words[0].rfind('/').map_or(0, |slash| slash + 1));
            let rules = match (program, &words[1..]) {
                ("augenrules", ["--load"]) => DEFAULT_RULES,
                ("auditctl", ["-R", file]) if file.starts_with('/') => file,
                _ => return None,
            };
            words.iter().all(|word| is_plain(word)).then(|| LoadStep {
                unit,
                setting,
                name,
                others: [all[..index].to_vec(), all[index + 1..].to_vec()],
                prefix: line[..line.len() - command.len()].to_owned(),
                folder: folder.to_owned(),
                command: words.join(" "),
                rules: rules.to_owned(),
            })
        };
        let mut steps = all.iter().enumerate().filter_map(step);
        steps.next().filter(|_| steps.next().is_none())
    }

    /// Where the drop-in goes.
    pub fn path(&self) -> String {
        drop_in_path(self.unit, self.name)
    }
}

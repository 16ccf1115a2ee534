//! systemd-boot: `loader.conf`, BLS entries, unified kernel images and its EFI variables.

use std::cmp::Reverse;

use crate::args::{self, Arg};
use crate::setup::{Choice, Entry, Kind, Loader, Setup, check_entry_count};
use crate::syntax::bls::Conf;
use crate::syntax::efivar::{DEFAULT, ONE_SHOT, VARIABLES, variable_path, variable_text};
use crate::syntax::line::{Dialect, Line};
use crate::syntax::{uki, versions};
use crate::tree::Tree;

pub fn variable(tree: &Tree, name: &str) -> Option<String> {
    variable_text(&tree.try_read(&variable_path(name))?).filter(|text| !text.is_empty())
}

/// An entry, and what it is sorted by.
struct Listed {
    entry: Entry,
    sort_key: Option<String>,
    machine_id: Option<String>,
    has_no_tries_left: bool,
}

/// In `name+3-1.conf`, the numbers are the tries left and made, and no part of the id.
fn listed(path: &str, entry: Entry) -> Listed {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_counter = |(_, counter): &(&str, &str)| counter.splitn(2, '-').all(|count| count.parse::<u32>().is_ok());
    let (stem, counter) = stem.rsplit_once('+').filter(is_counter).unwrap_or((stem, ""));
    let id = format!("{stem}.{extension}");
    let title = if entry.title.is_empty() { id.clone() } else { entry.title.clone() };
    let written_args = entry.args.clone();
    let entry =
        Entry { name: glob::Pattern::escape(&id), id, title, file: path.to_owned(), line: 1, written_args, ..entry };
    Listed { entry, sort_key: None, machine_id: None, has_no_tries_left: counter.split('-').next() == Some("0") }
}

fn from_conf(partition: &str, conf: &Conf) -> Option<Listed> {
    let last = |key| conf.all(key).last().map(|value| value.trim_matches('"').to_owned());
    last("linux").or(last("efi")).or(last("uki"))?;
    let locate = |path: &str| format!("{partition}/{}", path.replace('\\', "/").trim_start_matches('/'));
    let line = conf.options().map(|options| Line::new(options, Dialect::Kernel, &|_| None));
    let initrd: Vec<String> = conf.all("initrd").into_iter().map(locate).collect();
    // systemd-boot takes quotes off a whole value, and the kernel then sees others than are written.
    let is_quoted = conf.all("options").iter().any(|value| value.starts_with('"') && value.ends_with('"'));
    let entry = Entry {
        title: last("title").unwrap_or_default(),
        kernel: last("linux").or(last("uki")).map(|path| locate(&path)),
        written_initrd: initrd.clone(),
        initrd,
        args: line.as_ref().map(Line::args).unwrap_or_default(),
        kind: Kind::Bls,
        version: last("version"),
        lines: line.into_iter().collect(),
        flaw: is_quoted.then(|| "its options are all in one pair of quotes; take those off".to_owned()),
        ..Entry::default()
    };
    Some(Listed { sort_key: last("sort-key"), machine_id: last("machine-id"), ..listed(&conf.path, entry) })
}

fn from_image(tree: &Tree, path: &str) -> Option<Listed> {
    let sections = uki::sections(tree.open(path)?)?;
    let release = sections.get(".osrel")?;
    let field = |keys: &[&str]| uki::release_field(release, keys).map(str::to_owned);
    let args: Vec<Arg> = sections.get(".cmdline").map(|line| args::split(line)).unwrap_or_default();
    let entry = Entry {
        title: field(&["PRETTY_NAME", "IMAGE_ID", "NAME", "ID"])?,
        kernel: Some(path.to_owned()),
        args,
        kind: Kind::Uki,
        version: field(&["IMAGE_VERSION", "VERSION", "VERSION_ID", "BUILD_ID"]),
        release: sections.get(".uname").cloned(),
        flaw: Some("its arguments are inside the image, and change only when that is built again".to_owned()),
        ..Entry::default()
    };
    Some(Listed { sort_key: field(&["IMAGE_ID", "ID"]), ..listed(path, entry) })
}

fn in_partition(tree: &Tree, partition: &str, notes: &mut Vec<String>) -> anyhow::Result<Vec<Listed>> {
    let mut found = Vec::new();
    for (folder, extension) in [("loader/entries", ".conf"), ("EFI/Linux", ".efi")] {
        let names = tree.list(&format!("{partition}/{folder}"))?;
        let names = names.iter().filter(|name| name.to_lowercase().ends_with(extension) && !name.starts_with("auto-"));
        check_entry_count(found.len() + names.clone().count(), &format!("{partition}/{folder}"))?;
        for name in names {
            let path = format!("{partition}/{folder}/{name}");
            if extension == ".efi" {
                found.extend(from_image(tree, &path));
            } else if let Some(text) = tree.read_small(&path)? {
                let conf = Conf { path: path.into(), text };
                match from_conf(partition, &conf) {
                    Some(listed) => found.push(listed),
                    None => notes.push(conf.note_on_no_kernel()),
                }
            }
        }
    }
    Ok(found)
}

fn sort(listed: &mut [Listed]) {
    listed.sort_by(|a, b| {
        fn key(one: &Listed) -> impl Ord {
            let version = Reverse(versions::systemd_key(one.entry.version.as_deref().unwrap_or_default()));
            let by_sort_key = one.sort_key.as_ref().map(|key| (key, &one.machine_id, version));
            (one.has_no_tries_left, by_sort_key.is_none(), by_sort_key, Reverse(versions::systemd_key(&one.entry.id)))
        }
        key(a).cmp(&key(b))
    });
}

/// The first of these patterns that an entry matches. Each comes with where it is from.
fn choose(entries: &[Entry], patterns: &[(&str, Option<String>)]) -> Choice {
    let mut why = String::new();
    for (source, text) in patterns.iter().filter_map(|(source, text)| Some((source, text.as_ref()?))) {
        let pattern = glob::Pattern::new(&text.to_lowercase()).unwrap_or_default();
        let index = entries.iter().position(|entry| pattern.matches(&entry.id));
        if index.is_some() || text.starts_with("auto-") {
            return Choice { index, why: format!("{why}{source} is `{text}`") };
        }
        why += &format!("{source} is `{text}`, which matches no entry; ");
    }
    Choice { index: entries.first().map(|_| 0), why: why + "nothing names a default, so the first entry is taken" }
}

/// `config` is in the ESP. `/boot` may be a second partition with entries.
pub fn read(tree: &Tree, config: &str, with_boot: bool) -> anyhow::Result<Setup> {
    let mut setup = Setup::new(Loader::SystemdBoot, config);
    let esp = config.trim_end_matches("/loader.conf").trim_end_matches("/loader");
    let mut listed = in_partition(tree, esp, &mut setup.notes)?;
    if with_boot && tree.resolve("/boot")? != tree.resolve(esp)? {
        listed.extend(in_partition(tree, "/boot", &mut setup.notes)?);
    }
    // It hides an entry whose kernel is gone. A copy such as a sosreport has no kernels at all.
    let is_gone = |one: &Listed| one.entry.kernel.as_ref().is_some_and(|path| !tree.exists(path));
    if listed.iter().any(|one| one.entry.kernel.is_some() && !is_gone(one)) {
        let hidden = listed.extract_if(.., |one| is_gone(one));
        setup.notes.extend(hidden.map(|one| format!("{} is not in the menu: its kernel is missing.", one.entry.file)));
    }
    sort(&mut listed);
    let numbered = |(index, one): (usize, Listed)| Entry { index, menu_path: index.to_string(), ..one.entry };
    setup.entries = listed.into_iter().enumerate().map(numbered).collect();

    let conf = Conf { path: config.into(), text: tree.read(config)?.unwrap_or_default() };
    let in_conf = conf.all("default").last().map(|value| value.trim_matches('"').to_owned());
    let (in_variable, of_conf) = (variable(tree, DEFAULT), format!("default in {config}"));
    let is_saved = |value: &Option<String>| value.as_deref() == Some("@saved");
    let or_saved = |source, value: &Option<String>| match is_saved(value) {
        true => ("@saved, the entry booted last,", variable(tree, "LoaderEntryLastBooted")),
        false => (source, value.clone()),
    };
    let patterns = [
        ("the EFI variable LoaderEntryOneShot", variable(tree, ONE_SHOT)),
        or_saved("the EFI variable LoaderEntryDefault", &in_variable),
        or_saved(&of_conf, &in_conf),
    ];
    (setup.next, setup.default) = (choose(&setup.entries, &patterns), choose(&setup.entries, &patterns[1..]));
    setup.once = patterns[0].1.is_some();
    setup.saves_default = is_saved(&in_variable.or(in_conf));
    if !tree.exists(VARIABLES) {
        setup.notes.push(format!("There is no {VARIABLES}; an EFI variable may override the default."));
    }
    Ok(setup)
}

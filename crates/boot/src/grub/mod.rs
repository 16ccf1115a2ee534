//! GRUB 2: `grub.cfg`, what it includes, its BLS entries and `grubenv`.

mod condition;
mod entries;
mod menu;
mod walk;

use std::rc::Rc;

use walk::{Value, Walker};

use crate::setup::{Choice, GrubState, Loader, Setup};
use crate::syntax::env::{self, Env};
use crate::syntax::script::Script;
use crate::tree::Tree;

/// For a copy of a machine that has `grubenv` and BLS entries, but lacks the script.
const USUAL_BLS_SCRIPT: &str = r#"load_env
if [ "$next_entry" ]; then set default="$next_entry"; set next_entry=; save_env next_entry
else set default="$saved_entry"; fi
blscfg"#;

/// Why `default` has its value, and where that leads.
fn choice(menu: &[menu::Node], value: Option<&Value>, env_path: &str, is_bls: bool) -> Choice {
    let set_by = value.and_then(|value| value.set_by.as_ref());
    let place = set_by.map_or_else(|| env_path.to_owned(), |set| set.script.place(set.word.span.start));
    let Some(text) = value.map_or(Some(""), |value| value.text.as_deref()) else {
        return Choice { index: None, why: format!("{place} sets it by something that only the boot will tell") };
    };
    let (index, how) = menu::choose(menu, text, is_bls);
    let copied = set_by.and_then(|set| set.word.variables().find(|name| ["saved_entry", "next_entry"].contains(name)));
    let why = match copied {
        _ if value.is_none() => "nothing sets a default, so the first entry is taken".to_owned(),
        Some(name) if text.is_empty() => format!("{env_path} has no {name}, so the first entry is taken"),
        Some(name) => format!("{name} in {env_path} is `{text}`, {how}"),
        None => format!("{place} sets the default to `{text}`, {how}"),
    };
    Choice { index, why }
}

fn read_env(tree: &Tree, path: &str, notes: &mut Vec<String>) -> anyhow::Result<Option<Env>> {
    let Some(text) = tree.read_small(path)? else { return Ok(None) };
    let env = Env::parse(&text).inspect_err(|error| notes.push(format!("{path} is damaged: {error}."))).ok();
    if env.is_some() && text.len() < env::BYTES {
        let (has, should) = (text.len(), env::BYTES);
        notes.push(format!("{path} has {has} bytes, not {should}, as after a text editor; an edit of it fills it up."));
    }
    Ok(env)
}

/// As it will be once a choice for one boot is used up. An old grub-reboot puts the default aside for that boot.
fn lasting(env: &Env) -> Env {
    let mut env = env.clone();
    if let Some(previous) = env.get("prev_saved_entry").filter(|previous| !previous.is_empty()) {
        env.set("saved_entry", Some(&previous));
    }
    ["next_entry", "prev_saved_entry", "initrdfail"].into_iter().for_each(|name| env.set(name, None));
    env
}

pub fn read(tree: &Tree, config: &str, bls_folder: String, platform: Option<&str>) -> anyhow::Result<Setup> {
    let mut setup = Setup::new(Loader::Grub, config);
    let resolved = tree.resolve(config)?;
    let folder = resolved.rsplit_once('/').map_or("", |pair| pair.0);
    let env_path = format!("{folder}/grubenv");
    let env = read_env(tree, &env_path, &mut setup.notes)?;
    let text = tree.read(config)?;
    let is_missing = text.is_none();
    setup.notes.extend(is_missing.then(|| format!("There is no {config}; the usual one for BLS entries is assumed.")));
    let script = Rc::new(Script::parse(&resolved, text.unwrap_or_else(|| USUAL_BLS_SCRIPT.into()))?);

    let mut next = Walker::new(tree, folder, env.as_ref().map(|env| (&*env_path, env)), platform);
    next.follow(&script, &script.body)?;
    let later_env = env.as_ref().map(lasting);
    let mut walker = Walker::new(tree, folder, later_env.as_ref().map(|env| (&*env_path, env)), platform);
    let found = walker.follow(&script, &script.body)?;
    let default = walker.state.variables.get("default").cloned();
    let unread =
        walker.unread_scripts.iter().map(|place| format!("{place} reads a script that cannot be found from here"));
    setup.notes.extend(unread.map(|unread| format!("{unread}; its entries and settings are left out.")));

    let (entries, notes) = (Vec::new(), &mut setup.notes);
    let mut builder =
        entries::Builder { tree, walker, bls_folder, entries, notes, uses_bls: false, saves_default: false };
    let menu = builder.menu(found, false, 0)?;
    let entries::Builder { mut entries, uses_bls, saves_default, .. } = builder;
    menu::name_entries(&menu, ["", ""], uses_bls, &mut |index, positions, names| {
        (entries[index].menu_path, entries[index].name) = (positions, names);
    });

    let is_set = |name: &str| env.as_ref().and_then(|env| env.get(name)).is_some_and(|value| !value.is_empty());
    let is_cleared = |name: &str| next.state.saved.get(name).is_some_and(|value| value.text.as_deref() == Some(""));
    setup.default = choice(&menu, default.as_ref(), &env_path, uses_bls);
    setup.next = choice(&menu, next.state.variables.get("default"), &env_path, uses_bls);
    setup.once = setup.next.why != setup.default.why;
    if is_set("next_entry") && !setup.once {
        setup.notes.push(format!("{env_path} has a next_entry, which {config} does not heed."));
    }
    let unread_env = next.unread_envs.first().cloned();
    setup.notes.extend(unread_env.iter().map(|place| {
        format!("{place} reads an environment block that cannot be seen from here; it may choose another next boot.")
    }));
    setup.grub = GrubState {
        forgets_next_entry: is_cleared("next_entry"),
        env_path: env_path.clone(),
        env: env.clone(),
        script: Some(script).filter(|_| !is_missing),
        uses_bls,
        default_set_by: default.and_then(|value| value.set_by),
        unread_env,
    };
    setup.saves_default = saves_default && setup.grub.default_is_saved();
    if is_set("saved_entry") && !setup.grub.default_is_saved() && setup.default.index.is_some() {
        setup.notes.push(format!("{env_path} has a saved_entry, which counts only with GRUB_DEFAULT=saved."));
    }
    setup.entries = entries;
    Ok(setup)
}

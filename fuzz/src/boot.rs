//! The boot loaders' files.

use std::fs;
use std::io::Cursor;

use systoll_boot::args::{self, Edit};
use systoll_boot::journal::Undo;
use systoll_boot::plan::{Plan, Request, Scope};
use systoll_boot::running::Running;
use systoll_boot::syntax::env::Env;
use systoll_boot::syntax::script::{self, Script};
use systoll_boot::syntax::shell::Shell;
use systoll_boot::syntax::{uki, versions};
use systoll_boot::{Machine, Tree};

use crate::archive::{self, Scratch};

/// The first line is what to add, and the second what to remove.
fn edit_of(text: &str) -> Option<Edit> {
    let mut lines = text.lines().map(|line| vec![line.to_owned()]);
    Edit::parse(&lines.next()?, &lines.next().unwrap_or_default(), text.len().is_multiple_of(5)).ok()
}

/// Every language but BLS, on the same bytes and with no files, which is a hundred times as fast.
pub fn syntax(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    if let Ok(parsed) = Script::parse("grub.cfg", text.into()) {
        for word in script::commands(&parsed.body).iter().flat_map(|command| &command.words) {
            let (alone, rest) = script::words(&text[word.span.clone()]);
            let fields = |word: &script::Word| word.fields(&|_| Some("a b".into()));
            assert_eq!((Vec::from_iter(alone.iter().map(fields)), rest), (vec![fields(word)], None));
        }
    }
    script::pasted(text, &|_| Some("a 'b c'".into()));
    let _ = Shell::default().read(&"grub".into(), text, 0..text.len());
    if let Ok(mut env) = Env::parse(text) {
        let value: String = text.chars().rev().take(40).collect();
        env.set("saved_entry", Some(&value));
        if let Ok(written) = env.text() {
            let again = Env::parse(&written).unwrap();
            assert!(again.pairs().eq(env.pairs()) && again.get("saved_entry") == Some(value));
        }
    }
    uki::sections(Cursor::new(input)).iter().flatten().for_each(|(_, text)| _ = uki::release_field(text, &["ID"]));
    let _ = (versions::systemd_key(text), versions::grub_key(text));
    if let Some(edit) = edit_of(text) {
        assert_eq!(args::split(&args::joined(&edit.add)), edit.add);
        let Ok(new) = edit.apply(&args::split(text.lines().nth(2).unwrap_or_default())) else { return };
        let has = |wanted: &args::Arg| new.iter().any(|arg| arg.key() == wanted.key() && arg.value() == wanted.value());
        assert!(edit.add.iter().all(has), "{new:?}");
    }
}

/// The files are written here, not by the journal, so that not even a fault in that could reach out of the folder.
fn check_reads_back(scratch: &Scratch, plan: &Plan) -> Option<()> {
    for change in &plan.changes {
        assert!(!change.path.split('/').any(|part| part == ".."), "it would write {}", change.path);
        change.diff();
        // Bytes that are not UTF-8 are held as private characters.
        let text = change.after.as_deref();
        text.is_none_or(str::is_ascii).then_some(())?;
        scratch
            .put(&change.path, |place| text.map_or_else(|| fs::remove_file(place), |text| fs::write(place, text)))?;
    }
    let now = Machine::read(Tree::new(scratch.root.clone()), None).ok()?.setup;
    let [now, planned] = [&now, &plan.after].map(|setup| {
        (setup.default.index, setup.next.index, Vec::from_iter(setup.entries.iter().map(|entry| entry.args.clone())))
    });
    assert_eq!(now, planned);
    Some(())
}

/// The text before the first file is an edit.
pub fn tree(input: &[u8]) {
    let files = archive::files(input);
    let scratch = Scratch::of(&files);
    let _ = Undo::plan(&scratch.root);
    let Ok(machine) = Machine::read(Tree::new(scratch.root.clone()), None) else { return };
    Running::read(&machine);
    let (entries, edit) = (&machine.setup.entries, edit_of(&archive::text(&files, "")));
    let entry = &entries[input.len() % entries.len()];
    let _ = machine.setup.select_one(&entry.title);
    let of_args = |edit, scope| Request::Args { edit, scope, is_temporary: false };
    let request = match (input.len() % 7, &edit) {
        (0 | 1, Some(edit)) => of_args(edit, Scope::All),
        (2 | 3, Some(edit)) => of_args(edit, Scope::Default),
        (4, Some(edit)) => of_args(edit, Scope::Entries(vec![entry])),
        (5, _) => Request::Once(Some(entry)),
        _ => Request::Default(entry),
    };
    machine.plan(&request, true).ok().and_then(|plan| check_reads_back(&scratch, &plan));
}

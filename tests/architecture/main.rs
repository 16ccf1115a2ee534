//! What `docs/contributing.md` says of the code, and the schemas that are made from it.

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use modules::{Crate, Module};
use serde_json::{Value, json};
use snapbox::assert::DEFAULT_ACTION_ENV;
use snapbox::{Assert, Data};
use systoll_report::catalogue;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn entries(folder: &str) -> BTreeMap<String, PathBuf> {
    let paths = fs::read_dir(Path::new(PROJECT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path)).collect()
}

fn crates() -> impl Iterator<Item = (String, Crate)> {
    let all = entries("crates").into_iter().chain([("the binary".to_owned(), PROJECT.into())]);
    all.map(|(name, folder)| (name, Crate::read(&folder.join("src"))))
}

#[test]
fn a_crate_uses_only_crates_of_the_layers_below_its_own() {
    let page = fs::read_to_string(Path::new(PROJECT).join("docs/contributing.md")).unwrap();
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        Some((cells.get(2)?.trim_matches('`').to_owned(), cells[1].parse::<u32>().ok()?))
    };
    let layers: BTreeMap<String, u32> = page.lines().filter_map(row).collect();
    let mut uses = 0;
    for (name, folder) in entries("crates") {
        let own = layers.get(&name).unwrap_or_else(|| panic!("the page gives {name} no layer"));
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        for used in manifest.lines().filter_map(|line| line.strip_prefix("systoll-")?.split(['.', ' ']).next()) {
            assert!(layers[used] < *own, "{name} uses {used}");
            uses += 1;
        }
    }
    assert!(uses > layers.len());
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let circles: Vec<_> = crates().map(|(name, it)| (name, it.in_circles())).filter(|it| !it.1.is_empty()).collect();
    assert_eq!(circles, []);
}

#[test]
fn each_public_type_says_what_it_is() {
    let mut bare = Vec::new();
    for (name, Crate(modules)) in crates() {
        for (path, module) in modules {
            bare.extend(module.undocumented.iter().map(|item| format!("{name}: {}::{item}", path.join("::"))));
        }
    }
    assert!(bare.is_empty(), "{bare:#?}");
}

#[test]
fn circles_and_bare_types_are_found() {
    let circles = |files: &[(&str, &str)]| {
        let name = |path: &str| path.split_terminator('/').map(str::to_owned).collect();
        Vec::from_iter(Crate(files.iter().map(|(path, text)| (name(path), Module::of(text))).collect()).in_circles())
    };
    let root = ("", "pub use b::B as C;");
    assert_eq!(circles(&[root, ("a", "use crate::{C};"), ("b", "fn f() { m!(super::a::f()) }")]), ["a", "b"]);
    assert_eq!(circles(&[root, ("a", "use crate::C;"), ("b", "mod tests { use crate::a; }")]), [""; 0]);
    assert_eq!(circles(&[root, ("a", "use x::X;"), ("a/x", "use super::A;")]), ["a", "a::x"]);
    let folders = [root, ("a", ""), ("a/x", "use crate::b::{self};"), ("a/y", ""), ("b", "use crate::a::y::Y;")];
    assert_eq!(circles(&folders), ["a", "b"]);
    let types =
        "/// It.\n#[derive(Clone)] pub struct A; #[derive(Clone)] pub enum B {} struct C; worded!(D { X = \"x\" });";
    assert_eq!(Module::of(types).undocumented, ["B", "D"]);
}

/// With the fields that say what a result is.
fn schema_of(kind: &catalogue::Kind) -> schemars::Schema {
    let mut schema = (kind.schema)();
    let head = match kind.name.starts_with("systoll-") {
        true => json!({ "schema": { "const": 1 }, "format": { "const": kind.name }, "format_version": { "const": 1 } }),
        false => json!({ "schema": { "const": 1 }, "kind": { "const": kind.name } }),
    };
    let parts = [Some(head), schema.insert("properties".to_owned(), Value::Null)].into_iter().flatten();
    let fields = parts.filter_map(|part| part.as_object().cloned()).flatten();
    schema.insert("properties".to_owned(), Value::Object(fields.collect()));
    schema.insert("title".to_owned(), kind.name.into());
    schema
}

#[test]
fn the_schemas_are_those_of_the_types() {
    for kind in catalogue::all() {
        let file = Path::new(PROJECT).join(format!("docs/schemas/{}.json", kind.name));
        let schema = format!("{:#}\n", schema_of(kind).as_value());
        Assert::new()
            .action_env(DEFAULT_ACTION_ENV)
            .normalize_paths(false)
            .eq(schema, Data::read_from(&file, None).raw());
    }
    let names: BTreeSet<&str> = catalogue::all().map(|kind| kind.name).collect();
    assert_eq!(names.len(), catalogue::all().count(), "a kind is listed twice");
    assert!(entries("docs/schemas").keys().eq(&names), "a schema has no kind");
}

//! The crate's modules import one way, as docs/architecture.md draws them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use zelith_rigs::workspace_root;

use crate::sources::code_under;

/// What is under every layer.
const BASE: [&str; 5] = ["cache", "error", "sample", "stopwatch", "verdict"];

/// Each module of the crate's root, and the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a `module` of the root, less comments and unit tests. A file that is `depth` modules
/// below the root reaches it by as many `super`s, which are written as `crate` here.
fn code(module: &Path) -> String {
    let of_file = |(file, code): (PathBuf, String)| {
        let below = file.strip_prefix(module).unwrap().iter().filter(|name| *name != "mod.rs");
        let depth = 1 + below.count();
        let product = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        product.replace(&"super::".repeat(depth), "crate::")
    };
    code_under(module).into_iter().map(of_file).collect()
}

fn modules() -> BTreeMap<String, String> {
    let entries = fs::read_dir(workspace_root().join("crates/zelith/src")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().display().to_string(), code(&path))).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first word of `a::b`, or every word of the `use` list `{a::b, C};`.
fn leading_names(path: &str) -> Vec<&str> {
    match path.starts_with('{') {
        true => words(path.split(';').next().unwrap()).collect(),
        false => words(path).take(1).collect(),
    }
}

fn imports() -> Imports {
    let mut modules = modules();
    let root = modules.remove("lib").unwrap();
    // The module behind each name that can follow `crate::`.
    let mut homes: BTreeMap<&str, &str> = modules.keys().map(|name| (&**name, &**name)).collect();
    for export in root.split("pub use ").skip(1) {
        if let Some((module, names)) = export.split_once("::")
            && modules.contains_key(module)
        {
            homes.extend(leading_names(names).into_iter().map(|name| (name, module)));
        }
    }
    let mut imports = Imports::new();
    for (module, code) in &modules {
        let names = code.split("crate::").skip(1).flat_map(leading_names);
        let used = names.filter_map(|name| homes.get(name)).filter(|home| **home != module);
        imports.insert(module.clone(), used.map(|home| home.to_string()).collect());
    }
    imports
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut left = imports();
    assert!(left["tensor"].contains("device") && left["device"].contains("gpu"), "{left:#?}");
    while let Some(lowest) = left.iter().find(|(_, used)| used.is_empty()).map(|it| it.0.clone()) {
        left.remove(&lowest);
        for used in left.values_mut() {
            used.remove(&lowest);
        }
    }
    assert!(left.is_empty(), "these are in a circle, or above one: {left:#?}");
}

#[test]
fn the_gpu_and_team_layers_know_nothing_of_what_is_above_them() {
    let imports = imports();
    for (layer, below) in [("gpu", None), ("team", Some("gpu"))] {
        for used in &imports[layer] {
            assert!(BASE.contains(&&**used) || below == Some(used), "{layer} imports {used}");
        }
    }
    // A method that is defined higher up could be called from below with no import.
    for (module, code) in modules() {
        for (layer, header) in [("gpu", "impl Gpu {"), ("team", "impl Team {")] {
            assert_eq!(code.contains(header), module == layer, "`{header}` and {module}");
        }
    }
}

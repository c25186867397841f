//! The listings in `api/`: what the libraries and the command promise, one entry a line.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::process::Command;

use public_api::PublicItem;
use zelith_rigs::{released_file, released_paths, workspace_root};

use crate::shell::{cargo, output, run, target_dir};

/// The crates that users may depend on, and those whose items they export again.
const LISTED: [&str; 17] = [
    "zelith",
    "zelith-ccl",
    "zelith-cpu",
    "zelith-embed",
    "zelith-error",
    "zelith-gguf",
    "zelith-graph",
    "zelith-ir",
    "zelith-llm",
    "zelith-npy",
    "zelith-oneapi",
    "zelith-onnx",
    "zelith-ops",
    "zelith-runtime",
    "zelith-server",
    "zelith-sys",
    "zelith-telemetry",
];

/// Traits that a type has or lacks by accident of its fields, and that are not promised.
const INCIDENTAL_TRAITS: [&str; 6] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

/// Fails unless the listings are those of the code, and hold all that the release's do.
pub fn check() -> Result<(), String> {
    let listings = current_listings()?;
    refuse_breaks(&listings)?;
    match listings.iter().find(|(name, entries)| committed(name) != *entries) {
        Some((name, _)) => Err(format!("{name} has new public items: run `cargo xtask api`")),
        None => Ok(()),
    }
}

/// Adds new entries to the listings. To drop one that was never released, delete its line first.
pub fn update() -> Result<(), String> {
    let listings = current_listings()?;
    refuse_breaks(&listings)?;
    for (name, entries) in listings {
        let path = workspace_root().join(path_of(name));
        fs::write(&path, entries.join("\n") + "\n")
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(())
}

fn refuse_breaks(listings: &[(&str, Vec<String>)]) -> Result<(), String> {
    let mut gone: BTreeSet<String> =
        listings.iter().flat_map(|(name, entries)| missing(committed(name), entries)).collect();
    // Deleting a line withdraws an item only if it was never released.
    for path in released_paths()?.iter().filter(|path| path.starts_with("api/")) {
        let listing = listings.iter().find(|(name, _)| *path == path_of(name));
        let promised = released_file(path)?.lines().map(str::to_owned).collect();
        gone.extend(missing(promised, listing.map_or(&[], |(_, entries)| entries)));
    }
    if gone.is_empty() {
        return Ok(());
    }
    Err(format!(
        "these public items are promised, but changed or are gone:\n  {}",
        Vec::from_iter(gone).join("\n  ")
    ))
}

fn missing(promised: Vec<String>, present: &[String]) -> Vec<String> {
    let present: HashSet<&String> = present.iter().collect();
    promised.into_iter().filter(|entry| !present.contains(entry)).collect()
}

fn path_of(name: &str) -> String {
    format!("api/{name}.txt")
}

fn committed(name: &str) -> Vec<String> {
    let text = fs::read_to_string(workspace_root().join(path_of(name)));
    text.unwrap_or_default().lines().map(str::to_owned).collect()
}

fn current_listings() -> Result<Vec<(&'static str, Vec<String>)>, String> {
    // Rustdoc's JSON is unstable. The variable that unlocks it also reaches build scripts, so this
    // build has a folder to itself.
    let folder = target_dir().join("api");
    run(cargo("doc --quiet --no-deps --lib --all-features --target-dir")
        .arg(&folder)
        .args(LISTED.iter().flat_map(|name| ["--package", name]))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json"))?;
    let listing = |name: &'static str| {
        let json = folder.join(format!("doc/{}.json", name.replace('-', "_")));
        let builder = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true);
        let api = builder.build().map_err(|error| {
            format!("cannot read rustdoc's JSON, which must be that of Rust 1.95: {error}")
        })?;
        Ok((name, entries(&name.replace('-', "_"), api.items())))
    };
    let command = command_line().map(|entries| ("command", entries));
    LISTED.into_iter().map(listing).chain([command]).collect()
}

/// Each subcommand with each of its flags, as the completions for bash have them.
fn command_line() -> Result<Vec<String>, String> {
    // With the whole workspace named, this build shares its dependencies with the tests'.
    run(&mut cargo("build --quiet --workspace --bin zelith"))?;
    let script =
        output(Command::new(target_dir().join("debug/zelith")).args(["completions", "bash"]))?;
    let lines: Vec<&str> = script.lines().map(str::trim).collect();
    let mut entries = Vec::new();
    for pair in lines.windows(2) {
        let (Some(case), Some(words)) = (pair[0].strip_suffix(')'), pair[1].strip_prefix("opts="))
        else {
            continue;
        };
        let command = case.replace("__subcmd__", " ");
        if !command.contains(" help") {
            entries.extend(
                words.trim_matches('"').split_whitespace().map(|word| format!("{command} {word}")),
            );
        }
    }
    entries.sort();
    Ok(entries)
}

/// Leaves out what is no promise, and the methods that implementing a trait implies.
fn entries<'a>(library: &str, items: impl Iterator<Item = &'a PublicItem>) -> Vec<String> {
    let items: Vec<(&PublicItem, String)> = items.map(|item| (item, item.to_string())).collect();
    let trait_impls: HashSet<_> =
        items.iter().filter(|it| implemented_trait(&it.1).is_some()).map(|it| it.0.id()).collect();
    let keep = |(item, text): &(&PublicItem, String)| match implemented_trait(text) {
        Some(path) => {
            // Every raw binding has the same few traits.
            library != "zelith_sys"
                && !path.contains('!')
                && !INCIDENTAL_TRAITS.iter().any(|name| path.ends_with(name))
        }
        None if item.parent_id().is_some_and(|parent| trait_impls.contains(&parent)) => {
            text.starts_with("pub type")
        }
        None => true,
    };
    let mut seen = HashSet::new();
    let kept = items.iter().filter(|item| keep(item)).map(|(_, text)| shorten_paths(library, text));
    kept.filter(|text| seen.insert(text.clone())).collect()
}

/// Rustdoc names another crate's item by the private module that defines it, which may move.
fn shorten_paths(library: &str, entry: &str) -> String {
    // What seals a trait lies in a private module of the library itself.
    if let Some((name, bounds)) = entry.split_once(": ").filter(|_| entry.starts_with("pub trait"))
    {
        return format!("{}: {}", shorten_paths(library, name), shorten_paths("", bounds));
    }
    let in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let shorten = |word: &str| {
        let parts: Vec<&str> = word.split("::").collect();
        let item = parts.iter().position(|part| part.starts_with(char::is_uppercase));
        match item.unwrap_or(parts.len() - 1) {
            0 => word.to_owned(),
            _ if parts[0] == library => parts[1..].join("::"),
            item => [&parts[..1], &parts[item..]].concat().join("::"),
        }
    };
    entry.split_inclusive(|c| !in_path(c)).map(shorten).collect()
}

/// `impl Trait`, of `impl Trait for Type`.
fn implemented_trait(entry: &str) -> Option<&str> {
    let (head, _) = entry.split_once(" for ")?;
    head.starts_with("impl").then_some(head)
}

#[test]
fn a_changed_or_removed_entry_is_a_break_and_a_new_one_is_not() {
    let lines = |text: &str| text.split(';').map(str::to_owned).collect::<Vec<_>>();
    let promised = lines("pub fn a(u8);pub fn b();pub fn c()");
    let present = lines("pub fn a(u16);pub fn c();pub fn d()");
    assert_eq!(missing(promised, &present), lines("pub fn a(u8);pub fn b()"));
}

#[test]
fn paths_keep_only_the_modules_that_users_name() {
    assert_eq!(
        shorten_paths("zelith", "pub fn zelith::io::Reader::read(zelith_cpu::array::Array) -> u8"),
        "pub fn io::Reader::read(zelith_cpu::Array) -> u8"
    );
}

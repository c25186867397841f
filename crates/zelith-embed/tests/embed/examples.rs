//! The example does what it says.
#![allow(dead_code, reason = "its `main` only reads arguments and prints")]

#[path = "../../examples/search.rs"]
mod search;

use std::fs;

use zelith::Device;
use zelith_embed::{Embedder, LoadOptions, Reranker};
use zelith_rigs::{ms_marco_reranker, sentence_minilm};

#[test]
fn the_search_puts_the_answering_paragraph_first() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("tax.txt", "Income tax is due in April.\n"),
        ("pets.md", "Dogs need long walks.\n\nCats eat fish\nand meat.\n"),
        ("skipped.csv", "Cats eat cat food.\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let (device, options) = (Device::cpu(), LoadOptions::default());
    let embedder = Embedder::load(sentence_minilm(), &device, &options).unwrap();
    let reranker = Reranker::load(ms_marco_reranker(), &device, &options).unwrap();
    let found = search::search(&embedder, &reranker, folder.path(), "What do cats eat?").unwrap();
    assert_eq!(found.len(), 3);
    assert!(
        found[0].contains("pets.md:3 (") && found[0].ends_with("fish\nand meat.\n"),
        "{found:?}"
    );
}

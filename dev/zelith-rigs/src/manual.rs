//! The manual's pages, and the code on them.

use std::fs;
use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::workspace_root;

/// The README and every page in `docs`.
pub fn manual_pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(workspace_root().join("docs")).expect("the checkout has docs");
    let mut pages: Vec<_> = docs.map(|entry| entry.expect("docs can be listed").path()).collect();
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(workspace_root().join("README.md"));
    pages.sort();
    pages
}

/// The text of each block that is marked as `language`, with its page.
pub fn manual_blocks(language: &str) -> Vec<(PathBuf, String)> {
    let mut blocks = Vec::new();
    for page in manual_pages() {
        let text = fs::read_to_string(&page).expect("a page is UTF-8");
        let mut open = None;
        for event in Parser::new(&text) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(mark))) if *mark == *language => {
                    open = Some(String::new());
                }
                Event::Text(line) => open.iter_mut().for_each(|code| code.push_str(&line)),
                Event::End(TagEnd::CodeBlock) => {
                    blocks.extend(open.take().map(|code| (page.clone(), code)));
                }
                _ => {}
            }
        }
    }
    blocks
}

//! Where `unsafe` may stand.

use std::fs;
use std::path::Path;

use zelith_rigs::workspace_root;

use crate::sources::code_under;

/// Whether the code under `path` has the keyword outside its comments.
fn has_unsafe(path: &Path) -> bool {
    let forms = ["unsafe {", "unsafe fn", "unsafe impl", "unsafe extern", "unsafe("];
    code_under(path).iter().any(|(_, code)| forms.iter().any(|form| code.contains(form)))
}

#[test]
fn every_crate_without_unsafe_code_forbids_it() {
    let folders = ["crates", "dev"].map(|folder| workspace_root().join(folder));
    let crates = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let sources = crates.map(|entry| entry.unwrap().path().join("src"));
    // That crate includes the release's examples, some of which launch kernels of their own.
    let sources = sources.filter(|source| !source.ends_with("zelith-promises/src"));
    let safe: Vec<_> = sources.filter(|source| !has_unsafe(source)).collect();
    assert!(safe.iter().any(|source| source.ends_with("zelith-graph/src")), "{safe:?}");
    for source in safe {
        let roots = ["lib.rs", "main.rs"].map(|name| source.join(name));
        for root in roots.iter().filter(|root| root.exists()) {
            let forbids = fs::read_to_string(root).unwrap().contains("#![forbid(unsafe_code)]");
            assert!(forbids, "{} needs #![forbid(unsafe_code)]", root.display());
        }
    }
}

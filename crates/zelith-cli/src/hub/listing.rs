//! The names of the files in a folder, as a repository's listing has them.

use std::fs;
use std::path::Path;

/// Repositories keep each quantization's parts at most a folder or two down.
const DEEPEST: usize = 2;

/// Sorted, with `/` between folders, and without hidden ones.
pub fn names_under(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    gather(folder, "", DEEPEST, &mut names);
    names.sort();
    names
}

fn gather(folder: &Path, prefix: &str, depth: usize, names: &mut Vec<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { continue };
        if path.is_file() {
            names.push(format!("{prefix}{name}"));
        } else if depth > 0 {
            gather(&path, &format!("{prefix}{name}/"), depth - 1, names);
        }
    }
}

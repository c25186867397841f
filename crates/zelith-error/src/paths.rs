//! Refusing a path that a model's own files give.

use std::path::{Component, Path};

/// Whether `path`, joined to a folder, names that folder or something under it. Links are not read.
pub fn leads_downward(path: &str) -> bool {
    Path::new(path)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

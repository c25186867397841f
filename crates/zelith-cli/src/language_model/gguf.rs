//! A GGUF model on disk or on the hub, known by its header.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zelith_files::names;
use zelith_gguf::{Gguf, Header, is_gguf};

use super::quantization_tag;
use crate::hub::ModelFiles;
use crate::in_use;

pub struct GgufSource {
    pub header: Header,
    /// Its path, or its name among `files`.
    pub name: PathBuf,
    /// The folder or repository that it was chosen from, and the names of its parts there.
    chosen_from: Option<(ModelFiles, Vec<String>)>,
}

impl GgufSource {
    /// Whether `model` is a GGUF file or has a tag. A plain folder or id may turn out to be GGUF too.
    pub fn is_named_by(model: &Path) -> bool {
        is_gguf(model) || split_tag(model).is_some()
    }

    /// `model` is a file, or a folder or id with a tag.
    pub fn open(model: &Path) -> Result<Self> {
        if let Some((place, tag)) = split_tag(model) {
            let tag = Some(tag).filter(|tag| !["", "latest"].contains(tag));
            return Self::among(ModelFiles::locate(place.as_ref())?, tag);
        }
        ensure!(
            model.exists(),
            "there is no file {} (a model on the hub is named as OWNER/NAME:Q4_K_M)",
            model.display()
        );
        let gguf = Gguf::open(model)?;
        gguf.paths().try_for_each(in_use::reads)?;
        Ok(Self { header: gguf.header().clone(), name: model.to_owned(), chosen_from: None })
    }

    /// The file that `tag` names. Of one that is not cached, only the header is fetched.
    pub fn among(files: ModelFiles, tag: Option<&str>) -> Result<Self> {
        let name = match tag {
            // This needs no listing, which some mirrors lack.
            Some(name) if name.ends_with(".gguf") => name.to_owned(),
            _ => quantization_tag::choose(&files.list()?, tag, files.name())?,
        };
        let mut parts = Vec::new();
        let header = Header::of_model(name.as_ref(), |path| {
            let part = path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
            let header = files.read_start(&part, |reader, len| Header::read(reader, len));
            parts.push(part);
            header.map_err(|error| io::Error::other(format!("{error:#}")))?
        });
        let header = header.with_context(|| format!("cannot read {}", files.name()))?;
        Ok(Self { header, name: name.into(), chosen_from: Some((files, parts)) })
    }

    /// Downloads every part that is not cached, and returns the path of one.
    pub fn fetch(&self) -> Result<PathBuf> {
        let mut path = self.name.clone();
        if let Some((files, parts)) = &self.chosen_from {
            for part in parts {
                path = files.require(&[part])?;
            }
            files.tidy();
        }
        Ok(path)
    }
}

/// Whether a model that was named with no tag comes as GGUF alone.
pub fn is_all_there_is(model: &Path, files: &ModelFiles) -> Result<bool> {
    let has = |names: &[String], end| names.iter().any(|name| name.ends_with(end));
    let is_gguf_only = |names: &[String]| has(names, ".gguf") && !has(names, ".safetensors");
    let at_hand = files.at_hand();
    if has(&at_hand, ".safetensors") {
        return Ok(false);
    }
    // Many such repositories have a config.json too, but then their name says what they are. Other
    // models are spared the listing.
    let is_likely = has(&at_hand, ".gguf")
        || model.to_string_lossy().to_lowercase().contains("gguf")
        || files.find(names::CONFIG)?.is_none();
    if !is_likely {
        return Ok(false);
    }
    Ok(is_gguf_only(&files.list()?))
}

/// `OWNER/NAME:TAG` or `FOLDER:TAG`, unless a file or folder has that whole name.
fn split_tag(model: &Path) -> Option<(&str, &str)> {
    let (place, tag) = model.to_str().filter(|_| !model.exists())?.rsplit_once(':')?;
    let is_drive = cfg!(windows) && place.len() == 1;
    (!is_drive).then_some((place, tag))
}

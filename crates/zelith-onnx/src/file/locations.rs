//! Lists the files that a model keeps its weights in, without opening them.

use std::path::Path;

use super::census::Census;
use super::decode::decode;
use super::external;
use super::storage::Access;
use crate::error::Error;

/// The files of weights that the model at `path` names, relative to its folder, sorted and each
/// once. They need not exist yet. A name that leads out of the folder is refused.
///
/// A pipe is left unread, since it can be read only once, and names nothing.
pub fn external_files(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
    let path = path.as_ref();
    let unreadable = |cause| Error::Io { path: path.into(), cause };
    let malformed = |reason| Error::in_model(path.display().to_string(), reason);
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Ok(Vec::new());
    }
    let model = decode(Access::READ.model(path).map_err(unreadable)?).map_err(malformed)?;
    let files = Census::of(&model).files;
    for file in &files {
        external::require_downward(file).map_err(malformed)?;
    }
    Ok(files.into_iter().map(String::from).collect())
}

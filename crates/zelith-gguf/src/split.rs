//! Models that `llama-gguf-split` has cut into files of whole tensors.

use std::path::Path;

use crate::{Error, Header, Result, Value};

/// The name of one file of a split model: `STEM-00002-of-00005.gguf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartName<'a> {
    /// What the parts' names share.
    pub stem: &'a str,
    /// Which part this is, from 1.
    pub number: u64,
    /// How many parts there are.
    pub count: u64,
}

impl<'a> PartName<'a> {
    /// Takes a name apart, if it has that form.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let part = Self { stem, number: number.parse().ok()?, count: count.parse().ok()? };
        ((1..=part.count).contains(&part.number) && part.sibling(part.number) == name)
            .then_some(part)
    }

    /// The name of another part.
    pub fn sibling(&self, number: u64) -> String {
        format!("{}-{number:05}-of-{:05}.gguf", self.stem, self.count)
    }
}

impl Header {
    /// The header of the whole model that `path` is, or is any part of: the first part's metadata
    /// and all parts' tensors. `read` gives the header of one file. It is called once for each part.
    #[doc(hidden)]
    pub fn of_model(path: &Path, mut read: impl FnMut(&Path) -> Result<Self>) -> Result<Self> {
        let given = read(path).map_err(|error| error.in_file(path))?;
        let (number, count) = given.place();
        if count == 1 {
            return Ok(given);
        }
        let name = path.file_name().and_then(|name| PartName::parse(name.to_str()?));
        let Some(name) = name.filter(|name| (name.number, name.count) == (number, count)) else {
            let reason = format!(
                "this is part {number} of a model in {count} files, so its name must end in \
                 -{number:05}-of-{count:05}.gguf for the others to be found"
            );
            return Err(Error::damaged(reason).in_file(path));
        };

        let (mut given, mut whole) = (Some(given), Self::default());
        for number in 1..=count {
            let path = path.with_file_name(name.sibling(number));
            let blame = |e: Error| e.within(&format!("part {number} of {count}")).in_file(&path);
            let part = match given.take_if(|_| number == name.number) {
                Some(part) => part,
                None => read(&path).map_err(blame)?,
            };
            if part.place() != (number, count) {
                let (number, count) = part.place();
                let reason = format!("the file says that it is part {number} of {count}");
                return Err(blame(Error::damaged(reason)));
            }
            match number {
                1 => whole = part,
                _ => whole.append(part).map_err(blame)?,
            }
        }
        whole.check_tensor_count().map_err(|error| error.in_file(path))?;
        Ok(whole)
    }

    /// Which part this is, from 1, and of how many. A file that was merged again has a count of 0.
    fn place(&self) -> (u64, u64) {
        let get = |key| self.get(key).and_then(Value::as_u64).unwrap_or(0);
        (get("split.no").saturating_add(1), get("split.count").max(1))
    }

    fn check_tensor_count(&self) -> Result<()> {
        let found = self.tensors().len() as u64;
        match self.get("split.tensors.count").and_then(Value::as_u64) {
            Some(expected) if expected != found => Err(Error::damaged(format!(
                "the parts hold {found} tensors and not {expected}, so they are not of one model"
            ))),
            _ => Ok(()),
        }
    }
}

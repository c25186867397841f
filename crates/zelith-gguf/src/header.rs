//! All that comes before the tensors' data.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use crate::fields::Fields;
use crate::tensor::check_places;
use crate::{Error, ErrorKind, Result, TensorInfo, Value};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
pub(crate) const DEFAULT_ALIGNMENT: u64 = 32;
/// Of keys, and of tensors. The largest models have a few thousand tensors.
const MAX_ENTRIES: u64 = 1 << 16;

/// A model's metadata and its list of tensors.
#[derive(Clone, Debug, Default)]
pub struct Header {
    metadata: BTreeMap<String, Value>,
    tensors: Vec<TensorInfo>,
    by_name: BTreeMap<String, usize>,
    /// Where the data begins in each part.
    pub(crate) data_starts: Vec<u64>,
}

impl Header {
    /// Reads the start of a file of `file_len` bytes, and checks that its tensors lie within it.
    /// At most 64 KiB more than the header is read, so `reader` may be a download.
    ///
    /// A header has at most 128 MiB, 65,536 keys and 65,536 tensors.
    pub fn read(reader: impl Read, file_len: u64) -> Result<Self> {
        let mut fields = Fields::new(BufReader::with_capacity(1 << 16, reader), file_len);
        check_magic(&fields.bytes(file_len.min(4), 1)?)?;
        check_version(fields.u32()?)?;
        let tensor_count = check_count(fields.u64()?, "tensors")?;
        let key_count = check_count(fields.u64()?, "keys")?;

        let mut header = Self::default();
        for number in 1..=key_count {
            let key =
                fields.name().map_err(|e| e.within(&format!("key {number} of {key_count}")))?;
            let value = Value::read(&mut fields).map_err(|e| e.within(&format!("key {key:?}")))?;
            if header.metadata.contains_key(&key) {
                return Err(Error::damaged(format!("there are two keys named {key:?}")));
            }
            header.metadata.insert(key, value);
        }
        for number in 1..=tensor_count {
            let name = fields.name();
            let name = name.map_err(|e| e.within(&format!("tensor {number} of {tensor_count}")))?;
            let tensor = TensorInfo::read(&name, &mut fields);
            header.push(tensor.map_err(|e| e.within(&format!("tensor {name:?}")))?)?;
        }

        let alignment = header.alignment()?;
        let data_start = fields.position().next_multiple_of(alignment);
        check_places(&header.tensors, alignment, file_len.saturating_sub(data_start))?;
        header.data_starts.push(data_start);
        Ok(header)
    }

    /// The value of a key, such as `general.architecture`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(key)
    }

    /// Every key with its value, in alphabetical order.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.metadata.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Every tensor, in the file's order.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.by_name.get(name).map(|&index| &self.tensors[index])
    }

    /// Adds the tensors of a split model's next part.
    pub(crate) fn append(&mut self, next: Self) -> Result<()> {
        check_count((self.tensors.len() + next.tensors.len()) as u64, "tensors")?;
        for mut tensor in next.tensors {
            tensor.part = self.data_starts.len();
            self.push(tensor)?;
        }
        self.data_starts.extend(next.data_starts);
        Ok(())
    }

    fn push(&mut self, tensor: TensorInfo) -> Result<()> {
        if self.by_name.insert(tensor.name.clone(), self.tensors.len()).is_some() {
            return Err(Error::damaged(format!("there are two tensors named {:?}", tensor.name)));
        }
        self.tensors.push(tensor);
        Ok(())
    }

    fn alignment(&self) -> Result<u64> {
        let Some(value) = self.get("general.alignment") else { return Ok(DEFAULT_ALIGNMENT) };
        let alignment = value.as_u64().filter(|alignment| alignment.is_power_of_two());
        alignment.ok_or_else(|| Error::damaged("general.alignment is not a power of two"))
    }
}

/// Says what a file is instead, if it is one of the things that a failed download leaves.
fn check_magic(start: &[u8]) -> Result<()> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    Err(Error::damaged(match start {
        _ if start == MAGIC => return Ok(()),
        b"" => "the file is empty",
        _ if MAGIC.starts_with(start) => "the file is cut short",
        b"vers" => "this looks like a Git LFS pointer, not the model: fetch it with `git lfs pull`",
        _ if text.starts_with(b"<") => {
            "this is an HTML page, not the model: download the file itself, not the page about it"
        }
        b"lmgg" | b"fmgg" | b"tjgg" => {
            return Err(Error::unsupported("this is a GGML file, the format before GGUF"));
        }
        _ => "this is not a GGUF file: it does not begin with \"GGUF\"",
    }))
}

fn check_version(version: u32) -> Result<()> {
    Err(Error::unsupported(match version {
        2 | 3 => return Ok(()),
        _ if (1..=3).contains(&version.swap_bytes()) => {
            "this GGUF file is big-endian, and only little-endian ones are supported".to_owned()
        }
        _ => format!("GGUF version {version} is not supported, only versions 2 and 3"),
    }))
}

fn check_count(count: u64, what: &str) -> Result<u64> {
    if count > MAX_ENTRIES {
        let reason = format!("the header claims {count} {what}, but the limit is {MAX_ENTRIES}");
        return Err(Error::new(ErrorKind::LimitExceeded, reason));
    }
    Ok(count)
}

//! Small files for tests and benchmarks. Nothing is checked, so that they can be wrong on purpose.

use crate::header::{DEFAULT_ALIGNMENT, MAGIC};
use crate::value::write_string;
use crate::{Header, TensorType, Value};

/// Builds a file in memory.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    metadata: Vec<(String, Value)>,
    tensor_count: u64,
    tensor_list: Vec<u8>,
    data: Vec<u8>,
    /// Where the next tensor's data goes.
    offset: usize,
}

impl Writer {
    /// Starts with the metadata of another file, and none of its tensors.
    pub fn with_metadata_of(header: &Header) -> Self {
        let metadata = header.metadata().map(|(key, value)| (key.to_owned(), value.clone()));
        Self { metadata: metadata.collect(), ..Self::default() }
    }

    /// Adds a key, or gives it another value.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.remove(key).metadata.push((key.to_owned(), value.into()));
        self
    }

    /// Takes a key out.
    pub fn remove(&mut self, key: &str) -> &mut Self {
        self.metadata.retain(|(other, _)| other != key);
        self
    }

    /// Adds a tensor, whose shape is given outermost axis first.
    pub fn tensor(
        &mut self,
        name: &str,
        shape: &[usize],
        kind: TensorType,
        data: &[u8],
    ) -> &mut Self {
        self.list_tensor(name, shape, kind, data.len());
        self.data.extend_from_slice(data);
        pad(&mut self.data);
        self
    }

    /// Adds a tensor of `len` bytes without its data, for a file that is too large for memory. Gives
    /// how many bytes, with their padding, the caller is to write for it after the file.
    pub fn list_tensor(
        &mut self,
        name: &str,
        shape: &[usize],
        kind: TensorType,
        len: usize,
    ) -> usize {
        let list = &mut self.tensor_list;
        write_string(list, name);
        list.extend((shape.len() as u32).to_le_bytes());
        list.extend(shape.iter().rev().flat_map(|&axis| (axis as u64).to_le_bytes()));
        list.extend(kind.id.to_le_bytes());
        list.extend((self.offset as u64).to_le_bytes());
        self.tensor_count += 1;
        let padded = len.next_multiple_of(DEFAULT_ALIGNMENT as usize);
        self.offset += padded;
        padded
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut file = MAGIC.to_vec();
        file.extend(3u32.to_le_bytes());
        file.extend(self.tensor_count.to_le_bytes());
        file.extend((self.metadata.len() as u64).to_le_bytes());
        for (key, value) in &self.metadata {
            write_string(&mut file, key);
            value.write(&mut file);
        }
        file.extend_from_slice(&self.tensor_list);
        pad(&mut file);
        file.extend_from_slice(&self.data);
        file
    }
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(DEFAULT_ALIGNMENT as usize), 0);
}

//! Changes to a small model's `model.safetensors`.

use std::fs;

use safetensors::SafeTensors;

use crate::tiny::Tiny;

const FILE: &str = "model.safetensors";

impl Tiny {
    pub fn rename_tensors(&self, renamed: impl Fn(&str) -> String) {
        let bytes = fs::read(self.join(FILE)).unwrap();
        let saved = SafeTensors::deserialize(&bytes).unwrap();
        let tensors = saved.iter().map(|(name, it)| (renamed(name), it));
        safetensors::serialize_to_file(tensors, None, &self.join(FILE)).unwrap();
    }

    pub fn set_first_weight(&self, tensor: &str, value: zelith::bf16) {
        let mut bytes = fs::read(self.join(FILE)).unwrap();
        let (header, tensors) = SafeTensors::read_metadata(&bytes).unwrap();
        let first = size_of::<u64>() + header + tensors.info(tensor).unwrap().data_offsets.0;
        bytes[first..][..2].copy_from_slice(&value.to_le_bytes());
        fs::write(self.join(FILE), bytes).unwrap();
    }
}

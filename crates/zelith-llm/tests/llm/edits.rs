//! Changes to a small model's `model.safetensors`.

use std::fs;

use safetensors::SafeTensors;
use zelith_rigs::overwrite_weight;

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
        overwrite_weight(&self.join(FILE), tensor, 0, &value.to_le_bytes());
    }
}

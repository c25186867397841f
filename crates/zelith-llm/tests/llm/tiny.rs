//! Small models with seeded weights, written out as `references.py` made them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use zelith::{Array, DType, Device, Precision};
use zelith_llm::{LanguageModel, LoadOptions, Quantization};

use crate::reference::{Run, read};

#[derive(Deserialize)]
pub struct Description {
    /// As older versions of transformers wrote it, less every default.
    pub config: Value,
    /// As the current one writes it.
    pub saved_config: Value,
    shapes: BTreeMap<String, Vec<usize>>,
    bits: Option<usize>,
    context: Option<usize>,
}

pub struct Tiny {
    pub description: Description,
    pub run: Run,
    folder: TempDir,
}

fn weight(name: &str, shape: &[usize], dtype: DType) -> Array {
    let mut state: u64 = (1..).zip(name.bytes()).map(|(i, byte)| i * u64::from(byte)).sum();
    let value = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let code = (state >> 56) as i32 - 128;
        match name {
            _ if name.ends_with("_blocks") => (code + 128) as f32,
            _ if name.ends_with("_scales") => (123 + (code + 128) % 3) as f32,
            _ if name.contains("norm") || name.contains("scal") => 1.0 + (code >> 2) as f32 / 128.0,
            _ if name.contains("A_log") => (code >> 2) as f32 / 16.0 - 3.0,
            _ => code as f32 / 512.0,
        }
    };
    let values = Array::from_vec(shape, (0..shape.iter().product()).map(value).collect()).unwrap();
    let is_mxfp4 = name.ends_with("_blocks") || name.ends_with("_scales");
    values.cast(if is_mxfp4 { DType::U8 } else { dtype }).unwrap()
}

impl Tiny {
    pub fn new(name: &str) -> Self {
        Self::stored_as(name, DType::BF16, 1)
    }

    pub fn stored_as(name: &str, dtype: DType, shards: usize) -> Self {
        let tiny =
            Self { description: read(name), run: read(name), folder: TempDir::new().unwrap() };
        tiny.write("config.json", &tiny.description.config);
        let stored = |dtype| match dtype {
            DType::F32 => Dtype::F32,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            DType::U8 => Dtype::U8,
            _ => Dtype::I8,
        };
        let mut index = BTreeMap::new();
        for shard in 0..shards {
            let file = match shards {
                1 => "model.safetensors".to_owned(),
                _ => format!("model-{:05}-of-{shards:05}.safetensors", shard + 1),
            };
            let shapes = tiny.description.shapes.iter().skip(shard).step_by(shards);
            let arrays: Vec<_> =
                shapes.map(|(name, shape)| (name, weight(name, shape, dtype))).collect();
            let views = arrays.iter().map(|(name, array)| {
                (
                    name,
                    TensorView::new(stored(array.dtype()), array.shape().to_vec(), array.bytes())
                        .unwrap(),
                )
            });
            fs::write(tiny.join(&file), safetensors::serialize(views, None).unwrap()).unwrap();
            index.extend(arrays.iter().map(|(name, _)| (*name, file.clone())));
        }
        if shards > 1 {
            tiny.write("model.safetensors.index.json", &json!({ "weight_map": index }));
        }
        tiny
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, file: &str) -> PathBuf {
        self.path().join(file)
    }

    pub fn write(&self, file: &str, json: &Value) {
        fs::write(self.join(file), json.to_string()).unwrap();
    }

    /// Writes its own configuration with these fields changed.
    pub fn configure(&self, changes: Value) {
        let mut config = self.description.config.clone();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write("config.json", &config);
    }

    pub fn options(&self, precision: Precision) -> LoadOptions {
        let quantization = |bits| if bits == 4 { Quantization::Int4 } else { Quantization::Int8 };
        LoadOptions::default()
            .precision(precision)
            .context(self.description.context.unwrap_or(4096))
            .quantize(self.description.bits.map(quantization))
    }

    pub fn load(&self, device: &Device, precision: Precision) -> LanguageModel {
        LanguageModel::load(self.path(), device, &self.options(precision)).unwrap()
    }
}

//! A model's settings under their names in `config.json` and in a GGUF file.

use std::path::Path;

use serde_json::{Map, Value};
use zelith_files::{MAX_COUNT, Settings, whole_number};
use zelith_gguf::Header;

use crate::weights::Inventory;
use crate::{Error, Result};

/// A setting's name in `config.json`, and in a GGUF file after the architecture's name.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub &'static str, pub &'static str);

pub(crate) struct Fields<'a> {
    pub settings: Settings,
    pub inventory: &'a Inventory,
}

/// The metadata of a GGUF file whose names start with `prefix`, less that prefix.
pub(crate) fn settings_under(prefix: &str, header: &Header, path: &Path) -> Settings {
    let mut json = Map::new();
    for (key, value) in header.metadata() {
        let Some(key) = key.strip_prefix(prefix) else { continue };
        let value = match value.as_array_len() {
            // A setting has at most a number for each layer.
            Some(..=MAX_COUNT) => value.numbers().map(Value::from),
            Some(_) => None,
            None => (value.as_bool().map(Value::from))
                .or(value.as_i64().map(Value::from))
                .or(value.as_f64().map(Value::from))
                .or(value.as_str().map(Value::from)),
        };
        json.extend(value.map(|value| (key.to_owned(), value)));
    }
    Settings::new(json, path)
}

impl Fields<'_> {
    pub fn is_gguf(&self) -> bool {
        self.inventory.is_gguf
    }

    pub fn name(&self, Key(json, gguf): Key) -> &'static str {
        if self.is_gguf() { gguf } else { json }
    }

    pub fn value(&self, key: Key) -> &Value {
        &self.settings.json[self.name(key)]
    }

    pub fn size(&self, key: Key, most: usize) -> Result<usize> {
        self.size_of_all_layers(key, most, None)
    }

    pub fn size_or(&self, key: Key, most: usize, default: usize) -> Result<usize> {
        self.size_of_all_layers(key, most, Some(default))
    }

    /// Some GGUF files repeat one size for each layer.
    fn size_of_all_layers(&self, key: Key, most: usize, default: Option<usize>) -> Result<usize> {
        match self.value(key).as_array() {
            Some(list) if self.is_gguf() && list.iter().all(|size| *size == list[0]) => {
                self.layer_size(key, most, 0)
            }
            _ => Ok(self.settings.size(self.name(key), most, default)?),
        }
    }

    /// `None` if it is absent, null or 0.
    pub fn optional_size(&self, key: Key, most: usize) -> Result<Option<usize>> {
        match self.value(key) {
            value if value.is_null() || whole_number(value) == Some(0) => Ok(None),
            _ => self.size(key, most).map(Some),
        }
    }

    /// A size that a GGUF file may list for each layer.
    pub fn layer_size(&self, key: Key, most: usize, layer: usize) -> Result<usize> {
        let Some(list) = self.value(key).as_array() else { return self.size(key, most) };
        let size = list.get(layer).and_then(whole_number).and_then(|size| size.try_into().ok());
        let wanted = format!("a number from 1 to {most} for each layer");
        let size = size.filter(|size| (1..=most).contains(size));
        Ok(size.ok_or_else(|| self.settings.must_be(self.name(key), &wanted))?)
    }

    pub fn positive(&self, key: Key) -> Result<Option<f64>> {
        let read = |value: &Value| value.as_f64().filter(|&number| number > 0.0);
        Ok(self.settings.get(self.name(key), "a number above 0", read)?)
    }

    /// A flag of `config.json`. In a GGUF file it is false.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.settings.flag(key)?)
    }

    /// Whether `layer` is of a `kind` that `layer_types`, or the GGUF file's list `listed`, names.
    /// Without a list, all are but the last of each `period`.
    pub fn is_of_kind(
        &self,
        layer: usize,
        kind: &str,
        listed: &'static str,
        period: usize,
    ) -> bool {
        match &self.value(Key("layer_types", listed))[layer] {
            Value::String(name) => name == kind,
            Value::Number(flag) => flag.as_f64() != Some(0.0),
            _ => !(layer + 1).is_multiple_of(period),
        }
    }

    /// What `per_layer_config` states for one layer, if it is there at all.
    pub fn of_layer(&self, layer: usize) -> Option<Settings> {
        let all = self.settings.json["per_layer_config"].as_object()?;
        let own = all.iter().find(|(number, _)| number.parse() == Ok(layer));
        let own = own.and_then(|(_, own)| own.as_object().cloned());
        Some(Settings::new(own.unwrap_or_default(), &self.inventory.path))
    }

    pub fn error(&self, problem: &str) -> Error {
        self.settings.error(problem).into()
    }
}

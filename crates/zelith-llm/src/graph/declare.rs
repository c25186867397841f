//! What stays on the device, weights or state, as inputs of a graph.

use std::collections::HashMap;

use zelith::{DType, Value};

use super::Builder;
use crate::Result;
use crate::weights::{Resident, Residents, Weight};

#[derive(Default)]
pub(super) struct Declared {
    pub residents: Residents,
    /// By the name of its input, each resident as it now stands.
    values: HashMap<String, Value>,
}

impl Builder<'_> {
    /// The inputs that hold a weight. One that is asked for twice, as a tied table is, is stored once.
    pub(super) fn inputs_of(&self, weight: Weight) -> Result<Vec<Value>> {
        let residents = weight.residents();
        if !self.declared.borrow().values.contains_key(&residents[0].name) {
            self.declared.borrow_mut().residents.weights.push(weight);
        }
        residents.iter().map(|resident| self.input(resident)).collect()
    }

    /// What runs change and keep, such as a pool of the cache, as it now stands.
    pub(super) fn state(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Value> {
        let resident = Resident { name: name.to_owned(), dtype, shape: shape.to_vec() };
        if !self.declared.borrow().values.contains_key(name) {
            self.declared.borrow_mut().residents.state.push(resident.clone());
        }
        self.input(&resident)
    }

    /// Makes `new` the state that `old` was, for later layers and later runs.
    pub(super) fn update(&self, old: &Value, new: &Value) -> Result<Value> {
        self.g.update(old, new)?;
        self.replace(old, new);
        Ok(new.clone())
    }

    /// As [`Builder::update`], for an update that the graph knows of already.
    pub(super) fn replace(&self, old: &Value, new: &Value) {
        let mut declared = self.declared.borrow_mut();
        for value in declared.values.values_mut().filter(|value| *value == old) {
            *value = new.clone();
        }
    }

    fn input(&self, Resident { name, dtype, shape }: &Resident) -> Result<Value> {
        let values = &mut self.declared.borrow_mut().values;
        if !values.contains_key(name) {
            values.insert(name.clone(), self.g.input(name, *dtype, shape)?);
        }
        Ok(values[name].clone())
    }
}

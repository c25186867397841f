//! The results of a run.

use std::ops::Index;

use zelith_cpu::Array;
use zelith_graph::Plan;

/// The outputs of a run, in the order of their declaration.
///
/// Indexing by name or by place panics where there is no such output; [`get`](Self::get) does not.
#[derive(Clone, Debug)]
pub struct Outputs<T = Array>(Vec<(String, T)>);

impl<T> Outputs<T> {
    pub(super) fn new(plan: &Plan, values: Vec<T>) -> Self {
        Self::named(plan.outputs.iter().map(|port| port.name.clone()), values)
    }

    pub(super) fn named(names: impl Iterator<Item = String>, values: Vec<T>) -> Self {
        Self(names.zip(values).collect())
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Each output, with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// How many outputs there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Index<usize> for Outputs<T> {
    type Output = T;

    fn index(&self, place: usize) -> &T {
        &self.0[place].1
    }
}

impl<T> Index<&str> for Outputs<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        let names = || self.iter().map(|(name, _)| name).collect::<Vec<_>>();
        self.get(name).unwrap_or_else(|| panic!("there is no output {name:?}, only {:?}", names()))
    }
}

impl<T> IntoIterator for Outputs<T> {
    type Item = (String, T);
    type IntoIter = std::vec::IntoIter<(String, T)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

//! The names that a node can see.

use std::collections::HashMap;

use crate::body::Attribute;
use crate::error::{Result, invalid};
use crate::traced::Traced;

/// The values that have names in one run through a body.
#[derive(Default)]
pub struct Scope<'a> {
    pub values: HashMap<&'a str, Traced>,
    outer: Option<&'a Scope<'a>>,
    /// Inside a function, what its attribute references stand for.
    arguments: &'a [(&'a str, &'a Attribute)],
    pub depth: usize,
}

impl<'a> Scope<'a> {
    pub fn get(&self, name: &str) -> Result<&Traced> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.values.get(name));
        found.ok_or_else(|| invalid!("the value {name:?} is used, but nothing gives it"))
    }

    /// The scope of a subgraph, which sees this one's values.
    pub fn inner(&'a self) -> Self {
        Self { values: HashMap::new(), outer: Some(self), depth: self.depth + 1, ..*self }
    }

    /// The scope of a function that is called from this one, which sees only its arguments.
    pub fn of_function(&self, arguments: &'a [(&'a str, &'a Attribute)]) -> Self {
        Self { arguments, depth: self.depth + 1, ..Self::default() }
    }

    /// The attribute itself, or what it refers to if the function's caller gave that.
    pub fn resolve(&self, attribute: &'a Attribute) -> Option<&'a Attribute> {
        let Attribute::Reference(wanted) = attribute else { return Some(attribute) };
        self.arguments.iter().find(|(name, _)| name == wanted).map(|&(_, attribute)| attribute)
    }
}

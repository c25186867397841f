//! A row of the table of operators.

use zelith_graph::Value;

use crate::node::{Lower, Lowering};
use crate::traced::Traced;

pub struct Operator {
    pub name: &'static str,
    /// The oldest opset whose meaning of it is implemented.
    pub since: i64,
    pub lowering: Lowering,
}

pub const fn one(name: &'static str, since: i64, lower: Lower<Value>) -> Operator {
    Operator { name, since, lowering: Lowering::One(lower) }
}

pub const fn many(name: &'static str, since: i64, lower: Lower<Vec<Value>>) -> Operator {
    Operator { name, since, lowering: Lowering::Many(lower) }
}

pub const fn passing(name: &'static str, since: i64, lower: Lower<Traced>) -> Operator {
    Operator { name, since, lowering: Lowering::Passing(lower) }
}

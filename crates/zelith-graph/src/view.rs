//! A tensor of a program, seen through a layout.

use zelith_ops::Layout;

pub(crate) type TensorId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub tensor: TensorId,
    pub layout: Layout,
}

impl View {
    /// Another view of the same tensor.
    pub fn with(&self, layout: Layout) -> Self {
        Self { tensor: self.tensor, layout }
    }
}

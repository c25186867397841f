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

    /// How many elements it shows, with those that a broadcast repeats counted once.
    pub fn distinct_elements(&self) -> usize {
        let axes = self.layout.shape.iter().zip(&self.layout.strides);
        axes.filter(|(_, stride)| **stride != 0).map(|(len, _)| len).product()
    }
}

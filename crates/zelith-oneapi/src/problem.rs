//! The sizes of operations, and checking buffers against them.

use bytemuck::Pod;
use half::{bf16, f16};
use zelith::graph::Window;
use zelith::library::Product;
use zelith::{DType, element_count};
use zelith_runtime::DeviceBuffer;

use crate::Result;
use crate::error::require;

/// Both libraries count in 32 bits in places.
const MAX_ELEMENTS: usize = i32::MAX as usize;
const MAX_STEP: usize = u16::MAX as usize;

/// A type that the libraries compute with: `f32`, or [`half`]'s `f16` or `bf16`.
pub trait Element: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed: zelith::Element {}
}

macro_rules! elements {
    ($($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Sealed for $type {}
    )*};
}

elements!(f32, f16, bf16);

/// The sizes of `c = a·b`, for dense row-major matrices: `a` is m × k, `b` is k × n and `c` is
/// m × n. Each has from 1 to 2³¹ − 1 elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Matmul {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) transpose_a: bool,
    pub(crate) transpose_b: bool,
}

impl Matmul {
    /// A product with neither operand transposed.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, transpose_a: false, transpose_b: false }
    }

    /// Whether `a` is stored as k × m.
    pub fn transpose_a(self, transposed: bool) -> Self {
        Self { transpose_a: transposed, ..self }
    }

    /// Whether `b` is stored as n × k, as the weights of a linear layer are.
    pub fn transpose_b(self, transposed: bool) -> Self {
        Self { transpose_b: transposed, ..self }
    }

    pub(crate) fn product(&self, dtype: DType) -> Product {
        Product::dense(dtype, [self.m, self.n, self.k], [self.transpose_a, self.transpose_b])
    }

    pub(crate) fn check<T: Element>(&self, [a, b, c]: [&DeviceBuffer<T>; 3]) -> Result<()> {
        let Self { m, n, k, .. } = *self;
        check_buffers(&[("a", a, &[m, k]), ("b", b, &[k, n])], ("c", c, &[m, n]))
    }
}

/// The sizes of a 2D convolution, in PyTorch's layouts. Each tensor has from 1 to 2³¹ − 1
/// elements, and strides, padding and dilations are at most 65,535.
///
/// ```
/// use zelith_oneapi::Convolution;
///
/// let stem = Convolution::new([8, 3, 224, 224], [64, 3, 7, 7]).strides([2, 2]).padding([3, 3]);
/// assert_eq!(stem.relu(true).output_shape()?, [8, 64, 112, 112]);
/// # Ok::<(), zelith_oneapi::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Convolution {
    pub(crate) input: [usize; 4],
    pub(crate) weights: [usize; 4],
    pub(crate) strides: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilations: [usize; 2],
    pub(crate) groups: usize,
    pub(crate) relu: bool,
}

impl Convolution {
    /// `input` is images × channels × height × width, and `weights` is filters × channels of a
    /// group × height × width.
    pub fn new(input: [usize; 4], weights: [usize; 4]) -> Self {
        let (strides, padding, dilations) = ([1; 2], [0; 2], [1; 2]);
        Self { input, weights, strides, padding, dilations, groups: 1, relu: false }
    }

    /// The window's steps down and across. The default is 1.
    pub fn strides(self, strides: [usize; 2]) -> Self {
        Self { strides, ..self }
    }

    /// The zeros above and below, and to the left and right. The default is 0.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// The distances between the window's taps. The default is 1.
    pub fn dilations(self, dilations: [usize; 2]) -> Self {
        Self { dilations, ..self }
    }

    /// The number of groups that channels and filters are divided into. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Whether negative results become zero, after the bias is added.
    pub fn relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// Images × filters × height × width, or what is wrong with the sizes.
    pub fn output_shape(&self) -> Result<[usize; 4]> {
        let Self { input, weights, strides, padding, dilations, groups, .. } = *self;
        elements("the input", &input)?;
        elements("the weights", &weights)?;
        let mut steps = strides.iter().chain(&dilations);
        require!(
            steps.all(|step| (1..=MAX_STEP).contains(step))
                && padding.iter().all(|&p| p <= MAX_STEP),
            "strides {strides:?} and dilations {dilations:?} must be from 1 to {MAX_STEP}, and \
             padding {padding:?} at most that"
        );
        require!(
            weights[1].checked_mul(groups) == Some(input[1]) && weights[0].is_multiple_of(groups),
            "weights {weights:?} in {groups} groups do not fit the input {input:?}: the groups \
             must divide the filters, and each filter has the channels of one group"
        );
        let length = |axis: usize| {
            let window =
                Window { dilation: dilations[axis], ..Window::new(strides[axis], padding[axis]) };
            let (len, taps) = (input[axis + 2], weights[axis + 2]);
            let (span, padded) = (window.span(taps), len + 2 * padding[axis]);
            require!(span <= padded, "a window of {span} exceeds the padded input of {padded}");
            Ok(window.positions(len, taps))
        };
        let output = [input[0], weights[0], length(0)?, length(1)?];
        elements("the output", &output).map(|_| output)
    }

    pub(crate) fn check<T: Element>(
        &self,
        [input, weights, output]: [&DeviceBuffer<T>; 3],
        bias: Option<&DeviceBuffer<T>>,
    ) -> Result<()> {
        let shape = self.output_shape()?;
        let mut inputs = vec![
            ("the input", input, &self.input[..]),
            ("the weights", weights, &self.weights[..]),
        ];
        inputs.extend(bias.map(|bias| ("the bias", bias, &self.weights[..1])));
        check_buffers(&inputs, ("the output", output, &shape))
    }
}

/// A buffer with its name and its shape.
type Operand<'a, T> = (&'a str, &'a DeviceBuffer<T>, &'a [usize]);

fn check_buffers<T: Element>(inputs: &[Operand<T>], output: Operand<T>) -> Result<()> {
    for (name, buffer, shape) in inputs.iter().chain([&output]) {
        let (wanted, found) = (elements(name, shape)?, buffer.len());
        require!(
            wanted == found,
            "{name} must have {wanted} elements for the shape {shape:?}, not {found}"
        );
    }
    let span =
        |buffer: &DeviceBuffer<T>| buffer.as_ptr()..buffer.as_ptr().wrapping_add(buffer.len());
    let written = span(output.1);
    for (name, buffer, _) in inputs {
        let read = span(buffer);
        require!(
            written.end <= read.start || read.end <= written.start,
            "{} overlaps {name}: give it its own buffer",
            output.0
        );
    }
    Ok(())
}

fn elements(name: &str, shape: &[usize]) -> Result<usize> {
    let count = element_count(shape);
    require!(
        (1..=MAX_ELEMENTS).contains(&count),
        "{name} must have from 1 to {MAX_ELEMENTS} elements, which the shape {shape:?} does not"
    );
    Ok(count)
}

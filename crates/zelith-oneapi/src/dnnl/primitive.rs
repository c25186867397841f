//! Describes operations to oneDNN, and runs them.

use std::ffi::{c_int, c_void};
use std::hash::{Hash, Hasher};
use std::ptr::null;

use super::engine::{Engine, Owned, call, create};
use super::sys::*;
use crate::problem::DataType;
use crate::{Convolution, Matmul, Result};

/// Everything that a primitive depends on. Its sizes have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Matmul(DataType, Matmul),
    Convolution { data_type: DataType, sizes: Convolution, bias: bool },
}

impl Hash for Operation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Matmul(_, sizes) => [sizes.m, sizes.n, sizes.k].hash(state),
            Self::Convolution { sizes, .. } => [sizes.input, sizes.weights].hash(state),
        }
    }
}

type Layout = Owned<dnnl_memory_desc>;

/// The arguments in the order in which addresses are given. The bias may be absent.
const ARGUMENTS: [c_int; 4] = [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS];

/// An operation whose kernels are built.
pub(crate) struct Primitive {
    primitive: Owned<dnnl_primitive>,
    description: Owned<dnnl_primitive_desc>,
    /// In the order of [`ARGUMENTS`].
    layouts: Vec<Layout>,
    pub scratch_bytes: usize,
}

impl Engine {
    pub fn primitive(&self, operation: Operation) -> Result<Primitive> {
        let (description, layouts) = match operation {
            Operation::Matmul(data_type, sizes) => self.matmul(data_type, sizes),
            Operation::Convolution { data_type, sizes, bias } => {
                self.convolution(data_type, sizes, bias)
            }
        }?;
        let (runtime, api) = (&self.runtime, &self.runtime.api);
        // SAFETY: the description is alive, and the size of a null layout is 0.
        unsafe {
            let primitive = create!(
                runtime,
                api.dnnl_primitive_create(description.raw),
                dnnl_primitive_destroy
            )?;
            let scratch_bytes = (api.dnnl_memory_desc_get_size)(self.scratch_layout(&description));
            Ok(Primitive { primitive, description, layouts, scratch_bytes })
        }
    }

    /// Queues `primitive` on the input, the weights, the output and any bias.
    ///
    /// # Safety
    /// The primitive is this engine's. The memory has the operation's sizes, and `scratch` has
    /// `scratch_bytes`. All of them last, with no other user, until the work has run.
    pub unsafe fn execute(
        &self,
        primitive: &Primitive,
        addresses: &[*mut c_void],
        scratch: Option<*mut c_void>,
    ) -> Result<()> {
        let layouts = primitive.layouts.iter().map(|layout| layout.raw.cast_const());
        let operands = ARGUMENTS.into_iter().zip(layouts).zip(addresses.iter().copied());
        let scratch = scratch.map(|address| {
            ((DNNL_ARG_SCRATCHPAD, self.scratch_layout(&primitive.description)), address)
        });
        let (mut wrappers, mut arguments) = (Vec::new(), Vec::new());
        for ((arg, layout), address) in operands.chain(scratch) {
            // SAFETY: the primitive owns the layout, and the caller vouches for the memory.
            let memory = unsafe { self.wrap(layout, address) }?;
            arguments.push(dnnl_exec_arg_t { arg, memory: memory.raw });
            wrappers.push(memory);
        }
        let (api, primitive, count) = (&self.runtime.api, &primitive.primitive, arguments.len());
        // SAFETY: a launch copies the addresses, so their wrappers need only outlive the call.
        unsafe {
            call!(
                self.runtime,
                api.dnnl_primitive_execute(
                    primitive.raw,
                    self.stream.raw,
                    count as c_int,
                    arguments.as_ptr()
                )
            )
        }
    }

    fn matmul(
        &self,
        data_type: DataType,
        Matmul { m, n, k, transpose_a, transpose_b }: Matmul,
    ) -> Result<(Owned<dnnl_primitive_desc>, Vec<Layout>)> {
        let matrix = |rows, columns, transposed| match transposed {
            true => self.strided(data_type, &[rows, columns], &[1, rows]),
            false => self.dense(data_type, &[rows, columns]),
        };
        let (a, b, c) =
            (matrix(m, k, transpose_a)?, matrix(k, n, transpose_b)?, matrix(m, n, false)?);
        let (api, engine, attributes) =
            (&self.runtime.api, self.engine.raw, self.attributes(false)?);
        // SAFETY: every object is alive, and oneDNN copies what it keeps.
        let description = unsafe {
            create!(
                self.runtime,
                api.dnnl_matmul_primitive_desc_create(
                    engine,
                    a.raw,
                    b.raw,
                    null(),
                    c.raw,
                    attributes.raw
                ),
                dnnl_primitive_desc_destroy
            )
        }?;
        Ok((description, vec![a, b, c]))
    }

    fn convolution(
        &self,
        data_type: DataType,
        sizes: Convolution,
        bias: bool,
    ) -> Result<(Owned<dnnl_primitive_desc>, Vec<Layout>)> {
        let [filters, channels, height, width] = sizes.weights;
        let grouped = [sizes.groups, filters / sizes.groups, channels, height, width];
        let input = self.dense(data_type, &sizes.input)?;
        let weights = self.dense(data_type, &grouped[usize::from(sizes.groups == 1)..])?;
        let output = self.dense(data_type, &sizes.output_shape()?)?;
        let bias = bias.then(|| self.dense(data_type, &[filters])).transpose()?;
        let (strides, padding) = (dims(&sizes.strides), dims(&sizes.padding));
        // oneDNN counts the gaps between taps, so its dense window has 0 where ours has 1.
        let gaps = dims(&sizes.dilations.map(|dilation| dilation - 1));
        let (api, attributes) = (&self.runtime.api, self.attributes(sizes.relu)?);
        // SAFETY: every object is alive, and oneDNN copies what it keeps.
        let description = unsafe {
            create!(
                self.runtime,
                api.dnnl_convolution_forward_primitive_desc_create(
                    self.engine.raw,
                    dnnl_forward_inference,
                    dnnl_convolution_direct,
                    input.raw,
                    weights.raw,
                    bias.as_ref().map_or(null(), |bias| bias.raw),
                    output.raw,
                    strides.as_ptr(),
                    gaps.as_ptr(),
                    padding.as_ptr(),
                    padding.as_ptr(),
                    attributes.raw
                ),
                dnnl_primitive_desc_destroy
            )
        }?;
        Ok((description, [input, weights, output].into_iter().chain(bias).collect()))
    }

    /// Scratch memory is ours, so that it comes from the pool and counts against the budget.
    fn attributes(&self, relu: bool) -> Result<Owned<dnnl_primitive_attr>> {
        let (runtime, api) = (&self.runtime, &self.runtime.api);
        // SAFETY: every object is alive, and the attributes copy the post-operations.
        unsafe {
            let made =
                create!(runtime, api.dnnl_primitive_attr_create(), dnnl_primitive_attr_destroy)?;
            call!(
                runtime,
                api.dnnl_primitive_attr_set_scratchpad_mode(made.raw, dnnl_scratchpad_mode_user)
            )?;
            if relu {
                let after = create!(runtime, api.dnnl_post_ops_create(), dnnl_post_ops_destroy)?;
                call!(
                    runtime,
                    api.dnnl_post_ops_append_eltwise(after.raw, dnnl_eltwise_relu, 0.0, 0.0)
                )?;
                call!(runtime, api.dnnl_primitive_attr_set_post_ops(made.raw, after.raw))?;
            }
            Ok(made)
        }
    }

    fn scratch_layout(&self, description: &Owned<dnnl_primitive_desc>) -> *const dnnl_memory_desc {
        let query = self.runtime.api.dnnl_primitive_desc_query_md;
        // SAFETY: the description is alive.
        unsafe { query(description.raw, dnnl_query_scratchpad_md, 0) }
    }

    fn dense(&self, data_type: DataType, shape: &[usize]) -> Result<Layout> {
        let strides: Vec<usize> =
            (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
        self.strided(data_type, shape, &strides)
    }

    fn strided(&self, data_type: DataType, shape: &[usize], strides: &[usize]) -> Result<Layout> {
        let data_type = match data_type {
            DataType::F32 => dnnl_f32,
            DataType::F16 => dnnl_f16,
            DataType::BF16 => dnnl_bf16,
        };
        let (api, rank) = (&self.runtime.api, shape.len() as c_int);
        let (shape, strides) = (dims(shape), dims(strides));
        // SAFETY: both arrays have the full length of a `dnnl_dims_t`.
        unsafe {
            create!(
                self.runtime,
                api.dnnl_memory_desc_create_with_strides(
                    rank,
                    shape.as_ptr(),
                    data_type,
                    strides.as_ptr()
                ),
                dnnl_memory_desc_destroy
            )
        }
    }
}

fn dims(values: &[usize]) -> [i64; DNNL_MAX_NDIMS] {
    std::array::from_fn(|axis| values.get(axis).map_or(0, |&value| value as i64))
}

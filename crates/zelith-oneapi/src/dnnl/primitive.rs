//! Describes operations to oneDNN, and runs them.

use std::ffi::{c_int, c_void};
use std::hash::{Hash, Hasher};
use std::ptr::null;

use zelith::DType;
use zelith::library::{self, Product};

use super::engine::{Engine, Owned, call, create};
use super::sys::*;
use crate::library::byte_offsets;
use crate::{Convolution, Error, Result};

/// Everything that a primitive depends on. Its sizes have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Matmul(Product),
    Convolution { data_type: DType, sizes: Convolution, bias: bool },
}

impl Hash for Operation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Matmul(product) => product.hash(state),
            Self::Convolution { sizes, .. } => [sizes.input, sizes.weights].hash(state),
        }
    }
}

/// oneDNN's GPU kernels assume this of every address, and do not check it.
pub(crate) const ALIGNMENT: usize = 64;

/// Whether oneDNN can be told where the product's matrices lie. They may not overlap, except that
/// one factor may be a single matrix for the whole batch.
pub(crate) fn can_describe(product: &Product) -> bool {
    let [a_is_shared, b_is_shared, _] = product.matrices.map(|matrix| matrix.batch_stride == 0);
    let nests = |mut layout: library::Layout| {
        if layout.strides[0] == 0 {
            layout.shape[0] = 1;
        }
        let mut axes: Vec<_> = layout.strides.iter().zip(layout.shape).collect();
        axes.retain(|&(_, len)| len > 1);
        axes.sort_unstable();
        axes.windows(2).all(|pair| *pair[1].0 >= pair[0].0 * pair[0].1 as isize)
    };
    byte_offsets(product).iter().all(|offset| offset.is_multiple_of(ALIGNMENT))
        && !(a_is_shared && b_is_shared)
        && product.layouts().into_iter().all(nests)
}

/// What is done to each sum, in this order.
#[derive(Clone, Copy)]
struct PostOps {
    alpha: f32,
    beta: f32,
    relu: bool,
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
            Operation::Matmul(product) => self.matmul(&product),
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

    /// The layouts count from each matrix's first element.
    fn matmul(&self, product: &Product) -> Result<(Owned<dnnl_primitive_desc>, Vec<Layout>)> {
        let [a, b, c] = product.layouts().map(|mut layout| {
            // A batch of one is broadcast. Its stride must still step over the whole matrix.
            if layout.strides[0] == 0 {
                let spans = (1..3).map(|axis| layout.strides[axis] * layout.shape[axis] as isize);
                (layout.strides[0], layout.shape[0]) = (spans.max().unwrap_or(1), 1);
            }
            let first = usize::from(product.batch == 1);
            self.strided(layout.dtype, &layout.shape[first..], &layout.strides[first..])
        });
        let (a, b, c) = (a?, b?, c?);
        let post_ops = PostOps { alpha: product.alpha(), beta: product.beta(), relu: false };
        let (api, engine, attributes) =
            (&self.runtime.api, self.engine.raw, self.attributes(post_ops)?);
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
        data_type: DType,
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
        let (api, attributes) = (
            &self.runtime.api,
            self.attributes(PostOps { alpha: 1.0, beta: 0.0, relu: sizes.relu })?,
        );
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
    fn attributes(
        &self,
        PostOps { alpha, beta, relu }: PostOps,
    ) -> Result<Owned<dnnl_primitive_attr>> {
        let (runtime, api) = (&self.runtime, &self.runtime.api);
        // SAFETY: every object is alive, and the attributes copy the post-operations.
        unsafe {
            let made =
                create!(runtime, api.dnnl_primitive_attr_create(), dnnl_primitive_attr_destroy)?;
            call!(
                runtime,
                api.dnnl_primitive_attr_set_scratchpad_mode(made.raw, dnnl_scratchpad_mode_user)
            )?;
            let after = create!(runtime, api.dnnl_post_ops_create(), dnnl_post_ops_destroy)?;
            if alpha != 1.0 {
                call!(
                    runtime,
                    api.dnnl_post_ops_append_eltwise(after.raw, dnnl_eltwise_linear, alpha, 0.0)
                )?;
            }
            if beta != 0.0 {
                call!(
                    runtime,
                    api.dnnl_post_ops_append_sum(after.raw, beta, 0, dnnl_data_type_undef)
                )?;
            }
            if relu {
                call!(
                    runtime,
                    api.dnnl_post_ops_append_eltwise(after.raw, dnnl_eltwise_relu, 0.0, 0.0)
                )?;
            }
            call!(runtime, api.dnnl_primitive_attr_set_post_ops(made.raw, after.raw))?;
            Ok(made)
        }
    }

    fn scratch_layout(&self, description: &Owned<dnnl_primitive_desc>) -> *const dnnl_memory_desc {
        let query = self.runtime.api.dnnl_primitive_desc_query_md;
        // SAFETY: the description is alive.
        unsafe { query(description.raw, dnnl_query_scratchpad_md, 0) }
    }

    fn dense(&self, data_type: DType, shape: &[usize]) -> Result<Layout> {
        self.strided(data_type, shape, &library::Layout::contiguous(data_type, shape).strides)
    }

    fn strided(&self, data_type: DType, shape: &[usize], strides: &[isize]) -> Result<Layout> {
        let data_type = match data_type {
            DType::F32 => dnnl_f32,
            DType::F16 => dnnl_f16,
            DType::BF16 => dnnl_bf16,
            other => return Err(Error::Unsupported(format!("oneDNN is not used for {other}"))),
        };
        let (api, rank) = (&self.runtime.api, shape.len() as c_int);
        let strides: Vec<usize> = strides.iter().map(|it| it.unsigned_abs()).collect();
        let (shape, strides) = (dims(shape), dims(&strides));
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

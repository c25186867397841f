//! A [`Gemm`] whose product another library computes.

use zelith_ops::{Call, Layout};

use super::Gemm;
use crate::error::{invalid, require};
use crate::gpu::library::{Library, Route};
use crate::gpu::{Gpu, Memory, is_factor_type};
use crate::tensor::IndexChecks;
use crate::{Error, ErrorKind, Result, Tensor};

impl Gemm {
    /// As [`run`](Self::run), on one GPU, with `library` for the product. Our kernels add what it
    /// lacks: a bias, an activation, a type of `C`, or copies of `A` and `B` that it can read.
    #[doc(hidden)]
    pub fn run_in(
        &self,
        library: &mut dyn Library,
        a: &Tensor,
        b: &Tensor,
        c: &mut Tensor,
    ) -> Result<()> {
        let _span = self.span(a, Some(library.name())).entered();
        c.change_within_buffer(|c| self.run_in_library(library, a, b, c))
    }

    fn run_in_library(
        &self,
        library: &mut dyn Library,
        a: &Tensor,
        b: &Tensor,
        c: &mut Tensor,
    ) -> Result<()> {
        let (name, device) = (library.name(), c.device().clone());
        let (mut call, inputs) = self.call(a, b.into(), c)?;
        let Some(gpu) = device.as_gpu() else {
            return Err(invalid!("{name} takes only tensors on a GPU"));
        };
        require!(
            is_factor_type(a.dtype()),
            "{name} multiplies f32, f16 or bf16, not {}: use `Gemm::run`",
            a.dtype()
        );
        if call.inputs[0].elements() == 0 || call.outputs[0].elements() == 0 {
            return self.run_into(a, b.into(), c);
        }
        let checks = IndexChecks::merged(inputs.iter().copied().chain([&*c]))?;
        let mut memories: Vec<Memory> = inputs.iter().map(|it| it.memory().clone()).collect();
        let may_overlap =
            c.is_lent() && inputs.iter().any(|it| it.is_lent() && !std::ptr::eq(*it, c));

        let is_scale = self.bias.is_none() && self.epilogue.activation.is_none();
        let scale = is_scale.then_some([self.epilogue.alpha as f32, self.epilogue.beta as f32]);
        let mut route = Route::find(library, &call, scale)?;
        if route.is_none() {
            for (layout, memory) in call.inputs.iter_mut().zip(&mut memories).take(2) {
                pack(gpu, layout, memory)?;
            }
            route = Route::find(library, &call, scale)?;
        }
        let route = route.ok_or_else(|| Error::External {
            kind: ErrorKind::Unsupported,
            cause: format!("{name} has no kernel for this product on {}", device.name()).into(),
        })?;

        // A clone sends the result to new memory, so that the old can be read meanwhile.
        let reads_old = route.epilogue.is_some() && self.epilogue.beta != 0.0;
        let _old = (may_overlap || reads_old).then(|| c.clone());
        let output = c.make_writable()?.memory().clone();
        let result = match route.epilogue {
            Some(_) => gpu.allocate_queued(route.result_bytes())?,
            None => output.clone(),
        };
        // SAFETY: the layouts were checked against the tensors, and nothing shares the result's memory.
        unsafe { library.multiply(&route.product, [&memories[0], &memories[1], &result]) }?;
        if let Some(epilogue) = &route.epilogue {
            memories.push(result);
            gpu.run(epilogue, &memories, &output)?;
        }
        c.checks = checks;
        Ok(())
    }
}

/// Replaces an operand with a row-major copy that has no gaps.
fn pack(gpu: &Gpu, layout: &mut Layout, memory: &mut Memory) -> Result<()> {
    let packed = Layout::contiguous(layout.dtype, &layout.shape);
    let copy = gpu.allocate_queued(packed.packed_bytes())?;
    let call = Call::copy(layout.clone(), packed.clone());
    gpu.run(&call, std::slice::from_ref(memory), &copy)?;
    (*layout, *memory) = (packed, copy);
    Ok(())
}

//! Users' own kernels, queued among the operations on tensors.

use zelith_ir::Module;
use zelith_runtime::{Arg, Commands, Grid, Kernel};

use crate::error::invalid;
use crate::{Device, Error, Result};

/// A kernel of your own, built for one GPU by [`Device::build`].
///
/// ```no_run
/// use zelith::{Device, Tensor, ir};
///
/// let device = Device::gpu(0)?;
/// let k = ir::Kernel::new("double", device.target().expect("it is a GPU"), [64, 1, 1], 32);
/// let value = k.output::<f32>().at(k.global_id(0));
/// value.store(value.load() * 2.0);
/// let double = device.build(&k.finish()?)?;
///
/// let mut x = Tensor::from_slice(&device, &[128], &[1.0f32; 128])?;
/// // SAFETY: two work-groups of 64 touch exactly the 128 elements.
/// unsafe { double.launch([2, 1, 1], &[x.as_arg_mut()?]) }?;
/// assert_eq!(x.to_vec::<f32>()?, [2.0; 128]);
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CustomKernel {
    device: Device,
    kernel: Kernel,
    work_group: [u32; 3],
}

impl Device {
    /// Builds a module that was recorded for this GPU's [`target`](Self::target), or takes it from
    /// the cache.
    pub fn build(&self, module: &Module) -> Result<CustomKernel> {
        let gpu = self.as_gpu().ok_or_else(needs_a_gpu)?;
        Ok(CustomKernel {
            device: self.clone(),
            kernel: gpu.kernel(module.clone())?,
            work_group: module.work_group().map(|len| len as u32),
        })
    }
}

impl CustomKernel {
    /// Queues this many work-groups along each axis, after the operations queued so far.
    ///
    /// Tensors become arguments with [`Tensor::as_arg`](crate::Tensor::as_arg) and
    /// [`as_arg_mut`](crate::Tensor::as_arg_mut), and numbers with `into()`.
    ///
    /// # Safety
    /// The kernel must stay inside its arguments, and write only those that it may write.
    pub unsafe fn launch(&self, groups: [usize; 3], arguments: &[Arg<'_>]) -> Result<()> {
        let [Ok(x), Ok(y), Ok(z)] = groups.map(u32::try_from) else {
            return Err(invalid!("{groups:?} are too many work-groups"));
        };
        let stream = self.device.stream().ok_or_else(needs_a_gpu)?;
        // SAFETY: the caller vouches for what the kernel touches.
        Ok(unsafe {
            stream.launch(&self.kernel, Grid::new([x, y, z], self.work_group), arguments)
        }?)
    }
}

fn needs_a_gpu() -> Error {
    invalid!("a kernel of your own needs a GPU, and this device is the CPU")
}

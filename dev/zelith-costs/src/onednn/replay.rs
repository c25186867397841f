//! Makes a capture's calls again, through Level Zero. The safe runtime takes no native binaries.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::ptr::{null, null_mut};

use anyhow::{Context as _, Result, ensure};
use zelith_runtime::{Commands, Context, Device, DeviceBuffer, Stream};
use zelith_sys::*;
use zelith_xe::cost::Cost;
use zelith_xe::{Binary, Parameter};

use super::{Call, Capture};
use crate::launches_of;

/// A capture's buffers and kernels, on the rig's GPU.
pub struct Replay<'a> {
    capture: &'a Capture,
    stream: Stream,
    /// By the addresses that they had.
    buffers: BTreeMap<u64, DeviceBuffer<u8>>,
    /// By the handles that they had.
    kernels: HashMap<u64, NativeKernel>,
}

struct NativeKernel {
    module: ze_module_handle_t,
    kernel: ze_kernel_handle_t,
    parameters: Vec<Parameter>,
    /// A module must be destroyed before its context.
    _context: Context,
}

fn check(result: ze_result_t) -> Result<()> {
    ensure!(result == ZE_RESULT_SUCCESS, "Level Zero returned {result:?}");
    Ok(())
}

impl<'a> Replay<'a> {
    /// Allocates every buffer.
    pub fn new(capture: &'a Capture) -> Result<Self> {
        let context = Context::new(&Device::preferred()?)?;
        let mut buffers = BTreeMap::new();
        for call in &capture.calls {
            if let Call::Allocate { address, size } = *call {
                buffers.insert(address, context.alloc_device(size)?);
            }
        }
        Ok(Self { capture, stream: context.stream()?, buffers, kernels: HashMap::new() })
    }

    /// The rest of the buffer from a captured address on.
    fn at(&self, address: u64) -> Result<DeviceBuffer<u8>> {
        let (start, buffer) = self.buffers.range(..=address).next_back().context("no buffer")?;
        Ok(buffer.slice((address - start) as usize..)?)
    }

    fn tensor(&self, wanted: &str) -> Result<DeviceBuffer<u8>> {
        let address = self.capture.calls.iter().find_map(|call| match call {
            Call::Tensor { name, address } if name == wanted => Some(*address),
            _ => None,
        });
        self.at(address.with_context(|| format!("there is no tensor {wanted}"))?)
    }

    /// Fills the tensor that `capture.c` calls `name`.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.upload(&self.tensor(name)?.slice(..bytes.len())?, bytes)?)
    }

    /// Reads a tensor, and what follows it in its buffer.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.stream.to_vec(&self.tensor(name)?)?)
    }

    /// Makes every call, and gives the launches of the operation itself, without its reorders.
    pub fn run(&mut self) -> Result<Vec<Cost>> {
        let calls = &self.capture.calls;
        let begin = calls.iter().position(|call| matches!(call, Call::Begin));
        let end = calls.iter().position(|call| matches!(call, Call::End));
        let (begin, end) = begin.zip(end).context("the capture holds no operation")?;
        self.make_all(&calls[..begin])?;
        let launches = launches_of(|| self.make_all(&calls[begin..end]))?;
        self.make_all(&calls[end..])?;
        Ok(launches)
    }

    fn make_all(&mut self, calls: &[Call]) -> Result<()> {
        calls.iter().try_for_each(|call| self.make(call))?;
        Ok(self.stream.synchronize()?)
    }

    fn make(&mut self, call: &Call) -> Result<()> {
        let api = Api::get()?;
        match call {
            Call::Allocate { .. } | Call::Tensor { .. } | Call::Begin | Call::End => {}
            &Call::Copy { to, from, size } => {
                self.stream.copy(&self.at(to)?.slice(..size)?, &self.at(from)?.slice(..size)?)?;
            }
            Call::Kernel { kernel, name, file } => {
                let binary = std::fs::read(self.capture.folder.join(file))?;
                let loaded =
                    NativeKernel::load(self.stream.context(), self.capture, &binary, name)?;
                self.kernels.insert(*kernel, loaded);
            }
            Call::Argument { kernel, index, size, value } => {
                let native = &self.kernels[kernel];
                let bytes = match (native.parameters.get(*index as usize), value) {
                    (Some(Parameter::Pointer), Some(bytes))
                        if bytes.iter().any(|&byte| byte != 0) =>
                    {
                        let address = u64::from_le_bytes(bytes[..].try_into()?);
                        Some((self.at(address)?.as_ptr() as u64).to_le_bytes().to_vec())
                    }
                    // SYCL takes eight zero bytes for a null pointer.
                    (Some(Parameter::Value(_)), None) => Some(vec![0; *size]),
                    _ => value.clone(),
                };
                let pointer = bytes.as_ref().map_or(null(), |bytes| bytes.as_ptr().cast());
                // SAFETY: the kernel is alive, and the value is null or has `size` bytes.
                check(unsafe {
                    api.zeKernelSetArgumentValue(native.kernel, *index, *size, pointer)
                })?;
            }
            &Call::GroupSize { kernel, size: [x, y, z] } => {
                // SAFETY: the kernel is alive.
                check(unsafe { api.zeKernelSetGroupSize(self.kernels[&kernel].kernel, x, y, z) })?;
            }
            &Call::Launch { kernel, groups: [x, y, z] } => {
                let kernel = self.kernels[&kernel].kernel;
                let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
                let no_event = ze_event_handle_t::default();
                // SAFETY: the buffers are as large as those that oneDNN launched it with, and
                // outlive the wait.
                check(unsafe {
                    self.stream.with_raw(&[], |list| {
                        api.zeCommandListAppendLaunchKernel(
                            list,
                            kernel,
                            &groups,
                            no_event,
                            0,
                            null_mut(),
                        )
                    })
                }?)?;
                self.stream.synchronize()?;
            }
            Call::Fill { address, size, pattern } => {
                ensure!(pattern.len() == 1, "a fill has a pattern of {} bytes", pattern.len());
                self.stream.fill(&self.at(*address)?.slice(..*size)?, pattern[0])?;
            }
        }
        Ok(())
    }
}

impl NativeKernel {
    fn load(context: &Context, capture: &Capture, binary: &[u8], name: &str) -> Result<Self> {
        let parsed = Binary::parse(binary, capture.gpu)?;
        let info = parsed.kernels().find(|info| info.name == name).context("no such kernel")?;
        let (api, name) = (Api::get()?, CString::new(name)?);
        let module_desc = ze_module_desc_t {
            format: ZE_MODULE_FORMAT_NATIVE,
            inputSize: binary.len(),
            pInputModule: binary.as_ptr(),
            ..Default::default()
        };
        let kernel_desc = ze_kernel_desc_t { pKernelName: name.as_ptr(), ..Default::default() };
        let (mut module, mut kernel) = Default::default();
        // SAFETY: the context is alive, and the descriptors point to what outlives the calls.
        unsafe {
            let device = context.device().as_raw();
            check(api.zeModuleCreate(
                context.as_raw(),
                device,
                &module_desc,
                &mut module,
                null_mut(),
            ))?;
            check(api.zeKernelCreate(module, &kernel_desc, &mut kernel))?;
        }
        Ok(Self { module, kernel, parameters: info.parameters(), _context: context.clone() })
    }
}

impl Drop for NativeKernel {
    fn drop(&mut self) {
        if let Ok(api) = Api::get() {
            // SAFETY: both are ours, and every launch was waited for.
            unsafe {
                api.zeKernelDestroy(self.kernel);
                api.zeModuleDestroy(self.module);
            }
        }
    }
}

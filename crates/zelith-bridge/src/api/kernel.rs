//! Kernels: their arguments and work-group size, and the launch that these add up to.

use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::module::Module;
use crate::abi::{
    Items, Slots, Status, demand, ensure, explain, handles, misuse, update_extension,
};
use crate::engine::{self, Argument, Command, Launch};
use crate::queue::Work;
use crate::settings::SETTINGS;
use crate::spirv::{Parameter, Signature};

pub struct Kernel {
    pub module: Arc<Module>,
    signature: Signature,
    name: Arc<str>,
    compiled: Arc<dyn engine::Kernel>,
    max_group_size: u32,
    state: Mutex<State>,
}

struct State {
    arguments: Vec<Option<Argument>>,
    group_size: [u32; 3],
    indirect_access: u32,
}

handle!(ze_kernel_handle_t => Kernel);

impl Kernel {
    /// Captures the current arguments and work-group size.
    pub fn launch(&self, group_count: [u32; 3]) -> Status<Work> {
        let Module { context, device, .. } = &*self.module;
        let state = lock(&self.state);
        self.check_group_size(state.group_size)?;
        let mut work = Work::default();
        let (mut arguments, mut local_bytes) = (Vec::new(), self.signature.local_bytes);
        for (index, argument) in state.arguments.iter().enumerate() {
            let argument = argument
                .clone()
                .ok_or_else(|| misuse(format!("argument {index} of {} is not set", self.name)))?;
            match argument {
                Argument::Pointer(address @ 1..) => {
                    work.allocations.push(context.resolve_allocated(address, 0)?)
                }
                Argument::Local(size) => local_bytes = local_bytes.saturating_add(size as u64),
                _ => {}
            }
            arguments.push(argument);
        }
        ensure(
            local_bytes <= device.profile().abilities.local_memory_bytes.into(),
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        )?;
        if self.signature.reports_status {
            arguments.push(Argument::Pointer(device.card.status_address()?));
        }
        let kernel =
            match work.allocations.iter().any(|allocation| allocation.size as u64 > 1 << 32) {
                true => self.module.program_for_large_buffers()?.kernel(&self.name)?,
                false => self.compiled.clone(),
            };
        if !group_count.contains(&0) {
            let (group_size, indirect_access) = (state.group_size, state.indirect_access != 0);
            work.commands.push(Command::Launch(Launch {
                kernel,
                group_count,
                group_size,
                arguments,
                indirect_access,
            }));
            work.kernels.push(self.name.clone());
        }
        Ok(work)
    }

    fn check_group_size(&self, size: [u32; 3]) -> Status {
        let work_items = size.into_iter().fold(1, u32::saturating_mul);
        let problem = match self.signature.group_size {
            Some(required) if required != size => format!("requires {required:?}"),
            _ if !(1..=self.max_group_size).contains(&work_items) => {
                format!("takes at most {} work-items", self.max_group_size)
            }
            _ if self.signature.uses_matrices
                && !work_items.is_multiple_of(self.signature.lanes()) =>
            {
                "needs full sub-groups".into()
            }
            _ => return Ok(()),
        };
        Err(explain(
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
            format!("a work-group of {size:?}: {} {problem}", self.name),
        ))
    }
}

fn create(module: Arc<Module>, desc: &ze_kernel_desc_t, kernel: &mut ze_kernel_handle_t) -> Status {
    ensure(!desc.pKernelName.is_null(), ZE_RESULT_ERROR_INVALID_NULL_POINTER)?;
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(desc.pKernelName) }.to_string_lossy();
    let signature = module
        .kernels
        .iter()
        .find(|kernel| kernel.name == name)
        .ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_NAME)?
        .clone();
    let profile = module.device.profile();
    // A work-group runs on one sub-slice, whose threads halve when each takes twice the registers.
    let threads = (profile.topology[2] * profile.threads_per_unit)
        >> u32::from(module.has_large_register_file());
    let resident = if profile.is_native() { u32::MAX } else { threads * signature.lanes() };
    let state = State {
        arguments: vec![None; signature.parameters.len()],
        group_size: signature.group_size.unwrap_or([1; 3]),
        indirect_access: 0,
    };
    ensure(
        signature.local_bytes <= SETTINGS.kernel_local_memory,
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
    )?;
    let created = Kernel {
        compiled: module.program.kernel(&name)?,
        name: name.into(),
        max_group_size: profile
            .abilities
            .max_group_size
            .min(resident)
            .min(SETTINGS.kernel_group_size),
        state: Mutex::new(state),
        signature,
        module,
    };
    // Intel's driver sets a required size at once, so one that is too large fails here.
    if let Some(required) = created.signature.group_size {
        created.check_group_size(required)?;
    }
    kernel.0 = handles::create(created);
    Ok(())
}

fn set_group_size(kernel: Arc<Kernel>, x: u32, y: u32, z: u32) -> Status {
    kernel.check_group_size([x, y, z])?;
    lock(&kernel.state).group_size = [x, y, z];
    Ok(())
}

fn suggest_group_size(
    kernel: Arc<Kernel>,
    x: u32,
    y: u32,
    z: u32,
    size_x: &mut u32,
    size_y: &mut u32,
    size_z: &mut u32,
) -> Status {
    ensure(![x, y, z].contains(&0), ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION)?;
    let mut room = kernel.max_group_size;
    let largest_divisor = |global: u32| {
        let size = (1..=room).rev().find(|&size| global.is_multiple_of(size)).unwrap_or(1);
        room /= size;
        size
    };
    [*size_x, *size_y, *size_z] =
        kernel.signature.group_size.unwrap_or([x, y, z].map(largest_divisor));
    Ok(())
}

fn set_argument(kernel: Arc<Kernel>, index: u32, size: usize, value: Items<u8>) -> Status {
    let parameter = kernel
        .signature
        .parameters
        .get(index as usize)
        .ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX)?;
    let wrong_size = |expected: usize| {
        let problem =
            format!("argument {index} of {} takes {expected} bytes, not {size}", kernel.name);
        explain(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, problem)
    };
    let argument = match *parameter {
        Parameter::Local => {
            demand(value.is_null(), "a local-memory argument takes a size and no value")?;
            Argument::Local(size.max(1))
        }
        Parameter::Pointer if value.is_null() => Argument::Pointer(0),
        Parameter::Pointer => Argument::Pointer(usize::from_ne_bytes(
            value.get(size)?.try_into().map_err(|_| wrong_size(8))?,
        )),
        Parameter::Value(expected) if expected != size => return Err(wrong_size(expected)),
        Parameter::Value(_) => Argument::Value(value.get(size)?.into()),
    };
    lock(&kernel.state).arguments[index as usize] = Some(argument);
    Ok(())
}

fn set_indirect_access(kernel: Arc<Kernel>, flags: u32) -> Status {
    lock(&kernel.state).indirect_access = flags;
    Ok(())
}

fn indirect_access(kernel: Arc<Kernel>, flags: &mut u32) -> Status {
    *flags = lock(&kernel.state).indirect_access;
    Ok(())
}

fn properties(kernel: Arc<Kernel>, properties: &mut ze_kernel_properties_t) -> Status {
    let signature = &kernel.signature;
    let [x, y, z] = signature.group_size.unwrap_or_default();
    *properties = ze_kernel_properties_t {
        stype: properties.stype,
        pNext: properties.pNext,
        numKernelArgs: signature.parameters.len() as u32,
        requiredGroupSizeX: x,
        requiredGroupSizeY: y,
        requiredGroupSizeZ: z,
        requiredSubgroupSize: signature.subgroup_size.unwrap_or(0),
        maxSubgroupSize: signature.lanes(),
        maxNumSubgroups: kernel.max_group_size / signature.lanes(),
        localMemSize: signature.local_bytes as u32,
        ..Default::default()
    };
    // SAFETY: this is the client's chain of properties to fill.
    unsafe {
        update_extension(
            properties.pNext,
            |limit: &mut ze_kernel_max_group_size_properties_ext_t| {
                limit.maxGroupSize = kernel.max_group_size;
            },
        );
    }
    Ok(())
}

fn name(kernel: Arc<Kernel>, size: &mut usize, name: Slots<c_char>) -> Status {
    name.fill_bytes(size, format!("{}\0", kernel.name).as_bytes())
}

table! {
    zeGetKernelProcAddrTable: ze_kernel_dditable_t {
        pfnCreate: zeKernelCreate = create,
        pfnDestroy: zeKernelDestroy = |kernel: ze_kernel_handle_t| handles::destroy::<Kernel>(kernel.0).map(drop),
        pfnSetCacheConfig: zeKernelSetCacheConfig = |_: Arc<Kernel>, _: u32| Ok(()),
        pfnSetGroupSize: zeKernelSetGroupSize = set_group_size,
        pfnSuggestGroupSize: zeKernelSuggestGroupSize = suggest_group_size,
        pfnSetArgumentValue: zeKernelSetArgumentValue = set_argument,
        pfnSetIndirectAccess: zeKernelSetIndirectAccess = set_indirect_access,
        pfnGetIndirectAccess: zeKernelGetIndirectAccess = indirect_access,
        pfnGetProperties: zeKernelGetProperties = properties,
        pfnGetName: zeKernelGetName = name,
    }
}

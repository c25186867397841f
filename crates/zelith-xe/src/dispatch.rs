//! What the driver prepares for a launch: its arguments, surfaces and memory.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;

use crate::gpu::MAX_LOCAL_BYTES;
use crate::kernel_info::PayloadEntry;
use crate::launch::{Allocation, Argument, Launch, Options};
use crate::{Kernel, Step};

/// Addresses that no process has. Every thread finds its own private memory at the same one.
pub const PRIVATE_BASE: u64 = 0xFFFF_9000_0000_0000;
pub const CONSTANTS_BASE: u64 = 0xFFFF_A000_0000_0000;
pub const GLOBALS_BASE: u64 = 0xFFFF_B000_0000_0000;

/// A kernel loads its arguments in whole registers, past their end.
const PAYLOAD_SLACK: usize = 512;
const LOCAL_ARGUMENT_ALIGNMENT: usize = 64;

/// A launch, ready for its threads.
pub struct Dispatch<'a> {
    pub kernel: &'a Kernel,
    pub launch: &'a Launch<'a>,
    pub options: Options,
    /// By address.
    pub allocations: Vec<Allocation>,
    /// The arguments that arrive in a register, and those that the kernel loads.
    pub inline: Vec<u8>,
    pub payload: Vec<u8>,
    /// The address behind each index of the binding table, and behind each bindless handle.
    pub bound: HashMap<u32, u64>,
    pub bindless: Vec<u64>,
    pub local_bytes: usize,
    pub scratch_bytes: usize,
    pub private_bytes: usize,
    /// The hardware supplies local ids, so threads start after the code that would load them.
    pub entry: usize,
    /// One work-group has failed, so the others stop.
    pub has_failed: AtomicBool,
}

/// Handles are offsets into a heap of surfaces. The first is left unused.
pub const SURFACE_BYTES: usize = 64;

impl<'a> Dispatch<'a> {
    pub fn new(kernel: &'a Kernel, launch: &'a Launch<'a>, options: Options) -> Step<Self> {
        let (info, environment) = (&kernel.info, &kernel.info.execution_env);
        let thread_bytes = |kind: &str| {
            let buffers = info.per_thread_memory_buffers.iter().filter(|it| it.r#type == kind);
            let lanes = |is_simt| if is_simt { environment.simd_size } else { 1 };
            buffers.map(|buffer| buffer.size * lanes(buffer.is_simt_thread)).sum()
        };
        let mut allocations = launch.memory.to_vec();
        allocations.sort_by_key(|allocation| allocation.address);
        let mut dispatch = Self {
            kernel,
            launch,
            options,
            allocations,
            inline: Vec::new(),
            payload: Vec::new(),
            bound: HashMap::new(),
            bindless: vec![0],
            local_bytes: environment.slm_size,
            scratch_bytes: thread_bytes("scratch"),
            private_bytes: thread_bytes("global"),
            has_failed: AtomicBool::new(false),
            entry: kernel.index_at(environment.offset_to_skip_per_thread_data_load.into())?,
        };

        let end = info.payload_arguments.iter().map(|entry| entry.offset + entry.size).max();
        let mut bytes = vec![0; end.unwrap_or(0) + PAYLOAD_SLACK];
        for entry in &info.payload_arguments {
            let value = dispatch.value_of(entry)?;
            let length = value.len().min(entry.size);
            bytes[entry.offset..][..length].copy_from_slice(&value[..length]);
        }
        dispatch.payload = bytes.split_off(environment.inline_data_payload_size);
        dispatch.inline = bytes;
        for binding in &info.binding_table_indices {
            dispatch.bound.insert(binding.bti_value, dispatch.pointer(binding.arg_index)?);
        }
        if dispatch.local_bytes > MAX_LOCAL_BYTES {
            return Err(format!("no core has {} bytes of local memory", dispatch.local_bytes));
        }
        Ok(dispatch)
    }

    fn pointer(&self, index: usize) -> Step<u64> {
        match self.launch.arguments.get(index) {
            Some(&Argument::Pointer(address)) => Ok(address),
            _ => Err(format!("argument {index} must be a pointer")),
        }
    }

    fn value_of(&mut self, entry: &PayloadEntry) -> Step<Vec<u8>> {
        let Launch { group_count, group_size, arguments, .. } = *self.launch;
        let words = |words: [u32; 3]| Ok(bytemuck::bytes_of(&words).to_vec());
        let number = match (entry.arg_type.as_str(), arguments.get(entry.arg_index)) {
            ("arg_byvalue", Some(Argument::Value(bytes))) => {
                return Ok(bytes.get(entry.source_offset..).unwrap_or_default().to_vec());
            }
            ("arg_bypointer", Some(&Argument::Local(bytes))) => {
                let start = self.local_bytes.next_multiple_of(LOCAL_ARGUMENT_ALIGNMENT);
                self.local_bytes = start.saturating_add(bytes).min(2 * MAX_LOCAL_BYTES);
                start as u64
            }
            ("arg_bypointer" | "buffer_address", _) => {
                self.reference(entry, self.pointer(entry.arg_index)?)
            }
            ("const_base", _) => self.reference(entry, CONSTANTS_BASE),
            ("global_base", _) => self.reference(entry, GLOBALS_BASE),
            ("private_base_stateless", _) => PRIVATE_BASE,
            // Surfaces start at their pointers, and Level Zero launches have no offset.
            ("buffer_offset" | "global_id_offset", _) => 0,
            ("work_dimensions", _) => {
                let used = |axis: &usize| group_count[*axis] > 1 || group_size[*axis] > 1;
                (0..3).rfind(used).map_or(1, |axis| axis as u64 + 1)
            }
            ("local_size" | "enqueued_local_size", _) => return words(group_size),
            ("group_count", _) => return words(group_count),
            ("global_size", _) => {
                return words(
                    [0, 1, 2].map(|axis| group_count[axis].wrapping_mul(group_size[axis])),
                );
            }
            (other, _) => return Err(format!("its argument {other} is not modelled")),
        };
        Ok(number.to_le_bytes().to_vec())
    }

    /// What the kernel is told of a buffer: its address, or the handle of a surface over it.
    fn reference(&mut self, entry: &PayloadEntry, address: u64) -> u64 {
        if let Some(index) = entry.bti_value {
            self.bound.insert(index, address);
        }
        if entry.addrmode != "bindless" {
            return address;
        }
        self.bindless.push(address);
        ((self.bindless.len() - 1) * SURFACE_BYTES) as u64
    }

    /// The addresses at which the kernel's separate pieces of global memory start.
    pub fn operands(&self) -> impl Iterator<Item = u64> {
        let pointers = self.launch.arguments.iter().filter_map(|argument| match argument {
            Argument::Pointer(address) => Some(*address),
            _ => None,
        });
        let allocations = self.allocations.iter().map(|allocation| allocation.address);
        pointers.chain(allocations).chain([PRIVATE_BASE, CONSTANTS_BASE, GLOBALS_BASE])
    }

    pub fn groups(&self) -> u64 {
        self.launch.group_count.iter().map(|&count| u64::from(count)).fold(1, u64::saturating_mul)
    }

    pub fn work_items(&self) -> usize {
        self.launch.group_size.iter().map(|&size| size as usize).product()
    }

    pub fn threads_per_group(&self) -> usize {
        self.work_items().div_ceil(self.kernel.info.execution_env.simd_size)
    }

    /// The position of the work-group with that number. X runs fastest.
    pub fn group_id(&self, group: u64) -> [u32; 3] {
        let [x, y, _] = self.launch.group_count.map(u64::from);
        [group % x, group / x % y, group / x / y].map(|id| id as u32)
    }
}

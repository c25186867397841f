//! Allocating memory, and sharing it between processes.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use zelith_error::lock;
use zelith_sys::*;

use super::context::Context;
use super::driver::has_extension;
use crate::abi::{Status, demand, ensure, handles, misuse, read_extension};
use crate::allocation::Allocation;
use crate::counters;
use crate::device::Device;
use crate::engine::{MemoryKind, cuda};
use crate::migration::Migration;
use crate::settings::SETTINGS;

const PAGE: usize = 4096;
/// The largest allocation that the `peer=pooled` fault garbles.
const POOLED: usize = 1 << 20;

impl Allocation {
    fn register(self, context: &Context, pointer: &mut *mut c_void) -> Status {
        self.account(1);
        *pointer = self.address as *mut c_void;
        lock(&context.allocations).insert(self.address, Arc::new(self));
        Ok(())
    }
}

/// What the chains of an allocation's descriptors ask for.
#[derive(Default)]
struct Wishes {
    relaxed_limit: bool,
    uncompressed: bool,
    exportable: bool,
    own_pages: Option<ze_external_memmap_sysmem_ext_desc_t>,
}

impl Wishes {
    fn read(chains: &[*const c_void]) -> Self {
        let mut wishes = Self::default();
        for &chain in chains {
            // SAFETY: each is the chain of one of the client's descriptors.
            let (relaxed, relaxed_ext, hints, export, own_pages) = unsafe {
                (
                    read_extension::<ze_relaxed_allocation_limits_exp_desc_t>(chain),
                    read_extension::<ze_relaxed_allocation_limits_ext_desc_t>(chain),
                    read_extension::<ze_memory_compression_hints_ext_desc_t>(chain),
                    read_extension::<ze_external_memory_export_desc_t>(chain),
                    read_extension(chain),
                )
            };
            let relaxed = relaxed.map(|desc| desc.flags).or(relaxed_ext.map(|desc| desc.flags));
            wishes.relaxed_limit |= relaxed == Some(ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE);
            wishes.uncompressed |= hints.is_some_and(|desc| {
                desc.flags & ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED != 0
            });
            wishes.exportable |= export.is_some();
            wishes.own_pages = wishes.own_pages.or(own_pages);
        }
        wishes.relaxed_limit &= has_extension(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME);
        wishes.uncompressed &= has_extension(ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME);
        wishes
    }
}

fn allocate(
    context: &Context,
    kind: MemoryKind,
    wishes: &Wishes,
    size: usize,
    alignment: usize,
    handle: ze_device_handle_t,
) -> Status<Allocation> {
    let device = (kind == MemoryKind::Device || !handle.0.is_null())
        .then(|| handles::find::<Device>(handle.0))
        .transpose()?;
    let card = device.as_ref().map_or(&context.cards[0], |device| &device.card);
    card.check()?;
    ensure(
        size > 0 && (size as u64 <= card.profile.max_allocation || wishes.relaxed_limit),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
    )?;
    ensure(alignment == 0 || alignment.is_power_of_two(), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT)?;
    if let Some(device) = &device {
        context.admit(device)?;
        let total = device.allocated_bytes.load(SeqCst).saturating_add(size as u64);
        ensure(
            total <= device.memory_bytes() || SETTINGS.overcommit,
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        )?;
    }
    // The CUDA engine's shared memory is pinned, and need not be pages of its own.
    let migrates = kind == MemoryKind::Shared
        && device.is_some()
        && card.is_discrete_intel()
        && card.engine_name != cuda::NAME;
    let (room, alignment) = match migrates {
        true => (size.next_multiple_of(PAGE), alignment.max(PAGE)),
        false => (size, alignment.max(1)),
    };
    let mut memory = card.engine.allocate(kind, room)?;
    if !memory.address().is_multiple_of(alignment) {
        memory = card.engine.allocate(kind, room.saturating_add(alignment))?;
    }
    let address = memory.address().next_multiple_of(alignment);
    Ok(Allocation {
        address,
        // SAFETY: these are whole pages of `memory`, which outlives the field.
        migration: migrates.then(|| unsafe { Migration::new(address, room) }),
        device: device.map(|device| (handle, device)),
        charged: size as u64,
        ..Allocation::new(kind, memory.into(), size)
    })
}

fn allocate_device(
    context: Arc<Context>,
    desc: &ze_device_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    device: ze_device_handle_t,
    pointer: &mut *mut c_void,
) -> Status {
    let wishes = Wishes::read(&[desc.pNext]);
    let mut allocation = allocate(&context, MemoryKind::Device, &wishes, size, alignment, device)?;
    allocation.is_compressed = !context.has_allocated.swap(true, SeqCst) && !wishes.uncompressed;
    allocation.is_pooled = size <= POOLED && !wishes.exportable;
    if wishes.uncompressed {
        counters::count("uncompressed_allocations", 1, "");
    }
    // Intel's driver makes the allocation resident on every card of the context, at a cost in host memory.
    if let peers @ 1.. = context.cards.len() - 1 {
        counters::count("peer_resident_bytes", (size * peers) as u64, "zeMemAllocDevice");
    }
    allocation.register(&context, pointer)
}

fn allocate_shared(
    context: Arc<Context>,
    device_desc: &ze_device_mem_alloc_desc_t,
    host_desc: &ze_host_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    device: ze_device_handle_t,
    pointer: &mut *mut c_void,
) -> Status {
    let wishes = Wishes::read(&[device_desc.pNext, host_desc.pNext]);
    allocate(&context, MemoryKind::Shared, &wishes, size, alignment, device)?
        .register(&context, pointer)
}

fn allocate_host(
    context: Arc<Context>,
    desc: &ze_host_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    pointer: &mut *mut c_void,
) -> Status {
    let wishes = Wishes::read(&[desc.pNext]);
    let allocation = match wishes.own_pages {
        Some(pages) => map_pages(&context, pages.pSystemMemory.addr(), pages.size as usize)?,
        None => allocate(
            &context,
            MemoryKind::Host,
            &wishes,
            size,
            alignment,
            ze_device_handle_t::NULL,
        )?,
    };
    allocation.register(&context, pointer)
}

fn map_pages(context: &Context, address: usize, size: usize) -> Status<Allocation> {
    ensure(
        has_extension(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME),
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
    )?;
    demand(
        address != 0 && size != 0 && (address | size).is_multiple_of(PAGE),
        "the memory to map must be whole pages",
    )?;
    demand(
        !lock(&context.allocations).contains_key(&address),
        "the memory is already mapped in this context",
    )?;
    let engine = &context.cards[0].engine;
    let pinned_elsewhere = handles::all::<Context>()
        .iter()
        .filter(|other| Arc::ptr_eq(&other.cards[0].engine, engine))
        .find_map(|other| {
            other
                .allocation_at(address)
                .filter(|found| found.address == address && found.size >= size)
        });
    let memory = match pinned_elsewhere {
        Some(allocation) => allocation.memory.clone(),
        None => engine.pin(address, size)?.into(),
    };
    Ok(Allocation { address, ..Allocation::new(MemoryKind::Host, memory, size) })
}

fn free(context: Arc<Context>, pointer: *mut c_void) -> Status {
    let allocation = lock(&context.allocations).remove(&pointer.addr());
    allocation
        .ok_or_else(|| {
            misuse(format!("validation error: {pointer:?} is not an allocation of this context"))
        })?
        .release();
    Ok(())
}

fn properties(
    context: Arc<Context>,
    pointer: *const c_void,
    properties: &mut ze_memory_allocation_properties_t,
    device: Option<&mut ze_device_handle_t>,
) -> Status {
    let allocation =
        context.allocation_at(pointer.addr()).filter(|found| pointer.addr() < found.end());
    properties.r#type = match allocation.as_ref().map(|allocation| allocation.kind) {
        None => ZE_MEMORY_TYPE_UNKNOWN,
        Some(MemoryKind::Device) => ZE_MEMORY_TYPE_DEVICE,
        Some(MemoryKind::Host) => ZE_MEMORY_TYPE_HOST,
        Some(MemoryKind::Shared) => ZE_MEMORY_TYPE_SHARED,
    };
    properties.id = allocation.as_ref().map_or(0, |allocation| allocation.address as u64);
    properties.pageSize = PAGE as u64;
    if let Some(device) = device {
        *device = allocation
            .and_then(|allocation| Some(allocation.device.as_ref()?.0))
            .unwrap_or_default();
    }
    Ok(())
}

fn address_range(
    context: Arc<Context>,
    pointer: *const c_void,
    base: Option<&mut *mut c_void>,
    size: Option<&mut usize>,
) -> Status {
    let allocation = context.resolve_allocated(pointer.addr(), 1)?;
    base.into_iter().for_each(|base| *base = allocation.address as *mut c_void);
    size.into_iter().for_each(|size| *size = allocation.size);
    Ok(())
}

/// Tells one open file from another, so that a descriptor that was not passed properly is refused.
fn inode(descriptor: i32) -> Option<u64> {
    let mut status = std::mem::MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number, and fills `status` when it succeeds.
    unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino)
    }
}

/// As with Intel's driver, the handle starts with a file descriptor, which the receiver must
/// replace by its own copy.
fn get_ipc_handle(
    context: Arc<Context>,
    pointer: *const c_void,
    handle: &mut ze_ipc_mem_handle_t,
) -> Status {
    let allocation = context.resolve_allocated(pointer.addr(), 1)?;
    let (descriptor, offset) = allocation.memory.export()?;
    let offset = offset + (allocation.address - allocation.memory.address()) as u64;
    let words = [
        descriptor as u64,
        inode(descriptor).unwrap_or(0),
        offset,
        allocation.size as u64,
        0,
        0,
        0,
        0,
    ];
    handle.data = bytemuck::cast(words);
    Ok(())
}

fn open_ipc_handle(
    context: Arc<Context>,
    device: ze_device_handle_t,
    handle: ze_ipc_mem_handle_t,
    _: u32,
    pointer: &mut *mut c_void,
) -> Status {
    let owner = handles::find::<Device>(device.0)?;
    context.admit(&owner)?;
    let [descriptor, file, offset, size, ..]: [u64; 8] = bytemuck::cast(handle.data);
    demand(
        inode(descriptor as i32) == Some(file),
        "the handle's file descriptor was not passed to this process",
    )?;
    // SAFETY: the descriptor is open, and the client keeps it so during the call.
    let memory = owner.card.engine.import(
        unsafe { BorrowedFd::borrow_raw(descriptor as i32) },
        offset,
        size as usize,
    )?;
    Allocation {
        device: Some((device, owner)),
        ..Allocation::new(MemoryKind::Device, memory.into(), size as usize)
    }
    .register(&context, pointer)
}

table! {
    zeGetMemProcAddrTable: ze_mem_dditable_t {
        pfnAllocShared: zeMemAllocShared = allocate_shared,
        pfnAllocDevice: zeMemAllocDevice = allocate_device,
        pfnAllocHost: zeMemAllocHost = allocate_host,
        pfnFree: zeMemFree = free,
        pfnGetAllocProperties: zeMemGetAllocProperties = properties,
        pfnGetAddressRange: zeMemGetAddressRange = address_range,
        pfnGetIpcHandle: zeMemGetIpcHandle = get_ipc_handle,
        pfnOpenIpcHandle: zeMemOpenIpcHandle = open_ipc_handle,
        pfnCloseIpcHandle: zeMemCloseIpcHandle = |context, pointer: *const c_void| free(context, pointer.cast_mut()),
        pfnPutIpcHandle: zeMemPutIpcHandle since 6 = |_: Arc<Context>, _: ze_ipc_mem_handle_t| Ok(()),
    }
}

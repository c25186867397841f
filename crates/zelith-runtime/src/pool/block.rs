//! Memory as the driver hands it out.

use std::{ffi::c_void, ptr};

use zelith_sys::*;

use crate::{
    Error, Result,
    ffi::{Caller, call, fetch},
    handles::RawContext,
    kind::Place,
};

/// Every block starts at a multiple of this, which suits block loads of every width.
pub(crate) const ALIGNMENT: usize = 256;

/// How this platform's drivers pass memory from one device to another.
const EXPORT: ze_external_memory_type_flags_t = match cfg!(windows) {
    true => ZE_EXTERNAL_MEMORY_TYPE_FLAG_OPAQUE_WIN32,
    false => ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
};

/// An address in the context's unified address space.
#[derive(Clone, Copy)]
pub(crate) struct Address(pub *mut c_void);

// SAFETY: Level Zero's memory belongs to no thread, and the ledger orders every access to it.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

/// Where a block came from, and so how it ends.
pub(crate) enum Origin {
    /// Allocated here.
    Pool,
    /// Lent by another library or process. Dropping the value gives it back.
    Foreign { _owner: Box<dyn Send + Sync> },
}

pub(crate) struct Block {
    pub address: Address,
    pub bytes: usize,
    pub place: Place,
    /// Its line in the ledger.
    pub entry: usize,
}

/// Asks the driver for memory.
pub(crate) fn allocate(context: &RawContext, place: Place, bytes: usize) -> Result<Address> {
    let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
        flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
        ..Default::default()
    };
    let mut uncompressed = ze_memory_compression_hints_ext_desc_t {
        flags: ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED,
        ..Default::default()
    };
    let mut exportable = ze_external_memory_export_desc_t { flags: EXPORT, ..Default::default() };
    let mut chain = ptr::null();
    if bytes as u64 > context.device.info().max_allocation_bytes {
        chain = ptr::from_ref(&relaxed).cast();
    }
    // A peer reads compressed memory as garbage.
    let driver = context.device.driver_info();
    if context.spans_devices() && driver.has_extension(ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME) {
        uncompressed.pNext = chain;
        chain = ptr::from_ref(&uncompressed).cast();
        // Intel's driver ignores the hint where it serves a small request from its own pool, which
        // it does not do for memory that can be exported.
        if place == Place::Device {
            exportable.pNext = chain;
            chain = ptr::from_ref(&exportable).cast();
        }
    }
    let mut on_device = ze_device_mem_alloc_desc_t::default();
    let mut on_host = ze_host_mem_alloc_desc_t::default();
    match place {
        Place::Host => on_host.pNext = chain,
        _ => on_device.pNext = chain,
    }
    let (handle, device) = (context.handle, context.device.as_raw());
    // SAFETY: the context covers the device, and the descriptors outlive the call.
    let address: *mut c_void = unsafe {
        match place {
            Place::Device => {
                fetch!(context, zeMemAllocDevice(handle, &on_device, bytes, ALIGNMENT, device))
            }
            Place::Host => fetch!(context, zeMemAllocHost(handle, &on_host, bytes, ALIGNMENT)),
            Place::Shared => fetch!(
                context,
                zeMemAllocShared(handle, &on_device, &on_host, bytes, ALIGNMENT, device)
            ),
        }
    }?;
    if address.is_null() || !address.addr().is_multiple_of(ALIGNMENT) {
        let code = ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
        return Err(context.fail(Error::Driver { call: "zeMemAlloc", code }));
    }
    Ok(Address(address))
}

/// # Safety
/// `address` came from [`allocate`] in `context`, and neither host nor device will use it again.
pub(crate) unsafe fn free(context: &RawContext, address: Address) {
    // SAFETY: the caller's promise is the function's rule.
    context.report_later(unsafe { call!(context, zeMemFree(context.handle, address.0)) });
}

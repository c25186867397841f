//! Host memory that several contexts have pinned, which `zeMemAllocHost` alone cannot give.
//!
//! Each context gets the same pages at an address of its own. Intel's driver keeps one table of
//! allocations for all its contexts, by address, and would mix up two that began at the same one.

use std::{
    io, ptr,
    sync::{Arc, atomic::Ordering},
};

use zelith_sys::*;

use crate::{
    Context, Error, HostBuffer, Result,
    ffi::{Caller, fetch},
    handles::RawContext,
    pool::block::{self, Address},
};

pub(crate) use system::Pages;

/// Some [`Pages`], as one context's device reaches them.
pub(crate) struct MappedPages {
    context: Arc<RawContext>,
    address: Address,
    window: system::Window,
}

impl MappedPages {
    /// Whether it is worth trying. In a context of several devices, Intel's driver maps the pages
    /// for the first alone.
    pub fn suit(context: &RawContext) -> bool {
        cfg!(target_os = "linux")
            && context.is_alone()
            && !context.refuses_pages.load(Ordering::Relaxed)
            && context.device.driver_info().has_extension(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME)
    }

    pub fn new(pages: &Pages, context: &Arc<RawContext>) -> Result<Arc<Self>> {
        let window = pages.window().map_err(failed_to_map)?;
        let own = ze_external_memmap_sysmem_ext_desc_t {
            pSystemMemory: window.address.0,
            size: window.bytes as u64,
            ..Default::default()
        };
        let description =
            ze_host_mem_alloc_desc_t { pNext: ptr::from_ref(&own).cast(), ..Default::default() };
        // SAFETY: the window is whole pages, and stays mapped until after the driver has let go.
        let address = unsafe {
            fetch!(context, zeMemAllocHost(context.handle, &description, window.bytes, 0))
        }?;
        Ok(Arc::new(Self { context: Arc::clone(context), address: Address(address), window }))
    }

    pub fn is_in(&self, context: &Context) -> bool {
        Arc::ptr_eq(&self.context, &context.0.raw)
    }

    /// The pages as a buffer of the `context` that they are mapped in.
    ///
    /// # Safety
    /// There is one such buffer at a time. The caller orders its work with that of other contexts
    /// on the same pages.
    pub unsafe fn buffer(self: &Arc<Self>, context: &Context) -> Result<HostBuffer<u8>> {
        let (pointer, bytes) = (self.address.0.cast(), self.window.bytes);
        // SAFETY: the buffer holds the mapping, and the caller vouches for the rest.
        unsafe { HostBuffer::from_raw(context, pointer, bytes, Arc::clone(self)) }
    }
}

impl Drop for MappedPages {
    fn drop(&mut self) {
        // SAFETY: a buffer lets go of the mapping only when its work has finished.
        unsafe { block::free(&self.context, self.address) };
    }
}

fn failed_to_map(cause: impl Into<io::Error>) -> Error {
    Error::io("map host memory for two GPUs", cause)
}

#[cfg(target_os = "linux")]
mod system {
    use std::{io, os::fd::OwnedFd, ptr};

    use rustix::{
        fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create},
        mm::{MapFlags, ProtFlags, mmap, munmap},
    };

    use super::{Address, Result, failed_to_map};

    /// Memory with no address of its own.
    pub(crate) struct Pages {
        file: OwnedFd,
        bytes: usize,
    }

    pub(super) struct Window {
        pub address: Address,
        pub bytes: usize,
    }

    impl Pages {
        /// `bytes` is a multiple of the page size.
        pub fn new(bytes: usize) -> Result<Self> {
            let file = memfd_create("zelith-staging", MemfdFlags::CLOEXEC).and_then(|file| {
                // Taken now, a shortage is an error. Taken at the first touch, it is a signal.
                fallocate(&file, FallocateFlags::empty(), 0, bytes as u64).map(|()| file)
            });
            Ok(Self { file: file.map_err(failed_to_map)?, bytes })
        }

        pub(super) fn window(&self) -> io::Result<Window> {
            let (access, bytes) = (ProtFlags::READ | ProtFlags::WRITE, self.bytes);
            let flags = MapFlags::SHARED | MapFlags::POPULATE;
            // SAFETY: the kernel chooses the address, so no other mapping is replaced.
            let address = unsafe { mmap(ptr::null_mut(), bytes, access, flags, &self.file, 0) }?;
            Ok(Window { address: Address(address), bytes })
        }
    }

    impl Drop for Window {
        fn drop(&mut self) {
            // SAFETY: this is the whole of a mapping that nothing uses any more.
            unsafe { munmap(self.address.0, self.bytes) }.ok();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use super::{Address, Result, failed_to_map};

    pub(crate) enum Pages {}

    pub(super) struct Window {
        pub address: Address,
        pub bytes: usize,
    }

    impl Pages {
        pub fn new(_: usize) -> Result<Self> {
            Err(failed_to_map(io::ErrorKind::Unsupported))
        }

        pub(super) fn window(&self) -> io::Result<Window> {
            match *self {}
        }
    }
}

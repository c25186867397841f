//! Shared memory on a discrete GPU, as Intel's driver moves it.
//!
//! After the device has used an allocation, the host's pages are protected. The first touch faults,
//! and the handler of that signal brings the data back. A system call takes no fault, and fails.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};
use std::{mem, ptr, slice};

use zelith_error::lock;
use zelith_sys::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Location {
    Host,
    /// This much work is using it, for which the pages are open.
    Working(usize),
    Device,
}

struct Pages {
    address: usize,
    bytes: usize,
    location: Location,
    is_read_mostly: bool,
    prefers_device: bool,
    /// With both hints the driver stops copying. This is then what the other side holds.
    other_side: Option<Vec<u8>>,
}

/// No code touches protected pages while it holds this, so the handler may take it.
static ALL_PAGES: Mutex<Vec<Pages>> = Mutex::new(Vec::new());
static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

/// An allocation that migrates.
pub struct Migration {
    address: usize,
}

impl Migration {
    /// # Safety
    /// The range is whole pages that nothing else uses, and stays mapped until the result is dropped.
    pub unsafe fn new(address: usize, bytes: usize) -> Self {
        EARLIER_HANDLER.get_or_init(install_handler);
        lock(&ALL_PAGES).push(Pages {
            address,
            bytes,
            location: Location::Host,
            is_read_mostly: false,
            prefers_device: false,
            other_side: None,
        });
        Self { address }
    }

    pub fn advise(&self, advice: ze_memory_advice_t) {
        self.change(|pages| match advice {
            ZE_MEMORY_ADVICE_SET_READ_MOSTLY => pages.is_read_mostly = true,
            ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY => pages.is_read_mostly = false,
            ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION => pages.prefers_device = true,
            ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION => pages.prefers_device = false,
            _ => {}
        });
    }

    pub fn begin_work(&self) {
        self.change(|pages| {
            let mut users = 0;
            match pages.location {
                Location::Host => pages.change_sides(),
                Location::Working(others) => users = others,
                Location::Device => pages.protect(false),
            }
            if pages.is_stuck() && pages.other_side.is_none() {
                pages.other_side = Some(pages.contents().to_vec());
            }
            pages.location = Location::Working(users + 1);
        });
    }

    pub fn end_work(&self) {
        self.change(|pages| match pages.location {
            Location::Working(users @ 2..) => pages.location = Location::Working(users - 1),
            _ => {
                pages.protect(true);
                pages.location = Location::Device;
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Pages)) {
        if let Some(pages) = lock(&ALL_PAGES).iter_mut().find(|it| it.address == self.address) {
            change(pages);
        }
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        self.change(|pages| pages.protect(false));
        lock(&ALL_PAGES).retain(|pages| pages.address != self.address);
    }
}

impl Pages {
    fn is_stuck(&self) -> bool {
        self.is_read_mostly && self.prefers_device
    }

    fn protect(&self, is_protected: bool) {
        let access =
            if is_protected { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        // SAFETY: the pages are this allocation's alone.
        unsafe { libc::mprotect(self.address as *mut c_void, self.bytes, access) };
    }

    fn contents(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped and open, and neither side uses them while they move.
        unsafe { slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) }
    }

    /// Both sides use the same pages, so a move that works changes nothing.
    fn change_sides(&mut self) {
        if self.is_stuck()
            && let Some(mut other_side) = self.other_side.take()
        {
            self.contents().swap_with_slice(&mut other_side);
            self.other_side = Some(other_side);
        }
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that the flags say.
    unsafe {
        let (mut own, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        own.sa_sigaction = on_fault as *const () as usize;
        own.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &own, &mut earlier);
        earlier
    }
}

extern "C" fn on_fault(signal: c_int, details: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the details of a fault.
    let address = unsafe { (*details).si_addr() }.addr();
    for pages in lock(&ALL_PAGES).iter_mut() {
        if address.wrapping_sub(pages.address) < pages.bytes {
            // Another thread may have brought it back already.
            if pages.location == Location::Device {
                pages.protect(false);
                pages.change_sides();
                pages.location = Location::Host;
            }
            return;
        }
    }
    let Some(earlier) = EARLIER_HANDLER.get() else { return };
    // SAFETY: the flag says that the earlier handler takes these arguments. Any other is put back,
    // and gets the signal when the access is tried again.
    unsafe {
        if earlier.sa_flags & libc::SA_SIGINFO != 0 && earlier.sa_sigaction > libc::SIG_IGN {
            type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, details, context);
        } else {
            libc::sigaction(signal, earlier, ptr::null_mut());
        }
    }
}

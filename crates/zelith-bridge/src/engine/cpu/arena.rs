//! Device memory that the host cannot touch.
//!
//! One sparse file is mapped twice. Clients get addresses in the view that faults; kernels and
//! copies use the other. The file's descriptor is what another process maps.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::sync::{Arc, Mutex};

use zelith_error::lock;

use crate::engine::{Error, Memory, Result};

const CAPACITY: usize = 1 << 40;
/// The page size of Intel's discrete GPUs.
const GRANULE: usize = 64 << 10;
/// How much of each end of an allocation is poisoned, so that a huge one stays sparse.
const POISONED: usize = 64 << 20;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Lives as long as the process, so its views are never unmapped.
pub struct Arena {
    file: File,
    guarded_view: usize,
    open_view: usize,
    /// The start and length of each block.
    blocks: Mutex<BTreeMap<usize, usize>>,
    /// How many running kernels follow pointers through the guarded view.
    visitors: Mutex<usize>,
}

struct Block {
    arena: Arc<Arena>,
    start: usize,
    length: usize,
    is_imported: bool,
}

/// # Safety
/// If `at` is given, that range must be the caller's to replace.
unsafe fn map(
    at: Option<usize>,
    length: usize,
    access: i32,
    file: RawFd,
    offset: usize,
) -> Result<usize> {
    let flags = libc::MAP_SHARED | libc::MAP_NORESERVE | at.map_or(0, |_| libc::MAP_FIXED);
    // SAFETY: the kernel picks a free range, or the caller owns the one given.
    match unsafe {
        libc::mmap(at.unwrap_or(0) as _, length, access, flags, file, offset as libc::off_t)
    } {
        libc::MAP_FAILED => Err(system_error()),
        address => Ok(address as usize),
    }
}

fn system_error() -> Error {
    Error::Unavailable(format!("cannot map device memory: {}", std::io::Error::last_os_error()))
}

impl Arena {
    pub fn new() -> Result<Arc<Self>> {
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let file = unsafe {
            match libc::memfd_create(c"zelith-bridge".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(system_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.set_len(CAPACITY as u64).map_err(|_| system_error())?;
        let view = |access| -> Result<usize> {
            // SAFETY: no address is given, and the advice changes no contents.
            unsafe {
                let address = map(None, CAPACITY, access, file.as_raw_fd(), 0)?;
                libc::madvise(address as _, CAPACITY, libc::MADV_DONTDUMP);
                Ok(address)
            }
        };
        let (guarded_view, open_view) = (view(libc::PROT_NONE)?, view(READ_WRITE)?);
        Ok(Arc::new(Self {
            file,
            guarded_view,
            open_view,
            blocks: Mutex::default(),
            visitors: Mutex::new(0),
        }))
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.guarded_view) < CAPACITY
    }

    /// Where the CPU can reach what a client's address names.
    pub fn reach(&self, address: usize) -> *mut u8 {
        (if self.contains(address) {
            address - self.guarded_view + self.open_view
        } else {
            address
        }) as *mut u8
    }

    /// Takes the first gap that fits, leaving a granule between blocks.
    fn reserve(self: &Arc<Self>, size: usize, is_imported: bool) -> Result<Block> {
        let length = size.min(CAPACITY).next_multiple_of(GRANULE);
        let (mut blocks, mut start) = (lock(&self.blocks), GRANULE);
        for (&taken, &taken_length) in blocks.iter() {
            if start + length < taken {
                break;
            }
            start = taken + taken_length + GRANULE;
        }
        if start + length >= CAPACITY {
            return Err(Error::OutOfMemory);
        }
        blocks.insert(start, length);
        Ok(Block { arena: self.clone(), start, length, is_imported })
    }

    pub fn allocate(self: &Arc<Self>, size: usize, poison: u8) -> Result<Box<dyn Memory>> {
        let block = self.reserve(size, false)?;
        // Unused parts of the file read as zero.
        if poison == 0 {
            return Ok(Box::new(block));
        }
        let (first, head) = (self.reach(block.address()), size.min(POISONED));
        let tail = (size - head).min(POISONED);
        // SAFETY: both ends lie in the block, which nothing else knows yet.
        unsafe {
            first.write_bytes(poison, head);
            first.add(size - tail).write_bytes(poison, tail);
        }
        Ok(Box::new(block))
    }

    pub fn import(
        self: &Arc<Self>,
        file: BorrowedFd<'_>,
        offset: u64,
        size: usize,
    ) -> Result<Box<dyn Memory>> {
        let block = self.reserve(size, true)?;
        block.back_with(file.as_raw_fd(), offset as usize)?;
        Ok(Box::new(block))
    }

    /// Runs a kernel that follows pointers in memory, which hold addresses of the guarded view.
    pub fn unguarded<T>(&self, run: impl FnOnce() -> T) -> T {
        let count = |change| {
            let mut visitors = lock(&self.visitors);
            *visitors = visitors.wrapping_add_signed(change);
            let access = if *visitors > 0 { READ_WRITE } else { libc::PROT_NONE };
            // SAFETY: the view is the arena's own, and no reference points into it.
            unsafe { libc::mprotect(self.guarded_view as _, CAPACITY, access) };
        };
        count(1);
        let result = run();
        count(-1);
        result
    }
}

impl Block {
    fn back_with(&self, file: RawFd, offset: usize) -> Result<()> {
        let Arena { guarded_view, open_view, .. } = &*self.arena;
        // SAFETY: the block owns its range in both views.
        unsafe {
            map(Some(guarded_view + self.start), self.length, libc::PROT_NONE, file, offset)?;
            map(Some(open_view + self.start), self.length, READ_WRITE, file, offset).map(drop)
        }
    }
}

impl Memory for Block {
    fn address(&self) -> usize {
        self.arena.guarded_view + self.start
    }

    fn export(&self) -> Result<(RawFd, u64)> {
        match self.is_imported {
            true => Err(Error::Unavailable(
                "only the process that allocated memory can share it".into(),
            )),
            false => Ok((self.arena.file.as_raw_fd(), self.start as u64)),
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A range that still shows another process's pages must never be handed out again.
        if self.is_imported && self.back_with(self.arena.file.as_raw_fd(), self.start).is_err() {
            return;
        }
        // SAFETY: the block owns the range, and no work uses it any more.
        unsafe {
            libc::madvise(self.arena.reach(self.address()).cast(), self.length, libc::MADV_REMOVE)
        };
        lock(&self.arena.blocks).remove(&self.start);
    }
}

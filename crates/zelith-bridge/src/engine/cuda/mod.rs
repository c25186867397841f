//! Runs kernels on the first NVIDIA card that CUDA shows, through its driver library alone.
//!
//! Host and shared memory are pinned host memory, and local memory is dynamic shared memory. A
//! closed list that copies pageable memory does not become a graph. More than 65,535 work-groups in
//! y or z take several launches. Device memory cannot be shared between processes.

/// Calls a CUDA function on the card's context. The caller vouches for the arguments.
macro_rules! cuda {
    ($card:expr, $name:ident($($argument:expr),*)) => {
        $card.api.check(stringify!($name), ($card.enter().$name)($($argument),*))
    };
}

mod api;
mod marker;
mod program;
mod stream;

use super::{Description, Engine, Error, Memory, MemoryKind, POISON, Program, Result, Stream};
use api::{Api, Handle};
use std::ffi::{CStr, c_int};
use std::sync::{Arc, Mutex};
use zelith_sys::load_failure;

pub(crate) const NAME: &str = "cuda";

const NVIDIA: u32 = 0x10DE;
/// `PORTABLE | DEVICEMAP`, for allocating and for registering host memory.
const MAPPED: u32 = 0x3;
const READ_ONLY: u32 = 0x8;

/// `CUdevice_attribute`.
#[derive(Clone, Copy)]
enum Attribute {
    MaxGroupSize = 1,
    ClockKilohertz = 13,
    Multiprocessors = 16,
    CacheBytes = 38,
    MajorVersion = 75,
    MaxSharedBytes = 97,
}

/// The card's primary context, which other CUDA users in the process share.
struct Card {
    api: Api,
    context: Handle,
    description: Description,
}

impl Card {
    /// Makes the context current on this thread. A failure shows in the call that follows.
    fn enter(&self) -> &Api {
        // SAFETY: the context is retained for the life of the process.
        unsafe { (self.api.cuCtxSetCurrent)(self.context) };
        &self.api
    }
}

/// Something of CUDA's that is released on drop.
struct Owned<T: Copy = Handle> {
    card: Arc<Card>,
    raw: T,
    release: unsafe extern "C" fn(T) -> c_int,
}

impl<T: Copy + Default> Owned<T> {
    /// # Safety
    /// When `create` succeeds, it must have written something that `release` releases.
    unsafe fn new(
        card: &Arc<Card>,
        release: unsafe extern "C" fn(T) -> c_int,
        create: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = T::default();
        create(&mut raw)?;
        Ok(Self { card: card.clone(), raw, release })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        self.card.enter();
        // SAFETY: `new` paired the two. A failure means that the context is gone, and the resource with it.
        unsafe { (self.release)(self.raw) };
    }
}

impl Memory for Owned<usize> {
    fn address(&self) -> usize {
        self.raw
    }
}

struct Cuda {
    card: Arc<Card>,
    clock: Arc<Mutex<marker::Clock>>,
}

/// Starts the engine.
pub fn open() -> Result<Arc<dyn Engine>> {
    let unavailable = |why: &dyn std::fmt::Display| {
        Error::Unavailable(format!("the cuda engine cannot start: {why}"))
    };
    // SAFETY: NVIDIA's driver is safe to load, and each signature is that of cuda.h.
    let api = unsafe { Api::load("libcuda.so.1".as_ref()) }.map_err(|error| {
        unavailable(&format!("it needs libcuda.so.1, NVIDIA's driver ({})", load_failure(&error)))
    })?;
    let card = Arc::new(first_card(api).map_err(|error| unavailable(&error))?);
    Ok(Arc::new(Cuda { clock: Arc::new(Mutex::new(marker::Clock::start(&card)?)), card }))
}

fn first_card(api: Api) -> Result<Card> {
    let (mut device, mut context, mut memory_bytes, mut name) =
        (0, Handle::default(), 0, [0_u8; 256]);
    // SAFETY: each call writes only to the local that it is given, and the name's length is passed.
    unsafe {
        api.check("cuInit", (api.cuInit)(0))?;
        api.check("cuDeviceGet", (api.cuDeviceGet)(&mut device, 0))?;
        api.check(
            "cuDeviceGetName",
            (api.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int, device),
        )?;
        api.check("cuDeviceTotalMem", (api.cuDeviceTotalMem_v2)(&mut memory_bytes, device))?;
        api.check(
            "cuDevicePrimaryCtxRetain",
            (api.cuDevicePrimaryCtxRetain)(&mut context, device),
        )?;
    }
    let attribute = |attribute: Attribute| {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        let status = unsafe { (api.cuDeviceGetAttribute)(&mut value, attribute as c_int, device) };
        api.check("cuDeviceGetAttribute", status).map(|()| value as u32)
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    if attribute(Attribute::MajorVersion)? < 8 {
        return Err(Error::Unavailable(format!("the {name} is older than compute capability 8.0")));
    }
    let description = Description {
        name,
        vendor_id: NVIDIA,
        compute_units: attribute(Attribute::Multiprocessors)?,
        clock_mhz: attribute(Attribute::ClockKilohertz)? / 1000,
        memory_bytes: memory_bytes as u64,
        cache_bytes: attribute(Attribute::CacheBytes)?.into(),
        local_memory_bytes: attribute(Attribute::MaxSharedBytes)?,
        max_group_size: attribute(Attribute::MaxGroupSize)?,
        subgroup_sizes: vec![8, 16, 32],
        cooperative_matrices: true,
    };
    Ok(Card { api, context, description })
}

impl Engine for Cuda {
    fn description(&self) -> &Description {
        &self.card.description
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Box<dyn Memory>> {
        let card = &self.card;
        // SAFETY: each allocation is paired with its own kind of free, and the fill stays inside it.
        unsafe {
            // Shared memory is pinned host memory too: too much managed memory can hang the card.
            if kind != MemoryKind::Device {
                return Ok(Box::new(Owned::new(card, card.api.cuMemFreeHost, |raw| {
                    cuda!(card, cuMemHostAlloc(raw, size, MAPPED))
                })?));
            }
            let memory = Owned::new(card, card.api.cuMemFree_v2, |raw| {
                cuda!(card, cuMemAlloc_v2(raw, size))
            })?;
            cuda!(card, cuMemsetD8Async(memory.raw, POISON, size, Handle::PER_THREAD_STREAM))?;
            cuda!(card, cuStreamSynchronize(Handle::PER_THREAD_STREAM))?;
            Ok(Box::new(memory))
        }
    }

    fn pin(&self, address: usize, size: usize) -> Result<Box<dyn Memory>> {
        let card = &self.card;
        // SAFETY: CUDA checks the range, and what it registered is what gets unregistered.
        let pinned = unsafe {
            Owned::new(card, card.api.cuMemHostUnregister, |raw| {
                *raw = address;
                cuda!(card, cuMemHostRegister_v2(address, size, MAPPED)).or_else(|_| {
                    cuda!(card, cuMemHostRegister_v2(address, size, MAPPED | READ_ONLY))
                })
            })
        };
        Ok(Box::new(pinned?))
    }

    fn build(&self, spirv: &[u32]) -> Result<Box<dyn Program>> {
        self.load(spirv, &program::compile(&self.card, spirv)?)
    }

    fn load(&self, _spirv: &[u32], binary: &[u8]) -> Result<Box<dyn Program>> {
        Ok(Box::new(program::CudaProgram::load(&self.card, binary)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CudaStream::new(&self.card, self.clock.clone())?))
    }
}

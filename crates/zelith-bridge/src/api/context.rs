//! Contexts. Memory, events and modules of one context are refused in another.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use crate::abi::{Items, Status, demand, ensure, handles, misuse};
use crate::allocation::Allocation;
use crate::counters;
use crate::device::{Card, Device, Driver};
use crate::faults;

pub struct Context {
    /// Never empty.
    pub cards: Vec<Arc<Card>>,
    devices: Vec<Arc<Device>>,
    /// By first address.
    pub allocations: Mutex<BTreeMap<usize, Arc<Allocation>>>,
    pub has_allocated: AtomicBool,
}

handle!(ze_context_handle_t => Context);

impl Context {
    /// Refuses a device that is neither in the context nor a tile of one that is.
    pub fn admit(&self, device: &Device) -> Status {
        let covers = |own: &Arc<Device>| {
            own.card.index == device.card.index && (own.tile.is_none() || own.tile == device.tile)
        };
        demand(self.devices.iter().any(covers), "the device is not in this context")
    }

    /// Refuses the object that `what` names if `owner` is another context.
    pub fn expect(&self, owner: &Context, what: &str) -> Status {
        if std::ptr::eq(self, owner) {
            Ok(())
        } else {
            Err(misuse(format!("the {what} belongs to another context")))
        }
    }

    /// The allocation that holds `address`, or ends there.
    pub fn allocation_at(&self, address: usize) -> Option<Arc<Allocation>> {
        let allocations = lock(&self.allocations);
        let (_, allocation) = allocations.range(..=address).next_back()?;
        (address - allocation.address <= allocation.size).then(|| allocation.clone())
    }

    /// The allocation that holds `size` bytes at `address`; `None` for the client's own memory.
    pub fn resolve(&self, address: usize, size: usize) -> Status<Option<Arc<Allocation>>> {
        ensure(address != 0, ZE_RESULT_ERROR_INVALID_NULL_POINTER)?;
        let holding = |context: &Context, size| {
            context.allocation_at(address).filter(|found| size == 0 || address < found.end())
        };
        let problem = match holding(self, size) {
            Some(allocation) if size <= allocation.end() - address => return Ok(Some(allocation)),
            Some(allocation) => {
                format!("reach past the end of an allocation of {} bytes", allocation.size)
            }
            None if handles::all::<Context>().iter().any(|other| holding(other, 1).is_some()) => {
                "belong to another context".into()
            }
            None if self.cards[0].engine.is_device_address(address) => {
                "are device memory that is not allocated".into()
            }
            None => return Ok(None),
        };
        Err(misuse(format!("the {size} bytes at {address:#x} {problem}")))
    }

    /// [`Context::resolve`] where the client's own memory will not do.
    pub fn resolve_allocated(&self, address: usize, size: usize) -> Status<Arc<Allocation>> {
        self.resolve(address, size)?
            .ok_or_else(|| misuse(format!("{address:#x} is not memory that this driver allocated")))
    }
}

fn create(driver: Arc<Driver>, _: &ze_context_desc_t, context: &mut ze_context_handle_t) -> Status {
    create_on(&driver, &driver.devices, context)
}

fn create_ex(
    driver: Arc<Driver>,
    _: &ze_context_desc_t,
    count: u32,
    devices: Items<ze_device_handle_t>,
    context: &mut ze_context_handle_t,
) -> Status {
    create_on(
        &driver,
        if count == 0 { &driver.devices } else { devices.get(count as usize)? },
        context,
    )
}

fn create_on(
    driver: &Driver,
    devices: &[ze_device_handle_t],
    context: &mut ze_context_handle_t,
) -> Status {
    let find_all = |list: &[ze_device_handle_t]| {
        list.iter().map(|device| handles::find(device.0)).collect::<Status<Vec<Arc<Device>>>>()
    };
    let (devices, offered) = (find_all(devices)?, find_all(&driver.devices)?);
    let mut cards: Vec<Arc<Card>> = devices.iter().map(|device| device.card.clone()).collect();
    cards.sort_by_key(|card| card.index);
    cards.dedup_by_key(|card| card.index);
    let is_offered =
        |card: &Arc<Card>| offered.iter().any(|device| device.card.index == card.index);
    demand(cards.iter().all(is_offered), "a device belongs to another driver")?;
    ensure(cards.len() == 1 || !faults::current().multi_device_context, ZE_RESULT_ERROR_UNKNOWN)?;
    context.0 = handles::create(Context {
        cards,
        devices,
        allocations: Mutex::default(),
        has_allocated: AtomicBool::new(false),
    });
    Ok(())
}

fn destroy(context: ze_context_handle_t) -> Status {
    let context = handles::destroy::<Context>(context.0)?;
    let leaked = std::mem::take(&mut *lock(&context.allocations));
    leaked.values().for_each(|allocation| allocation.release());
    Ok(())
}

fn status(context: Arc<Context>) -> Status {
    context.cards.iter().try_for_each(|card| card.check())
}

fn make_resident(
    context: Arc<Context>,
    device: Arc<Device>,
    memory: *mut c_void,
    size: usize,
) -> Status {
    context.admit(&device)?;
    let allocation = context.resolve_allocated(memory.addr(), size)?;
    if allocation.is_peer_of(&device) {
        counters::count("peer_resident_bytes", size as u64, "zeContextMakeMemoryResident");
    }
    device.check_residency()
}

fn evict(context: Arc<Context>, device: Arc<Device>, memory: *mut c_void, size: usize) -> Status {
    context.admit(&device)?;
    context.resolve_allocated(memory.addr(), size).map(drop)
}

table! {
    zeGetContextProcAddrTable: ze_context_dditable_t {
        pfnCreate: zeContextCreate = create,
        pfnDestroy: zeContextDestroy = destroy,
        pfnGetStatus: zeContextGetStatus = status,
        pfnMakeMemoryResident: zeContextMakeMemoryResident = make_resident,
        pfnEvictMemory: zeContextEvictMemory = evict,
        pfnCreateEx: zeContextCreateEx since 1 = create_ex,
    }
}

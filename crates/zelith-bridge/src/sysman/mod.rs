//! Scripted Sysman devices, one for each card. Their figures are made up; their habits are those
//! of Intel's driver on Linux.
//!
//! They have handles of their own, in the reverse of the cards' order, so a client that passes a
//! core handle or matches by position is caught.

mod activity;
mod device;
mod script;
mod sensors;

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use zelith_sys::*;

use self::script::{Reads, SCRIPT};
use crate::abi::{FromRaw, Slots, Status, ensure, explain, handles};
use crate::device::{Card, Device, cards};
use crate::settings::variable;

/// An engine, sensor or domain.
struct Part<Kind> {
    card: Arc<Card>,
    /// `None` if it belongs to the whole card.
    tile: Option<u32>,
    kind: Kind,
    reads: Reads,
}

impl<Kind> Part<Kind> {
    /// `onSubdevice` and `subdeviceId`.
    fn place(&self) -> (ze_bool_t, u32) {
        (self.tile.is_some().into(), self.tile.unwrap_or(0))
    }

    /// A card's second tile has half as much of everything as its first.
    fn for_tile(&self, amount: u64) -> u64 {
        amount >> self.tile.unwrap_or(0)
    }

    fn read(&self) -> Status<script::Read> {
        self.card.check().map(|()| self.reads.next())
    }
}

/// Publishes one card's parts.
struct Parts<'a>(&'a Arc<Card>);

impl Parts<'_> {
    fn one<Kind: Send + Sync + 'static>(&self, tile: Option<u32>, kind: Kind) -> *mut c_void {
        handles::publish(Arc::new(Part {
            card: self.0.clone(),
            tile,
            kind,
            reads: Reads::default(),
        }))
    }

    /// The parts of each tile, or of the card if it has only one.
    fn on_tiles<Kind: Send + Sync + 'static, Handle>(
        &self,
        handle: fn(*mut c_void) -> Handle,
        kinds: impl Fn() -> Vec<Kind>,
    ) -> Vec<Handle> {
        let tiles = self.0.profile.tiles;
        let places = (0..tiles).map(|tile| (tiles > 1).then_some(tile));
        places
            .flat_map(|tile| kinds().into_iter().map(move |kind| handle(self.one(tile, kind))))
            .collect()
    }

    /// What only a discrete card has.
    fn if_discrete<Handle>(&self, handles: Vec<Handle>) -> Vec<Handle> {
        if self.0.profile.is_integrated { Vec::new() } else { handles }
    }
}

struct SysmanDevice {
    card: Arc<Card>,
    pcie_reads: Reads,
    activity: activity::Handles,
    sensors: sensors::Handles,
}

struct SysmanDriver;

handle!(zes_driver_handle_t => SysmanDriver);

static DRIVER: LazyLock<zes_driver_handle_t> =
    LazyLock::new(|| ze_driver_handle_t(handles::publish(Arc::new(SysmanDriver))));

static DEVICES: LazyLock<Vec<(zes_device_handle_t, Arc<SysmanDevice>)>> = LazyLock::new(|| {
    let publish = |card: &Arc<Card>| {
        let parts = Parts(card);
        let device = Arc::new(SysmanDevice {
            card: card.clone(),
            pcie_reads: Reads::default(),
            activity: activity::Handles::new(&parts),
            sensors: sensors::Handles::new(&parts),
        });
        (ze_device_handle_t(handles::publish(device.clone())), device)
    };
    cards().iter().rev().map(publish).collect()
});

static IS_STARTED: AtomicBool = AtomicBool::new(false);

impl FromRaw<zes_device_handle_t> for Arc<SysmanDevice> {
    unsafe fn from_raw(raw: zes_device_handle_t) -> Status<Self> {
        if !script::is_set("legacy") {
            return handles::find(raw.0);
        }
        // Before `zesInit`, core handles served if the variable was set.
        ensure(variable("ZES_ENABLE_SYSMAN") == "1", ZE_RESULT_ERROR_UNINITIALIZED)?;
        let core = handles::find::<Device>(raw.0)?;
        let found = DEVICES.iter().find(|(_, device)| device.card.index == core.card.index);
        Ok(found.ok_or(ZE_RESULT_ERROR_INVALID_NULL_HANDLE)?.1.clone())
    }
}

fn init(_: zes_init_flags_t) -> Status {
    SCRIPT.as_ref().map_err(|problem| explain(ZE_RESULT_ERROR_UNINITIALIZED, problem))?;
    ensure(!cards().is_empty(), ZE_RESULT_ERROR_UNINITIALIZED)?;
    IS_STARTED.store(true, SeqCst);
    Ok(())
}

fn drivers(count: &mut u32, drivers: Slots<zes_driver_handle_t>) -> Status {
    ensure(IS_STARTED.load(SeqCst), ZE_RESULT_ERROR_UNINITIALIZED)?;
    drivers.fill(count, [*DRIVER])
}

table! {
    zesGetGlobalProcAddrTable: zes_global_dditable_t {
        pfnInit: zesInit since 5 = init,
    }
}

table! {
    zesGetDriverProcAddrTable: zes_driver_dditable_t {
        pfnGet: zesDriverGet since 5 = drivers,
    }
}

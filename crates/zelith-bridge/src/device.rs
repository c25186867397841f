//! The cards that `ZELITH_BRIDGE` lists, and the drivers and devices that Level Zero shows for them.
//!
//! Cards with the same profile and engine share a driver. Card `n`, counted from 0, is on PCI bus
//! `n + 3`.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use zelith_sys::*;

use crate::abi::{Status, ensure, handles};
use crate::counters;
use crate::engine::{self, Engine, Memory, MemoryKind};
use crate::profile::{Profile, QueueGroup};
use crate::settings::{SETTINGS, items, variable};
use crate::{faults, spirv, sync};

/// Each state replaces only those before it.
#[repr(u8)]
enum Health {
    Working,
    /// Work never finishes.
    Hung,
    /// Lost as after a reset by the kernel, when an endless wait never returns.
    Reset,
    /// Lost because work failed.
    Failed,
}

/// One item of `ZELITH_BRIDGE`.
pub struct Card {
    /// Its place in the list.
    pub index: usize,
    pub profile: Profile,
    pub engine: Arc<dyn Engine>,
    pub engine_name: String,
    pub pci_bus: u32,
    /// How many kernels it has begun to run.
    pub launches: AtomicU64,
    health: AtomicU8,
    /// Where kernels report broken 2D block rules.
    status_word: OnceLock<engine::Result<Box<dyn Memory>>>,
    switched_on: Instant,
}

/// A whole card, or one tile of it.
pub struct Device {
    pub card: Arc<Card>,
    pub tile: Option<u32>,
    /// It is listed under its card, not by the driver.
    pub is_sub_device: bool,
    pub sub_devices: Vec<ze_device_handle_t>,
    pub allocated_bytes: AtomicU64,
}

/// The cards of one product family.
pub struct Driver {
    pub first_card: Arc<Card>,
    pub devices: Vec<ze_device_handle_t>,
}

handle!(ze_device_handle_t => Device);
handle!(ze_driver_handle_t => Driver);

pub struct Machine {
    cards: Vec<Arc<Card>>,
    pub drivers: Vec<ze_driver_handle_t>,
}

/// An error says what is wrong with the environment.
pub static MACHINE: LazyLock<Result<Machine, String>> = LazyLock::new(|| {
    if let Some(problem) = SETTINGS.problem.clone().or_else(|| faults::current().problem.clone()) {
        return Err(problem);
    }
    let cards = read_cards(&variable("ZELITH_BRIDGE"))?;
    let mut drivers: Vec<Driver> = Vec::new();
    for (card, device) in visible_devices(&cards) {
        match drivers.iter_mut().find(|driver| driver.first_card.is_like(&card)) {
            Some(driver) => driver.devices.push(device),
            None => drivers.push(Driver { first_card: card, devices: vec![device] }),
        }
    }
    let drivers = drivers
        .into_iter()
        .map(|driver| ze_driver_handle_t(handles::publish(Arc::new(driver))))
        .collect();
    Ok(Machine { cards, drivers })
});

/// Every card, whatever the affinity mask hides.
pub fn cards() -> &'static [Arc<Card>] {
    MACHINE.as_ref().map_or(&[], |machine| &machine.cards)
}

fn read_cards(list: &str) -> Result<Vec<Arc<Card>>, String> {
    let list = if list.trim().is_empty() { "native" } else { list };
    let mut cards: Vec<Arc<Card>> = Vec::new();
    for item in items(list) {
        let (key, engine_name) = item.split_once('@').unwrap_or((item, "cpu"));
        if key == "none" {
            continue;
        }
        let engine = match cards.iter().find(|card| card.engine_name == engine_name) {
            Some(card) => card.engine.clone(),
            None => engine::open(engine_name)
                .map_err(|error| format!("ZELITH_BRIDGE: {item}: {error}"))?,
        };
        let profile = Profile::named(key, engine.description())
            .map_err(|problem| format!("ZELITH_BRIDGE: {problem}"))?;
        if engine_name == engine::xe::NAME {
            engine::xe::gpu(key).map_err(|error| format!("ZELITH_BRIDGE: {item}: {error}"))?;
        }
        let index = cards.len();
        cards.push(Arc::new(Card {
            index,
            profile,
            engine,
            engine_name: engine_name.into(),
            pci_bus: 3 + index as u32,
            launches: AtomicU64::new(0),
            health: AtomicU8::new(Health::Working as u8),
            status_word: OnceLock::new(),
            switched_on: Instant::now(),
        }));
    }
    Ok(cards)
}

/// Applies `ZE_FLAT_DEVICE_HIERARCHY` and `ZE_AFFINITY_MASK`, which numbers tiles in FLAT mode and
/// `card[.tile]` in COMPOSITE mode.
fn visible_devices(cards: &[Arc<Card>]) -> Vec<(Arc<Card>, ze_device_handle_t)> {
    let is_composite = variable("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE";
    let mask = variable("ZE_AFFINITY_MASK");
    let allows = |name: String| mask.trim().is_empty() || items(&mask).any(|item| item == name);
    let (mut devices, mut number) = (Vec::new(), 0);
    for card in cards {
        let publish = |tile, is_sub_device, sub_devices| {
            let device = Device {
                card: card.clone(),
                tile,
                is_sub_device,
                sub_devices,
                allocated_bytes: AtomicU64::new(0),
            };
            ze_device_handle_t(handles::publish(Arc::new(device)))
        };
        if card.profile.is_npu() {
            devices.push((card.clone(), publish(None, false, Vec::new())));
            continue;
        }
        let tiles: Vec<u32> = (0..card.profile.tiles)
            .filter(|tile| match is_composite {
                true => allows(format!("{number}")) || allows(format!("{number}.{tile}")),
                false => allows(format!("{}", number + tile)),
            })
            .collect();
        number += if is_composite { 1 } else { card.profile.tiles };
        if is_composite && tiles.len() > 1 {
            let sub_devices =
                tiles.iter().map(|&tile| publish(Some(tile), true, Vec::new())).collect();
            devices.push((card.clone(), publish(None, false, sub_devices)));
        } else {
            let alone =
                |&tile| publish((card.profile.tiles > 1).then_some(tile), false, Vec::new());
            devices.extend(tiles.iter().map(|tile| (card.clone(), alone(tile))));
        }
    }
    devices
}

impl Card {
    /// The GPU whose machine code it executes, if it has the engine for that.
    pub fn machine_code(&self) -> Option<&'static zelith_xe::Gpu> {
        zelith_xe::Gpu::named(self.profile.key).filter(|_| self.engine_name == engine::xe::NAME)
    }

    /// Whether the two are of one family, and so share a driver and are peers.
    pub fn is_like(&self, other: &Card) -> bool {
        self.profile.key == other.profile.key && self.engine_name == other.engine_name
    }

    pub fn device_type(&self) -> ze_device_type_t {
        if self.profile.is_npu() { ZE_DEVICE_TYPE_VPU } else { ZE_DEVICE_TYPE_GPU }
    }

    fn worsen(&self, health: Health) {
        self.health.fetch_max(health as u8, SeqCst);
        sync::wake();
    }

    pub fn hang(&self) {
        self.worsen(Health::Hung);
    }

    pub fn reset(&self) {
        self.worsen(Health::Reset);
    }

    /// Loses the card because work failed, and says why.
    pub fn fail(&self, why: &str) {
        eprintln!("zelith-bridge: {} is lost: {why}", self.profile.name);
        self.worsen(Health::Failed);
    }

    pub fn is_discrete_intel(&self) -> bool {
        !self.profile.is_integrated && !self.profile.is_native()
    }

    pub fn is_working(&self) -> bool {
        self.health.load(SeqCst) == Health::Working as u8
    }

    fn is_lost(&self) -> bool {
        self.health.load(SeqCst) >= Health::Reset as u8
    }

    pub fn check(&self) -> Status {
        ensure(!self.is_lost(), ZE_RESULT_ERROR_DEVICE_LOST)
    }

    /// Laid out as Intel's driver does: PCI ids, PCI address, and the tile counted from 1.
    pub fn uuid(&self, tile: Option<u32>) -> [u8; 16] {
        let mut uuid = [0; 16];
        uuid[..2].copy_from_slice(&(self.profile.vendor_id as u16).to_le_bytes());
        uuid[2..4].copy_from_slice(&(self.profile.pci_id as u16).to_le_bytes());
        uuid[8] = self.pci_bus as u8;
        uuid[15] = tile.map_or(0, |tile| tile as u8 + 1);
        uuid
    }

    /// Ticks of the card's timer in `duration`.
    pub fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_nanos() * u128::from(self.profile.timer_hz) / 1_000_000_000) as u64
    }

    /// The global timestamp at `time`.
    pub fn timestamp(&self, time: Instant) -> u64 {
        let ticks = self.ticks(time.saturating_duration_since(self.switched_on));
        ticks.wrapping_add(SETTINGS.timestamp_start.unwrap_or(0))
            & u64::MAX >> (64 - self.profile.timestamp_bits.0)
    }

    /// The address to pass to kernels that report a status.
    pub fn status_address(&self) -> Status<usize> {
        let word = self.status_word.get_or_init(|| {
            let memory = self.engine.allocate(MemoryKind::Host, size_of::<u32>())?;
            // SAFETY: the word is fresh host memory, which nothing else knows yet.
            unsafe { (memory.address() as *mut u32).write(0) };
            Ok(memory)
        });
        Ok(word.as_ref().map_err(Clone::clone)?.address())
    }

    /// The 2D block rules that finished kernels have broken.
    pub fn broken_rules(&self) -> Option<String> {
        let memory = self.status_word.get()?.as_ref().ok()?;
        // SAFETY: the word is aligned host memory that lives as long as the card, and kernels
        // change it atomically.
        let status = unsafe { AtomicU32::from_ptr(memory.address() as *mut u32) }.load(SeqCst);
        (status != 0).then(|| spirv::broken_rules(status))
    }
}

/// Serves a call that waits up to `nanoseconds` for work on `cards`.
pub fn wait_for(cards: &[Arc<Card>], nanoseconds: u64, done: impl Fn() -> bool) -> Status {
    let is_endless = nanoseconds == u64::MAX;
    let noticed = if is_endless { Health::Failed } else { Health::Reset } as u8;
    let timeout = if is_endless { Duration::MAX } else { Duration::from_nanos(nanoseconds) };
    let is_over = || done() || cards.iter().any(|card| card.health.load(SeqCst) >= noticed);
    // Intel's driver spends a finite wait in a bare loop. That would starve the CPU engines, so it
    // is only counted unless a fault asks for it.
    let start = Instant::now();
    if !is_endless && faults::current().spins {
        while !is_over() && start.elapsed() < timeout {
            std::hint::spin_loop();
        }
    } else {
        sync::wait(timeout, is_over);
    }
    if !is_endless {
        counters::adjust("spin_nanoseconds", start.elapsed().min(timeout).as_nanos() as i64);
    }
    if done() {
        return Ok(());
    }
    cards.iter().try_for_each(|card| card.check())?;
    Err(ZE_RESULT_NOT_READY.into())
}

impl Device {
    pub fn profile(&self) -> &Profile {
        &self.card.profile
    }

    pub fn tile_count(&self) -> u32 {
        if self.tile.is_some() { 1 } else { self.profile().tiles }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.profile().memory_bytes.saturating_mul(self.tile_count().into())
    }

    pub fn free_bytes(&self) -> u64 {
        self.memory_bytes().saturating_sub(self.allocated_bytes.load(SeqCst))
    }

    /// Refuses while more is allocated than fits, which the option `overcommit` allows.
    pub fn check_residency(&self) -> Status {
        let fits = self.allocated_bytes.load(SeqCst) <= self.memory_bytes();
        ensure(fits, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
    }

    pub fn queue_group(&self, ordinal: u32) -> Status<QueueGroup> {
        let group = self.profile().queue_groups.get(ordinal as usize).copied();
        group.ok_or_else(|| crate::abi::misuse(format!("the device has no queue group {ordinal}")))
    }
}

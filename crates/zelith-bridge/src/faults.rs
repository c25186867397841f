//! Injected faults, which let a test make the driver misbehave.
//!
//! The `corrupt-` faults apply to modules that are created while they are set. A process can
//! `dlopen` the bridge and call `zelithBridgeSetFaults`.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use zelith_error::lock;
use zelith_sys::*;
use zelith_xe::Misreading;

use crate::counters::adjust;
use crate::settings::{items, number, variable};
use crate::spirv::Sabotage;

/// What happens when a call begins.
#[derive(Clone, Copy)]
pub enum Action {
    Fail(ze_result_t),
    /// Loses the card at that place in `ZELITH_BRIDGE`, or every card.
    Lose(Option<usize>),
    Hang,
    Block,
    Count,
    Abort,
}

struct CallFault {
    name: String,
    /// Which matching calls it strikes, counted from 1.
    strikes: std::ops::RangeInclusive<u64>,
    seen: u64,
    action: Action,
}

/// What happens when a kernel is about to run.
#[derive(Clone, Copy)]
pub enum KernelFault {
    Slow,
    Hang,
    Lose,
}

/// Slows one card in proportion to its work.
#[derive(Clone)]
pub struct Throttle {
    /// Its place in `ZELITH_BRIDGE`.
    pub card: usize,
    pub per_group: Duration,
    /// Only kernels whose names hold this are slowed.
    pub kernels: String,
}

impl Throttle {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ':');
        let (card, microseconds) = (number(parts.next()?)?, number::<u32>(parts.next()?)?);
        let per_group = Duration::from_micros(microseconds.into());
        Some(Self { card, per_group, kernels: parts.next().unwrap_or("").into() })
    }
}

/// How access to another card's memory goes wrong.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PeerFault {
    FirstAllocation,
    PooledAllocations,
    LargeCopies,
    DeviceLost,
}

#[derive(Default)]
pub struct Faults {
    calls: Vec<CallFault>,
    pub kernels: Vec<(String, KernelFault)>,
    pub throttles: Vec<Throttle>,
    pub sabotage: Sabotage,
    pub misreading: Option<Misreading>,
    pub peer: Option<PeerFault>,
    pub multi_device_context: bool,
    pub spins: bool,
    /// Why `ZELITH_BRIDGE_FAULTS` could not be read; the driver then refuses to start.
    pub problem: Option<String>,
}

static FAULTS: LazyLock<Mutex<Faults>> =
    LazyLock::new(|| Mutex::new(Faults::parse(&variable("ZELITH_BRIDGE_FAULTS"))));

thread_local! {
    static ABSURD_COUNT: Cell<bool> = const { Cell::new(false) };
}

pub fn current() -> MutexGuard<'static, Faults> {
    lock(&FAULTS)
}

impl Faults {
    fn parse(list: &str) -> Self {
        let mut faults = Self::default();
        for fault in items(list) {
            if faults.add(fault).is_none() {
                faults.problem = Some(format!(
                    "ZELITH_BRIDGE_FAULTS: `{fault}` is not a fault; docs/bridge.md lists them"
                ));
            }
        }
        faults
    }

    fn add(&mut self, fault: &str) -> Option<()> {
        match fault.split_once('=').unwrap_or((fault, "")) {
            ("corrupt-matrix", "") => self.sabotage.matrices = true,
            ("corrupt-kernel", text) => self.sabotage.kernels.push(text.into()),
            ("corrupt-tanh", text) => self.sabotage.tangents.push(text.into()),
            ("misread", "dpas") => self.misreading = Some(Misreading::DpasLaneOrder),
            ("misread", "mach") => self.misreading = Some(Misreading::Mach),
            ("slow-kernel", text) => self.kernels.push((text.into(), KernelFault::Slow)),
            ("hang-kernel", text) => self.kernels.push((text.into(), KernelFault::Hang)),
            ("lose-kernel", text) => self.kernels.push((text.into(), KernelFault::Lose)),
            ("throttle", text) => self.throttles.push(Throttle::parse(text)?),
            ("multi-device-context", "") => self.multi_device_context = true,
            ("spin", "") => self.spins = true,
            ("peer", "first") => self.peer = Some(PeerFault::FirstAllocation),
            ("peer", "pooled") => self.peer = Some(PeerFault::PooledAllocations),
            ("peer", "large") => self.peer = Some(PeerFault::LargeCopies),
            ("peer", "lost") => self.peer = Some(PeerFault::DeviceLost),
            (call, action) => self.calls.push(CallFault::parse(call, action)?),
        }
        Some(())
    }
}

impl CallFault {
    fn parse(call: &str, action: &str) -> Option<Self> {
        let (name, which) = call.split_once('#').unwrap_or((call, "1+"));
        let strikes = match which.strip_suffix('+') {
            Some(first) => number(first)?..=u64::MAX,
            None => number(which)?..=number(which)?,
        };
        let action = match action.split_once(':').unwrap_or((action, "")) {
            ("fail", "") => Action::Fail(ZE_RESULT_ERROR_UNKNOWN),
            ("fail", code) => Action::Fail(ze_result_t(number(code)?)),
            ("lose", "") => Action::Lose(None),
            ("lose", card) => Action::Lose(Some(number(card)?)),
            ("hang", "") => Action::Hang,
            ("block", "") => Action::Block,
            ("count", "") => Action::Count,
            ("abort", "") => Action::Abort,
            _ => return None,
        };
        (name == "*" || name.starts_with("ze")).then(|| Self {
            name: name.into(),
            strikes,
            seen: 0,
            action,
        })
    }
}

/// Counts a call, and gives the fault that is due in it.
pub fn begin_call(name: &'static str) -> Option<Action> {
    adjust("*", 1);
    adjust(name, 1);
    let mut due = None;
    for fault in current().calls.iter_mut().filter(|fault| fault.name == "*" || fault.name == name)
    {
        fault.seen += 1;
        due = due.or(fault.strikes.contains(&fault.seen).then_some(fault.action));
    }
    ABSURD_COUNT.set(matches!(due, Some(Action::Count)));
    due
}

/// Whether the current call is to report an absurd count or size.
pub fn wants_absurd_count() -> bool {
    ABSURD_COUNT.get()
}

/// Replaces the faults, and gives 0. A list that cannot be read changes nothing, and gives 1.
///
/// # Safety
/// `list` must be a C string.
#[unsafe(export_name = "zelithBridgeSetFaults")]
unsafe extern "C" fn set_faults(list: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    let faults = Faults::parse(&unsafe { CStr::from_ptr(list) }.to_string_lossy());
    if let Some(problem) = &faults.problem {
        eprintln!("zelith-bridge: {problem}");
        return 1;
    }
    *current() = faults;
    0
}

//! Making the bridge fail, and reading its log.

use zelith_rigs::Rig;

pub const FAULTS: &str = "ZELITH_BRIDGE_FAULTS";

/// Cards that hang or are lost. Work that never ends keeps its memory, so leaks are not checked.
pub fn failing(cards: &str, fault: &str) -> Rig {
    Rig::interpreted(cards).env(FAULTS, fault).leaky()
}

/// The kernels that a `ZELITH_BRIDGE_LOG` names as launched, in order.
pub fn launched(log: &str) -> impl DoubleEndedIterator<Item = &str> {
    log.lines().filter_map(|line| line.strip_prefix("launches +1 "))
}

//! Load and memory of each process, and the card's load as their sum.

use std::collections::{BTreeMap, HashMap};

use super::cards::{Card, Driver};
use super::clients::{Client, Clients};
use super::fdinfo::Fdinfo;
use crate::counter::{Counter, Fall};
use crate::load::{Load, busiest};
use crate::reading::{Outcome, sum_of};
use crate::{Cause, Device, Engine, EngineClass, Missing, Process, Reading, Source};

/// A class, its number of engines, and how many of them one client kept busy.
type Share = Outcome<(EngineClass, u32, f64)>;

/// The previous counters of one card's clients.
#[derive(Default)]
pub(super) struct Usage {
    counters: HashMap<(u64, EngineClass), Counter>,
    has_sampled: bool,
}

impl Usage {
    /// A device with only its load and processes filled in.
    pub(super) fn read(&mut self, card: &Card, clients: &Clients) -> Device {
        let mut previous = std::mem::take(&mut self.counters);
        let measured: Vec<(&Client, Vec<Share>)> = clients
            .of(card.pci)
            .map(|client| (client, self.measure(client, &mut previous)))
            .collect();
        let mut by_pid = BTreeMap::<u32, Vec<_>>::new();
        for entry in &measured {
            entry.0.pids.iter().for_each(|&pid| by_pid.entry(pid).or_default().push(entry));
        }
        let has_sampled = std::mem::replace(&mut self.has_sampled, true);
        let all_visible = clients.all_visible.clone().map(|visible| visible && !card.has_guests);
        let engines = match all_visible.clone() {
            Err(why) => Reading::Missing(why),
            Ok(all_visible) if !measured.is_empty() => {
                total(measured.iter().flat_map(|(_, shares)| shares), all_visible)
            }
            Ok(true) if has_sampled => Reading::new(Ok(Vec::new()), Source::Fdinfo),
            Ok(true) => Reading::Missing(Missing::first_sample()),
            Ok(false) if card.has_guests => Reading::Missing(Missing::unsupported(
                "the card is shared with virtual functions, whose work the host does not see",
            )),
            Ok(false) => Reading::Missing(
                Missing::new(
                    Cause::Denied,
                    "no visible process uses the card, but some are hidden",
                )
                .with_fix(match card.driver {
                    Driver::Xe => {
                        "run as root, outside any container, or with CAP_PERFMON and --wake"
                    }
                    Driver::I915 => "run as root, outside any container",
                }),
            ),
        };
        let processes = by_pid.iter().map(|(&pid, own)| process(pid, own, clients)).collect();
        let all_processes_visible = Reading::new(all_visible, Source::Fdinfo);
        Device {
            utilization_percent: busiest(&engines),
            engines,
            processes: Reading::new(clients.all_visible.clone().map(|_| processes), Source::Fdinfo),
            all_processes_visible,
            ..Device::default()
        }
    }

    /// Each client has its own clock, so ratios are taken first and added afterwards.
    fn measure(
        &mut self,
        client: &Client,
        previous: &mut HashMap<(u64, EngineClass), Counter>,
    ) -> Vec<Share> {
        if client.info.classes.is_empty() {
            return vec![Err(Missing::unsupported(
                "this kernel counts no engine time for clients",
            ))];
        }
        let shares = client.info.classes.iter().map(|(&class, lines)| {
            let key = (client.info.client, class);
            let counter =
                self.counters.entry(key).or_insert(previous.remove(&key).unwrap_or_default());
            let busy = lines.busy(client.read_at.as_nanos() as u64)?;
            Ok((class, busy.capacity, counter.advance(busy.count, busy.time, Fall::Jitter)?.rate()))
        });
        shares.collect()
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn remembered(&self) -> usize {
        self.counters.len()
    }
}

/// The system's memory that the clients of `card` hold.
///
/// fdinfo does not say which buffers are shared with whom, so of those only the largest client's count.
pub(super) fn system_memory(card: &Card, clients: &Clients) -> Reading<u64> {
    let sum = || {
        let all_visible = clients.all_visible.clone()? && !card.has_guests;
        let (mut private, mut most_shared) = (0_u64, 0);
        for Client { info, .. } in clients.of(card.pci) {
            let resident = info.host.clone()?;
            let shared = info.shared.clone().unwrap_or(0).min(resident);
            private = private.saturating_add(resident - shared);
            most_shared = most_shared.max(shared);
        }
        match (private.saturating_add(most_shared), all_visible) {
            (0, false) => Err(Missing::new(Cause::Denied, "the processes that hold it are hidden")
                .with_fix("run as root, outside any container")),
            (bytes, true) if most_shared == 0 => Ok(Reading::new(Ok(bytes), Source::Fdinfo)),
            (bytes, _) => Ok(Reading::new(Ok(bytes), Source::PartialFdinfo)),
        }
    };
    sum().unwrap_or_else(Reading::Missing)
}

/// The sum of the shares that are known, marked as a lower bound if any are not.
fn total<'a>(shares: impl Iterator<Item = &'a Share>, mut complete: bool) -> Reading<Vec<Engine>> {
    let mut load = Load::default();
    let mut unknown = Reading::default();
    for share in shares {
        match share {
            Ok((class, capacity, busy)) => load.add_user(*class, *capacity, *busy),
            Err(why) => {
                complete = false;
                unknown.fill(Reading::Missing(why.clone()));
            }
        }
    }
    match load.engines() {
        engines if engines.is_empty() => unknown,
        engines if complete => Reading::new(Ok(engines), Source::Fdinfo),
        engines => Reading::new(Ok(engines), Source::PartialFdinfo),
    }
}

fn process(pid: u32, own: &[&(&Client, Vec<Share>)], clients: &Clients) -> Process {
    let memory = |part: fn(&Fdinfo) -> &Outcome<u64>| {
        let sum = sum_of(own.iter().map(|(client, _)| part(&client.info).clone()));
        Reading::new(sum, Source::Fdinfo)
    };
    let engines = total(own.iter().flat_map(|(_, shares)| shares), true);
    Process {
        pid,
        shares_client: own.iter().any(|(client, _)| client.pids.len() > 1),
        name: Reading::new(clients.names[&pid].name.clone(), Source::Fdinfo),
        command: Reading::new(clients.names[&pid].command.clone(), Source::Fdinfo),
        vram_bytes: memory(|info| &info.vram),
        host_bytes: memory(|info| &info.host),
        shared_bytes: memory(|info| &info.shared),
        utilization_percent: busiest(&engines),
        engines,
    }
}

//! Finds who has a card open, without walking every descriptor of every process each time.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::cards::Cards;
use super::fdinfo::{self, Fdinfo};
use super::files;
use crate::PciAddress;
use crate::monitor::Now;
use crate::reading::Outcome;

/// A process that swaps one descriptor for another looks unchanged, so each is walked this often.
const REWALK_SECONDS: u64 = 10;

/// The inode that the kernel gives the first PID namespace.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// One open of a card, however many descriptors and processes share it.
pub(super) struct Client {
    pub(super) info: Fdinfo,
    pub(super) read_at: Duration,
    pub(super) pids: Vec<u32>,
}

pub(super) struct Clients {
    by_id: BTreeMap<(PciAddress, u64), Client>,
    pub(super) names: HashMap<u32, Outcome<String>>,
    /// Whether every process could be looked into, or why none could be listed.
    pub(super) all_visible: Outcome<bool>,
}

impl Clients {
    pub(super) fn of(&self, pci: PciAddress) -> impl Iterator<Item = &Client> {
        self.by_id.range((pci, 0)..=(pci, u64::MAX)).map(|(_, client)| client)
    }

    /// False only if it is certain that nobody has the card open.
    pub(super) fn may_use(&self, pci: PciAddress) -> bool {
        self.all_visible != Ok(true) || self.of(pci).next().is_some()
    }

    fn add(&mut self, pid: u32, process: &Path, info: Fdinfo, read_at: Duration) {
        let new = Client { read_at, pids: Vec::new(), info };
        let client = self.by_id.entry((new.info.pci, new.info.client)).or_insert(new);
        if client.pids.last() != Some(&pid) {
            client.pids.push(pid);
        }
        self.names.entry(pid).or_insert_with(|| files::line(&process.join("comm")));
    }
}

/// What the last walk of a process's descriptors found.
#[derive(Default)]
struct Walk {
    /// The `fd` folder's inode, size and change time. Since Linux 6.2 the size is the number of
    /// open descriptors; before, it is 0.
    stamp: (u64, u64, i64, i64),
    period: u64,
    drm_fds: Vec<u32>,
    denied: bool,
}

#[derive(Default)]
pub(super) struct Processes {
    walks: HashMap<u32, Walk>,
}

impl Processes {
    pub(super) fn clients(&mut self, proc: &Path, cards: &Cards, now: &Now) -> Clients {
        let mut previous = std::mem::take(&mut self.walks);
        let mut clients =
            Clients { by_id: BTreeMap::new(), names: HashMap::new(), all_visible: Ok(false) };
        if cards.intel.iter().all(|card| card.asleep) {
            return clients;
        }
        let entries = match fs::read_dir(proc) {
            Ok(entries) => entries.map_while(Result::ok),
            Err(error) => {
                return Clients { all_visible: Err(files::explain(proc, &error)), ..clients };
            }
        };
        self.walks.reserve(previous.len());
        let mut all_visible = sees_whole_machine(proc);
        let second = now().as_secs();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
            let process = proc.join(pid.to_string());
            // Offset by the id, so that each sample walks a tenth of the processes.
            let period = second.saturating_add(pid.into()) / REWALK_SECONDS;
            let walk = Walk::refresh(previous.remove(&pid), &process.join("fd"), period);
            all_visible &= !walk.denied;
            for fd in &walk.drm_fds {
                match read_fdinfo(&process, *fd, cards) {
                    Ok(Some(info)) => clients.add(pid, &process, info, now()),
                    Ok(None) => {}
                    Err(error) => all_visible &= has_vanished(&error),
                }
            }
            self.walks.insert(pid, walk);
        }
        Clients { all_visible: Ok(all_visible), ..clients }
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn remembered(&self) -> usize {
        self.walks.len()
    }
}

impl Walk {
    fn refresh(last: Option<Self>, folder: &Path, period: u64) -> Self {
        let walk = || {
            let about = fs::metadata(folder)?;
            let stamp = (about.ino(), about.size(), about.ctime(), about.ctime_nsec());
            if let Some(last) = last
                && (last.stamp, last.period) == (stamp, period)
                && about.size() > 0
            {
                return Ok(last);
            }
            let mut walk = Self { stamp, period, ..Self::default() };
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                match drm_node(&entry.path()) {
                    Ok(Some(_)) => {
                        walk.drm_fds.extend(
                            entry.file_name().to_str().and_then(|fd| fd.parse::<u32>().ok()),
                        );
                    }
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                    _ => {}
                }
            }
            Ok(walk)
        };
        walk().unwrap_or_else(|error| Self { denied: !has_vanished(&error), ..Self::default() })
    }
}

fn has_vanished(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// False inside a PID namespace, and where `hidepid` hides other users' processes.
fn sees_whole_machine(proc: &Path) -> bool {
    files::link_name(&proc.join("self/ns/pid"))
        .is_none_or(|namespace| namespace == HOST_PID_NAMESPACE && proc.join("1").exists())
}

/// The name of the node in `/dev/dri` that a descriptor's link points to.
fn drm_node(link: &Path) -> io::Result<Option<String>> {
    let target = fs::read_link(link)?;
    let node = target.to_str().and_then(|target| target.rsplit_once("/dev/dri/"));
    Ok(node.map(|(_, node)| node.trim_end_matches(" (deleted)").to_owned()))
}

fn read_fdinfo(process: &Path, fd: u32, cards: &Cards) -> io::Result<Option<Fdinfo>> {
    // The number may since have been reused, perhaps for a card that is asleep.
    if !drm_node(&process.join(format!("fd/{fd}")))?.is_some_and(|node| cards.may_read(&node)) {
        return Ok(None);
    }
    let mut bytes = files::head(&process.join(format!("fdinfo/{fd}")), fdinfo::LIMIT)?;
    if bytes.len() == fdinfo::LIMIT {
        // Half a number would pass for a smaller one.
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    // A client that cannot be identified is as good as hidden.
    Fdinfo::parse(&String::from_utf8_lossy(&bytes)).map(Some).ok_or(ErrorKind::InvalidData.into())
}

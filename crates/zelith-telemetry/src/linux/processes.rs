//! Finds who has a card open, without walking every descriptor of every process each time.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, readlinkat, statat};

use super::cards::Cards;
use super::fdinfo::{self, Fdinfo};
use super::files;
use crate::PciAddress;
use crate::options::Now;
use crate::reading::Outcome;

/// A process that swaps one descriptor for another looks unchanged, so each is walked this often,
const REWALK_SECONDS: u64 = 15;
/// or less often if that would be more walks than this.
const MAX_REWALKS_PER_SECOND: u64 = 70;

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
    /// The `fd` folder's size and change time. Since Linux 6.2 the size is the number of
    /// open descriptors; before, it is 0.
    stamp: [u64; 3],
    /// The second at which it is walked again even if it looks unchanged.
    due: u64,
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
        let (entries, folder) =
            match fs::read_dir(proc).and_then(|entries| Ok((entries, File::open(proc)?))) {
                Ok((entries, folder)) => (entries.map_while(Result::ok), folder),
                Err(error) => {
                    return Clients { all_visible: Err(files::explain(proc, &error)), ..clients };
                }
            };
        self.walks.reserve(previous.len());
        let mut all_visible = sees_whole_machine(proc);
        let second = now().as_secs();
        let pids: Vec<u32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let interval = REWALK_SECONDS.max(pids.len() as u64 / MAX_REWALKS_PER_SECOND);
        for pid in pids {
            // Offset by the id, so that each sample walks only some of the processes.
            let wait = interval - second.wrapping_add(pid.into()) % interval;
            let due = second.saturating_add(wait);
            let walk = Walk::refresh(previous.remove(&pid), &folder, pid, second, due);
            all_visible &= !walk.denied;
            for fd in &walk.drm_fds {
                // The number may since have been reused, perhaps for a card that is asleep.
                let node = drm_node(&folder, &format!("{pid}/fd/{fd}"));
                let readable = node.map(|node| node.is_some_and(|node| cards.may_read(&node)));
                let process = proc.join(pid.to_string());
                match readable.and_then(|yes| yes.then(|| read_fdinfo(&process, *fd)).transpose()) {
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
    /// Paths are taken from an open folder: resolving each from the root is most of the cost.
    fn refresh(last: Option<Self>, proc: &File, pid: u32, second: u64, due: u64) -> Self {
        let folder = format!("{pid}/fd");
        let walk = || -> io::Result<Self> {
            let about = statat(proc, &folder, AtFlags::empty())?;
            let stamp = [about.st_size as u64, about.st_ctime as u64, about.st_ctime_nsec as u64];
            if let Some(last) = last
                && last.stamp == stamp
                && second < last.due
                && about.st_size > 0
            {
                return Ok(last);
            }
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let mut links = Dir::new(openat(proc, &folder, flags, Mode::empty())?)?;
            let mut walk = Self { stamp, due, ..Self::default() };
            while let Some(link) = links.read().transpose()? {
                let name = link.file_name().to_string_lossy();
                let Ok(fd) = name.parse() else { continue };
                match drm_node(links.fd()?, &name) {
                    Ok(Some(_)) => walk.drm_fds.push(fd),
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
fn drm_node(folder: impl AsFd, link: &str) -> io::Result<Option<String>> {
    let target = readlinkat(folder, link, Vec::new())?;
    let node = target.to_str().ok().and_then(|target| target.rsplit_once("/dev/dri/"));
    Ok(node.map(|(_, node)| node.trim_end_matches(" (deleted)").to_owned()))
}

fn read_fdinfo(process: &Path, fd: u32) -> io::Result<Fdinfo> {
    let mut bytes = files::head(&process.join(format!("fdinfo/{fd}")), fdinfo::LIMIT)?;
    if bytes.len() == fdinfo::LIMIT {
        // Half a number would pass for a smaller one.
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    // A client that cannot be identified is as good as hidden.
    Fdinfo::parse(&String::from_utf8_lossy(&bytes)).ok_or(ErrorKind::InvalidData.into())
}

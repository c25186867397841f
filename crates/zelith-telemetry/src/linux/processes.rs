//! Finds who has a card open, without walking every descriptor of every process each time.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, readlinkat, statat};

use super::cards::{Card, minor_of};
use super::files;
use super::kernel::Kernel;
use crate::options::Now;
use crate::reading::Outcome;

/// A process that swaps one descriptor for another looks unchanged, so each is walked this often,
const REWALK_SECONDS: u64 = 15;
/// or less often if that would be more walks than this.
const MAX_REWALKS_PER_SECOND: u64 = 70;

/// The inode that the kernel gives the first PID namespace.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Devices that nearly every process has open, and that are not worth a second look.
const COMMON_DEVICES: [&str; 4] = ["/dev/null", "/dev/pts/", "/dev/shm/", "/dev/tty"];

/// The DRM node that a descriptor is open on.
pub(super) struct Node {
    pub(super) minor: Option<u32>,
    /// False if `minor` is only what the node's name suggests.
    pub(super) is_certain: bool,
}

pub(super) struct Descriptor {
    pub(super) pid: u32,
    pub(super) fd: u32,
    pub(super) node: Node,
}

/// Every open DRM node. Listing them touches no card.
pub(super) struct Descriptors {
    pub(super) list: Vec<Descriptor>,
    /// Whether every process could be looked into, or why none could be listed.
    pub(super) all_visible: Outcome<bool>,
}

impl Descriptors {
    pub(super) fn none(all_visible: Outcome<bool>) -> Self {
        Self { list: Vec::new(), all_visible }
    }

    /// The process and the descriptor of each open of `card`, in order.
    pub(super) fn of(&self, card: &Card) -> Vec<(u32, u32)> {
        let own = self.list.iter().filter(|d| d.node.minor.is_some_and(|m| card.has_minor(m)));
        let mut opens: Vec<_> = own.map(|descriptor| (descriptor.pid, descriptor.fd)).collect();
        opens.sort_unstable();
        opens
    }
}

/// `/proc`. Paths are taken from the open folder: resolving each from the root is most of the cost.
struct Proc<'a> {
    path: &'a Path,
    folder: File,
    /// Absent if the links are those of a copy, and so lead to this machine's devices.
    kernel: Option<&'a dyn Kernel>,
}

impl Proc<'_> {
    /// The node behind a descriptor, whose link is `link` in `folder`.
    fn node(&self, folder: impl AsFd, link: &str, pid: u32, fd: u32) -> io::Result<Option<Node>> {
        let target = readlinkat(folder, link, Vec::new())?;
        let target = target.to_string_lossy();
        let name = target.rsplit_once('/').map(|(_, name)| name.trim_end_matches(" (deleted)"));
        // A container may have a node anywhere.
        let name = name.filter(|name| target.contains("/dev/dri/") || minor_of(name).is_some());
        // Only devices are asked for their number: any other file may be on a server that hangs.
        let is_device = target.starts_with("/dev/")
            && !COMMON_DEVICES.iter().any(|common| target.starts_with(common));
        if let Some(kernel) = self.kernel.filter(|_| is_device || name.is_some())
            && let Ok(minor) = kernel.drm_minor(&self.path.join(format!("{pid}/fd/{fd}")))
        {
            return Ok(minor.map(|minor| Node { minor: Some(minor), is_certain: true }));
        }
        Ok(name.map(|name| Node { minor: minor_of(name), is_certain: false }))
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
    pub(super) fn scan(
        &mut self,
        path: &Path,
        kernel: Option<&dyn Kernel>,
        now: &Now,
    ) -> Descriptors {
        let mut previous = std::mem::take(&mut self.walks);
        let (entries, proc) = match fs::read_dir(path)
            .and_then(|entries| Ok((entries, File::open(path)?)))
        {
            Ok((entries, folder)) => (entries.map_while(Result::ok), Proc { path, folder, kernel }),
            Err(error) => return Descriptors::none(Err(files::explain(path, &error))),
        };
        self.walks.reserve(previous.len());
        let (mut list, mut all_visible) = (Vec::new(), sees_whole_machine(path));
        let second = now().as_secs();
        let pids: Vec<u32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let interval = REWALK_SECONDS.max(pids.len() as u64 / MAX_REWALKS_PER_SECOND);
        for pid in pids {
            // Offset by the id, so that each sample walks only some of the processes.
            let wait = interval - second.wrapping_add(pid.into()) % interval;
            let due = second.saturating_add(wait);
            let walk = Walk::refresh(previous.remove(&pid), &proc, pid, second, due);
            all_visible &= !walk.denied;
            for &fd in &walk.drm_fds {
                // The number may since have been reused, perhaps for a card that is asleep.
                match proc.node(&proc.folder, &format!("{pid}/fd/{fd}"), pid, fd) {
                    Ok(node) => list.extend(node.map(|node| Descriptor { pid, fd, node })),
                    Err(error) => all_visible &= has_vanished(&error),
                }
            }
            self.walks.insert(pid, walk);
        }
        Descriptors { list, all_visible: Ok(all_visible) }
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn remembered(&self) -> usize {
        self.walks.len()
    }
}

impl Walk {
    fn refresh(last: Option<Self>, proc: &Proc, pid: u32, second: u64, due: u64) -> Self {
        let folder = format!("{pid}/fd");
        let walk = || -> io::Result<Self> {
            let about = statat(&proc.folder, &folder, AtFlags::empty())?;
            let stamp = [about.st_size as u64, about.st_ctime as u64, about.st_ctime_nsec as u64];
            if let Some(last) = last
                && last.stamp == stamp
                && second < last.due
                && about.st_size > 0
            {
                return Ok(last);
            }
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let mut links = Dir::new(openat(&proc.folder, &folder, flags, Mode::empty())?)?;
            let mut walk = Self { stamp, due, ..Self::default() };
            while let Some(link) = links.read().transpose()? {
                let name = link.file_name().to_string_lossy();
                let Ok(fd) = name.parse() else { continue };
                match proc.node(links.fd()?, &name, pid, fd) {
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

pub(super) fn has_vanished(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// False inside a PID namespace, and where `hidepid` hides other users' processes.
fn sees_whole_machine(proc: &Path) -> bool {
    files::link_name(&proc.join("self/ns/pid"))
        .is_none_or(|namespace| namespace == HOST_PID_NAMESPACE && proc.join("1").exists())
}

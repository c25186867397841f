//! The clients behind the open descriptors, read without waking a card.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::cards::{Cards, Owner};
use super::fdinfo::{self, Fdinfo};
use super::files;
use super::processes::{Descriptor, Descriptors, has_vanished};
use crate::options::Now;
use crate::reading::Outcome;
use crate::{Missing, PciAddress};

/// One open of a card, however many descriptors and processes share it.
pub(super) struct Client {
    pub(super) info: Fdinfo,
    pub(super) read_at: Duration,
    pub(super) pids: Vec<u32>,
}

/// What a process calls itself.
pub(super) struct Names {
    pub(super) name: Outcome<String>,
    pub(super) command: Outcome<String>,
}

pub(super) struct Clients {
    by_id: BTreeMap<(PciAddress, u64), Client>,
    pub(super) names: HashMap<u32, Names>,
    /// Whether every process could be looked into, or why none could be listed.
    pub(super) all_visible: Outcome<bool>,
}

impl Clients {
    pub(super) fn read(proc: &Path, open: &Descriptors, cards: &Cards, now: &Now) -> Self {
        let all_visible = open.all_visible.clone();
        let mut clients = Self { by_id: BTreeMap::new(), names: HashMap::new(), all_visible };
        for descriptor in &open.list {
            let process = proc.join(descriptor.pid.to_string());
            match identify(&process, descriptor, cards) {
                Ok(Found::Client(info)) => clients.add(descriptor.pid, &process, *info, now()),
                Ok(Found::Nothing) => {}
                Err(error) if has_vanished(&error) => {}
                Ok(Found::Unknown) | Err(_) => clients.all_visible = Ok(false),
            }
        }
        clients
    }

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
        let names =
            || Names { name: files::line(&process.join("comm")), command: command(process) };
        self.names.entry(pid).or_insert_with(names);
    }
}

enum Found {
    Client(Box<Fdinfo>),
    /// It is no client of a card that is being read.
    Nothing,
    /// It may be one.
    Unknown,
}

/// A container may give a node any name. Unless its device number is known, only the address in
/// its fdinfo tells whose it is, and reading that would wake a card that sleeps.
fn identify(process: &Path, descriptor: &Descriptor, cards: &Cards) -> io::Result<Found> {
    let owner = cards.owner(descriptor.node.minor);
    match owner {
        Owner::Watched(_) => {}
        _ if descriptor.node.is_certain => return Ok(Found::Nothing),
        Owner::Other => {}
        Owner::Resting => return Ok(Found::Nothing),
        Owner::Asleep => return Ok(Found::Unknown),
    }
    let text = read_fdinfo(process, descriptor.fd)?;
    let has_drm_lines = text.lines().any(|line| line.starts_with("drm-"));
    Ok(match (Fdinfo::parse(&text), owner) {
        (Some(info), _) => Found::Client(info.into()),
        (None, Owner::Watched(_)) if has_drm_lines => Found::Unknown,
        (None, Owner::Watched(pci)) => Found::Client(Fdinfo::uncounted(pci, descriptor.pid).into()),
        (None, _) => Found::Nothing,
    })
}

fn read_fdinfo(process: &Path, fd: u32) -> io::Result<String> {
    let mut bytes = files::head(&process.join(format!("fdinfo/{fd}")), fdinfo::LIMIT)?;
    if bytes.len() == fdinfo::LIMIT {
        // Half a number would pass for a smaller one.
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn command(process: &Path) -> Outcome<String> {
    match files::line(&process.join("cmdline"))?.trim_end_matches('\0') {
        "" => Err(Missing::unsupported("the process has no command line")),
        arguments => Ok(arguments.replace('\0', " ")),
    }
}

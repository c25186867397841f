//! The drivers' query ioctls: the size and use of the GPU's memory, and xe's engines.

use std::io;
use std::path::{Path, PathBuf};

use super::cards::{Card, Driver, minor_of};
use super::files;
use super::kernel::{Kernel, Node};
use crate::reading::{Outcome, sum_of};
use crate::{Cause, Device, EngineClass, Kind, Missing, Reading, Source};

const DRM_IOCTL_I915_QUERY: u32 = 0xc010_6479;
const DRM_IOCTL_XE_DEVICE_QUERY: u32 = 0xc028_6440;
const I915_QUERY_MEMORY_REGIONS: u32 = 4;
const XE_QUERY_ENGINES: u32 = 0;
const XE_QUERY_MEM_REGIONS: u32 = 1;
const REGION_BYTES: usize = 88;
const ENGINE_BYTES: usize = 32;
const SYSTEM_MEMORY_CLASS: u16 = 0;
const DEVICE_MEMORY_CLASS: u16 = 1;
const MAX_REPLY_BYTES: usize = 1 << 20;

#[repr(C)]
struct I915Query {
    item_count: u32,
    flags: u32,
    items: u64,
}

#[repr(C)]
struct I915Item {
    id: u64,
    length: i32,
    flags: u32,
    data: u64,
}

#[repr(C)]
struct XeQuery {
    extensions: u64,
    id: u32,
    size: u32,
    data: u64,
    reserved: [u64; 2],
}

/// Fills `reply` and returns its size; with an empty `reply`, only returns the size.
fn ask(node: &dyn Node, driver: Driver, id: u32, reply: &mut [u8]) -> io::Result<usize> {
    let (data, size) = (reply.as_mut_ptr() as u64, reply.len() as u32);
    match driver {
        Driver::I915 => {
            let mut item = I915Item { id: id.into(), length: size as i32, flags: 0, data };
            let mut query = I915Query { item_count: 1, flags: 0, items: &raw mut item as u64 };
            // SAFETY: the node is i915's, and `item` and `reply` outlive the call.
            unsafe { node.ioctl(DRM_IOCTL_I915_QUERY, (&raw mut query).cast()) }?;
            usize::try_from(item.length).map_err(|_| io::Error::from_raw_os_error(-item.length))
        }
        Driver::Xe => {
            let mut query = XeQuery { extensions: 0, id, size, data, reserved: [0; 2] };
            // SAFETY: the node is xe's, and `reply` outlives the call.
            unsafe { node.ioctl(DRM_IOCTL_XE_DEVICE_QUERY, (&raw mut query).cast()) }?;
            Ok(query.size as usize)
        }
    }
}

/// The card's render node. In a container it may have another name, and its own may be another card's.
fn find_node(kernel: &dyn Kernel, root: &Path, card: &Card) -> Outcome<PathBuf> {
    let name =
        card.render_node().ok_or_else(|| Missing::unsupported("the card has no render node"))?;
    let folder = root.join("dev/dri");
    let usual = folder.join(name);
    let is_own = |path: &PathBuf| kernel.drm_minor(path).ok() == Some(minor_of(name));
    match kernel.drm_minor(&usual) {
        Ok(minor) if minor == minor_of(name) => Ok(usual),
        found => files::names(&folder)
            .iter()
            .map(|name| folder.join(name))
            .find(is_own)
            .ok_or_else(|| {
                explain(&usual, &found.err().unwrap_or(io::Error::from_raw_os_error(libc::ENOENT)))
            }),
    }
}

/// The entries of a reply, which starts with their number.
fn entries<const SIZE: usize>(
    kernel: &dyn Kernel,
    root: &Path,
    card: &Card,
    id: u32,
) -> Outcome<Vec<[u8; SIZE]>> {
    let path = find_node(kernel, root, card)?;
    let query = || {
        let node = kernel.open_node(&path)?;
        let mut reply = vec![0; ask(&*node, card.driver, id, &mut [])?.min(MAX_REPLY_BYTES)];
        ask(&*node, card.driver, id, &mut reply).map(|_| reply)
    };
    let reply = query().map_err(|error| explain(&path, &error))?;
    let header = if card.driver == Driver::I915 { 16 } else { 8 };
    let listed = || {
        let count = u32::from_ne_bytes(*reply.first_chunk()?) as usize;
        Some(reply.get(header..)?.as_chunks().0.get(..count)?.to_vec())
    };
    listed().ok_or_else(|| Missing::invalid("the driver's reply is shorter than it says"))
}

fn explain(node: &Path, error: &io::Error) -> Missing {
    let missing = |cause| Missing::new(cause, format!("cannot query {}: {error}", node.display()));
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => missing(Cause::Denied)
            .with_fix("join the node's group (usually `render`) and log in again"),
        Some(libc::ENOENT) => missing(Cause::Denied).with_fix("pass /dev/dri into the container"),
        Some(libc::ECANCELED) => {
            missing(Cause::Failed).with_fix("the card is wedged: rebind the driver, or reboot")
        }
        _ => missing(Cause::Failed),
    }
}

fn u16_at(entry: &[u8], offset: usize) -> u16 {
    u16::from_ne_bytes([entry[offset], entry[offset + 1]])
}

fn u64_at(entry: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|byte| entry[offset + byte]))
}

/// The memory of one tile, or the system's.
struct Region {
    class: u16,
    total: u64,
    used: Outcome<u64>,
    cpu_visible: u64,
}

impl Region {
    fn parse(entry: &[u8; REGION_BYTES], driver: Driver) -> Self {
        let total = u64_at(entry, 8);
        let used = match driver {
            Driver::I915 => total.checked_sub(u64_at(entry, 16)),
            Driver::Xe => Some(u64_at(entry, 16)).filter(|&used| used <= total),
        };
        let used = match used {
            Some(0) => Err(Missing::hidden_memory_use()),
            used => {
                used.ok_or_else(|| Missing::invalid("the driver's used memory exceeds its total"))
            }
        };
        Self { class: u16_at(entry, 0), total, used, cpu_visible: u64_at(entry, 24) }
    }
}

fn regions(kernel: Option<&dyn Kernel>, root: &Path, card: &Card) -> Outcome<Vec<Region>> {
    let kernel = kernel.ok_or_else(|| {
        Missing::unsupported(
            "it takes an ioctl on the card, and only a tree of files is being read",
        )
    })?;
    let id =
        if card.driver == Driver::I915 { I915_QUERY_MEMORY_REGIONS } else { XE_QUERY_MEM_REGIONS };
    Ok(entries(kernel, root, card, id)?
        .iter()
        .map(|entry| Region::parse(entry, card.driver))
        .collect())
}

pub(super) fn read_memory(
    kernel: Option<&dyn Kernel>,
    root: &Path,
    card: &Card,
    device: &mut Device,
) {
    let mut regions = regions(kernel, root, card);
    if let Ok(regions) = &mut regions {
        if let [system] = &regions[..]
            && system.class == SYSTEM_MEMORY_CLASS
        {
            device.system_memory_total_bytes = Reading::new(Ok(system.total), Source::Ioctl);
            // i915 does not count what it takes of the system's memory.
            if card.driver == Driver::Xe {
                device.system_memory_used_bytes = Reading::new(system.used.clone(), Source::Ioctl);
            }
        }
        // A function that only manages guests lists no region at all.
        let is_listed = !regions.is_empty();
        regions.retain(|region| region.class == DEVICE_MEMORY_CLASS);
        if is_listed {
            let kind = if regions.is_empty() { Kind::Integrated } else { Kind::Discrete };
            device.kind = Reading::new(Ok(kind), Source::Ioctl);
        }
        for (id, region) in (0..).zip(regions) {
            let tile = device.tile_mut(id);
            tile.memory_total_bytes = Reading::new(Ok(region.total), Source::Ioctl);
            tile.memory_used_bytes = Reading::new(region.used.clone(), Source::Ioctl);
        }
    }
    let sum = |part: fn(&Region) -> Outcome<u64>| {
        let sum = regions.as_ref().map_err(Missing::clone).and_then(|regions| {
            match sum_of(regions.iter().map(part))? {
                0 => Err(Missing::unsupported("the driver does not report it")),
                sum => Ok(sum),
            }
        });
        Reading::new(sum, Source::Ioctl)
    };
    device.memory_total_bytes = sum(|region| Ok(region.total));
    device.memory_used_bytes = sum(|region| region.used.clone());
    device.memory_cpu_visible_bytes = sum(|region| Ok(region.cpu_visible));
}

/// One of xe's engines, by the numbers that its PMU takes.
pub(super) struct XeEngine {
    pub(super) class: EngineClass,
    pub(super) class_number: u16,
    pub(super) instance: u16,
    pub(super) gt: u16,
}

pub(super) fn xe_engines(kernel: &dyn Kernel, root: &Path, card: &Card) -> Outcome<Vec<XeEngine>> {
    use EngineClass::{Compute, Copy, Media, MediaEnhance, Render};
    let engine = |entry: &[u8; ENGINE_BYTES]| {
        let class_number = u16_at(entry, 0);
        let class = *[Render, Copy, Media, MediaEnhance, Compute].get(usize::from(class_number))?;
        Some(XeEngine { class, class_number, instance: u16_at(entry, 2), gt: u16_at(entry, 4) })
    };
    Ok(entries(kernel, root, card, XE_QUERY_ENGINES)?.iter().filter_map(engine).collect())
}

//! Bounded reads of small kernel files, with failures turned into reasons.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

use crate::reading::Outcome;
use crate::snapshot::plausible_celsius;
use crate::{Cause, Missing};

/// A sysfs attribute is at most a page.
const ATTRIBUTE_LIMIT: usize = 4096;

/// At most `limit` bytes of the file. Never waits on a pipe that stands in its place.
pub(super) fn head(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::with_capacity(limit.min(ATTRIBUTE_LIMIT));
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The file without its final newline.
pub(super) fn line(path: &Path) -> Outcome<String> {
    let bytes = head(path, ATTRIBUTE_LIMIT).map_err(|error| explain(path, &error))?;
    Ok(String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).into_owned())
}

pub(super) fn text(path: &Path) -> Outcome<String> {
    Ok(line(path)?.trim().to_owned())
}

pub(super) fn number<T: FromStr>(path: &Path) -> Outcome<T> {
    text(path)?.parse().map_err(|_| garbled(path))
}

/// A whole number in the file, divided by `per_unit`.
pub(super) fn scaled(path: &Path, per_unit: f64) -> Outcome<f64> {
    number::<u32>(path).map(|value| f64::from(value) / per_unit)
}

/// A temperature, written in thousandths of a degree.
pub(super) fn celsius(path: &Path) -> Outcome<f64> {
    plausible_celsius(f64::from(number::<i32>(path)?) / 1e3)
}

/// A PCI id, written like `0x8086`.
pub(super) fn pci_id(path: &Path) -> Option<u16> {
    u16::from_str_radix(text(path).ok()?.strip_prefix("0x")?, 16).ok()
}

pub(super) fn garbled(path: &Path) -> Missing {
    Missing::invalid(format!("{} does not hold what it should", path.display()))
}

pub(super) fn explain(path: &Path, error: &io::Error) -> Missing {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::NotFound => Missing::unsupported(format!("there is no {path}")),
        io::ErrorKind::PermissionDenied => {
            Missing::new(Cause::Denied, format!("this user may not read {path}"))
                .with_fix("run as root, or make the file readable")
        }
        _ => Missing::new(Cause::Failed, format!("cannot read {path}: {error}")),
    }
}

/// The names in a folder, sorted; none if it cannot be listed.
pub(super) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Each N for which `names` has `{prefix}N{suffix}`, in order.
pub(super) fn numbered(names: &[String], prefix: &str, suffix: &str) -> Vec<u32> {
    let number = |name: &String| name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok();
    let mut numbers: Vec<u32> = names.iter().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// The last part of where a link points.
pub(super) fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

//! AllReduce, AllGather and Broadcast among the devices of one process.
//!
//! The devices may be any GPUs or tiles, of any drivers, and the CPU. Data moves as in
//! [`Tensor::to_device`], and arithmetic runs on the devices. Across processes, use `zelith-ccl`.
//!
//! ```
//! use zelith::collectives::{Combine, all_reduce};
//! use zelith::{Device, Tensor};
//!
//! let parts = [
//!     Tensor::from_slice(&Device::auto(), &[2], &[1.0f32, 2.0])?,
//!     Tensor::from_slice(&Device::cpu(), &[2], &[10.0f32, 20.0])?,
//! ];
//! for sum in all_reduce(&parts, Combine::Sum)? {
//!     assert_eq!(sum.to_vec::<f32>()?, [11.0, 22.0]);
//! }
//! # Ok::<(), zelith::Error>(())
//! ```

use std::{panic, thread};

pub use zelith_ops::Combine;

use crate::error::invalid;
use crate::{Device, Result, Tensor};

/// Less than this is not worth a thread, or a share of the arithmetic.
const SMALL_BYTES: usize = 256 << 10;

/// Combines `parts` element by element, and returns the result on the device of each.
///
/// The parts have one type and shape. Each device combines a slab of them and passes it on, so
/// that it receives less than twice the size of a part, however many there are. Every result has
/// the same bits. 16-bit floats are combined in `f32`, and rounded once.
pub fn all_reduce(parts: &[Tensor], combine: Combine) -> Result<Vec<Tensor>> {
    let first = require_alike("all_reduce", parts, None)?;
    if parts.len() == 1 || first.is_empty() {
        return Ok(parts.to_vec());
    }
    let (len, bytes) = (first.len(), first.bytes());
    let slab_len = len.div_ceil((bytes / SMALL_BYTES).clamp(1, parts.len()));
    let starts: Vec<usize> = (0..len).step_by(slab_len).collect();
    let slabs = side_by_side(starts.len(), bytes, |owner| {
        let range = starts[owner]..len.min(starts[owner] + slab_len);
        let shape = [parts.len(), range.len()];
        let mut rows = Tensor::unwritten(parts[owner].device(), first.dtype(), &shape)?;
        for row in in_turn_from(owner, parts.len()) {
            rows.receive(row * range.len(), &parts[row], range.clone())?;
        }
        rows.reduce(combine, &[0])
    })?;
    side_by_side(parts.len(), bytes, |own| join(&slabs, own, parts[own].device(), first.shape()))
}

/// Joins `parts` along `axis`, in their order, and returns the whole on the device of each.
///
/// The parts have one type, and may differ in length along `axis` alone. A negative axis counts
/// from the last.
pub fn all_gather(parts: &[Tensor], axis: isize) -> Result<Vec<Tensor>> {
    let rank = parts.first().map_or(0, |first| first.shape().len());
    let along = match zelith_graph::axis_of(axis, rank) {
        Ok(along) => along,
        Err(_) if parts.is_empty() => 0,
        Err(_) => {
            return Err(invalid!(
                "all_gather cannot join along axis {axis}: the parts have {rank} axes"
            ));
        }
    };
    let first = require_alike("all_gather", parts, Some(along))?;
    let mut shape = first.shape().to_vec();
    shape[along] = parts.iter().fold(0, |len, part| len.saturating_add(part.shape()[along]));
    let end_to_end = shape[..along].iter().all(|&len| len == 1);
    side_by_side(parts.len(), first.bytes(), |own| {
        let device = parts[own].device();
        if end_to_end {
            return join(parts, own, device, &shape);
        }
        let moved = parts.iter().map(|part| part.to_device(device)).collect::<Result<Vec<_>>>()?;
        Tensor::concat(&moved.iter().collect::<Vec<_>>(), axis)
    })
}

/// Returns `tensor` on each of `devices`, among which its own may be.
///
/// A device that has received it passes it on, so the time grows with the logarithm of their number.
pub fn broadcast(tensor: &Tensor, devices: &[Device]) -> Result<Vec<Tensor>> {
    let mut reached = vec![tensor.device()];
    for device in devices {
        if !reached.contains(&device) {
            reached.push(device);
        }
    }
    let mut copies = vec![tensor.clone()];
    while let waiting @ [_, ..] = &reached[copies.len()..] {
        let round = side_by_side(waiting.len().min(copies.len()), tensor.bytes(), |index| {
            copies[index].to_device(waiting[index])
        })?;
        copies.extend(round);
    }
    // Handles to one device may differ in their settings, and each result gets its own.
    let on = |device| Some(copies.iter().find(|copy| copy.device() == device)?.to_device(device));
    devices.iter().filter_map(on).collect()
}

/// Returns the first part, if all have its type and, but for the `free` axis, its shape.
fn require_alike<'a>(name: &str, parts: &'a [Tensor], free: Option<usize>) -> Result<&'a Tensor> {
    let first = parts.first().ok_or_else(|| invalid!("{name} needs at least one tensor"))?;
    let is_alike = |part: &Tensor| {
        let (shape, wanted) = (part.shape(), first.shape());
        part.dtype() == first.dtype()
            && shape.len() == wanted.len()
            && (0..shape.len()).all(|axis| Some(axis) == free || shape[axis] == wanted[axis])
    };
    match parts.iter().position(|part| !is_alike(part)) {
        None => Ok(first),
        Some(odd) => Err(invalid!(
            "{name} needs parts of one type and shape{}, but part 0 is {first:?} and part {odd} is \
             {:?}",
            free.map_or(String::new(), |axis| format!(" apart from axis {axis}")),
            parts[odd]
        )),
    }
}

/// The elements of `pieces`, one after another, as a tensor of `shape` on `device`.
fn join(pieces: &[Tensor], turn: usize, device: &Device, shape: &[usize]) -> Result<Tensor> {
    let mut whole = Tensor::unwritten(device, pieces[0].dtype(), shape)?;
    for index in in_turn_from(turn, pieces.len()) {
        let start = pieces[..index].iter().map(Tensor::len).sum();
        whole.receive(start, &pieces[index], 0..pieces[index].len())?;
    }
    Ok(whole)
}

/// All of `0..count`. Receivers start at different places, so that they do not queue for one sender.
fn in_turn_from(first: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| (first + step) % count)
}

/// Runs `count` jobs that each move about `bytes`. A copy blocks its thread, so large ones get
/// a thread each.
fn side_by_side(
    count: usize,
    bytes: usize,
    job: impl Fn(usize) -> Result<Tensor> + Sync,
) -> Result<Vec<Tensor>> {
    if count == 1 || bytes < SMALL_BYTES {
        return (0..count).map(job).collect();
    }
    thread::scope(|scope| {
        let job = &job;
        let start = |index| thread::Builder::new().spawn_scoped(scope, move || job(index));
        let threads: Vec<_> = (0..count).map(start).collect();
        let finish = |(index, thread): (_, Result<thread::ScopedJoinHandle<'_, _>, _>)| match thread
        {
            Ok(thread) => thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
            Err(_) => job(index),
        };
        threads.into_iter().enumerate().map(finish).collect()
    })
}

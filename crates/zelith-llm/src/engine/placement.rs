//! Whether a model fits a device, and which of its GPUs takes which layers.

use std::ops::Range;

use zelith::{Device, Precision};

use super::schedule::LARGEST_CHUNK;
use crate::graph::{self, Batch, PAGE, Storage};
use crate::weights::Residents;
use crate::{Config, Error, LoadOptions, Result};

/// A generous count of the floats that a token of a prompt has alive at once, over its width.
const WORKING_ROWS: usize = 24;

pub(super) struct Placement {
    pub storage: Storage,
    pub shares: Vec<Share>,
}

/// The layers of one device.
pub(super) struct Share {
    pub device: Device,
    pub layers: Range<usize>,
    pub residents: Residents,
}

impl Placement {
    /// Unless its size was asked for, the cache shrinks until it fits or holds only one context.
    pub fn new(
        config: &Config,
        options: &LoadOptions,
        saved: Precision,
        device: &Device,
    ) -> Result<Self> {
        options.check()?;
        let mut storage = config.storage(options, saved, device.is_gpu());
        let least = storage.context.div_ceil(PAGE);
        loop {
            match share_out(&storage, device) {
                // The second is a pool with too many elements for one tensor.
                Err(Error::TooLarge { .. } | Error::Device(_))
                    if options.cache.is_none() && storage.pages > least =>
                {
                    storage.pages = (storage.pages * 3 / 4).max(least);
                }
                shares => return Ok(Self { shares: shares?, storage }),
            }
        }
    }
}

fn residents(storage: &Storage, layers: Range<usize>) -> Result<Residents> {
    Ok(graph::build(storage, layers, Batch::ONE_TOKEN)?.1)
}

fn bytes(residents: &Residents) -> u64 {
    residents.weight_bytes() + residents.state_bytes()
}

fn working_bytes(storage: &Storage) -> u64 {
    let sizes = &storage.sizes;
    let prompt = LARGEST_CHUNK.min(storage.context) * WORKING_ROWS * sizes.hidden;
    // Each size of a batch has its own logits, on the device and in a staging buffer.
    ((prompt + 4 * storage.sessions * sizes.vocabulary) * size_of::<f32>()) as u64
}

/// A model that fits the first GPU stays there, since each change of GPU passes through the host.
fn share_out(storage: &Storage, device: &Device) -> Result<Vec<Share>> {
    let layers = storage.sizes.layers;
    let (whole, working) = (residents(storage, 0..layers)?, working_bytes(storage));
    storage.inventory.check_all_used(&whole, layers)?;
    let available: Vec<u64> =
        device.members().iter().map(|it| it.memory_available().unwrap_or(u64::MAX)).collect();
    if bytes(&whole) + working <= available[0] {
        return Ok(vec![Share { device: device.clone(), layers: 0..layers, residents: whole }]);
    }

    let (mut needed, mut shares) = (bytes(&whole) + working, Vec::new());
    if available.len() > 1 {
        let last_cut = storage.architecture.first_shared_cache().unwrap_or(layers - 1);
        let cuts: Vec<usize> = (0..=last_cut).chain([layers]).collect();
        let weigh = |cuts: &[usize]| Ok(bytes(&residents(storage, cuts[0]..cuts[1])?));
        let pieces = cuts.windows(2).map(weigh).collect::<Result<Vec<u64>>>()?;
        needed = pieces.iter().sum::<u64>() + working * available.len() as u64;
        let room: Vec<u64> = available.iter().map(|it| it.saturating_sub(working)).collect();
        for (device, taken) in device.members().iter().zip(in_proportion(&pieces, &room)) {
            if !taken.is_empty() {
                let layers = cuts[taken.start]..cuts[taken.end];
                let residents = residents(storage, layers.clone())?;
                shares.push(Share { device: device.clone(), layers, residents });
            }
        }
    }
    if shares.is_empty() {
        let (device, context) = (device.name().to_owned(), storage.context);
        let (cache, available) = (whole.state_bytes(), available.iter().sum());
        return Err(Error::TooLarge { device, needed, cache, context, available });
    }
    Ok(shares)
}

/// The pieces of each device, in order, such that the fullest is as empty as can be. None if
/// they do not fit.
fn in_proportion(pieces: &[u64], room: &[u64]) -> Vec<Range<usize>> {
    const STEPS: u64 = 1000;
    let pack = |fill: u64| {
        let (mut next, mut taken) = (0, Vec::new());
        for &room in room {
            let (first, mut left) = (next, room / STEPS * fill);
            while let Some(rest) = pieces.get(next).and_then(|&piece| left.checked_sub(piece)) {
                (next, left) = (next + 1, rest);
            }
            taken.push(first..next);
        }
        (next == pieces.len()).then_some(taken)
    };
    (1..=STEPS).find_map(pack).unwrap_or_default()
}

impl Config {
    /// Refuses a model that `device` has no room for, and says how much it needs.
    pub fn check_fits(&self, device: &Device, options: &LoadOptions) -> Result<()> {
        // The first of several GGUF files does not say how large the other tensors are.
        if self.inventory.is_gguf && !self.inventory.is_complete {
            return Ok(());
        }
        Placement::new(self, options, Precision::BF16, device).map(drop)
    }
}

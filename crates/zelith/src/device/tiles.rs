//! The smallest parts of the GPUs that run work by themselves.

use zelith_runtime::Context;

use crate::{Device, Result};

/// One tile of a GPU, or the whole of a GPU that has only one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tile {
    /// Its place in [`tiles`], and among the [members](Device::members) of [`Device::all_gpus`].
    pub index: usize,
    /// The `N` of the `gpu:N` that it is, or is part of.
    pub gpu: usize,
    /// Its name, as its driver gives it.
    pub name: String,
    /// Its execution units (vector engines).
    pub eu_count: u32,
    /// The runtime's device, to make a [`Context`] of your own for it.
    pub device: zelith_runtime::Device,
}

/// Every tile of every GPU, discrete ones first. The list is never empty, and is the same whether
/// `ZE_FLAT_DEVICE_HIERARCHY` is `FLAT` or `COMPOSITE`, but for [`Tile::gpu`].
///
/// ```no_run
/// for tile in zelith::tiles()? {
///     println!("{}: {} with {} EUs", tile.index, tile.name, tile.eu_count);
/// }
/// # Ok::<(), zelith::Error>(())
/// ```
pub fn tiles() -> Result<Vec<Tile>> {
    let mut tiles = Vec::new();
    for (gpu, whole) in zelith_runtime::devices()?.into_iter().enumerate() {
        let parts = whole.sub_devices()?;
        for device in if parts.is_empty() { vec![whole] } else { parts } {
            let (name, eu_count) = (device.info().name.clone(), device.info().eu_count);
            tiles.push(Tile { index: tiles.len(), gpu, name, eu_count, device });
        }
    }
    Ok(tiles)
}

impl Tile {
    /// Opens this tile alone, in a context of its own.
    pub fn open(&self) -> Result<Device> {
        Device::on_gpu(&Context::new(&self.device)?, format!("tile {} was asked for", self.index))
    }
}

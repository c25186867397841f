//! Direct access between devices, for those who ask for it and where it is seen to work.

use std::{sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{
    Bytes, Context, ContextOptions, Device, Error, Result, Store,
    error::require,
    ffi::{Caller, fetch},
    handles::{Ownership, Peers},
};

/// Drivers copy small and large amounts by different means, and from different kinds of memory.
const PROBE_BYTES: [usize; 2] = [4 << 10, 16 << 20];
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const RECORD_BYTES: u64 = 1 << 20;

impl Context {
    /// Creates a context for each of `devices`, between which
    /// [`copy_across`](crate::Stream::copy_across) goes directly where it can. They are otherwise
    /// like any others: each refuses the buffers of the rest.
    ///
    /// Drivers have offered such access and then returned garbage. So no memory of these contexts
    /// is compressed, and each ordered pair is tried here first. A pair that fails, or cannot be
    /// tried, goes through the host with a warning; [`route_from`](Self::route_from) tells which.
    ///
    /// A probe that passes is no proof, and the driver may spend as much host memory as these
    /// contexts hold on the devices. If a probe loses or hangs a device, this fails, and notes the
    /// pair in the [cache folder](crate::cache_dir) so that it is not tried again with that driver.
    ///
    /// ```no_run
    /// use zelith_runtime::{Context, ContextOptions, devices};
    ///
    /// let contexts = Context::peers(&devices()?, ContextOptions::default())?;
    /// println!("{:?}", contexts[1].route_from(&contexts[0]));
    /// # Ok::<(), zelith_runtime::Error>(())
    /// ```
    pub fn peers(devices: &[Device], options: ContextOptions) -> Result<Vec<Self>> {
        let _span = tracing::debug_span!("peers", devices = devices.len()).entered();
        let mut shared = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let earlier = &devices[..index];
            require!(!earlier.contains(device), "{device} is listed twice");
            let is_kin = |other: &&Device| other.raw_driver() == device.raw_driver();
            if earlier.iter().any(|other| is_kin(&other)) {
                continue;
            }
            if let Some(first) = earlier.first() {
                warn_of_staging(first, device, "they have different drivers");
            }
            shared.extend(share(devices.iter().filter(is_kin).cloned().collect(), &options)?);
        }
        let context_of = |device| match shared.iter().find(|context| context.device() == device) {
            Some(context) => Ok(context.clone()),
            None => Self::with_options(device, options.clone()),
        };
        devices.iter().map(context_of).collect()
    }
}

/// Contexts for devices of one driver, or none if sharing would only cost memory.
fn share(devices: Vec<Device>, options: &ContextOptions) -> Result<Vec<Context>> {
    let pairs = devices.iter().flat_map(|reader| {
        let owners = devices.iter().filter(move |&owner| owner != reader);
        owners.map(move |owner| (reader.clone(), owner.clone()))
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.retain(|(reader, owner)| {
        obstacle(reader, owner).inspect(|why| warn_of_staging(reader, owner, why)).is_none()
    });
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let peers = match Peers::create(devices) {
        Ok(peers) => peers,
        Err(error) => {
            let why = format!("they cannot share a context ({error})");
            pairs.iter().for_each(|(reader, owner)| warn_of_staging(reader, owner, &why));
            return Ok(Vec::new());
        }
    };
    let mut trusted = Vec::new();
    for (reader, owner) in pairs {
        match peers.probe(&reader, &owner) {
            Ok(()) => trusted.push((reader, owner)),
            Err(error @ (Error::DeviceLost { .. } | Error::Timeout(_))) => {
                if let Some(record) = record() {
                    record.put(&record_key(&reader, &owner), &[]).ok();
                }
                tracing::warn!(
                    "{reader} stopped when it read from {owner}: restart the program, and copies \
                     between them will go through the host"
                );
                return Err(error);
            }
            Err(error) => warn_of_staging(&reader, &owner, &error.to_string()),
        }
    }
    if peers.trusted.get_or_init(|| trusted).is_empty() {
        return Ok(Vec::new());
    }
    peers.devices.iter().map(|device| peers.member(device, options.clone())).collect()
}

/// Why a pair is not worth a probe.
fn obstacle(reader: &Device, owner: &Device) -> Option<String> {
    let driver = reader.driver();
    if !driver.info.has_extension(ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME) {
        return Some("the driver cannot be told to leave memory uncompressed".to_owned());
    }
    if record().is_some_and(|record| record.get(&record_key(reader, owner)).is_some()) {
        return Some("direct access has lost or hung a device with this driver".to_owned());
    }
    // SAFETY: both devices belong to the driver.
    match unsafe { fetch!(driver.api, zeDeviceCanAccessPeer(reader.as_raw(), owner.as_raw())) } {
        Ok(0) => Some("the driver offers no access".to_owned()),
        Ok(_) => None,
        Err(error) => Some(error.to_string()),
    }
}

/// The pairs whose probe stopped a device.
fn record() -> Option<Store> {
    Store::in_cache("peers", RECORD_BYTES)
}

/// The same in both directions: one that has failed so badly makes the other not worth the risk.
fn record_key(one: &Device, other: &Device) -> Vec<u8> {
    let mut pair = [one.info().uuid, other.info().uuid];
    pair.sort_unstable();
    [pair.as_flattened(), &one.driver_info().version.to_le_bytes()].concat()
}

fn warn_of_staging(reader: &Device, owner: &Device, why: &str) {
    tracing::warn!("copies from {owner} to {reader} go through the host: {why}");
}

impl Peers {
    fn member(self: &Arc<Self>, device: &Device, options: ContextOptions) -> Result<Context> {
        Context::around(device, self.handle, Ownership::Shared(Arc::clone(self)), options)
    }

    /// Has `reader` copy data of each kind and size from `owner`, and checks it. The probe's own
    /// members keep it out of the user's budget and pool.
    fn probe(self: &Arc<Self>, reader: &Device, owner: &Device) -> Result<()> {
        let stream = |device| {
            self.member(device, ContextOptions::default().timeout(PROBE_TIMEOUT))?.stream()
        };
        let (reader, owner) = (stream(reader)?, stream(owner)?);
        // A seed of its own, so that nothing left by an earlier probe can pass for the data.
        let mut random = fastrand::Rng::new();
        for bytes in PROBE_BYTES {
            let (from, to) = (owner.alloc(bytes)?, reader.alloc(bytes)?);
            let uniform = random.u32(1..).to_le_bytes().repeat(bytes / 4);
            let mut noise = vec![0; bytes];
            random.fill(&mut noise);
            for (kind, data) in [("compressible", uniform), ("random", noise)] {
                owner.upload(&from, &data)?;
                reader.copy_from_peer(&to, &owner, &from)?;
                require!(
                    reader.to_vec(&to)? == data,
                    "a direct copy of {} of {kind} data arrived corrupted",
                    Bytes(bytes as u64)
                );
            }
        }
        Ok(())
    }
}

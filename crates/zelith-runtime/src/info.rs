//! What a device says about itself.

use zelith_sys::*;

use crate::{
    IpVersion, Result,
    driver::Driver,
    extensions::spirv_extensions,
    ffi::{Caller, call, enumerate, fetch},
    memory_speed,
};

/// A set of like engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueGroup {
    /// Its position among the device's groups.
    pub ordinal: u32,
    /// Whether it runs kernels.
    pub compute: bool,
    /// Whether it copies.
    pub copy: bool,
    /// How many engines it has.
    pub engines: u32,
    /// The widest element with which it can fill a buffer.
    pub max_fill_bytes: usize,
}

/// A device's identity and limits, as its driver reports them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// For people. Choose code by capability, never by name.
    pub name: String,
    /// The PCI vendor id: 0x8086 for Intel.
    pub vendor_id: u32,
    /// The PCI device id.
    pub device_id: u32,
    /// Differs between cards and between tiles.
    pub uuid: [u8; 16],
    /// Such as `0000:03:00.0`. The tiles of a card share it.
    pub pci_address: Option<String>,
    /// `None` if the driver reports none.
    pub ip_version: Option<IpVersion>,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// The tile's number, if the driver presents this device as part of another.
    pub sub_device_id: Option<u32>,
    /// Execution units (vector engines).
    pub eu_count: u32,
    /// Execution units in each Xe-core (sub-slice).
    pub eus_per_core: u32,
    /// Hardware threads in each execution unit.
    pub threads_per_eu: u32,
    /// Lanes of each execution unit.
    pub eu_simd_width: u32,
    /// The core clock.
    pub clock_mhz: u32,
    /// The memory that it can allocate in all; 0 if the driver does not say.
    pub memory_bytes: u64,
    /// That memory's peak bandwidth; 0 if the driver does not say, as for most GPUs.
    pub memory_gigabytes_per_second: u32,
    /// The size of its last-level cache; 0 if the driver does not say.
    pub cache_bytes: u64,
    /// The size of the largest single allocation, without large buffers.
    pub max_allocation_bytes: u64,
    /// The most work-items in a work-group.
    pub max_group_size: u32,
    /// The most work-items along each axis of a work-group.
    pub max_group_dimensions: [u32; 3],
    /// The most work-groups along each axis of a launch.
    pub max_group_counts: [u32; 3],
    /// Local memory for one work-group.
    pub local_memory_bytes: u32,
    /// The sub-group sizes that kernels may require.
    pub sub_group_sizes: Vec<u32>,
    /// Whether kernels may use `half`.
    pub fp16: bool,
    /// Whether kernels may use `double`.
    pub fp64: bool,
    /// Whether kernels may use 64-bit atomics.
    pub int64_atomics: bool,
    /// The newest SPIR-V version that it takes, as major and minor.
    pub spirv_version: (u16, u16),
    /// The SPIR-V extensions that it takes. Level Zero does not report them, so they follow from
    /// the IP version, less those that the driver is too old for, that its compiler has failed on,
    /// or that `ZELITH_XMX=off` rules out. [`Device::limitations`](crate::Device::limitations) says which.
    pub spirv_extensions: Vec<&'static str>,
    /// Its engines.
    pub queue_groups: Vec<QueueGroup>,
    /// The length of one tick of its timestamps.
    pub nanoseconds_per_tick: f64,
    /// The number of bits after which a kernel's timestamp wraps.
    pub kernel_timestamp_bits: u32,
}

impl DeviceInfo {
    /// Whether modules may declare a SPIR-V extension, such as `SPV_INTEL_2d_block_io`.
    pub fn has_spirv_extension(&self, name: &str) -> bool {
        self.spirv_extensions.contains(&name)
    }

    /// Names the model of GPU in the keys of caches, which a change here would empty.
    pub(crate) fn model_key(&self) -> String {
        let ip_version = self.ip_version.map(|ip| ip.0);
        format!("{:?}", (&self.name, self.vendor_id, self.device_id, ip_version))
    }

    /// The IP version, or else that of the design which the device's shape points to. Intel's
    /// drivers before 23.09 report none, and know only these four designs and older ones.
    #[doc(hidden)]
    pub fn likely_ip_version(&self) -> Option<IpVersion> {
        // The bridge's `native` device may be an Intel processor, but has 32 lanes.
        if self.ip_version.is_some()
            || self.vendor_id != u32::from(zelith_hardware::INTEL_VENDOR)
            || self.eu_simd_width > 16
        {
            return self.ip_version;
        }
        let release = match self.threads_per_eu {
            // Ponte Vecchio.
            _ if !self.sub_group_sizes.contains(&8) => 60,
            // Tiger Lake and its like.
            ..8 => 0,
            // Meteor Lake.
            _ if self.integrated => 70,
            // Alchemist.
            _ => 55,
        };
        Some(IpVersion::new(12, release))
    }

    /// Returns `None` for a device that is no GPU.
    ///
    /// # Safety
    /// `device` is a device of `driver`.
    pub(crate) unsafe fn query(
        driver: &Driver,
        device: ze_device_handle_t,
    ) -> Result<Option<Self>> {
        let api = driver.api;
        let mut ip = ze_device_ip_version_ext_t::default();
        let mut eus = ze_eu_count_ext_t::default();
        let mut basic = ze_device_properties_t::default();
        // This tag turns the timer's resolution from whole nanoseconds into exact hertz.
        let timer_in_hertz = driver.info.api_version >= (1, 2);
        if timer_in_hertz {
            basic.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
        }
        // Drivers filled this in long before they listed its extension, and skip what they do
        // not know.
        basic.pNext = (&raw mut ip).cast();
        if driver.info.has_extension(ZE_EU_COUNT_EXT_NAME) {
            ip.pNext = (&raw mut eus).cast();
        }
        // SAFETY: the handle is valid, and the chained structures outlive the call.
        unsafe { call!(api, zeDeviceGetProperties(device, &mut basic)) }?;
        if basic.r#type != ZE_DEVICE_TYPE_GPU {
            return Ok(None);
        }

        // SAFETY: the handle is valid, and each output has its tag and room for what is asked.
        let (compute, module, memories, groups, pci_address) = unsafe {
            let compute: ze_device_compute_properties_t =
                fetch!(api, zeDeviceGetComputeProperties(device))?;
            let module: ze_device_module_properties_t =
                fetch!(api, zeDeviceGetModuleProperties(device))?;
            let memories = enumerate("zeDeviceGetMemoryProperties", |count, items| {
                api.zeDeviceGetMemoryProperties(device, count, items)
            })?;
            let groups = enumerate("zeDeviceGetCommandQueueGroupProperties", |count, items| {
                api.zeDeviceGetCommandQueueGroupProperties(device, count, items)
            })?;
            (compute, module, memories, groups, pci_address(driver, device)?)
        };

        // SAFETY: the caller vouches for the device.
        let (cache_bytes, memory_gigabytes_per_second) = unsafe {
            (
                memory_speed::cache_bytes(driver, device),
                memory_speed::gigabytes_per_second(driver, device),
            )
        };

        let ip_version = (ip.ipVersion != 0).then_some(IpVersion(ip.ipVersion));
        let spirv_version = ze_api_version_t(module.spirvVersionSupported);
        let sub_group_sizes = compute.subGroupSizes.iter().copied();
        let is_sub_device = basic.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE != 0;
        Ok(Some(Self {
            name: text(&basic.name),
            vendor_id: basic.vendorId,
            device_id: basic.deviceId,
            uuid: basic.uuid.id,
            pci_address,
            ip_version,
            integrated: basic.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0,
            sub_device_id: is_sub_device.then_some(basic.subdeviceId),
            eu_count: match eus.numTotalEUs {
                0 => (basic.numSlices.saturating_mul(basic.numSubslicesPerSlice))
                    .saturating_mul(basic.numEUsPerSubslice),
                exact => exact,
            },
            eus_per_core: basic.numEUsPerSubslice,
            threads_per_eu: basic.numThreadsPerEU,
            eu_simd_width: basic.physicalEUSimdWidth,
            clock_mhz: basic.coreClockRate,
            memory_bytes: memories
                .iter()
                .fold(0, |sum, memory| sum.saturating_add(memory.totalSize)),
            memory_gigabytes_per_second,
            cache_bytes,
            max_allocation_bytes: basic.maxMemAllocSize,
            max_group_size: compute.maxTotalGroupSize,
            max_group_dimensions: [
                compute.maxGroupSizeX,
                compute.maxGroupSizeY,
                compute.maxGroupSizeZ,
            ],
            max_group_counts: [
                compute.maxGroupCountX,
                compute.maxGroupCountY,
                compute.maxGroupCountZ,
            ],
            local_memory_bytes: compute.maxSharedLocalMemory,
            sub_group_sizes: sub_group_sizes.take(compute.numSubGroupSizes as usize).collect(),
            fp16: module.flags & ZE_DEVICE_MODULE_FLAG_FP16 != 0,
            fp64: module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0,
            int64_atomics: module.flags & ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS != 0,
            spirv_version: (spirv_version.major(), spirv_version.minor()),
            spirv_extensions: spirv_extensions(basic.vendorId, ip_version),
            queue_groups: groups.iter().zip(0..).map(queue_group).collect(),
            nanoseconds_per_tick: match timer_in_hertz {
                true => 1e9 / basic.timerResolution.max(1) as f64,
                false => basic.timerResolution as f64,
            },
            kernel_timestamp_bits: basic.kernelTimestampValidBits,
        }))
    }
}

fn queue_group((group, ordinal): (&ze_command_queue_group_properties_t, u32)) -> QueueGroup {
    QueueGroup {
        ordinal,
        compute: group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0,
        copy: group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0,
        engines: group.numQueues,
        max_fill_bytes: group.maxMemoryFillPatternSize,
    }
}

/// # Safety
/// `device` is a device of `driver`.
unsafe fn pci_address(driver: &Driver, device: ze_device_handle_t) -> Result<Option<String>> {
    if !driver.info.has_extension(ZE_PCI_PROPERTIES_EXT_NAME) {
        return Ok(None);
    }
    let mut pci = ze_pci_ext_properties_t::default();
    // SAFETY: the handle is valid, and the output has its tag.
    match unsafe { call!(driver.api, zeDevicePciGetPropertiesExt(device, &mut pci)) } {
        Ok(()) => {
            let ze_pci_address_ext_t { domain, bus, device, function } = pci.address;
            Ok(Some(zelith_hardware::pci_address(domain, bus, device, function)))
        }
        Err(error) if error.is_absent_function() => Ok(None),
        Err(error) => Err(error),
    }
}

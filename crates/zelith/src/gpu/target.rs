//! What to generate kernels for: the hardware, less what its driver and compiler cannot take.

use zelith_hardware::NVIDIA_VENDOR;
use zelith_ir::Target;
use zelith_runtime::Device;

use crate::Result;

/// The target of the device's design, whatever its driver and compiler can take.
#[doc(hidden)]
pub fn design_target(device: &Device) -> Result<Target> {
    let info = device.info();
    Ok(match info.likely_ip_version() {
        Some(version) => Target::for_ip_version(version.0),
        None if info.vendor_id == u32::from(NVIDIA_VENDOR) => Target::named("native-cuda")?,
        None => Target::named("native-cpu")?,
    })
}

pub(super) fn target_of(device: &Device) -> Result<Target> {
    let (info, mut target) = (device.info(), design_target(device)?);
    let reported = |size: &usize| info.sub_group_sizes.contains(&(*size as u32));
    if target.subgroup_sizes.iter().any(reported) {
        target.subgroup_sizes.retain(reported);
    }
    target.max_work_group = info.max_group_size as usize;
    target.local_memory = info.local_memory_bytes as usize;
    target.fp64 = info.fp64;
    target.integrated = info.integrated;
    if let Some(cores @ 1..) = info.eu_count.checked_div(info.eus_per_core) {
        // A smaller card has a narrower bus, but a smaller integrated GPU has the same memory.
        if !info.integrated {
            target.memory_bytes_per_clock =
                target.memory_bytes_per_clock * cores as usize / target.cores;
        }
        target.cores = cores as usize;
    }
    let megabytes_per_second = 1000 * info.memory_gigabytes_per_second as usize;
    if let Some(bytes @ 1..) = megabytes_per_second.checked_div(info.clock_mhz as usize) {
        target.memory_bytes_per_clock = bytes;
    }
    if info.cache_bytes > 0 {
        target.cache_bytes = info.cache_bytes as usize;
    }
    if !can_use(device, "SPV_KHR_cooperative_matrix") {
        target.cooperative_matrix = None;
    }
    if !can_use(device, "SPV_INTEL_subgroup_matrix_multiply_accumulate") {
        target.matrix_formats = &[];
        // Only compilers that are new enough for those instructions are known to take this one.
        target.bf16_rounding = false;
    }
    target.block_2d &= can_use(device, "SPV_INTEL_2d_block_io");
    Ok(target)
}

fn can_use(device: &Device, extension: &str) -> bool {
    if !device.info().has_spirv_extension(extension) {
        return false;
    }
    let Some(death) = device.compiler().suspicion(extension) else { return true };
    tracing::warn!("{extension} is not used on {}, because {death}", device.info().name);
    false
}

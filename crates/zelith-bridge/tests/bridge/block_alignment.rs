//! The interpreter drops the low bits of a block read's or write's address.
//!
//! By `cl_intel_subgroups`, global memory is read at multiples of 4 bytes and written at multiples of
//! 16. By `cl_intel_subgroup_local_block_io`, local memory takes multiples of 16 for both.

use zelith_rigs::Rig;

use crate::client::{Gpu, pointer};
use crate::spirv::assemble_for;

/// Runs one sub-group of 16 on the numbers 0 to 31, which lie at `%p0` and, once more, at `%tile`
/// in local memory. `%lane` is a work-item's number, and `%mine` its word of the result.
fn after(body: &str) -> Vec<u32> {
    let preamble = "OpCapability SubgroupBufferBlockIOINTEL
        OpExtension \"SPV_INTEL_subgroups\"";
    let declarations = "%words = OpTypePointer CrossWorkgroup %i32
        %local = OpTypePointer Workgroup %i32
        %array = OpTypeArray %i32 %c32
        %arrays = OpTypePointer Workgroup %array
        %tile = OpVariable %arrays Workgroup
        %fence = OpConstant %i32 0x108";
    let body = format!(
        "%lane = OpUConvert %i32 %item
        %mine = OpPtrAccessChain %words %p0 %lane
        %upper = OpIAdd %i32 %lane %c16
        %low = OpInBoundsPtrAccessChain %local %tile %c0 %lane
        %high = OpInBoundsPtrAccessChain %local %tile %c0 %upper
        OpStore %low %lane
        OpStore %high %upper
        OpControlBarrier %c2 %c2 %fence
        {body}"
    );
    let (gpu, values) = (Gpu::open(0), Vec::from_iter(0..32u32));
    let kernel = gpu.kernel(&assemble_for(16, preamble, declarations, &["%words"], &body), "k");
    gpu.results(kernel, 16, &[pointer(gpu.upload(&values))], 16)
}

/// The first 16 numbers, once the lanes' own have been written from `start` on.
fn written_at(start: u32) -> Vec<u32> {
    (0..start).chain(0..16 - start).collect()
}

#[test]
fn global_blocks_are_read_at_any_word_and_written_at_every_fourth() {
    Rig::bridge("bmg@interpreter").run(|| {
        for (word, aligned) in [(4, 4), (3, 0), (6, 4)] {
            let at = format!("%at = OpPtrAccessChain %words %p0 %c{word}");
            let read = format!("{at}\n%x = OpSubgroupBlockReadINTEL %i32 %at\nOpStore %mine %x");
            assert_eq!(after(&read), Vec::from_iter(word..word + 16));
            let write = format!("{at}\nOpSubgroupBlockWriteINTEL %at %lane");
            assert_eq!(after(&write), written_at(aligned));
        }
    });
}

#[test]
fn local_blocks_are_read_and_written_at_every_fourth_word() {
    Rig::bridge("bmg@interpreter").run(|| {
        for (word, aligned) in [(4, 4), (3, 0), (6, 4)] {
            let at = format!("%at = OpInBoundsPtrAccessChain %local %tile %c0 %c{word}");
            let read = format!("{at}\n%x = OpSubgroupBlockReadINTEL %i32 %at\nOpStore %mine %x");
            assert_eq!(after(&read), Vec::from_iter(aligned..aligned + 16));
            let write = format!(
                "{at}
                OpSubgroupBlockWriteINTEL %at %lane
                OpControlBarrier %c2 %c2 %fence
                %x = OpLoad %i32 %low
                OpStore %mine %x"
            );
            assert_eq!(after(&write), written_at(aligned));
        }
    });
}

//! Barriers: split ones, and those that not every sub-group reaches.

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{Gpu, on_each_engine, pointer};
use crate::spirv::assemble_for;

#[test]
fn sub_groups_trade_local_blocks_across_a_split_barrier() {
    let preamble = "OpCapability SubgroupBufferBlockIOINTEL
        OpCapability SplitBarrierINTEL
        OpExtension \"SPV_INTEL_subgroups\"
        OpExtension \"SPV_INTEL_split_barrier\"";
    let declarations = "%pair = OpTypeVector %i32 2
        %words = OpTypePointer CrossWorkgroup %i32
        %local = OpTypePointer Workgroup %i32
        %tile = OpTypeArray %i32 %c64
        %tiles = OpTypePointer Workgroup %tile
        %staging = OpVariable %tiles Workgroup
        %release = OpConstant %i32 0x104
        %acquire = OpConstant %i32 0x102";
    let body = "%index = OpUConvert %i32 %item
        %first_lane = OpBitwiseAnd %i32 %index %c16
        %own = OpIMul %i32 %first_lane %c2
        %other = OpBitwiseXor %i32 %own %c32
        %global = OpPtrAccessChain %words %p0 %own
        %out = OpInBoundsPtrAccessChain %local %staging %c0 %own
        %in = OpInBoundsPtrAccessChain %local %staging %c0 %other
        %given = OpSubgroupBlockReadINTEL %pair %global
        OpSubgroupBlockWriteINTEL %out %given
        OpControlBarrierArriveINTEL %c2 %c2 %release
        OpControlBarrierWaitINTEL %c2 %c2 %acquire
        %taken = OpSubgroupBlockReadINTEL %pair %in
        %single_at = OpInBoundsPtrAccessChain %local %staging %c0 %c17
        %single = OpLoad %i32 %single_at
        %offset = OpCompositeConstruct %pair %single %single
        %sum = OpIAdd %pair %taken %offset
        OpSubgroupBlockWriteINTEL %global %sum";
    on_each_engine("acm-g10", || {
        let (gpu, values) = (Gpu::open(0), Vec::from_iter(0..64u32));
        let kernel = gpu.kernel(&assemble_for(16, preamble, declarations, &["%words"], body), "k");
        let got: Vec<u32> = gpu.results(kernel, 32, &[pointer(gpu.upload(&values))], 64);
        assert_eq!(got, Vec::from_iter(values.iter().map(|value| (value ^ 32) + 17)));
    });
}

/// The second sub-group skips a barrier of `scope`; both then write their lanes' numbers.
fn divergent_barrier(scope: u32) -> Vec<u8> {
    let body = format!(
        "%index = OpUConvert %i32 %item
        %is_first = OpULessThan %bool %index %c16
        OpBranchConditional %is_first %waits %after
        %waits = OpLabel
        OpControlBarrier %c{scope} %c{scope} %c0
        OpBranch %after
        %after = OpLabel
        %at = OpPtrAccessChain %words %p0 %item
        OpStore %at %index"
    );
    assemble_for(16, "", "%words = OpTypePointer CrossWorkgroup %i32", &["%words"], &body)
}

#[test]
fn sub_groups_may_branch_around_their_own_barriers_but_not_the_work_groups() {
    on_each_engine("bmg", || {
        let gpu = Gpu::open(0);
        let got: Vec<u32> = gpu.results(
            gpu.kernel(&divergent_barrier(3), "k"),
            32,
            &[pointer(gpu.allocate(128))],
            32,
        );
        assert_eq!(got, Vec::from_iter(0..32));
    });
    Rig::bridge("bmg@interpreter").run(|| {
        let gpu = Gpu::open(0);
        assert_eq!(
            gpu.run(gpu.kernel(&divergent_barrier(2), "k"), 32, &[pointer(gpu.allocate(128))]),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
    });
}

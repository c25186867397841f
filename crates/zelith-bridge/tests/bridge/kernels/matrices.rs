//! 16×16×16 cooperative matrices, in every layout and from both memories.

use super::on_engine;
use crate::spirv::assemble;
use half::{bf16, f16};
use zelith_runtime::Grid;

/// Rows are padded, so that a wrong stride shows.
const STRIDE: usize = 32;
const ELEMENTS: usize = 16 * STRIDE;
/// Whether A, B and the result are column-major, and whether the operands pass through local memory.
const VARIANTS: [[bool; 4]; 4] = [
    [false, false, false, false],
    [true, true, true, false],
    [false, false, true, true],
    [true, true, false, true],
];

/// Stores `2·A·B` for each variant, summed by a loop whose accumulator is a phi.
fn module(element: &str, sum: &str, operands: &str) -> Vec<u8> {
    let mut header = "OpCapability CooperativeMatrixKHR\nOpExtension \"SPV_KHR_cooperative_matrix\"
        OpExecutionMode %k SubgroupSize 32\nOpExecutionMode %k LocalSize 32 1 1
        OpDecorate %tile0 Alignment 32\nOpDecorate %tile1 Alignment 32"
        .to_owned();
    if element == "%i16" {
        header += "\nOpCapability !6437\nOpExtension \"SPV_INTEL_joint_matrix\"";
    }
    let numbers = [0, 1, 2, 3, 16, STRIDE, 272, ELEMENTS]
        .map(|n| format!("%n{n} = OpConstant %i32 {n}\n"))
        .concat();
    let types = format!(
        "{numbers}%in = OpTypePointer CrossWorkgroup {element}\n%out = OpTypePointer CrossWorkgroup {sum}
        %row = OpTypeVector {element} 16\n%in_row = OpTypePointer CrossWorkgroup %row
        %tile = OpTypeArray %row %n32\n%tile_pointer = OpTypePointer Workgroup %tile
        %local_row = OpTypePointer Workgroup %row\n%local = OpTypePointer Workgroup {element}
        %tile0 = OpVariable %tile_pointer Workgroup\n%tile1 = OpVariable %tile_pointer Workgroup
        %A = OpTypeCooperativeMatrixKHR {element} %n3 %n16 %n16 %n0
        %B = OpTypeCooperativeMatrixKHR {element} %n3 %n16 %n16 %n1
        %C = OpTypeCooperativeMatrixKHR {sum} %n3 %n16 %n16 %n2\n%zero = OpConstantNull {sum}"
    );
    let stage = |i| {
        format!(
            "%rows{i} = OpBitcast %in_row %p{i}\n%from{i} = OpInBoundsPtrAccessChain %in_row %rows{i} %item
            %row{i} = OpLoad %row %from{i}\n%to{i} = OpInBoundsAccessChain %local_row %tile{i} %item
            OpStore %to{i} %row{i}\n%local{i} = OpBitcast %local %tile{i}\n"
        )
    };
    let mut body =
        stage(0) + &stage(1) + "OpControlBarrier %n2 %n2 %n272\n%out0 = OpCopyObject %out %p2\n";
    for (v, variant) in VARIANTS.into_iter().enumerate() {
        let ([a, b, c, _], source, next) =
            (variant.map(u32::from), if variant[3] { "local" } else { "p" }, v + 1);
        body += &format!(
            "OpBranch %before{v}\n%before{v} = OpLabel\n%filled{v} = OpCompositeConstruct %C %zero
            OpBranch %loop{v}\n%loop{v} = OpLabel
            %c{v} = OpPhi %C %filled{v} %before{v} %d{v} %loop{v}\n%i{v} = OpPhi %i32 %n0 %before{v} %j{v} %loop{v}
            %a{v} = OpCooperativeMatrixLoadKHR %A %{source}0 %n{a} %n{STRIDE}
            %b{v} = OpCooperativeMatrixLoadKHR %B %{source}1 %n{b} %n{STRIDE}
            %d{v} = OpCooperativeMatrixMulAddKHR %C %a{v} %b{v} %c{v} {operands}
            %j{v} = OpIAdd %i32 %i{v} %n1\n%more{v} = OpULessThan %bool %j{v} %n2
            OpBranchConditional %more{v} %loop{v} %after{v}\n%after{v} = OpLabel
            OpCooperativeMatrixStoreKHR %out{v} %d{v} %n{c} %n{STRIDE}
            %out{next} = OpPtrAccessChain %out %out{v} %n{ELEMENTS}\n"
        );
    }
    assemble(&header, &types, &["%in", "%in", "%out"], &body)
}

fn check<I: bytemuck::Pod, O: bytemuck::Pod + Into<f64>>(spirv: &[u8], narrow: fn(i8) -> I) {
    on_engine(spirv, |bench| {
        let mut random = fastrand::Rng::with_seed(5);
        let [a, b] = [(); 2].map(|()| (0..ELEMENTS).map(|_| random.i8(..)).collect::<Vec<_>>());
        let [narrow_a, narrow_b] =
            [&a, &b].map(|matrix| matrix.iter().map(|&x| narrow(x)).collect::<Vec<_>>());
        let results: Vec<O> = bench.run(
            "k",
            Grid::linear(32, 32),
            &[&narrow_a, &narrow_b],
            ELEMENTS * VARIANTS.len(),
            &[],
        );
        let at = |by_column, row, column| {
            if by_column { column * STRIDE + row } else { row * STRIDE + column }
        };
        for (variant, result) in VARIANTS.iter().zip(results.chunks(ELEMENTS)) {
            for (row, column) in (0..256).map(|i| (i / 16, i % 16)) {
                let term = |k| {
                    f64::from(a[at(variant[0], row, k)]) * f64::from(b[at(variant[1], k, column)])
                };
                let want = 2.0 * (0..16).map(term).sum::<f64>();
                assert_eq!(
                    result[at(variant[2], row, column)].into(),
                    want,
                    "{variant:?} at {row}, {column}"
                );
            }
        }
    });
}

#[test]
fn f16_matrices_multiply() {
    check::<_, f32>(&module("%f16", "%f32", ""), |x| f16::from_f32(x.into()));
}

#[test]
fn bf16_matrices_multiply() {
    check::<_, f32>(&module("%i16", "%f32", "!0x40"), |x| bf16::from_f32(x.into()));
}

#[test]
fn int8_matrices_multiply() {
    check::<_, i32>(&module("%i8", "%i32", "!0xF"), |x| x);
}

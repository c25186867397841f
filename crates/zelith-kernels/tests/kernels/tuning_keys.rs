//! Tuning results that release 0.1.0 stored must still be found, and name a kernel.

use zelith_ir::Target;
use zelith_kernels::{candidates, tuning_key};
use zelith_ops::DType::{self, BF16, F16, F32, U8};
use zelith_ops::{Attention, Call, Encoding, Expr, Gemm, Layout, Op};

use crate::gemm::symmetric;

/// `stored` is a key and a winner on bmg, as the release's code gives them.
fn assert_found(call: &Call, stored: &str) {
    let (key, winner) = stored.split_once(": ").unwrap();
    assert_eq!(tuning_key(call).unwrap(), key);
    let candidates = candidates(call, &Target::named("bmg").unwrap());
    assert!(candidates.iter().any(|candidate| candidate.name() == winner), "{stored}");
}

/// One row by weights that are stored by column, and 200 by weights that are stored by row.
fn assert_products_found(encoding: Encoding, parts: &[(DType, usize)], stored: [&str; 2]) {
    let (n, k) = (768, 1024);
    for (m, stored) in [1, 200].into_iter().zip(stored) {
        let mut inputs = vec![Layout::contiguous(F16, &[m, k])];
        inputs.extend(parts.iter().map(|&(dtype, span)| match m {
            1 => Layout::contiguous(dtype, &[n, k / span]).permuted(&[1, 0]),
            _ => Layout::contiguous(dtype, &[k / span, n]),
        }));
        let mut gemm = Gemm::new(Expr::computed());
        gemm.right.encoding = encoding;
        let outputs = vec![Layout::contiguous(F16, &[m, n])];
        assert_found(&Call { op: Op::Gemm(gemm), inputs, outputs }, stored);
    }
}

#[test]
fn products_keep_the_released_keys() {
    let dense = [
        "f16-depth8 f16-depth8 1x1x1024x1024: gemm_gemv_32x1",
        "f16-depth8 f16-outer8 1x256x1024x1024: gemm_block2d_128x128x2_16x16",
    ];
    assert_products_found(Encoding::Dense, &[(F16, 1)], dense);
    let sparse = [
        "f16-depth8 sparse-f16-depth4 1x1x1024x1024: gemm_gemv_32x1",
        "f16-depth8 sparse-f16-outer4 1x256x1024x1024: gemm_dpas_128x128x32_16x16",
    ];
    assert_products_found(Encoding::Sparse, &[(F16, 2), (U8, 8)], sparse);
    let int4 = [
        "f16-depth8 int4-f16-depth32 1x1x1024x1024: gemm_gemv_32x1",
        "f16-depth8 int4-f16-outer16 1x256x1024x1024: gemm_dpas_128x128x32_16x16",
    ];
    assert_products_found(symmetric(4, 32), &[(U8, 2), (F16, 32)], int4);
    let int4_long_groups = [
        "f16-depth8 int4-f32-depth32 1x1x1024x1024: gemm_gemv_32x1",
        "f16-depth8 int4-f32-outer16 1x256x1024x1024: gemm_dpas_128x128x32_16x16",
    ];
    assert_products_found(symmetric(4, 128), &[(U8, 2), (F32, 128)], int4_long_groups);
    let int8 = [
        "f16-depth8 int8-bf16-depth16 1x1x1024x1024: gemm_gemv_32x1",
        "f16-depth8 int8-bf16-outer16 1x256x1024x1024: gemm_dpas_128x128x32_16x16",
    ];
    assert_products_found(symmetric(8, 32), &[(U8, 1), (BF16, 32)], int8);
}

#[test]
fn attention_keeps_the_released_keys() {
    let heads = |heads, tokens| Layout::contiguous(F16, &[1, heads, tokens, 64]);
    for (queries, stored) in [
        (1, "f16-depth8 f16-depth8 f16-outer8 causal 4x1x512x64: attention_decode"),
        (
            200,
            "f16-depth8 f16-depth8 f16-outer8 causal 4x256x512x64: attention_dpas_64x32x64x64_4x16",
        ),
    ] {
        let op = Op::Attention(Attention::new(0.5, Some(0)));
        let inputs = vec![heads(4, queries), heads(2, 300), heads(2, 300)];
        assert_found(&Call { op, inputs, outputs: vec![heads(4, queries)] }, stored);
    }
}

//! What Intel's compiler makes of the default kernels, for every target.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{self, BF16, F8E4M3, F8E5M2, F16, F32, F64, I8};
use zelith_ops::{Attention, Call, Encoding, Indexing, Layout, Op, Operand};
use zelith_rigs::{Compiled, InnerLoop, ocloc, spirv_val};

use crate::gemm::{Case, symmetric};
use crate::pages::Layer;
use crate::{append, attention, conv, operands};

const LARGE: [usize; 3] = [4096; 3];

/// The module less two things that Intel's compiler takes and the validator has no words for: the
/// mark of bfloat16 on cooperative matrices, and that of 8-bit floats on a multiply-accumulate.
fn within_khronos_grammar(spirv: &[u8]) -> Vec<u8> {
    const CAPABILITY: u32 = 17;
    const COOPERATIVE_MUL_ADD: u32 = 4459;
    const MULTIPLY_ACCUMULATE: u32 = 6237;
    let mut words: Vec<u32> =
        spirv.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let mut at = 5;
    while at < words.len() {
        let (opcode, len) = (words[at] & 0xffff, words[at] as usize >> 16);
        let last = &mut words[at + len - 1];
        match (opcode, len, *last) {
            (CAPABILITY, _, 6437) => *last = 6,
            (COOPERATIVE_MUL_ADD, 7, 0x40) | (MULTIPLY_ACCUMULATE, 8, 0xc000 | 0x30000) => {
                *last = 0
            }
            _ => {}
        }
        at += len;
    }
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn main_kernel(call: &Call, candidate: &Candidate, target: &Target) -> Compiled {
    let module = &candidate.generate(call, target).unwrap().launches[0].module;
    ocloc(module.spirv(), target.name, module.build_flags())
}

/// Compiles the default program, which must not spill, and gives its main kernel.
fn compile(call: &Call, target: &Target) -> Compiled {
    let candidate = &candidates(call, target)[0];
    let name = format!("{} on {}", candidate.name(), target.name);
    let program = candidate.generate(call, target).unwrap();
    let compile = |launch: &zelith_kernels::Launch| {
        spirv_val(&within_khronos_grammar(launch.module.spirv()));
        let compiled = ocloc(launch.module.spirv(), target.name, launch.module.build_flags());
        assert_eq!((compiled.spill_size, compiled.private_size), (0, 0), "{name} spills\n{call:?}");
        compiled
    };
    let main = program.launches.iter().map(compile).collect::<Vec<_>>().swap_remove(0);
    assert_eq!(main.assembly.contains("dpas"), candidate.uses_matrix_engines(), "{name}");
    main
}

fn product(case: Case) -> Call {
    case.call(&mut Rng::with_seed(0))
}

/// Calls that between them reach each default loop, and whether matrix engines should run them.
fn defaults(target: &Target) -> Vec<(Call, bool)> {
    let transposed = |dtype, size, left, right| Case {
        transposed: [left, right, false],
        ..Case::new(dtype, size)
    };
    let quantized = |rows| Case {
        weights: symmetric(4, 128),
        ..transposed(F16, [rows, 4096, 4096], false, true)
    };
    let mut cases = vec![
        (Case::new(F32, [128, 384, 1536]), false),
        (Case::new(F32, [8, 64, 65_536]), false),
        (Case::new(F16, [128, 384, 384]), true),
        (Case::new(F16, [1024, 1024, 1024]), true),
        (transposed(F16, LARGE, false, true), true),
        (transposed(BF16, LARGE, true, false), true),
        (Case { unit: 1, ..Case::new(F16, [1001, 1003, 1007]) }, true),
        (Case { unit: 1, ..Case::new(F32, [1001, 1003, 1007]) }, false),
        (Case { weights: Encoding::Sparse, ..Case::new(F16, LARGE) }, true),
        (Case { tf32: true, ..Case::new(F32, LARGE) }, target.block_2d),
        (Case::new(F16, [1, 16_384, 16_384]), false),
        (transposed(F16, [4, 4096, 4096], false, true), false),
        (quantized(1), false),
        (quantized(4), true),
        (quantized(16), true),
        (quantized(512), true),
    ];
    cases.extend([F16, BF16, I8, F8E4M3, F8E5M2].map(|dtype| (Case::new(dtype, LARGE), true)));
    let wide = [F32, F64].into_iter().filter(|&dtype| dtype == F32 || target.fp64);
    cases.extend(wide.map(|dtype| (Case::new(dtype, LARGE), false)));

    let mut calls: Vec<_> =
        cases.into_iter().map(|(case, matrix)| (product(case), matrix)).collect();
    for dtype in [F32, F16] {
        let conv = |images: [usize; 4], filters| {
            conv::call(dtype, conv::same_size(1), images, filters, &images[2..])
        };
        let fused = [
            conv([32, 128, 56, 56], [128, 128, 3, 3]),
            conv([1, 512, 7, 7], [512, 512, 3, 3]),
            conv::channels_last(conv([32, 128, 56, 56], [128, 128, 3, 3]), 0),
            conv::channels_last(conv([1, 512, 7, 7], [512, 512, 3, 3]), 0),
            attention::call(dtype, [4096, 4096, 64, 64], Some(0)),
            attention::call(dtype, [1000, 1000, 128, 128], None),
            attention::cached(dtype, [512, 4096, 128, 128], None),
            attention::cached(dtype, [512, 4096, 256, 256], None),
            attention::call(dtype, [1000, 1000, 96, 96], Some(0)),
            attention::call(dtype, [19, 19, 32, 32], None),
        ];
        calls.extend(fused.map(|call| (call, dtype == F16)));
        calls.push((attention::cached(dtype, [1, 4096, 128, 128], None), false));
    }
    calls
}

macro_rules! for_targets {
    ($($target:ident),*) => {
        mod defaults_compile_without_spills {$(
            #[test]
            fn $target() {
                super::check_defaults(&stringify!($target).replace('_', "-"));
            }
        )*}
    };
}

for_targets!(tgllp, mtl, acm_g10, arl_h, pvc, bmg, lnl_m, ptl, cri);

fn check_defaults(name: &str) {
    let target = Target::named(name).unwrap();
    for (call, matrix) in defaults(&target) {
        let has_engines = target.cooperative_matrix.is_some();
        assert_eq!(compile(&call, &target).has_dpas, matrix && has_engines, "on {name}: {call:?}");
    }
}

#[test]
fn defaults_keep_eu_fusion_on_arc_a() {
    let target = Target::named("acm-g10").unwrap();
    let mut calls: Vec<Call> = defaults(&target).into_iter().map(|(call, _)| call).collect();
    let deep = [[8, 3072, 8192], [64, 3072, 8192], [128, 128, 65_536]];
    calls.extend(deep.map(|size| product(Case::new(BF16, size))));
    let names: Vec<_> = calls.iter().map(|call| candidates(call, &target)[0].name()).collect();
    assert!(names.iter().any(|name| name.contains("split_dpas")), "none is split: {names:?}");
    for (call, name) in calls.iter().zip(names) {
        assert!(!compile(call, &target).disables_eu_fusion, "{name}\n{call:?}");
    }
}

#[test]
fn every_attention_kernel_keeps_eu_fusion_on_arc_a() {
    let target = Target::named("acm-g10").unwrap();
    let call = attention::cached(BF16, [512, 4096, 64, 64], Some(300));
    for candidate in candidates(&call, &target).iter().filter(|it| it.uses_matrix_engines()) {
        let compiled = main_kernel(&call, candidate, &target);
        assert!(compiled.has_dpas && !compiled.disables_eu_fusion, "{}", candidate.name());
    }
}

#[test]
fn attention_with_a_selecting_mask_and_a_guard_does_not_spill() {
    for (target, queries) in [("bmg", 512), ("acm-g10", 512), ("bmg", 1)] {
        let mut call = attention::call(F16, [queries, 512, 64, 64], None);
        let op = Attention { mask_replaces: true, zero_if_nan: true, ..Attention::new(0.5, None) };
        call.op = Op::Attention(op);
        let mask = Layout::contiguous(F32, &[queries, 512]);
        call.inputs.push(mask.broadcast(&[2, 4, queries, 512]).unwrap());
        let compiled = compile(&call, &Target::named(target).unwrap());
        assert_eq!(compiled.has_dpas, queries > 1, "on {target}");
    }
}

#[test]
fn experts_with_offsets_and_pages_of_blocks_do_not_spill() {
    let rng = &mut Rng::with_seed(0);
    let experts = Operand { encoding: operands::Q5_1, indexing: Indexing::Expert };
    let pages = Operand { encoding: symmetric(8, 32), indexing: Indexing::Pages };
    for target in ["acm-g10", "bmg"].map(|name| Target::named(name).unwrap()) {
        for rows in [1, 512] {
            let product = operands::product(rng, experts, F16, [rows, 4096, 4096], true);
            let attention = operands::attention([pages; 2], F16, [rows, 4096, 128], 16);
            for call in [product, attention] {
                assert_eq!(compile(&call, &target).has_dpas, rows > 1, "on {}", target.name);
            }
        }
    }
}

fn main_loop(dtype: DType, target: &str) -> (Compiled, InnerLoop) {
    let compiled = compile(&product(Case::new(dtype, LARGE)), &Target::named(target).unwrap());
    let inner = compiled.matrix_loops().into_iter().max_by_key(|inner| inner.dpas).unwrap();
    (compiled, inner)
}

/// Bytes that the loop's 2D loads bring into registers, and whether it prefetches and waits at a
/// barrier. A reply of 32 registers is encoded as 31.
fn traffic(assembly: &str) -> (usize, bool) {
    let lines: Vec<&str> = assembly.lines().collect();
    let first = lines.iter().position(|line| line.contains("dpas")).unwrap();
    let start = lines[..first].iter().rposition(|line| line.starts_with('L')).unwrap();
    let body = || lines[start..].iter().take_while(|line| !line.contains("sync.bar"));
    let reply = |line: &&str| -> Option<usize> {
        line.split_once("rd:")?.1.split(';').next()?.parse().ok()
    };
    let replies: Vec<usize> =
        body().filter(|line| line.contains("send.ugm")).filter_map(reply).collect();
    let bytes =
        replies.iter().map(|&registers| 64 * if registers == 31 { 32 } else { registers }).sum();
    (bytes, replies.contains(&0) && body().any(|line| line.contains("signal barrier")))
}

/// oneDNN 3.13's main loops for 4096³: instructions, matrix instructions and bytes loaded.
#[test]
fn main_loops_are_as_tight_as_onednn_s() {
    for (target, dtype, [instructions, dpas, bytes]) in [
        ("bmg", F16, [51, 32, 6144]),
        ("bmg", BF16, [61, 40, 6656]),
        ("pvc", F16, [58, 32, 6144]),
        ("pvc", BF16, [72, 40, 6656]),
    ] {
        let (compiled, ours) = main_loop(dtype, target);
        let (loaded, complete) = traffic(&compiled.assembly);
        println!(
            "{target} {dtype}: {} instructions, {} dpas, {loaded} bytes",
            ours.instructions, ours.dpas
        );
        assert!(complete && loaded > 0, "{target} {dtype} lacks its prefetch, barrier or loads");
        assert!(ours.instructions * dpas <= instructions * ours.dpas, "{target} {dtype}: {ours:?}");
        assert!(loaded * dpas <= bytes * ours.dpas, "{target} {dtype} loads {loaded} bytes");
    }
}

#[test]
fn attention_to_a_paged_cache_does_not_spill() {
    let llama = Layer { size: 128, ..Layer::PLAIN };
    let quantized = Layer { is_quantized: true, ..llama };
    let gpt_oss = Layer { heads_per_key: 8, window: Some(128), has_sinks: true, ..Layer::PLAIN };
    let gemma = Layer { size: 512, heads_per_key: 16, dtype: BF16, ..Layer::PLAIN };
    let tokens =
        [llama, quantized, gpt_oss, gemma, Layer { is_quantized: true, heads_per_key: 8, ..gemma }];
    let calls = tokens
        .map(|layer| (layer, 1))
        .into_iter()
        .chain([(llama, 512), (Layer { size: 64, ..quantized }, 512)]);
    for (layer, queries) in calls {
        for target in ["acm-g10", "bmg", "pvc"].map(|name| Target::named(name).unwrap()) {
            let compiled = compile(&layer.call([1, queries, 512]), &target);
            assert!(!(target.has_split_multiply() && compiled.disables_eu_fusion));
        }
    }
}

#[test]
fn appending_to_a_cache_does_not_spill() {
    for target in ["acm-g10", "bmg", "pvc"].map(|name| Target::named(name).unwrap()) {
        compile(&append::call(append::EVERYTHING, F16, [512, 256]), &target);
    }
}

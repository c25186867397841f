//! Both matrix extensions against an f64 product. The lane layouts here follow the wording of
//! "Mapping Matrix Data to Invocations" in SPV_INTEL_subgroup_matrix_multiply_accumulate.

use half::{bf16, f16};
use zelith_rigs::Rig;

use crate::client::{Gpu, on_each_engine, pointer, set_faults};
use crate::spirv::assemble_for;

const INTEL: &str = "OpCapability SubgroupMatrixMultiplyAccumulateINTEL
    OpExtension \"SPV_INTEL_subgroup_matrix_multiply_accumulate\"";
const COOPERATIVE: &str = "OpCapability CooperativeMatrixKHR
    OpExtension \"SPV_KHR_cooperative_matrix\"";

#[derive(Clone, Copy, Debug)]
struct Format {
    bits: usize,
    /// The operand bits of Intel's instruction.
    flags: u32,
    value: fn(u32) -> f64,
    is_integer: bool,
}

/// A float with one sign bit and no infinities, as the OCP formats are.
fn minifloat(code: u32, exponent_bits: u32, mantissa_bits: u32) -> f64 {
    let (mantissa, exponent) =
        (code % (1 << mantissa_bits), (code >> mantissa_bits) % (1 << exponent_bits));
    let fraction = f64::from(mantissa) / f64::from(1 << mantissa_bits) + f64::from(exponent.min(1));
    let magnitude = fraction * 2f64.powi(exponent.max(1) as i32 + 1 - (1 << (exponent_bits - 1)));
    if code >> (exponent_bits + mantissa_bits) == 1 { -magnitude } else { magnitude }
}

const fn float(bits: usize, flags: u32, value: fn(u32) -> f64) -> Format {
    Format { bits, flags, value, is_integer: false }
}

const F16: Format = float(16, 0xC00, |code| f16::from_bits(code as u16).into());
const BF16: Format = float(16, 0x3000, |code| bf16::from_bits(code as u16).into());
const TF32: Format = float(32, 0x300, |code| f32::from_bits(code >> 13 << 13).into());
const E4M3: Format =
    float(8, 0xC000, |code| if code % 128 == 127 { f64::NAN } else { minifloat(code, 4, 3) });
const E5M2: Format = float(8, 0x3_0000, |code| minifloat(code, 5, 2));
const E2M1: Format = float(4, 0xC_0000, |code| minifloat(code, 2, 1));
const I8: Format =
    Format { bits: 8, flags: 0x33, value: |code| (code as i8).into(), is_integer: true };
const U8: Format = Format { flags: 0x30, value: f64::from, ..I8 };
const I4: Format =
    Format { bits: 4, flags: 0xC3, value: |code| ((code << 4) as i8 >> 4).into(), ..I8 };

/// Rows of encoded numbers.
type Matrix = Vec<Vec<u32>>;

struct Problem {
    format: Format,
    a: Matrix,
    b: Matrix,
    /// f32 or i32.
    c: Matrix,
}

impl Problem {
    fn new(format: Format, m: usize, n: usize, k: usize) -> Self {
        let mut random = fastrand::Rng::with_seed((m * n + k) as u64);
        let mut operand = || loop {
            let code = random.u32(..) >> (32 - format.bits);
            let magnitude = (format.value)(code).abs();
            if magnitude < 500.0 && (format.bits <= 8 || magnitude > 0.1) {
                break code;
            }
        };
        let mut matrix =
            |rows, columns| (0..rows).map(|_| (0..columns).map(|_| operand()).collect()).collect();
        let start =
            |value: usize| if format.is_integer { value as u32 } else { (value as f32).to_bits() };
        let c =
            (0..m).map(|row| (0..n).map(|column| start(row * 100 + column)).collect()).collect();
        Self { format, a: matrix(m, k), b: matrix(k, n), c }
    }

    /// Whether `got(row, column)` is C plus `times` times A·B.
    fn is_solved_by(&self, times: f64, got: impl Fn(usize, usize) -> u32) -> bool {
        let Format { value, is_integer, .. } = self.format;
        let sum = |word: u32| {
            if is_integer { f64::from(word as i32) } else { f32::from_bits(word).into() }
        };
        (0..self.c.len()).all(|row| {
            (0..self.c[0].len()).all(|column| {
                let products = self.a[row]
                    .iter()
                    .zip(&self.b)
                    .map(|(&a, b)| times * value(a) * value(b[column]));
                let terms: Vec<f64> = products.chain([sum(self.c[row][column])]).collect();
                let slack = if is_integer {
                    0.0
                } else {
                    2e-6 * terms.iter().map(|term| term.abs()).sum::<f64>()
                };
                (sum(got(row, column)) - terms.iter().sum::<f64>()).abs() <= slack
            })
        })
    }
}

/// Packs codes with the earlier ones in the lower bits.
fn pack(codes: impl IntoIterator<Item = u32>, bits: usize) -> Vec<u8> {
    let stream: Vec<u8> = codes
        .into_iter()
        .flat_map(|code| (0..bits).map(move |bit| (code >> bit & 1) as u8))
        .collect();
    stream.chunks(8).map(|byte| byte.iter().rev().fold(0, |value, bit| value << 1 | bit)).collect()
}

fn by_columns(matrix: &Matrix) -> impl Iterator<Item = u32> {
    (0..matrix[0].len()).flat_map(move |column| matrix.iter().map(move |row| row[column]))
}

/// What one lane passes of A.
fn share_of_a(a: &Matrix, lane: usize, lanes: usize) -> Vec<u32> {
    let k = a[0].len();
    if lanes <= k {
        // One column or several neighbouring ones, of every row.
        a.iter().flat_map(|row| row.chunks(k / lanes).nth(lane).unwrap()).copied().collect()
    } else {
        // Every other row of one column; the higher lanes start with the second row.
        let rows = (lane / k..a.len().max(2)).step_by(2);
        rows.map(|row| a.get(row).map_or(u32::MAX, |row| row[lane % k])).collect()
    }
}

fn intel_module(format: Format, lanes: usize, m: usize, k: usize) -> Vec<u8> {
    let mut vectors = std::collections::BTreeSet::new();
    let mut vector = |scalar: &str, count: usize| match count {
        1 => scalar.to_owned(),
        _ => {
            vectors.insert(format!("{scalar}x{count} = OpTypeVector {scalar} {count}\n"));
            format!("{scalar}x{count}")
        }
    };
    let (a, b) = match format.bits {
        32 => (vector("%f32", m.div_ceil(2)), vector("%f32", 8)),
        _ => (vector(if lanes == 8 { "%i32" } else { "%i16" }, m), vector("%i32", 8)),
    };
    let c = vector(if format.is_integer { "%i32" } else { "%f32" }, m);
    let (mut declarations, mut body) = (String::from_iter(vectors), String::new());
    for (index, ty) in [&c, &a, &b].into_iter().enumerate() {
        declarations += &format!("%pointer{index} = OpTypePointer CrossWorkgroup {ty}\n");
        body += &format!(
            "%at{index} = OpPtrAccessChain %pointer{index} %p{index} %item\n%v{index} = OpLoad {ty} %at{index}\n"
        );
    }
    body += &format!(
        "%sum = OpSubgroupMatrixMultiplyAccumulateINTEL {c} %c{k} %v1 %v2 %v0 !{}\nOpStore %at0 %sum",
        format.flags
    );
    assemble_for(lanes, INTEL, &declarations, &["%pointer0", "%pointer1", "%pointer2"], &body)
}

fn intel_product_is_right(gpu: &Gpu, format: Format, lanes: usize, m: usize) -> bool {
    let k = 256 / format.bits;
    let problem = Problem::new(format, m, lanes, k);
    let a = pack((0..lanes).flat_map(|lane| share_of_a(&problem.a, lane, lanes)), format.bits);
    let buffers = [pack(by_columns(&problem.c), 32), a, pack(by_columns(&problem.b), format.bits)];
    let kernel = gpu.kernel(&intel_module(format, lanes, m, k), "k");
    let got: Vec<u32> = gpu.results(
        kernel,
        lanes as u32,
        &buffers.map(|bytes| pointer(gpu.upload(&bytes))),
        m * lanes,
    );
    problem.is_solved_by(1.0, |row, column| got[column * m + row])
}

#[test]
fn multiply_accumulate_follows_the_specification() {
    for (profile, lanes, formats) in [
        ("acm-g10", 8, &[F16, BF16, I8, U8, I4][..]),
        ("cri", 16, &[F16, BF16, TF32, I8, I4, E4M3, E5M2, E2M1]),
    ] {
        on_each_engine(profile, || {
            let gpu = Gpu::open(0);
            for (index, &format) in formats.iter().enumerate() {
                let heights = if [F16.flags, TF32.flags].contains(&format.flags) {
                    vec![1, 2, 4, 8]
                } else {
                    vec![8 >> (index % 4)]
                };
                for m in heights {
                    assert!(intel_product_is_right(&gpu, format, lanes, m), "{format:?}, M = {m}");
                }
            }
        });
    }
}

/// C += 2·A·B: a loop adds the product twice to a filled accumulator, through a phi, and the sum
/// then passes through a variable. A is row-major; B is column-major, and goes by local memory.
fn cooperative_module(format: Format, lanes: usize, (m, n, k): (usize, usize, usize)) -> Vec<u8> {
    let (element, flags) = match format.flags {
        0xC00 => ("%f16", 0),
        0x3000 => ("%i16", 0x40),
        0x300 => ("%f32", 0x20),
        _ => ("%i8", 0xF),
    };
    let (sum, add) = if format.is_integer { ("%i32", "OpIAdd") } else { ("%f32", "OpFAdd") };
    let declarations = format!(
        "%A = OpTypeCooperativeMatrixKHR {element} %c3 %c{m} %c{k} %c0
        %B = OpTypeCooperativeMatrixKHR {element} %c3 %c{k} %c{n} %c1
        %C = OpTypeCooperativeMatrixKHR {sum} %c3 %c{m} %c{n} %c2
        %operand = OpTypePointer CrossWorkgroup {element}
        %result = OpTypePointer CrossWorkgroup {sum}
        %private = OpTypePointer Function %C
        %area = OpConstant %i32 {area}
        %fence = OpConstant %i32 0x108
        %tile = OpTypeArray {element} %area
        %tiles = OpTypePointer Workgroup %tile
        %local = OpTypePointer Workgroup {element}
        %staging = OpVariable %tiles Workgroup
        %zero = OpConstant {sum} 0",
        area = n * k
    );
    let body = format!(
        "%kept = OpVariable %private Function
        %a = OpCooperativeMatrixLoadKHR %A %p1 %c0 %c{k}
        %far = OpCooperativeMatrixLoadKHR %B %p2 %c1 %c{k}
        %near = OpBitcast %local %staging
        OpCooperativeMatrixStoreKHR %near %far %c0 %c{n}
        OpControlBarrier %c2 %c2 %fence
        %b = OpCooperativeMatrixLoadKHR %B %near %c0 %c{n}
        %filled = OpCompositeConstruct %C %zero
        OpBranch %loop
        %loop = OpLabel
        %step = OpPhi %i32 %c0 %entry %next %loop
        %before = OpPhi %C %filled %entry %after %loop
        %after = OpCooperativeMatrixMulAddKHR %C %a %b %before !{flags}
        %next = OpIAdd %i32 %step %c1
        %again = OpULessThan %bool %next %c2
        OpBranchConditional %again %loop %end
        %end = OpLabel
        OpStore %kept %after
        %product = OpLoad %C %kept
        %c = OpCooperativeMatrixLoadKHR %C %p0 %c0 %c{n}
        %total = {add} %C %product %c
        OpCooperativeMatrixStoreKHR %p0 %total %c0 %c{n}"
    );
    assemble_for(lanes, COOPERATIVE, &declarations, &["%result", "%operand", "%operand"], &body)
}

fn cooperative_product_is_right(
    gpu: &Gpu,
    format: Format,
    lanes: usize,
    shape: (usize, usize, usize),
) -> bool {
    let (m, n, k) = shape;
    let problem = Problem::new(format, m, n, k);
    let buffers = [
        pack(problem.c.concat(), 32),
        pack(problem.a.concat(), format.bits),
        pack(by_columns(&problem.b), format.bits),
    ];
    let kernel = gpu.kernel(&cooperative_module(format, lanes, shape), "k");
    let got: Vec<u32> =
        gpu.results(kernel, lanes as u32, &buffers.map(|bytes| pointer(gpu.upload(&bytes))), m * n);
    problem.is_solved_by(2.0, |row, column| got[row * n + column])
}

#[test]
fn cooperative_matrices_multiply() {
    for (profile, lanes, cases) in [
        ("acm-g10", 8, &[(F16, (8, 8, 16)), (BF16, (4, 8, 16)), (I8, (8, 8, 32))][..]),
        ("bmg", 16, &[(F16, (1, 16, 16)), (TF32, (8, 16, 8)), (BF16, (1, 64, 16))]),
        ("native", 32, &[(F16, (16, 16, 16))]),
    ] {
        on_each_engine(profile, || {
            let gpu = Gpu::open(0);
            for &(format, shape) in cases {
                assert!(
                    cooperative_product_is_right(&gpu, format, lanes, shape),
                    "{format:?} {shape:?}"
                );
            }
        });
    }
}

#[test]
fn faults_corrupt_both_kinds_of_product() {
    Rig::bridge("acm-g10@interpreter").run(|| {
        let gpu = Gpu::open(0);
        for (fault, is_harmless) in
            [("corrupt-matrix", false), ("corrupt-kernel=k", false), ("corrupt-kernel=other", true)]
        {
            set_faults(fault);
            assert_eq!(intel_product_is_right(&gpu, F16, 8, 8), is_harmless, "{fault}");
            assert_eq!(
                cooperative_product_is_right(&gpu, F16, 8, (8, 8, 16)),
                is_harmless,
                "{fault}"
            );
        }
    });
}

#[test]
fn each_gpu_refuses_the_products_that_it_lacks() {
    Rig::bridge("tgllp,acm-g10,bmg,native").run(|| {
        let gpus = [0, 1, 2, 3].map(Gpu::open);
        let [tgllp, acm, bmg, native] = &gpus;
        for (gpu, module, reason) in [
            (
                tgllp,
                intel_module(F16, 8, 8, 16),
                "SPV_INTEL_subgroup_matrix_multiply_accumulate is not supported",
            ),
            (
                native,
                intel_module(F16, 16, 8, 16),
                "SPV_INTEL_subgroup_matrix_multiply_accumulate is not supported",
            ),
            (
                tgllp,
                cooperative_module(F16, 8, (8, 8, 16)),
                "SPV_KHR_cooperative_matrix is not supported",
            ),
            (acm, intel_module(F16, 16, 8, 16), "SubgroupSize 8"),
            (acm, cooperative_module(F16, 16, (8, 16, 16)), "SubgroupSize 8"),
            (acm, cooperative_module(F16, 8, (16, 16, 16)), "shape 16x16x16"),
            (acm, intel_module(TF32, 8, 8, 8), "Tf32"),
            (bmg, intel_module(F16, 8, 8, 16), "sub-group size 8"),
            (bmg, intel_module(E4M3, 16, 8, 32), "E4M3"),
            (bmg, intel_module(F16, 16, 16, 16), "shape 16x16x16"),
            (bmg, intel_module(F16, 16, 8, 32), "shape 8x16x32"),
        ] {
            gpu.assert_refuses(&module, reason);
        }
    });
}

//! The calls of the self-test. Their sizes are odd, so that the edges of tiles are reached.
//!
//! The test `spirv_hashes` includes this file, so it uses nothing else of the crate.

use DType::{BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64, U8};
use zelith_ops::{
    Append, Attention, BinaryOp, Blocks, Call, Combine, Conv, ConvAxis, DType, Encoding, Expr,
    Format, Gemm, HeadNorm, Indexing, Layout, Normalization, Normalize, Op, Operand, Reduce,
    Reduction, Term, TermId, UnaryOp,
};

pub(super) struct Case {
    pub name: String,
    pub call: Call,
    /// How many of the call's candidates are checked, from the default on.
    pub kernels: usize,
    /// An input that holds indices, and the length of the axis that they select from.
    pub indices: Option<(usize, usize)>,
}

impl Case {
    fn new(name: impl Into<String>, op: Op, inputs: Vec<Layout>, outputs: Vec<Layout>) -> Self {
        Self { name: name.into(), call: Call { op, inputs, outputs }, kernels: 1, indices: None }
    }

    fn with_every_kernel(self) -> Self {
        Self { kernels: usize::MAX, ..self }
    }
}

pub(super) fn all() -> Vec<Case> {
    [products(), special_products(), convolutions(), attention(), maps(), rows()]
        .into_iter()
        .flatten()
        .collect()
}

fn dense(dtype: DType, shape: &[usize]) -> Layout {
    Layout::contiguous(dtype, shape)
}

fn broadcast(layout: Layout, shape: &[usize]) -> Layout {
    layout.broadcast(shape).expect("the shapes are compatible")
}

/// The epilogue that adds input `input`.
fn plus(input: usize) -> Expr {
    let sum = Term::Binary(BinaryOp::Add, TermId(0), TermId(1));
    Expr { terms: vec![Term::Computed, Term::Input(input), sum] }
}

fn products() -> Vec<Case> {
    let product = |dtype: DType, [m, n, k]: [usize; 3], [flip_a, flip_b]: [bool; 2]| {
        let matrix = |rows, columns, flipped| match flipped {
            true => dense(dtype, &[columns, rows]).permuted(&[1, 0]),
            false => dense(dtype, &[rows, columns]),
        };
        let bias = broadcast(dense(dtype.accumulated_as(), &[n]), &[m, n]);
        let output = dense(if dtype.size() == 1 { dtype.accumulated_as() } else { dtype }, &[m, n]);
        let [op_a, op_b] = [flip_a, flip_b].map(|flipped| if flipped { 'T' } else { 'N' });
        let inputs = vec![matrix(m, k, flip_a), matrix(k, n, flip_b), bias];
        let name = format!("{dtype} {m}×{n}×{k} {op_a}{op_b}");
        Case::new(name, Op::Gemm(Gemm::new(plus(2))), inputs, vec![output])
    };
    let (aligned, plain) = ([150, 160, 96], [false; 2]);
    let mut cases = Vec::new();
    for dtype in [F32, F16] {
        cases.push(product(dtype, aligned, plain).with_every_kernel());
        cases.push(product(dtype, aligned, [false, true]));
        cases.push(product(dtype, [67, 131, 61], [true, false]));
        cases.push(product(dtype, [1, 320, 1024], plain));
        cases.push(product(dtype, [1, 333, 1024], [false, true]));
        cases.push(product(dtype, [24, 64, 2048], plain));
    }
    cases.extend([F64, BF16, I8, U8, F8E4M3, F8E5M2].map(|dtype| product(dtype, aligned, plain)));
    cases
}

fn blocks(format: &'static Format, group: usize) -> Encoding {
    Encoding::Blocks(Blocks { format, group })
}

fn special_products() -> Vec<Case> {
    let (k, n) = (128, 96);
    let product = |name: &str, m: usize, encoding, right: &[Layout]| {
        let mut gemm = Gemm::new(Expr::computed());
        (gemm.right.encoding, gemm.tf32) = (encoding, right[0].dtype == F32);
        let dtype = if gemm.tf32 { F32 } else { F16 };
        let inputs = [&[dense(dtype, &[m, k])], right].concat();
        Case::new(format!("{name} {m}×{n}×{k}"), Op::Gemm(gemm), inputs, vec![dense(F32, &[m, n])])
    };
    let sparse = [dense(F16, &[k / 2, n]), dense(U8, &[k / 8, n])];
    let int4 = [dense(U8, &[k / 2, n]), dense(F16, &[k / 64, n])];
    let mut cases = vec![product("tf32", 150, Encoding::Dense, &[dense(F32, &[k, n])])];
    for m in [1, 150] {
        cases.push(product("f16 by 2:4 sparse", m, Encoding::Sparse, &sparse));
        cases.push(product("f16 by int4", m, blocks(&Format::INT4, 64), &int4));
    }
    for m in [1, 50] {
        let right = Operand { encoding: blocks(&Format::Q5_1, 32), indexing: Indexing::Expert };
        let mut inputs = vec![dense(F16, &[2, m, k])];
        for (dtype, span) in [(U8, 2), (U8, 8), (F16, 32), (F16, 32)] {
            inputs.push(dense(dtype, &[5, n, k / span]).permuted(&[0, 2, 1]));
        }
        inputs.push(dense(I32, &[2]));
        let mut gemm = Gemm::new(Expr::computed());
        gemm.right = right;
        let name = format!("f16 by q5_1 experts {m}×{n}×{k}");
        cases.push(Case::new(name, Op::Gemm(gemm), inputs, vec![dense(F32, &[2, m, n])]));
    }
    cases
}

fn convolutions() -> Vec<Case> {
    let convolution = |name: &str, dtype: DType, groups: usize, stride: usize| {
        let axes = vec![ConvAxis { stride, padding: 1, ..ConvAxis::PLAIN }; 2];
        let conv = Conv { axes, groups, epilogue: plus(2) };
        let output = [2, 32, 15usize.div_ceil(stride), 17usize.div_ceil(stride)];
        let (images, filters) =
            (dense(dtype, &[2, 32, 15, 17]), dense(dtype, &[32, 32 / groups, 3, 3]));
        let inputs = vec![images, filters, broadcast(dense(F32, &[32, 1, 1]), &output)];
        Case::new(format!("{dtype} {name}"), Op::Conv(conv), inputs, vec![dense(dtype, &output)])
    };
    vec![
        convolution("3×3", F32, 1, 1),
        convolution("3×3, stride 2", F16, 1, 2),
        convolution("depthwise", F32, 32, 1),
    ]
}

fn attention() -> Vec<Case> {
    let attend = |name: &str, dtype: DType, queries: usize, causal: Option<isize>| {
        let (heads, keys) = (dense(dtype, &[1, 4, queries, 64]), dense(dtype, &[1, 2, 150, 64]));
        let mut inputs = vec![heads.clone(), keys.clone(), keys];
        if causal.is_none() {
            inputs.push(broadcast(dense(F32, &[150]), &[1, 4, queries, 150]));
        }
        let op = Op::Attention(Attention::new(0.5, causal));
        Case::new(format!("{dtype} {name}"), op, inputs, vec![heads])
    };
    let in_tiles = |name: &str, queries: usize| {
        let cache = Operand { encoding: Encoding::Dense, indexing: Indexing::Pages };
        let heads = dense(F16, &[1, 4, queries, 64]);
        let pool = [dense(F16, &[3, 2, 64, 64]), dense(I32, &[1, 3])];
        let bounds = [dense(F32, &[1, 4]), dense(I32, &[1])];
        let inputs = [std::slice::from_ref(&heads), &pool, &pool, &bounds].concat();
        let op = Attention { keys: cache, values: cache, ..Attention::new(0.5, Some(0)) };
        let op = Attention { has_sinks: true, has_lengths: true, ..op };
        Case::new(format!("f16 {name}"), Op::Attention(op), inputs, vec![heads])
    };
    let paged = |name: &str, queries: usize| {
        let cache = Operand { encoding: blocks(&Format::INT8, 32), indexing: Indexing::Pages };
        let heads = dense(F16, &[1, 4, queries, 64]);
        let pool = [dense(U8, &[9, 2, 16, 64]), dense(F16, &[9, 2, 16, 2]), dense(I32, &[1, 7])];
        let inputs = [std::slice::from_ref(&heads), &pool, &pool].concat();
        let op = Attention { keys: cache, values: cache, ..Attention::new(0.125, None) };
        Case::new(format!("f16 {name}"), Op::Attention(op), inputs, vec![heads])
    };
    let bounded = |name: &str, queries: usize| {
        let (heads, keys) = (dense(F16, &[1, 4, queries, 64]), dense(F16, &[1, 2, 150, 64]));
        let inputs = vec![heads.clone(), keys.clone(), keys, dense(I32, &[1])];
        let op = Attention { window: Some(90), has_lengths: true, ..Attention::new(0.5, Some(0)) };
        Case::new(format!("f16 {name}"), Op::Attention(op), inputs, vec![heads])
    };
    vec![
        attend("masked", F32, 77, None),
        attend("causal", F16, 150, Some(0)).with_every_kernel(),
        attend("one query", F16, 1, None),
        bounded("with a window and a length", 77),
        bounded("one query with a window and a length", 1),
        paged("on int8 pages", 21),
        paged("one query on int8 pages", 1),
        in_tiles("with sinks on pages of 64", 21),
        in_tiles("one query with sinks on pages of 64", 1),
        append(),
    ]
}

/// Its tokens fill the cache.
fn append() -> Case {
    let norms = [HeadNorm::Scaled, HeadNorm::Plain, HeadNorm::None];
    let op = Append { norms, epsilon: 1e-6, rotates: true, cache: Some(Encoding::Dense) };
    let [queries, keys] = [4, 2].map(|heads| dense(F16, &[12, heads, 64]));
    let inputs = vec![
        queries.clone(),
        dense(F32, &[64]),
        keys.clone(),
        keys,
        dense(F32, &[12, 2, 16]),
        dense(I32, &[12]),
    ];
    let outputs = vec![queries, dense(F16, &[3, 4, 4, 64])];
    Case {
        indices: Some((5, 12)),
        ..Case::new("f16 norms and RoPE", Op::Append(op), inputs, outputs)
    }
}

fn maps() -> Vec<Case> {
    let shape = [37, 200];
    let mut cases = Vec::new();
    let mut functions = Expr::input(0);
    let mut value = TermId(0);
    for function in [UnaryOp::Exp, UnaryOp::Tanh, UnaryOp::Erf, UnaryOp::Sin, UnaryOp::Sigmoid] {
        let term = functions.push(Term::Unary(function, TermId(0)));
        value = functions.push(Term::Binary(BinaryOp::Add, value, term));
    }
    for dtype in [F32, F16, BF16, F64] {
        let layout = vec![dense(dtype, &shape)];
        let op = Op::Map(functions.clone());
        cases.push(Case::new(format!("{dtype} functions"), op, layout.clone(), layout));
    }

    let mut product = Expr { terms: vec![Term::Input(0), Term::Input(1)] };
    product.push(Term::Binary(BinaryOp::Mul, TermId(0), TermId(1)));
    let factors = vec![dense(I8, &shape), broadcast(dense(I8, &[37, 1]), &shape)];
    cases.push(Case::new(
        "i8 broadcast product",
        Op::Map(product),
        factors,
        vec![dense(I64, &shape)],
    ));

    let transposed = vec![dense(F32, &[200, 37]).permuted(&[1, 0])];
    let copy = Op::Map(Expr::input(0));
    cases.push(Case::new("transpose to f8e4m3", copy, transposed, vec![dense(F8E4M3, &shape)]));

    let transposed = vec![dense(F16, &[136, 200]).permuted(&[1, 0])];
    let output = vec![dense(F16, &[200, 136])];
    cases.push(Case::new("transpose in tiles", Op::Map(Expr::input(0)), transposed, output));

    let mut lookup = Expr::input(1);
    let row = lookup.push(Term::CheckedIndex { index: TermId(0), len: 101 });
    let column = lookup.push(Term::Position(1));
    lookup.push(Term::Lookup { input: 0, indices: vec![row, column] });
    let inputs = vec![dense(F32, &[101, 200]), broadcast(dense(I64, &[37, 1]), &shape)];
    let gather = Case::new("gather", Op::Map(lookup), inputs, vec![dense(F32, &shape)]);
    cases.push(Case { indices: Some((1, 101)), ..gather });

    let inputs = vec![dense(F32, &[101]), dense(I32, &[3000]), dense(F32, &[3000])];
    let add = Op::Scatter(Some(Combine::Sum));
    let scatter = Case::new("f32 sums", add, inputs, vec![dense(F32, &[101])]);
    cases.push(Case { indices: Some((1, 101)), ..scatter });
    cases
}

fn rows() -> Vec<Case> {
    let reduce = |name: &str, reduction, input: Layout, dtype| {
        let (space, output) = (input.shape.clone(), dense(dtype, &input.shape[..1]));
        let reduce = Reduce { reduction, space, value: Expr::input(0), epilogue: Expr::computed() };
        Case::new(name, Op::Reduce(reduce), vec![input], vec![output])
    };
    let normalize = |name: &str, normalization, layout: Layout| {
        let (value, epilogue) = (Expr::input(0), Expr::computed());
        let op = Op::Normalize(Normalize { normalization, axes: 1, value, epilogue });
        Case::new(name, op, vec![layout.clone()], vec![layout])
    };
    let scan = |name: &str, exclusive, layout: Layout| {
        let op = Op::Scan { combine: Combine::Sum, exclusive };
        Case::new(name, op, vec![layout.clone()], vec![layout])
    };
    let (sum, max) = (Reduction::Fold(Combine::Sum), Reduction::Fold(Combine::Max));
    let top = vec![dense(F32, &[5, 20]), dense(I64, &[5, 20])];
    vec![
        reduce("f32 sum of one long row", sum, dense(F32, &[1, 100_003]), F32),
        reduce("f32 sums of columns", sum, dense(F32, &[333, 129]).permuted(&[1, 0]), F32),
        reduce("i8 maxima of short rows", max, dense(I8, &[1001, 7]), I8),
        reduce(
            "f16 argmax",
            Reduction::Arg { largest: true, last: false },
            dense(F16, &[33, 1001]),
            I64,
        ),
        normalize("f32 softmax", Normalization::Softmax, dense(F32, &[33, 1001])),
        normalize(
            "f32 log-softmax of long rows",
            Normalization::LogSoftmax,
            dense(F32, &[2, 50_257]),
        ),
        normalize("f16 layer norm", Normalization::Layer { epsilon: 1e-5 }, dense(F16, &[77, 384])),
        normalize("bf16 RMS norm", Normalization::Rms { epsilon: 1e-6 }, dense(BF16, &[9, 4096])),
        scan("f32 sums of one long row", false, dense(F32, &[100_003])),
        scan("i32 exclusive sums", true, dense(I32, &[33, 129])),
        Case::new("f32 top 20", Op::TopK { largest: true }, vec![dense(F32, &[5, 3001])], top),
    ]
}

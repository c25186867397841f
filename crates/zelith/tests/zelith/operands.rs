//! Block formats, experts and pages, as a user of graphs meets them.

use zelith::graph::{AttentionOptions, BlockFormat, Operand};
use zelith::{Array, DType, Device, Error, Graph, Options, Precision, Result, Sharing, Value, f16};
use zelith_rigs::attended;

use crate::support::{
    Trace, assert_refused, bridge, dot, even_team, matmul, on_cpu_and, random, relative_error,
    repacked, softmax,
};

const EXPERTS: usize = 3;
const N: usize = 24;
const K: usize = 64;

/// Blocks of Q5_1 as a GGUF file has them, and the numbers that ggml's definition makes of them.
fn q5_1_file(blocks: usize) -> (Vec<u8>, Vec<f64>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut file, mut numbers) = (Vec::new(), Vec::new());
    for _ in 0..blocks {
        let [scale, minimum] = [rng.f32() / 16.0, -rng.f32()].map(f16::from_f32);
        let (fifth_bits, halves) = (rng.u32(..), [(); 16].map(|()| rng.u8(..)));
        file.extend([scale, minimum].map(f16::to_le_bytes).concat());
        file.extend(fifth_bits.to_le_bytes());
        file.extend(halves);
        for i in 0..32 {
            let low = if i < 16 { halves[i] & 15 } else { halves[i - 16] >> 4 };
            let code = u32::from(low) + 16 * (fifth_bits >> i & 1);
            numbers.push(f64::from(code) * scale.to_f64() + minimum.to_f64());
        }
    }
    (file, numbers)
}

fn q5_1(g: &Graph, file: &[u8], shape: &[usize]) -> Operand {
    Operand::blocks(BlockFormat::Q5_1, &repacked(g, BlockFormat::Q5_1, file, shape))
}

fn indices(shape: &[usize], values: &[i64]) -> Array {
    Array::from_slice(shape, values).unwrap()
}

fn assert_out_of_range(result: Result<Vec<f64>>, input: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::IndexOutOfRange(_)), "{error}");
    assert!(error.to_string().contains(input), "{error}");
}

/// Also checks that no kernel fails its first-use check, which would be a warning.
#[track_caller]
fn on_each_device(test: impl Fn(&Device)) {
    on_cpu_and(&["bmg"], |device| {
        let warnings = (device.target().is_some()).then(Trace::of_warnings);
        test(device);
        assert_eq!(warnings.map(|it| it.take()).unwrap_or_default(), [""; 0]);
    });
}

#[test]
fn a_files_q5_1_blocks_multiply_as_one_matrix_and_as_experts() {
    let (file, weights) = q5_1_file(EXPERTS * N * K / 32);
    let x = random(2, DType::BF16, &[2, 6, K]);
    let expected = |experts: [usize; 2]| {
        let mut sums = Vec::new();
        for (row, x) in x.to_f64_vec().chunks(K).enumerate() {
            let expert = &weights[experts[row / 6] * N * K..][..N * K];
            sums.extend(expert.chunks(K).map(|weights| dot(x, weights)));
        }
        sums
    };
    on_each_device(|device| {
        let g = Graph::new();
        let input = g.input("x", DType::BF16, x.shape()).unwrap();
        let chosen = g.input("chosen", DType::I64, &[2]).unwrap();
        let experts = q5_1(&g, &file, &[EXPERTS, N, K]).by_expert(&chosen);
        let first = q5_1(&g, &file[..file.len() / EXPERTS], &[N, K]);
        g.output("experts", &g.linear_with(&input, &experts).unwrap()).unwrap();
        g.output("first", &g.linear_with(&input, &first).unwrap()).unwrap();
        let model = device.compile(g, &Options::default()).unwrap();
        let run = |chosen: [i64; 2], output: usize| -> Result<Vec<f64>> {
            let inputs = [("x", x.clone()), ("chosen", indices(&[2], &chosen))];
            Ok(model.run(&inputs)?[output].to_f64_vec())
        };
        for wild in [3, -4, 1 << 32] {
            assert_out_of_range(run([0, wild], 0), "'chosen' selects from 3");
        }
        assert!(relative_error(&run([2, -2], 0).unwrap(), &expected([2, 1])) < 8e-3);
        assert!(relative_error(&run([2, -2], 1).unwrap(), &expected([0, 0])) < 8e-3);
    });
}

#[test]
fn attention_follows_a_table_of_pages() {
    let (pages, page_len, size) = (4, 8, 32);
    let (file, keys) = q5_1_file(pages * page_len);
    let values = random(3, DType::F32, &[pages, 1, page_len, size]);
    let (queries, table) = (random(4, DType::F32, &[2, 2, 1, size]), [3, 0, 1, 2, 3, 3]);
    let (mut expected, all_values) = (Vec::new(), values.to_f64_vec());
    for (head, query) in queries.to_f64_vec().chunks(size).enumerate() {
        let slots = &table[head / 2 * 3..][..3];
        let start =
            |token: usize| (slots[token / page_len] as usize * page_len + token % page_len) * size;
        let score = |token| dot(query, &keys[start(token)..]) / (size as f64).sqrt();
        let result = |i: usize| attended((0..20).map(|t| (score(t), all_values[start(t) + i])));
        expected.extend((0..size).map(result));
    }
    on_each_device(|device| {
        let g = Graph::new();
        let q = g.input("q", DType::F32, queries.shape()).unwrap();
        let slots = g.input("table", DType::I64, &[2, 3]).unwrap();
        let k = q5_1(&g, &file, values.shape()).by_page(&slots);
        let v = Operand::dense(&g.constant(values.clone()).unwrap()).by_page(&slots);
        let mut options = AttentionOptions::default();
        options.mask = Some(g.map(DType::Bool, &[24], |at| at.position(0).less(20)).unwrap());
        g.output("y", &g.attention_with(&q, &k, &v, &options).unwrap()).unwrap();
        // The queries and the values are narrowed, and the keys' tables are not.
        let model = device.compile(g, &Options::default().precision(Precision::F16)).unwrap();
        let run = |table: [i64; 6]| -> Result<Vec<f64>> {
            let inputs = [("q", queries.clone()), ("table", indices(&[2, 3], &table))];
            Ok(model.run(&inputs)?[0].to_f64_vec())
        };
        assert_out_of_range(run([3, 0, 1, 2, 3, 4]), "'table' selects from 4");
        assert!(relative_error(&run(table).unwrap(), &expected) < 2e-3);
    });
}

/// Sparse experts feed an attention to pages of `int4`, and the same from dense, gathered operands.
/// Pools are as long as the batch, so that cutting one by mistake would fit.
fn with_its_dense_twin(mixes_rows: bool) -> Result<Graph> {
    let g = Graph::new();
    let x = g.input("x", DType::F32, &[4, 1, 8])?;
    let chosen = g.input("chosen", DType::I64, &[4])?;
    let kept = g.constant(random(5, DType::F32, &[4, 32, 4]))?;
    // The first two places of each four.
    let places = g.constant(Array::from_vec(&[4, 32, 1], vec![0b0100_0100u8; 128])?)?;
    let codes = g.constant(random(6, DType::U8, &[4, 1, 3, 16]))?;
    let scales = g.constant(random(7, DType::F32, &[4, 1, 3, 1]))?;
    let options = AttentionOptions::default();

    let q = g.linear_with(&x, &Operand::sparse(&kept, &places).by_expert(&chosen))?;
    let cache = Operand::blocks(BlockFormat::int4(32), &[codes.clone(), scales.clone()])
        .by_page(&g.unsqueeze(&chosen, &[1])?);
    let y = g.attention_with(&g.unsqueeze(&q, &[1])?, &cache, &cache, &options)?;

    let pairs = g.reshape(&kept, &[4, 32, 2, 2])?;
    let weights = g.concat(&[&pairs, &g.scale(&pairs, 0.0)?], 3)?;
    let q = g.linear(&x, &g.gather(&g.reshape(&weights, &[4, 32, 8])?, &chosen, 0)?, None)?;
    let cache = g.map(DType::F32, &[4, 1, 3, 32], |at| {
        let mut position = at.positions();
        let is_low = (position[3] % 2).equal(0);
        position[3] = position[3] / 2;
        let byte = at.lookup(&codes, &position).cast(DType::I32);
        (is_low.select(byte % 16, byte / 16) - 8).cast(DType::F32) * at.read(&scales)
    })?;
    let cache = g.gather(&cache, &chosen, 0)?;
    let twin = g.attention(&g.unsqueeze(&q, &[1])?, &cache, &cache, &options)?;
    for (name, y) in [("y", y), ("twin", twin)] {
        g.output(name, &if mixes_rows { g.softmax(&y, 0)? } else { y })?;
    }
    Ok(g)
}

/// What [`with_its_dense_twin`] gives for one row, if it does not mix them.
fn row_in_f64(x: &[f64], chosen: usize) -> Vec<f64> {
    let of_chosen = |seed, dtype, len: usize| {
        random(seed, dtype, &[4, len]).to_f64_vec()[chosen * len..][..len].to_vec()
    };
    let (kept, scales) = (of_chosen(5, DType::F32, 32 * 4), of_chosen(7, DType::F32, 3));
    let query = matmul(&kept, &[x[0], x[1], x[4], x[5]], [32, 1, 4]);
    let mut cache = Vec::new();
    for (at, byte) in of_chosen(6, DType::U8, 3 * 16).into_iter().enumerate() {
        cache.extend(
            [byte % 16.0, (byte / 16.0).floor()].map(|code| (code - 8.0) * scales[at / 16]),
        );
    }
    let scores = Vec::from_iter(cache.chunks(32).map(|key| dot(&query, key) / 32f64.sqrt()));
    matmul(&softmax(&scores, 3, 1), &cache, [1, 32, 3])
}

#[test]
fn two_cards_share_the_batch_and_each_keeps_the_whole_pool() {
    bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
        let device = even_team();
        for mixes_rows in [false, true] {
            let graph = with_its_dense_twin(mixes_rows).unwrap();
            let model = device.compile(graph, &Options::default()).unwrap();
            let x = random(8, DType::F32, &[4, 1, 8]);
            let rows = x.to_f64_vec();
            let rows =
                rows.chunks(8).zip([3, 2, 0, 1]).flat_map(|(x, chosen)| row_in_f64(x, chosen));
            let want = Vec::from_iter(rows);
            let want = if mixes_rows { softmax(&want, 32, 0) } else { want };
            let results = model.run(&[("x", x), ("chosen", indices(&[4], &[3, 2, 0, 1]))]).unwrap();
            assert!(relative_error(&results[0].to_f64_vec(), &results[1].to_f64_vec()) < 1e-5);
            assert!(relative_error(&results[0].to_f64_vec(), &want) < 1e-4);
            let report = model.report();
            assert_eq!((report.split == Sharing::Batch, report.shares.len()), (!mixes_rows, 2));
        }
    });
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let g = Graph::new();
    let zeros = |dtype, shape: &[usize]| g.constant(Array::zeros(dtype, shape).unwrap()).unwrap();
    let linear = |x: &Value, weights: Operand| g.linear_with(x, &weights).map_err(Error::from);
    let repack = |format: BlockFormat, len, shape: &[usize]| {
        format.repack(&vec![0; len], shape).map_err(Error::from)
    };
    assert_refused(repack(BlockFormat::Q5_1, 47, &[2, 32]), &["48 bytes, not 47"]);
    assert_refused(repack(BlockFormat::Q5_1, 48, &[4, 16]), &["multiple of 32"]);
    assert_refused(repack(BlockFormat::Q5_1, 48, &[usize::MAX, 64]), &["not 48"]);
    assert_refused(repack(BlockFormat::int4(0), 0, &[0]), &["no blocks to repack"]);

    let (x, index) = (zeros(DType::F32, &[2, 1, 64]), zeros(DType::I32, &[2]));
    let parts = [zeros(DType::U8, &[8, 32]), zeros(DType::F16, &[8, 2])];
    assert_refused(linear(&x, Operand::blocks(BlockFormat::Q5_1, &parts)), &["4 parts, not 2"]);
    assert_refused(linear(&x, Operand::blocks(BlockFormat::int8(32), &parts)), &["u8 [64, 8]"]);
    for group in [0, 16, usize::MAX] {
        let weights = Operand::blocks(BlockFormat::int4(group), &parts);
        assert_refused(linear(&x, weights), &["multiple of 32"]);
    }
    let pool = || Operand::dense(&zeros(DType::F32, &[3, 8, 64]));
    assert_refused(linear(&x, pool()), &["by expert"]);
    assert_refused(linear(&x, pool().by_page(&index)), &["by page"]);
    assert_refused(linear(&x, pool().by_expert(&zeros(DType::I32, &[3]))), &["an expert for each"]);
    assert_refused(linear(&x, pool().by_expert(&zeros(DType::F32, &[2]))), &["integers"]);

    let q = zeros(DType::F32, &[2, 1, 1, 64]);
    let attend = |cache: Operand| {
        g.attention_with(&q, &cache, &cache, &AttentionOptions::default()).map_err(Error::from)
    };
    assert_refused(attend(Operand::dense(&q).by_expert(&index)), &["not keys or values"]);
    assert_refused(attend(Operand::dense(&q).by_page(&index)), &["[batch, slots]"]);
}

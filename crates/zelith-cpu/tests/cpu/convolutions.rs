//! Convolutions with strides, dilations and gaps between their pixels.

use zelith_ops::{Conv, ConvAxis, DType, Expr, Op};

use crate::{assert_close, indices, random, run};

#[test]
fn convolution_follows_its_definition() {
    let (images, filters) =
        (random(1, DType::F32, &[2, 4, 9, 20]), random(2, DType::F32, &[6, 2, 3, 2]));
    let (x, w) = (images.to_f64_vec(), filters.to_f64_vec());
    let axes = vec![
        ConvAxis { stride: 2, dilation: 1, input_dilation: 3, padding: 2 },
        ConvAxis { stride: 1, dilation: 3, input_dilation: 2, padding: -1 },
    ];
    let conv = Conv { axes, groups: 2, epilogue: Expr::computed() };
    let want = indices([2, 6, 15, 37]).map(|[n, o, row, column]| {
        let taps = indices([2, 3, 2]).filter_map(|[c, r, s]| {
            let (i, j) = ((2 * row + r).checked_sub(2)?, column + 3 * s + 1);
            (i % 3 == 0 && j % 2 == 0 && i / 3 < 9 && j / 2 < 20).then(|| {
                x[((n * 4 + o / 3 * 2 + c) * 9 + i / 3) * 20 + j / 2]
                    * w[((o * 2 + c) * 3 + r) * 2 + s]
            })
        });
        taps.sum()
    });
    assert_close(&run(Op::Conv(conv), &[&images, &filters], DType::F32, &[2, 6, 15, 37]), want);
}

#[test]
fn convolution_of_volumes_follows_its_definition() {
    let (images, filters) =
        (random(1, DType::F32, &[2, 3, 5, 6, 7]), random(2, DType::F32, &[4, 3, 3, 2, 3]));
    let (x, w) = (images.to_f64_vec(), filters.to_f64_vec());
    let axes = vec![
        ConvAxis { stride: 2, padding: 1, ..ConvAxis::PLAIN },
        ConvAxis { dilation: 2, ..ConvAxis::PLAIN },
        ConvAxis { input_dilation: 2, padding: 2, ..ConvAxis::PLAIN },
    ];
    let conv = Conv { axes, groups: 1, epilogue: Expr::computed() };
    let shape = [2, 4, 3, 4, 15];
    let want = indices(shape).map(|[n, o, layer, row, column]| {
        let taps = indices([3, 3, 2, 3]).filter_map(|[c, q, r, s]| {
            let (h, j) = ((2 * layer + q).checked_sub(1)?, (column + s).checked_sub(2)?);
            (h < 5 && j % 2 == 0 && j / 2 < 7).then(|| {
                x[(((n * 3 + c) * 5 + h) * 6 + row + 2 * r) * 7 + j / 2]
                    * w[(((o * 3 + c) * 3 + q) * 2 + r) * 3 + s]
            })
        });
        taps.sum()
    });
    assert_close(&run(Op::Conv(conv), &[&images, &filters], DType::F32, &shape), want);
}

//! How much memory convolutions take. It is a program of its own, because it counts every allocation.

use zelith_cpu::run_call;
use zelith_ops::{Call, Conv, ConvAxis, DType, Expr, Layout, Op};
use zelith_rigs::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

#[test]
fn convolutions_take_at_most_their_operands_again_in_f32_and_a_few_tiles() {
    const TILES: usize = 2 << 20;
    let plain = ConvAxis::PLAIN;
    let hops = ConvAxis { input_dilation: 256, padding: 1023, ..plain };
    let apart = ConvAxis { dilation: 400, padding: 400, ..plain };
    let doubled = ConvAxis { input_dilation: 2, padding: 1, ..plain };
    let cases: [(&[ConvAxis], [&[usize]; 3]); 6] = [
        (&[doubled; 2], [&[1, 8, 200, 200], &[8, 8, 2, 2], &[1, 8, 400, 400]]),
        (&[plain; 2], [&[1, 1, 1, 100_000], &[1, 1, 1, 2000], &[1, 1, 1, 98_001]]),
        (&[plain; 2], [&[1, 1, 1, 100_999], &[1, 1, 1, 100_000], &[1, 1, 1, 1000]]),
        (&[plain, hops], [&[1, 66, 1, 400], &[1, 66, 1, 1024], &[1, 1, 1, 103_168]]),
        (&[apart; 2], [&[1, 2, 500, 500], &[2, 2, 3, 3], &[1, 2, 500, 500]]),
        (&[plain; 3], [&[1, 8, 24, 40, 40], &[2, 8, 7, 7, 7], &[1, 2, 18, 34, 34]]),
    ];
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for (dtype, (axes, shapes)) in cases.iter().flat_map(|it| [(DType::F32, it), (DType::F16, it)])
    {
        let layouts = shapes.map(|shape| Layout::contiguous(dtype, shape));
        let [images, filters, mut sums] = layouts.each_ref().map(|it| vec![0; it.elements() * 4]);
        // These bytes make positive numbers in both types.
        let [images, filters] = [images, filters].map(|it| vec![0x3c_u8; it.len()]);
        let op = Op::Conv(Conv { axes: axes.to_vec(), groups: 1, epilogue: Expr::computed() });
        let call = Call { op, inputs: layouts[..2].to_vec(), outputs: layouts[2..].to_vec() };
        let taken = HEAP.peak_during(|| {
            pool.install(|| run_call(&call, &[&images, &filters], &mut [&mut sums])).unwrap();
        });
        let operands = images.len() + filters.len() + sums.len();
        assert!(taken <= operands + TILES, "{taken} bytes for {shapes:?} of {dtype}");
        let mut written = sums.chunks(dtype.size()).take(layouts[2].elements());
        assert!(written.all(|sum| sum.iter().any(|&byte| byte != 0)), "{shapes:?} of {dtype}");
    }
}

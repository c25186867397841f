//! Each mistake comes back from `finish`, in words.

use zelith_ir::{Block, Element, Error, Kernel, MatrixFormat, Order, Target};
use zelith_rigs::{assert_refused, assert_says};

#[track_caller]
fn refusal(target: &str, lanes: usize, words: &str, record: impl FnOnce(&Kernel)) -> Error {
    let k = Kernel::new("sample", &Target::named(target).unwrap(), [64, 1, 1], lanes);
    record(&k);
    assert_says(k.finish(), &[words])
}

#[track_caller]
fn malformed(words: &str, record: impl FnOnce(&Kernel)) {
    let error = refusal("bmg", 16, words, record);
    assert!(matches!(error, Error::Malformed { .. }), "{error}");
}

#[track_caller]
fn unsupported(target: &str, lanes: usize, words: &str, record: impl FnOnce(&Kernel)) {
    let error = refusal(target, lanes, words, record);
    assert!(matches!(error, Error::Unsupported { .. }), "{error}");
}

#[test]
fn malformed_kernels_are_refused() {
    malformed("f32 is used where i32 is expected", |k| {
        _ = k.lane().dynamic() + k.constant(1f32).dynamic()
    });
    malformed("outside the branch", |k| {
        let mut escaped = k.lane();
        k.when(k.lane().less(3), || escaped = escaped + 1);
        k.output::<i32>().store(escaped);
    });
    malformed("another kernel", |k| {
        let other = Kernel::new("other", k.target(), [16, 1, 1], 16);
        k.output::<i32>().store(other.lane());
    });
    malformed("declared as an input", |k| k.input::<f32>().store(1.0));
    malformed("not 5", |k| _ = k.constant(1u8).splat(5));
    malformed("no component 3", |k| _ = k.global_id(3));
    malformed("cannot be reinterpreted", |k| _ = k.constant(1u8).bitcast_to(Element::F32));
    malformed("a bool cannot be in memory", |k| _ = k.local::<bool>(4));
    malformed("step is not positive", |k| k.for_range(0, 4, 0, |_| {}));
    malformed("has no Block", |k| {
        let block = Block { width: 64, height: 8, count: 1 };
        k.input::<u16>().surface(64, 64, 64).load(block, [k.lane(); 2]);
    });
    let unnamed = Kernel::new("a\0b", &Target::named("bmg").unwrap(), [16, 1, 1], 16);
    assert_refused(unnamed.finish(), &["C identifier"]);
}

#[test]
fn what_a_target_lacks_is_refused_by_name() {
    unsupported("acm-g10", 16, "fp64", |k| _ = k.constant(1f64));
    unsupported("bmg", 8, "sub-groups of 8", |_| {});
    unsupported("tgllp", 16, "limit is 65536", |k| _ = k.local::<f32>(20_000));
    unsupported("acm-g10", 16, "2D block I/O", |k| _ = k.input::<u16>().surface(64, 64, 64));
    unsupported("mtl", 8, "cooperative matrices", |k| _ = k.accumulator(MatrixFormat::F16));
    unsupported("acm-g10", 16, "other than 8", |k| {
        _ = k.input::<u16>().load_left(MatrixFormat::BF16, Order::RowMajor, 16)
    });
    unsupported("bmg", 16, "E4M3", |k| {
        let (a, b) = (k.constant(0u16).splat(8), k.constant(0u32).splat(8));
        _ = k.multiply_accumulate([MatrixFormat::E4M3; 2], a, b, k.constant(0f32).splat(8));
    });
    let wide = Kernel::new("wide", &Target::named("tgllp").unwrap(), [1024, 1, 1], 16);
    assert_refused(wide.finish(), &["the limit is 512"]);
    assert_refused(Target::named("arc"), &["acm-g10"]);
}

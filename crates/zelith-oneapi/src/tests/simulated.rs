//! The public calls on Intel's driver in simulation. The rig's leak checker shows that the
//! libraries give back all that they made in our context.

use half::{bf16, f16};
use zelith::Tensor;
use zelith_rigs::{Rig, assert_refused};
use zelith_runtime::{Arg, Context, Device, DeviceBuffer, Stream};

use super::spy::{self, Calls, calls_of};
use super::{installation, with_libraries};
use crate::{Convolution, Element, Matmul, OneDnn, OneMkl};

fn simulate(target: &str, body: impl FnOnce(&Stream)) {
    with_libraries(Rig::simulated(target)).env(spy::TRACING, "1").run(|| {
        let stream = new_stream();
        spy::start();
        body(&stream);
    });
}

fn new_stream() -> Stream {
    Context::new(&Device::preferred().unwrap()).unwrap().stream().unwrap()
}

fn buffers<T: Element, const N: usize>(
    stream: &Stream,
    lengths: [usize; N],
) -> [DeviceBuffer<T>; N] {
    lengths.map(|length| stream.alloc(length).unwrap())
}

/// Kernels were built in the stream's context, and launched with the buffers' own addresses.
#[track_caller]
fn assert_ours<T: Element>(calls: &Calls, stream: &Stream, buffers: &[&DeviceBuffer<T>]) {
    let context = stream.context().as_raw().0.addr();
    assert!(!calls.modules.is_empty() && calls.modules.iter().all(|&x| x == context), "{calls:x?}");
    assert!(!calls.launches.is_empty());
    for buffer in buffers {
        assert!(calls.arguments.contains(&buffer.as_ptr().addr()), "{buffer:?} in {calls:x?}");
    }
}

fn list_of(stream: &Stream) -> usize {
    // SAFETY: nothing is appended.
    unsafe { stream.with_raw(&[], |list| list.0.addr()) }.unwrap()
}

#[track_caller]
fn assert_on_the_stream(calls: &Calls, stream: &Stream) {
    let list = list_of(stream);
    assert!(calls.launches.iter().all(|&x| x == list), "{list:x} in {calls:x?}");
}

fn onednn_multiplies<T: Element>(onednn: &mut OneDnn, stream: &Stream) {
    let [a, b, c] = &buffers::<T, 3>(stream, [96 * 72, 72 * 80, 96 * 80]);
    let sizes = Matmul::new(96, 80, 72).transpose_b(true);
    let calls = calls_of(|| onednn.matmul(sizes, a, b, c));
    assert_ours(&calls, stream, &[a, b, c]);
    assert_on_the_stream(&calls, stream);
}

fn onednn_convolves<T: Element>(onednn: &mut OneDnn, stream: &Stream) {
    let sizes = Convolution::new([2, 16, 8, 8], [32, 16, 3, 3]).padding([1, 1]).relu(true);
    let [x, w, bias, y] = &buffers::<T, 4>(stream, [2 * 16 * 64, 32 * 16 * 9, 32, 2 * 32 * 64]);
    let calls = calls_of(|| onednn.convolve(sizes, x, w, Some(bias), y));
    assert_ours(&calls, stream, &[x, w, bias, y]);
    assert_on_the_stream(&calls, stream);
}

#[test]
fn onednn_works_in_our_context_on_our_list_and_buffers() {
    for target in ["bmg", "acm-g10", "pvc"] {
        simulate(target, |stream| {
            let onednn = &mut OneDnn::new(&installation(), stream).unwrap();
            onednn_multiplies::<f32>(onednn, stream);
            onednn_multiplies::<f16>(onednn, stream);
            onednn_multiplies::<bf16>(onednn, stream);
            onednn_convolves::<f32>(onednn, stream);
            onednn_convolves::<f16>(onednn, stream);
        });
    }
}

#[test]
fn onednn_uses_our_list_under_the_second_sycl_adapter_too() {
    with_libraries(Rig::simulated("bmg")).second_sycl_adapter().env(spy::TRACING, "1").run(|| {
        let stream = &new_stream();
        spy::start();
        let mut onednn = OneDnn::new(&installation(), stream).unwrap();
        let [a, b, c] = &buffers::<f16, 3>(stream, [64 * 64; 3]);
        let calls = calls_of(|| onednn.matmul(Matmul::new(64, 64, 64), a, b, c));
        // This adapter passes a kernel's arguments with its launch, where the spy cannot count them.
        assert_ours::<f16>(&calls, stream, &[]);
        assert_on_the_stream(&calls, stream);
    });
}

fn onemkl_multiplies<T: Element>(onemkl: &mut OneMkl, stream: &Stream) {
    let [a, b, c] = &buffers::<T, 3>(stream, [96 * 72, 72 * 80, 96 * 80]);
    let sizes = Matmul::new(96, 80, 72);
    assert_ours(&calls_of(|| onemkl.matmul(sizes, a, b, c)), stream, &[a, b, c]);
    let mut launches = |n| calls_of(|| onemkl.matmul_repeatedly(n, sizes, a, b, c)).launches.len();
    assert_eq!(launches(3), 3 * launches(1));
}

#[test]
fn onemkl_works_in_our_context_on_our_buffers() {
    for target in ["bmg", "acm-g10", "pvc"] {
        simulate(target, |stream| {
            let onemkl = &mut OneMkl::new(&installation(), stream).unwrap();
            onemkl_multiplies::<f32>(onemkl, stream);
            onemkl_multiplies::<f16>(onemkl, stream);
            onemkl_multiplies::<bf16>(onemkl, stream);
        });
    }
}

#[test]
fn both_libraries_work_in_the_memory_of_tensors() {
    for target in ["bmg", "acm-g10"] {
        with_libraries(Rig::simulated(target)).env(spy::TRACING, "1").run(|| {
            let device = zelith::Device::gpu(0).unwrap();
            let (stream, sizes) = (device.stream().unwrap(), Matmul::new(16, 16, 16));
            spy::start();
            let mut x = Tensor::from_slice(&device, &[16, 16], &[1.0f32; 256]).unwrap();
            let (a, c) = (&x.lend_buffer::<f32>().unwrap(), &stream.alloc::<f32>(256).unwrap());

            let mut onednn = OneDnn::new(&installation(), stream).unwrap();
            assert_ours(&calls_of(|| onednn.matmul(sizes, a, a, c)), stream, &[a, c]);
            let mut onemkl = OneMkl::new(&installation(), stream).unwrap();
            assert_ours(&calls_of(|| onemkl.matmul(sizes, a, a, c)), stream, &[a, c]);

            let product = Tensor::from_buffer(&device, &[16, 16], c).unwrap();
            let calls = calls_of(|| {
                product.add(&x).unwrap();
                Ok(())
            });
            assert_ours(&calls, stream, &[a, c]);
        });
    }
}

#[test]
fn the_cache_keeps_the_most_recent_primitives_and_no_more() {
    // With oneDNN's own cache off, a primitive that ours lacks shows as a new module.
    let rig = with_libraries(Rig::simulated("bmg")).env("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0");
    rig.env(spy::TRACING, "1").run(|| {
        let stream = new_stream();
        spy::start();
        let mut onednn = OneDnn::new(&installation(), &stream).unwrap();
        onednn.primitives.resize(2.try_into().unwrap());
        let built = [8, 16, 8, 24, 8, 16].map(|n| {
            let [a, b, c] = &buffers::<f32, 3>(&stream, [n * n; 3]);
            !calls_of(|| onednn.matmul(Matmul::new(n, n, n), a, b, c)).modules.is_empty()
        });
        assert_eq!((built, onednn.primitives.len()), ([true, true, false, true, false, true], 2));
    });
}

/// In simulation work ends at once, so tracking shows only in what a later use of a buffer asks for.
#[test]
fn the_stream_tracks_every_buffer_of_a_queued_call() {
    simulate("bmg", |stream| {
        let mut onednn = OneDnn::new(&installation(), stream).unwrap();
        let (sizes, other) =
            (Convolution::new([1, 8, 2, 4], [8, 8, 1, 1]), stream.context().stream().unwrap());
        let all @ [x, w, bias, y, _unused] = &buffers::<f32, 5>(stream, [64, 64, 8, 64, 64]);
        let mut waits = |access: Arg| {
            onednn.convolve(sizes, x, w, Some(bias), y).unwrap();
            // SAFETY: nothing is appended.
            let calls = calls_of(|| Ok(unsafe { other.with_raw(&[access], drop) }?));
            other.synchronize().unwrap();
            calls.barriers.contains(&list_of(stream))
        };
        assert_eq!(all.each_ref().map(|x| waits(Arg::write(x))), [true, true, true, true, false]);
        assert_eq!(all.each_ref().map(|x| waits(Arg::read(x))), [false, false, false, true, false]);
    });
}

#[test]
fn instances_come_and_go_on_several_threads() {
    simulate("bmg", |stream| {
        let installation = installation();
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let (sizes, [a, b, c]) =
                        (Matmul::new(8, 8, 8), &buffers::<f32, 3>(stream, [64; 3]));
                    for _ in 0..2 {
                        OneDnn::new(&installation, stream).unwrap().matmul(sizes, a, b, c).unwrap();
                        OneMkl::new(&installation, stream).unwrap().matmul(sizes, a, b, c).unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn wrong_arguments_are_refused() {
    simulate("bmg", |stream| {
        let installation = installation();
        let mut onednn = OneDnn::new(&installation, stream).unwrap();
        let mut onemkl = OneMkl::new(&installation, stream).unwrap();
        let [a, b, c, long] = &buffers::<f32, 4>(stream, [64, 64, 64, 128]);
        let [foreign] = &buffers::<f32, 1>(&new_stream(), [64]);
        let [low, middle, odd] = &[0, 32, 1].map(|at| long.slice(at..at + 64).unwrap());
        let square = Matmul::new(8, 8, 8);
        for (sizes, [a, b, c], words) in [
            (Matmul::new(8, 9, 8), [a, b, c], "b must have 72 elements"),
            (square, [a, b, long], "c must have 64 elements for the shape [8, 8], not 128"),
            (Matmul::new(0, 8, 8), [a, b, c], "from 1 to"),
            (Matmul::new(1 << 58 | 1, 1, 64), [a, b, c], "from 1 to"),
            (square, [a, b, a], "c overlaps a"),
            (square, [a, low, middle], "c overlaps b"),
            (square, [a, foreign, c], "another context"),
        ] {
            assert_refused(onednn.matmul(sizes, a, b, c), &[words]);
            assert_refused(onemkl.matmul(sizes, a, b, c), &[words]);
        }
        assert_refused(onednn.matmul(square, odd, b, c), &["multiple of 64 bytes"]);

        let pointwise = Convolution::new([1, 8, 2, 4], [8, 8, 1, 1]);
        for (sizes, bias, words) in [
            (pointwise, Some(long), "the bias must have 8 elements"),
            (pointwise.padding([1, 0]), None, "the output must have 128 elements"),
            (pointwise.padding([usize::MAX, 0]), None, "at most"),
            (pointwise.padding([65_535; 2]), None, "the output must have from 1 to"),
            (pointwise.strides([0, 1]), None, "from 1 to 65535"),
            (pointwise.dilations([1, 0]), None, "from 1 to 65535"),
            (pointwise.groups(0), None, "do not fit"),
            (pointwise.groups(2), None, "do not fit"),
            (Convolution::new([1, 8, 2, 4], [2, 8, 4, 1]), None, "a window of 4 exceeds"),
        ] {
            assert_refused(onednn.convolve(sizes, a, b, bias, c), &[words]);
        }
        onednn.convolve(pointwise, a, b, None, c).unwrap();

        // SAFETY: nothing is appended, and the borrowed stream ends first.
        let borrowed = unsafe {
            let list = stream.with_raw(&[], |list| list).unwrap();
            Stream::from_raw(stream.context(), list, stream.queue_group().ordinal).unwrap()
        };
        assert_refused(OneDnn::new(&installation, &borrowed), &["needs a stream from"]);
    });
}

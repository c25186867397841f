//! Tensors that share their memory with a buffer.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use zelith::runtime::{Commands, Context};
use zelith::{DType, Device, Gemm, Tensor, f16};
use zelith_rigs::{run_receiver, socket_from_sender};

use crate::support::{assert_refused, bridge, gpu, values};

#[test]
fn a_tensor_and_its_buffer_are_one_memory() {
    for profile in ["bmg", "lnl-m"] {
        bridge(profile).run(|| {
            let device = gpu();
            let stream = device.stream().unwrap();
            let mut x = Tensor::from_slice(&device, &[2, 2], &[1.0f32, -2.0, 3.0, -4.0]).unwrap();
            let earlier = x.clone();
            let buffer = x.lend_buffer::<f32>().unwrap();
            assert_eq!(x.lend_buffer::<f32>().unwrap().as_ptr(), buffer.as_ptr());
            stream.fill(&buffer.slice(2..).unwrap(), 7.0).unwrap();
            assert_eq!(values(&x.relu().unwrap()), [1.0, 0.0, 7.0, 7.0]);
            assert_eq!(values(&earlier), [1.0, -2.0, 3.0, -4.0]);

            drop(x);
            let mut y = Tensor::from_buffer(&device, &[2, 2], &buffer).unwrap();
            Gemm::new(2, 2, 2).run(&earlier, &earlier, &mut y).unwrap();
            assert_eq!(stream.to_vec(&buffer).unwrap(), [-5.0, 6.0, -9.0, 10.0]);
        });
    }
}

#[test]
fn a_product_stays_in_the_lent_buffer_when_it_reads_it_or_is_split() {
    for cards in ["bmg", "bmg,bmg"] {
        bridge(cards).env("ZELITH_SELF_CHECK", "off").run(|| {
            let device = Device::all_gpus().unwrap().with_split_threshold(0);
            let in_buffer = |buffer| device.stream().unwrap().to_vec(buffer).unwrap();
            let ones = Tensor::from_slice(&device, &[64, 64], &[1.0f32; 64 * 64]).unwrap();
            let mut c = ones.clone();
            let buffer = c.lend_buffer::<f32>().unwrap();
            let product = Gemm::new(64, 64, 64);
            product.clone().beta(2.0).run(&ones, &ones, &mut c).unwrap();
            assert_eq!(in_buffer(&buffer), [66.0; 64 * 64]);

            let alias = Tensor::from_buffer(&device, &[64, 64], &buffer).unwrap();
            product.run(&alias, &alias, &mut c).unwrap();
            assert_eq!(in_buffer(&buffer), [66.0 * 66.0 * 64.0; 64 * 64]);
        });
    }
}

#[test]
fn other_gpus_keep_no_stale_copy_of_a_lent_tensor() {
    bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
        let device = Device::all_gpus().unwrap().with_split_threshold(0);
        let ones = Tensor::from_slice(&device, &[256, 8], &[1.0f32; 256 * 8]).unwrap();
        let mut weights = Tensor::zeros(&device, DType::F32, &[8, 8]).unwrap();
        let buffer = weights.lend_buffer::<f32>().unwrap();
        for weight in [1.0, 2.0, 3.0] {
            device.stream().unwrap().fill(&buffer, weight).unwrap();
            let mut product = Tensor::zeros(&device, DType::F32, &[256, 8]).unwrap();
            Gemm::new(256, 8, 8).run(&ones, &weights, &mut product).unwrap();
            assert_eq!(product.to_vec::<f32>().unwrap(), [8.0 * weight; 256 * 8]);
        }
    });
}

#[test]
fn what_cannot_be_shared_is_refused() {
    bridge("bmg").run(|| {
        let (device, cpu) = (gpu(), Device::cpu());
        let context = device.stream().unwrap().context();
        let buffer = context.alloc_device::<f16>(200).unwrap();
        let from = |shape: &[usize], range| {
            Tensor::from_buffer(&device, shape, &buffer.slice(range).unwrap())
        };
        assert_refused(from(&[300], 0..200), &["300 elements", "not 200"]);
        assert_refused(from(&[3], 0..3), &["4 elements", "whole 4-byte words"]);
        assert_refused(from(&[4], 2..6), &["multiple of 256 bytes"]);
        assert_refused(from(&[usize::MAX, 2], 0..200), &["at most"]);
        assert_eq!(from(&[3], 128..132).unwrap().lend_buffer::<f16>().unwrap().len(), 3);
        assert_refused(from(&[4], 0..4).unwrap().lend_buffer::<u16>(), &["no buffer of u16"]);

        let foreign = Context::new(context.device()).unwrap().alloc_device::<f32>(4).unwrap();
        assert_refused(Tensor::from_buffer(&device, &[4], &foreign), &["another context"]);
        assert_refused(Tensor::from_buffer(&cpu, &[200], &buffer), &["CPU"]);
        assert_refused(
            Tensor::zeros(&cpu, DType::F32, &[1]).unwrap().lend_buffer::<f32>(),
            &["CPU"],
        );

        let table = Tensor::zeros(&device, DType::F32, &[4]).unwrap();
        let far = Tensor::from_slice(&device, &[1], &[9i32]).unwrap();
        assert_refused(table.gather(&far, 0).unwrap().lend_buffer::<f32>(), &["out of range"]);
    });
}

#[test]
fn two_processes_share_a_tensor() {
    bridge("bmg").run(|| {
        let device = gpu();
        if let Some(mut socket) = socket_from_sender() {
            // SAFETY: the sender is this test, and leaves the tensor alone until this process ends.
            let buffer = unsafe { device.stream().unwrap().context().receive::<f32>(&socket) };
            let mut shared = Tensor::from_buffer(&device, &[2, 2], &buffer.unwrap()).unwrap();
            let doubled = shared.add(&shared).unwrap();
            Gemm::new(2, 2, 2).run(&doubled, &doubled, &mut shared).unwrap();
            device.synchronize().unwrap();
            socket.write_all(b"done").unwrap();
            return;
        }
        let x = Tensor::from_slice(&device, &[2, 2], &[1.0f32, -2.0, 3.0, 4.0]).unwrap();
        let mut shared = x.relu().unwrap();
        let (mut socket, far_end) = UnixStream::pair().unwrap();
        // SAFETY: the tensor is kept, untouched, until the receiver has ended.
        unsafe { shared.lend_buffer::<f32>().unwrap().send(&socket) }.unwrap();
        run_receiver(far_end);
        socket.read_exact(&mut [0; 4]).unwrap();
        assert_eq!(values(&shared), [4.0, 0.0, 60.0, 64.0]);
    });
}

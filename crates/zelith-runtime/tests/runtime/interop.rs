//! Raw handles in and out, and memory shared between processes.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    ptr,
    sync::Arc,
};

use zelith_rigs::{Rig, run_receiver, socket_from_sender};
use zelith_runtime::{sys::*, *};

use crate::support::*;

pub const SCENARIOS: &[Scenario] =
    &[raw_commands_are_ordered_and_tracked, foreign_objects_are_borrowed];

fn raw_commands_are_ordered_and_tracked(gpu: &Gpu) {
    let from = gpu.context.copy_stream().unwrap().to_device(&[7u32; 64]).unwrap();
    let to = gpu.context.alloc_host::<u32>(64).unwrap();
    let (api, target, source) = (Api::get().unwrap(), to.as_ptr().cast(), from.as_ptr().cast());
    // SAFETY: the copy stays within the two buffers, which are declared.
    ok(unsafe {
        gpu.stream.with_raw(&[Arg::write(&to), Arg::read(&from)], |list| {
            api.zeCommandListAppendMemoryCopy(
                list,
                target,
                source,
                256,
                Default::default(),
                0,
                ptr::null_mut(),
            )
        })
    }
    .unwrap());
    gpu.assert_computed(&to.read().unwrap(), &[7; 64]);
}

fn foreign_objects_are_borrowed(gpu: &Gpu) {
    let (api, known) = (Api::get().unwrap(), gpu.context.device());
    let (driver, device) = (known.raw_driver(), known.as_raw());
    let (mut raw_context, mut raw_list, mut memory) = Default::default();
    let owner = Arc::new(());
    // SAFETY: this plays the other library. It makes each object from valid handles, and destroys
    // it after the wrappers are gone.
    unsafe {
        ok(api.zeContextCreate(driver, &Default::default(), &mut raw_context));
        ok(api.zeCommandListCreateImmediate(
            raw_context,
            device,
            &Default::default(),
            &mut raw_list,
        ));
        ok(api.zeMemAllocHost(raw_context, &Default::default(), 256, 64, &mut memory));
        {
            let device = Device::from_raw(driver, device).unwrap();
            assert_eq!(&device, known);
            let context =
                Context::from_raw(&device, raw_context, ContextOptions::default()).unwrap();
            let stream = Stream::from_raw(&context, raw_list, 0).unwrap();
            let buffer =
                HostBuffer::<u32>::from_raw(&context, memory.cast(), 64, owner.clone()).unwrap();
            let kernel = context.module(&affine_spirv()).unwrap().kernel("affine").unwrap();
            stream.fill(&buffer, 2).unwrap();
            affine(&stream, &kernel, (&buffer, &buffer), 10).unwrap();
            drop(buffer);
            // The owner has been let go, so the work must be done.
            assert_eq!(Arc::strong_count(&owner), 1);
            gpu.assert_computed(std::slice::from_raw_parts(memory.cast::<u32>(), 64), &[21; 64]);
        }
        ok(api.zeMemFree(raw_context, memory));
        ok(api.zeCommandListDestroy(raw_list));
        ok(api.zeContextDestroy(raw_context));
    }
}

#[test]
fn two_processes_share_a_buffer() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open();
        if let Some(socket) = socket_from_sender() {
            // SAFETY: the sender is this test, and leaves the buffer alone until this process ends.
            let buffer = unsafe { gpu.context.receive::<u32>(&socket) }.unwrap();
            gpu.assert_holds(&buffer, &[2, 3, 4]);
            affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 10).unwrap();
            return;
        }
        let (socket, far_end) = UnixStream::pair().unwrap();
        let buffer = gpu.stream.to_device(&[1u32, 2, 3, 4, 5]).unwrap();
        // SAFETY: the buffer is kept, untouched, until the receiver has ended.
        unsafe { buffer.slice(1..4).unwrap().send(&socket) }.unwrap();
        run_receiver(far_end);
        gpu.assert_holds(&buffer, &[1, 21, 31, 41, 5]);

        let pooled = gpu.context.memory_stats().pooled_bytes;
        drop(buffer);
        assert_eq!(
            gpu.context.memory_stats().pooled_bytes,
            pooled,
            "shared memory is never reused"
        );
    });
}

#[test]
fn a_bad_message_is_an_error() {
    Rig::bridge("bmg,bmg").run(|| {
        let [own, other] = [0, 1].map(|index| Context::new(&devices().unwrap()[index]).unwrap());
        let buffer = own.alloc_device::<u8>(8).unwrap();
        let (mut near, mut far) = UnixStream::pair().unwrap();
        // SAFETY: no message is accepted, so nobody else gains the buffer.
        unsafe {
            buffer.send(&near).unwrap();
            assert_says(other.receive::<u8>(&far), &["another device"]);

            buffer.send(&near).unwrap();
            let mut message = [0; 112];
            far.read_exact(&mut message).unwrap();
            near.write_all(&message).unwrap();
            assert_says(own.receive::<u8>(&far), &["without its file descriptor"]);

            near.write_all(&[b'x'; 120]).unwrap();
            assert_says(own.receive::<u8>(&far), &["not a buffer"]);
            drop(near);
            assert_says(own.receive::<u8>(&far), &["cannot receive a buffer"]);
        }
    });
}

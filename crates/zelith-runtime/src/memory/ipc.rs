//! Sharing device memory with another process.
//!
//! On Linux an IPC handle begins with a file descriptor, which is a meaningless number in any
//! other process. So the descriptor travels as `SCM_RIGHTS`, and the receiver writes its own
//! number into the handle.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex},
};

use bytemuck::Pod;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use zelith_error::lock;
use zelith_sys::*;

use super::{DeviceBuffer, view::Loan};
use crate::{
    Context, Error, Result,
    error::{invalid, require},
    ffi::{Caller, call, fetch},
    handles::RawContext,
    pool::{Access, block::Address},
};

/// The last byte is the version of the message's format.
const MAGIC: u64 = u64::from_le_bytes(*b"zeliIPC\x01");

/// The magic number, the allocation's size, and the buffer's offset and size; then the device's
/// UUID and the driver's handle.
type Message = [u64; 4 + 2 + ZE_MAX_IPC_HANDLE_SIZE / 8];

/// Two exports of one allocation get the same handle, which two threads may not put back at once.
static EXPORTING: Mutex<()> = Mutex::new(());

impl<T: Pod> DeviceBuffer<T> {
    /// Waits for the buffer's queued work, and sends it to the process at the other end of
    /// `socket`, which calls [`Context::receive`]. Both then use the same memory.
    ///
    /// # Safety
    /// The other process gains the whole allocation, outside this crate's tracking. Keep the
    /// buffer until that process has dropped its own, and agree with it on who works when.
    pub unsafe fn send(&self, socket: &UnixStream) -> Result<()> {
        let _span = tracing::debug_span!("send", bytes = self.region.bytes).entered();
        let allocation = &self.region.allocation;
        let context = &allocation.context.0.raw;
        require_ipc(context)?;
        drop(Loan::new(allocation, Access::Write)?);
        require!(
            allocation.mark_exported(),
            "only a buffer that this context allocated can be sent"
        );

        let base = self.region.address().wrapping_byte_sub(self.region.offset);
        let _exporting = lock(&EXPORTING);
        // SAFETY: `base` is the start of a live device allocation of this context.
        let handle: ze_ipc_mem_handle_t =
            unsafe { fetch!(context, zeMemGetIpcHandle(context.handle, base)) }?;
        let sizes = [allocation.bytes(), self.region.offset, self.region.bytes];
        let mut message = Message::default();
        message[0] = MAGIC;
        message[1..4].copy_from_slice(&sizes.map(|size| size as u64));
        bytemuck::cast_slice_mut(&mut message[4..6]).copy_from_slice(&context.device.info().uuid);
        bytemuck::cast_slice_mut(&mut message[6..]).copy_from_slice(&handle.data);
        let sent =
            send_with_descriptor(socket, bytemuck::bytes_of(&message), descriptor_in(&handle));

        // Before Level Zero 1.6, the driver closes the descriptor when the memory is freed.
        if context.device.driver_info().api_version >= (1, 6) {
            // SAFETY: the handle came from this context, and is not used again.
            match unsafe { call!(context, zeMemPutIpcHandle(context.handle, handle)) } {
                Err(error) if !error.is_absent_function() => return Err(error),
                _ => {}
            }
        }
        sent.map_err(|cause| Error::io("send a buffer", cause))
    }
}

impl Context {
    /// Receives a buffer that another process sent with [`Buffer::send`](crate::Buffer::send),
    /// from a context on the same device. Blocks as long as the socket's read timeout allows.
    ///
    /// # Safety
    /// The other end is trusted to tell the allocation's true size, and keeps the rules of `send`.
    pub unsafe fn receive<T: Pod>(&self, socket: &UnixStream) -> Result<DeviceBuffer<T>> {
        let _span = tracing::debug_span!("receive").entered();
        let context = &self.0.raw;
        require_ipc(context)?;
        let mut message = Message::default();
        let failed = |cause: io::Error| Error::io("receive a buffer", cause);
        let received = receive_with_descriptor(socket, bytemuck::bytes_of_mut(&mut message));
        let descriptor = received.map_err(failed)?;
        require!(message[0] == MAGIC, "the message is not a buffer from this version of zelith");
        require!(
            bytemuck::cast_slice::<_, u8>(&message[4..6]) == context.device.info().uuid,
            "the buffer is on another device than {}: receive it in a context of its own device",
            context.device.info().name
        );
        let mut descriptor =
            descriptor.ok_or_else(|| invalid!("the buffer came without its file descriptor"))?;

        let mut handle = ze_ipc_mem_handle_t::default();
        handle.data.copy_from_slice(bytemuck::cast_slice(&message[6..]));
        // Intel's driver takes an unchanged number for the sender's, and tries to fetch it from
        // that process with rights that a container seldom has.
        if descriptor.as_raw_fd() == descriptor_in(&handle) {
            descriptor = descriptor.try_clone().map_err(failed)?;
        }
        handle.data[..4].copy_from_slice(bytemuck::cast_slice(&[descriptor.as_raw_fd()]));

        let device = context.device.as_raw();
        // SAFETY: the handle is one of this device, and its descriptor is open in this process.
        let address =
            unsafe { fetch!(context, zeMemOpenIpcHandle(context.handle, device, handle, 0)) }?;
        let mapping = Mapping {
            context: Arc::clone(context),
            address: Address(address),
            _descriptor: descriptor,
        };
        let [total, offset, bytes] = [1, 2, 3].map(|field| message[field] as usize);
        // SAFETY: the mapping holds `total` bytes of device memory until it is dropped.
        let whole = unsafe { DeviceBuffer::<u8>::from_raw(self, address.cast(), total, mapping) }?;
        whole.slice(offset..offset.saturating_add(bytes))?.cast()
    }
}

/// Another process's memory, opened in this one.
struct Mapping {
    context: Arc<RawContext>,
    address: Address,
    _descriptor: OwnedFd,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let context = &self.context;
        // SAFETY: a buffer drops its owner only after its last use.
        context.report_later(unsafe {
            call!(context, zeMemCloseIpcHandle(context.handle, self.address.0))
        });
    }
}

fn require_ipc(context: &RawContext) -> Result<()> {
    // SAFETY: drivers live as long as the process, and the output has its tag.
    let ipc: ze_driver_ipc_properties_t =
        unsafe { fetch!(context, zeDriverGetIpcProperties(context.device.raw_driver())) }?;
    match ipc.flags & ZE_IPC_PROPERTY_FLAG_MEMORY {
        0 => Err(context.device.lacks("sharing memory between processes")),
        _ => Ok(()),
    }
}

fn descriptor_in(handle: &ze_ipc_mem_handle_t) -> RawFd {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&handle.data[..4]))
}

fn send_with_descriptor(
    mut socket: &UnixStream,
    message: &[u8],
    descriptor: RawFd,
) -> io::Result<()> {
    if descriptor < 0 {
        return Err(io::Error::other("the driver's IPC handle holds no file descriptor"));
    }
    // SAFETY: the driver keeps the descriptor open until the handle is put back.
    let descriptors = [unsafe { BorrowedFd::borrow_raw(descriptor) }];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let parts = [IoSlice::new(message)];
    let sent =
        rustix::io::retry_on_intr(|| sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
    socket.write_all(&message[sent..])
}

fn receive_with_descriptor(
    mut socket: &UnixStream,
    message: &mut [u8],
) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(message)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let descriptor = control.drain().find_map(|item| match item {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    socket.read_exact(&mut message[received.bytes..])?;
    Ok(descriptor)
}

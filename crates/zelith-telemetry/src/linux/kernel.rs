//! The system calls that no tree of files can stand in for.

use std::ffi::c_void;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

const DRM_MAJOR: u32 = 226;

/// An open render node.
pub(super) trait Node {
    /// # Safety
    /// `argument` must be what the node's driver expects for `request`, and every pointer in it
    /// must be valid for the size given beside it.
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> io::Result<()>;
}

pub(super) trait Kernel: Send {
    /// The minor number of the DRM node that `path` leads to, whatever it is called. It is not opened.
    fn drm_minor(&self, path: &Path) -> io::Result<Option<u32>>;

    fn open_node(&self, path: &Path) -> io::Result<Box<dyn Node>>;

    /// Opens a system-wide performance counter. Each read gives its value as a native `u64`.
    fn open_counter(&self, pmu: u32, config: u64, cpu: i32) -> io::Result<Box<dyn Read + Send>>;
}

/// The running kernel.
pub(super) struct Host;

impl Node for File {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> io::Result<()> {
        loop {
            // SAFETY: the descriptor is open, and the caller vouches for the argument.
            if unsafe { libc::ioctl(self.as_raw_fd(), request as _, argument) } == 0 {
                return Ok(());
            }
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }
}

impl Kernel for Host {
    fn drm_minor(&self, path: &Path) -> io::Result<Option<u32>> {
        let about = path.metadata()?;
        let device = about.rdev() as rustix::fs::Dev;
        let is_drm = about.file_type().is_char_device() && rustix::fs::major(device) == DRM_MAJOR;
        Ok(is_drm.then(|| rustix::fs::minor(device)))
    }

    fn open_node(&self, path: &Path) -> io::Result<Box<dyn Node>> {
        Ok(Box::new(OpenOptions::new().read(true).write(true).open(path)?))
    }

    #[cfg(target_os = "linux")]
    fn open_counter(&self, pmu: u32, config: u64, cpu: i32) -> io::Result<Box<dyn Read + Send>> {
        use perf_event_open_sys::{bindings, perf_event_open};
        use std::os::fd::FromRawFd;

        let mut event = bindings::perf_event_attr::default();
        (event.type_, event.config, event.size) = (pmu, config, size_of_val(&event) as u32);
        // SAFETY: `event` is initialised and states its own size.
        let fd = unsafe {
            perf_event_open(&mut event, -1, cpu, -1, bindings::PERF_FLAG_FD_CLOEXEC.into())
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor was just opened, and nothing else owns it.
        Ok(Box::new(unsafe { File::from_raw_fd(fd) }))
    }

    #[cfg(not(target_os = "linux"))]
    fn open_counter(&self, _: u32, _: u64, _: i32) -> io::Result<Box<dyn Read + Send>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

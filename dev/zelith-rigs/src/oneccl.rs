//! oneCCL and Intel MPI from PyPI, set up for ranks on one machine.

use crate::cache::installed;
use crate::python::install_into;
use crate::system::search_path;
use crate::{Rig, host_loader};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const PACKAGES: [&str; 8] = [
    "oneccl==2022.1.2",
    "oneccl-devel==2022.1.2",
    "impi-rt==2021.19.3",
    "impi-devel==2021.19.0",
    "modified-libfabric==2.6.14",
    "intel-sycl-rt==2026.2.1",
    "intel-cmplr-lib-rt==2026.2.1",
    "intel-cmplr-lib-ur==2026.2.1",
];

/// Large files that no rank loads. A wheel holds a whole copy for each name of a library.
const UNUSED: [&str; 6] = [
    "icx-lto.so",
    "libccl.a",
    "libccl.so",
    "libccl.so.1.0",
    "libsycl-jit.so",
    "libsycl-jit.so.23.1",
];

/// The prefix that holds oneCCL, Intel MPI with its `bin/mpirun`, and the headers of both.
pub fn oneccl() -> PathBuf {
    installed("oneccl", PACKAGES, |folder| {
        install_into(folder, &PACKAGES)?;
        Ok(UNUSED.iter().try_for_each(|name| fs::remove_file(folder.join("lib").join(name)))?)
    })
}

/// Lets `command` find oneCCL and MPI, and keeps both on the loopback interface.
pub fn use_oneccl(command: &mut Command) -> &mut Command {
    let prefix = oneccl();
    for (variable, folder) in [("LD_LIBRARY_PATH", "lib"), ("PATH", "bin")] {
        let own = command.get_envs().find(|(name, _)| *name == variable);
        let before = own.map_or_else(|| std::env::var_os(variable), |(_, set)| set.map(Into::into));
        let folders =
            [prefix.join(folder)].into_iter().chain(before.iter().flat_map(std::env::split_paths));
        command.env(variable, search_path(folders));
    }
    command.env("CCL_ROOT", &prefix).env("I_MPI_ROOT", &prefix);
    command.env("FI_PROVIDER_PATH", prefix.join("lib/libfabric")).envs([
        ("CCL_PLUGIN", "ONECCL_LEGACY_CPU"),
        ("CCL_KVS_IFACE", "lo"),
        ("FI_PROVIDER", "tcp"),
        ("FI_TCP_IFACE", "lo"),
        // A container's /dev/shm is too small for MPI's shared memory.
        ("I_MPI_FABRICS", "ofi"),
        // There may be more ranks than cores.
        ("CCL_WORKER_OFFLOAD", "0"),
        ("CCL_YIELD", "sched_yield"),
        ("I_MPI_PIN", "off"),
    ])
}

/// As [`use_oneccl`], for `rank` of `ranks` that are numbered by variables and meet through a file.
pub fn use_oneccl_as_rank(command: &mut Command, rank: usize, ranks: usize, rendezvous: &Path) {
    use_oneccl(command).env("ZELITH_RENDEZVOUS", rendezvous);
    command.envs([("CCL_ATL_TRANSPORT", "ofi"), ("CCL_PROCESS_LAUNCHER", "torchrun")]);
    let numbers =
        [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", ranks), ("LOCAL_WORLD_SIZE", ranks)];
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
}

impl Rig {
    /// Chooses a loader under which a program can find oneCCL. The third loader runs under a
    /// dynamic linker of its own, which would not.
    #[must_use]
    pub fn for_oneccl(self) -> Self {
        if host_loader().is_some() { self } else { self.old_loader() }
    }
}

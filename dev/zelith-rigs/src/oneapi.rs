//! oneDNN, oneMKL and the SYCL runtime under them, from PyPI.

use crate::cache::installed;
use crate::system::{capture, search_path};
use crate::{Rig, intel_stack, opencl_cpu_runtime, pypi};
use std::path::PathBuf;
use std::process::Command;

/// The prefix of oneDNN and its headers.
pub fn onednn() -> PathBuf {
    pypi(&["onednn==2026.1.0", "onednn-devel==2026.1.0"])
}

/// The prefix of oneMKL's BLAS and its headers.
pub fn onemkl() -> PathBuf {
    pypi(&[
        "onemkl-sycl-blas==2026.2.0",
        "onemkl-sycl-include==2026.2.0",
        "mkl==2026.2.0",
        "mkl-include==2026.2.0",
    ])
}

/// The prefixes of the SYCL runtime and its headers. The OpenCL CPU runtime's has the rest of
/// what it needs: TBB and the compiler's libraries.
pub fn sycl_runtime() -> [PathBuf; 2] {
    let sycl = pypi(&["intel-sycl-rt==2026.2.0", "intel-cmplr-lib-ur==2026.2.0", "umf==1.2.0"]);
    let opencl = opencl_cpu_runtime();
    [sycl, opencl.ancestors().nth(2).expect("the runtime lies in a prefix's lib").to_owned()]
}

impl Rig {
    /// Lets zelith find the SYCL runtime and these `libraries`, and lets them work in simulation.
    #[must_use]
    pub fn with_oneapi(self, libraries: &[PathBuf]) -> Self {
        let prefixes = search_path(libraries.iter().chain(&sycl_runtime()));
        self.env("ZELITH_ONEAPI", prefixes)
            .env("OCL_ICD_VENDORS", intel_stack().libraries().join("intel-opencl/libigdrcl.so"))
            // The simulation cannot make memory resident, and only SYCL's first adapter for Level
            // Zero can be told not to ask.
            .env("SYCL_UR_USE_LEVEL_ZERO_V2", "0")
            .env("UR_L0_USM_RESIDENT", "0")
            // On a processor with AVX512-FP16, oneMKL's own f16 sums lose about three bits.
            .env("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    }

    /// After [`with_oneapi`](Self::with_oneapi): SYCL's second adapter, which is its default for
    /// the B580. The call with which it asks for resident memory is replaced by an empty one.
    #[must_use]
    pub fn second_sycl_adapter(self) -> Self {
        const SOURCE: &str =
            "int umfLevelZeroMemoryProviderParamsSetResidentDevices() { return 0; }";
        let folder = installed("no-residency", SOURCE, |folder| {
            std::fs::write(folder.join("empty.c"), SOURCE)?;
            let arguments = ["-shared", "-fPIC", "empty.c", "-o", "empty.so"];
            capture(Command::new("cc").args(arguments).current_dir(folder)).map(drop)
        });
        self.env("SYCL_UR_USE_LEVEL_ZERO_V2", "1").env("LD_PRELOAD", folder.join("empty.so"))
    }
}

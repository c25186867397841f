//! Intel's GPU software as people with older systems have it.

use crate::cache::installed;
use crate::{DebianTree, debian, intel_stack};
use std::fs;
use std::path::PathBuf;

/// Debian 12's driver 22.43, with IGC 1.0.12504 and loader 1.8.
pub(crate) fn debian_12() -> DebianTree {
    debian(&["intel-opencl-icd", "libze1"])
}

/// A folder that holds only the current IGC, changed so that it does not know the matrix and 2D
/// block extensions. Like the compilers before 2.11, it then ends the process on meeting one.
pub(crate) fn old_compiler() -> PathBuf {
    const LIBRARY: &str = "libigc.so.2";
    const UNKNOWN: [&str; 2] =
        ["SPV_INTEL_subgroup_matrix_multiply_accumulate", "SPV_INTEL_2d_block_io"];
    let original = intel_stack().libraries().join(LIBRARY);
    let modified = fs::metadata(&original).and_then(|file| file.modified()).ok();
    installed("old-compiler", (UNKNOWN, modified), |folder| {
        let mut library = fs::read(&original)?;
        for name in UNKNOWN {
            let places: Vec<usize> = memchr::memmem::find_iter(&library, name).collect();
            if places.is_empty() {
                return Err(format!("{} does not name {name}", original.display()).into());
            }
            places.into_iter().for_each(|place| library[place] = b'X');
        }
        Ok(fs::write(folder.join(LIBRARY), library)?)
    })
}

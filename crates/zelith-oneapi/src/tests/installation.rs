//! Libraries that are absent, partial or broken.

use std::fs;
use std::path::Path;

use zelith_rigs::{Rig, assert_refused, onednn, onemkl};
use zelith_runtime::{Context, Device};

use crate::shim::Recipe;
use crate::{Installation, OneDnn, OneMkl};

fn write(prefix: &Path, files: &[&str]) {
    for file in files.iter().map(|file| prefix.join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "not what its name says").unwrap();
    }
}

const MKL: [&str; 6] = [
    "lib/libmkl_sycl_blas.so.9",
    "lib/libmkl_sycl_blas.so.10",
    "lib/libmkl_sycl_blas.so.11.bak",
    "lib/libmkl_intel_ilp64.so.3",
    "lib/libmkl_sequential.so.3",
    "lib/libmkl_core.so.3",
];
const MKL_HEADERS: [&str; 2] = ["include/oneapi/mkl/blas.hpp", "include/mkl_service.h"];
const SYCL: [&str; 2] = ["lib/libsycl.so.9", "include/sycl/sycl.hpp"];

#[test]
fn what_is_missing_is_named_with_its_package() {
    let [first, second] = &[(); 2].map(|()| tempfile::tempdir().unwrap());
    let installation = Installation::at([first, second]);
    assert_refused(installation.onednn(), &["`pip install onednn`"]);
    assert_refused(installation.onemkl(), &["`pip install onemkl-sycl-blas onemkl-sycl-include`"]);
    assert_refused(installation.build_shim(), &["`pip install intel-sycl-rt`"]);
    write(second.path(), &MKL);
    assert_refused(installation.onemkl(), &["`pip install onemkl-sycl-include`"]);
    write(first.path(), &MKL_HEADERS);
    assert_eq!(installation.onemkl().unwrap(), second.path().join(MKL[1]));
}

#[test]
fn a_change_of_the_libraries_asks_for_another_shim() {
    let prefix = tempfile::tempdir().unwrap();
    let shim = || Recipe::new(&Installation::at([&prefix])).unwrap().output;
    write(prefix.path(), &SYCL);
    let alone = shim();
    assert_eq!(alone, shim());
    write(prefix.path(), &[&MKL[..], &MKL_HEADERS].concat());
    let with_mkl = shim();
    fs::write(prefix.path().join(SYCL[0]), "a later version").unwrap();
    assert!(alone != with_mkl && with_mkl != shim());
}

#[test]
fn broken_libraries_and_a_missing_shim_are_errors() {
    Rig::simulated("bmg").with_oneapi(&[onednn(), onemkl()]).run(|| {
        let stream = Context::new(&Device::preferred().unwrap()).unwrap().stream().unwrap();
        let prefix = tempfile::tempdir().unwrap();
        write(prefix.path(), &["lib/libdnnl.so.3"]);
        write(prefix.path(), &SYCL);
        let broken = Installation::at([&prefix]);
        assert_refused(OneDnn::new(&broken, &stream), &["cannot load"]);
        assert_refused(broken.build_shim(), &["made no library"]);
        assert_eq!(broken.shim(), None);

        assert_refused(OneDnn::new(&Installation::find(), &stream), &["zelith oneapi --build"]);
        assert_refused(OneMkl::new(&Installation::find(), &stream), &["zelith oneapi --build"]);
    });
}

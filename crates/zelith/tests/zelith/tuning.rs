//! The autotuner, on a device where chosen kernels are slow or wrong.

use zelith::DType::F32;
use zelith::{Device, Gemm, Target, Tensor, Tuning};
use zelith_ops::{Call, Expr, Layout, Op};
use zelith_rigs::{Rig, succeeds};

use crate::support::{FAULTS, bridge, gpu, product_error};

const SIZE: usize = 96;

/// The kernels of the product that is tuned, the default first.
fn kernel_names() -> Vec<String> {
    let matrix = Layout::contiguous(F32, &[1, SIZE, SIZE]);
    let op = Op::Gemm(zelith_ops::Gemm::new(Expr::computed()));
    let call = Call { op, inputs: vec![matrix.clone(); 2], outputs: vec![matrix] };
    let candidates = zelith_kernels::candidates(&call, &Target::named("tgllp").unwrap());
    candidates.iter().map(|candidate| candidate.name()).collect()
}

fn faults(fault: &str, kernels: &[String]) -> String {
    let faults: Vec<_> = kernels.iter().map(|name| format!("{fault}-kernel={name}")).collect();
    faults.join(",")
}

fn tune(device: &Device) -> Option<Tuning> {
    let matrix = Tensor::zeros(device, F32, &[SIZE, SIZE]).unwrap();
    Gemm::new(SIZE, SIZE, SIZE).tune(&matrix, &matrix, &matrix).unwrap()
}

#[test]
fn the_fastest_right_kernel_wins_and_a_second_process_uses_it() {
    let (names, rig) = (kernel_names(), bridge("tgllp"));
    let [slow @ .., wrong, fast] = &names[..] else { panic!("too few kernels: {names:?}") };
    assert!(!slow.is_empty());
    let while_tuning = format!("{},corrupt-kernel={wrong}", faults("slow", slow));
    rig.clone().env(FAULTS, while_tuning).run(|| {
        let tuning = tune(&gpu()).unwrap();
        assert_eq!(&tuning.winner, fast);
        assert!(tuning.candidates.iter().map(|timing| &timing.name).eq(&names));
        for timing in &tuning.candidates {
            assert_eq!(timing.failure.is_some(), &timing.name == wrong, "{timing:?}");
            assert_eq!(timing.milliseconds.is_none(), &timing.name == wrong, "{timing:?}");
        }
    });
    // Any kernel but the winner now loses the device.
    let afterwards = rig.env(FAULTS, faults("lose", &names[..names.len() - 1]));
    afterwards.run(|| assert!(product_error(&gpu(), F32, SIZE).unwrap() < 1e-6));
}

#[test]
fn a_kernel_that_goes_wrong_after_its_check_does_not_win() {
    let (names, rig) = (kernel_names(), bridge("tgllp"));
    rig.run(|| assert!(product_error(&gpu(), F32, SIZE).unwrap() < 1e-6));
    let faults = format!("{},corrupt-kernel={}", faults("slow", &names[1..]), names[0]);
    rig.env(FAULTS, faults).run(|| {
        let tuning = tune(&gpu()).unwrap();
        assert!(tuning.candidates[0].failure.is_some(), "{tuning:?}");
        assert_ne!(tuning.winner, names[0]);
    });
}

/// Users keep these files, so this entry must work in every release. It is written as
/// docs/formats.md describes it, with none of our code.
#[test]
fn a_result_stored_in_format_1_is_used() {
    const WINNER: &str = "gemm_fma_32x32x8_4x16";
    const KEY: &str = "1 (\"Intel(R) Iris(R) Xe Graphics (bridge, interpreter)\", 32902, 39497, 96) \
        (Some(50331648), 17012946, (1, 15))\nf32-depth4 f32-outer4 1x128x128x128";
    const WRITE: &str = "import hashlib, pathlib, sys
folder, digest, value = pathlib.Path(sys.argv[1]), hashlib.sha256(sys.argv[2].encode()), sys.argv[3].encode()
folder.mkdir()
checksum = hashlib.sha256(digest.digest() + value).digest()
(folder / f'{digest.hexdigest()}.zelith').write_bytes(b'zelith\\0\\1' + checksum + value)";
    let cache = tempfile::tempdir().unwrap();
    let mut write = zelith_rigs::python();
    write.args(["-c", WRITE]).arg(cache.path().join("tuning")).args([KEY, WINNER]);
    succeeds(&mut write);
    let mut others = kernel_names();
    others.retain(|name| name != WINNER);
    assert_eq!(others[0], kernel_names()[0], "the default would pass this test unaided");
    let rig = Rig::bridge("tgllp@interpreter").env("ZELITH_CACHE_DIR", cache.path());
    rig.env(FAULTS, faults("lose", &others))
        .run(|| assert!(product_error(&gpu(), F32, SIZE).unwrap() < 1e-6));
}

#[test]
fn the_cpu_has_nothing_to_tune() {
    assert!(tune(&Device::cpu()).is_none());
}

//! Files from llama.cpp's own writers, and damaged ones.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use zelith_gguf::{ErrorKind, Gguf, Header, TensorType, Writer, is_gguf};
use zelith_rigs::{
    assert_refused, gguf_package, llama_cpp_source, llama_cpp_tools, python, succeeds,
};

/// Writes a value of each type, and a tensor of each type whose bytes count up from its number.
const WRITE: &str = "
import sys, gguf, numpy as np
writer = gguf.GGUFWriter(sys.argv[1], 'llama')
if sys.argv[2:]: writer.add_custom_alignment(int(sys.argv[2]))
for name in ['uint8', 'uint16', 'uint32', 'uint64']: getattr(writer, 'add_' + name)(name, 200)
for name in ['int8', 'int16', 'int32', 'int64']: getattr(writer, 'add_' + name)(name, -100)
for name in ['float32', 'float64']: getattr(writer, 'add_' + name)(name, -1.5)
writer.add_bool('bool', True)
writer.add_array('strings', ['', 'grüß', '中'])
writer.add_array('numbers', [-1, 70000])
writer.add_array('truths', [True, False])
for kind, (length, size) in gguf.GGML_QUANT_SIZES.items():
    if kind.name != 'Q8_1':
        data = (np.arange(6 * size) + int(kind)).astype(np.uint8).reshape(3, 2 * size)
        writer.add_tensor(f'{kind.name} {int(kind)} {length} {size}', data, raw_dtype=kind)
writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
";

/// Runs [`WRITE`] with the package `gguf` in `package`.
fn write(package: &Path, path: &Path, alignment: Option<&str>) {
    succeeds(python().env("PYTHONPATH", package).args(["-c", WRITE]).arg(path).args(alignment));
}

fn assert_is_as_written(gguf: &Gguf) {
    let get = |key| gguf.header().get(key).unwrap();
    for bits in [8, 16, 32, 64] {
        let (unsigned, signed) = (format!("uint{bits}"), format!("int{bits}"));
        let (unsigned, signed) =
            (gguf.header().get(&unsigned).unwrap(), gguf.header().get(&signed).unwrap());
        assert_eq!((unsigned.as_u64(), unsigned.as_f64()), (Some(200), Some(200.0)));
        assert_eq!((signed.as_i64(), signed.as_u64()), (Some(-100), None));
    }
    assert_eq!([get("float32").as_f64(), get("float64").as_f64()], [Some(-1.5); 2]);
    assert_eq!((get("bool").as_bool(), get("bool").as_u64()), (Some(true), None));
    assert_eq!(get("general.architecture").as_str(), Some("llama"));
    assert_eq!(Vec::from_iter(get("strings").strings().unwrap()), ["", "grüß", "中"]);
    assert_eq!(get("numbers").numbers().unwrap(), [-1.0, 70000.0]);
    assert_eq!(get("truths").numbers().unwrap(), [1.0, 0.0]);

    assert!(gguf.header().tensors().len() > 30);
    for tensor in gguf.header().tensors() {
        let (kind, id) = (tensor.kind, tensor.name.split(' ').nth(1).unwrap());
        assert_eq!(tensor.name, format!("{kind} {id} {} {}", kind.block_len(), kind.block_bytes()));
        assert_eq!(tensor.shape, [3, 2 * kind.block_len()]);
        let bytes = 1..6 * kind.block_bytes();
        let want = bytes.clone().map(|index| (index + id.parse::<usize>().unwrap()) as u8);
        assert_eq!(gguf.read(tensor, bytes.clone()).unwrap(), Vec::from_iter(want));
        assert_eq!(
            gguf.read(tensor, 0..bytes.end + 1).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn it_reads_every_type_that_llama_cpp_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sha256-without-extension");
    write(&llama_cpp_source().join("gguf-py"), &path, Some("256"));
    assert!(is_gguf(&path) && !is_gguf(&folder));
    assert_is_as_written(&Gguf::open(&path).unwrap());
}

#[test]
fn a_split_model_opens_from_any_part_and_a_wrong_part_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let part = |number| path(&format!("m-0000{number}-of-00004.gguf"));
    let split = || Command::new(llama_cpp_tools().join("llama-gguf-split"));
    // This release knows no type that the tool does not.
    write(&gguf_package(), &path("whole.gguf"), None);
    let options = ["--split-max-tensors", "12", "--no-tensor-first-split"];
    succeeds(split().args(options).arg(path("whole.gguf")).arg(path("m")));
    succeeds(split().arg("--merge").arg(part(1)).arg(path("merged.gguf")));
    for path in [part(1), part(3), path("merged.gguf")] {
        assert_is_as_written(&Gguf::open(path).unwrap());
    }

    fs::rename(part(3), path("renamed.gguf")).unwrap();
    assert_refused(Gguf::open(part(1)), &["m-00003-of-00004.gguf: part 3 of 4: No such file"]);
    assert_refused(Gguf::open(path("renamed.gguf")), &["must end in -00003-of-00004.gguf"]);
    fs::copy(part(2), part(3)).unwrap();
    assert_refused(Gguf::open(part(1)), &["part 3 of 4: the file says that it is part 2 of 4"]);
    let mut foreign = Writer::default();
    fs::write(part(3), foreign.set("split.no", 2u16).set("split.count", 4u16).to_bytes()).unwrap();
    assert_refused(Gguf::open(part(1)), &["not of one model"]);
}

/// It has no padding at its end, so that every cut loses something.
fn small() -> Vec<u8> {
    let mut file = Writer::default();
    file.set("key1", vec!["a", "bc"])
        .set("key2", vec![1.0f32, 2.0])
        .set("general.alignment", 32u32);
    file.tensor("one", &[2, 32], TensorType::named("Q8_0").unwrap(), &[1; 68]);
    file.tensor("two", &[8], TensorType::named("F32").unwrap(), &[2; 32]).to_bytes()
}

fn read(bytes: &[u8]) -> zelith_gguf::Result<Header> {
    Header::read(bytes, bytes.len() as u64)
}

#[test]
fn each_fault_is_refused_by_name() {
    let huge = &(1u64 << 60).to_le_bytes()[..];
    // What to find in the file, how far on from there to write, and what.
    let cases: [(&str, usize, &[u8], &str); 22] = [
        ("GGUF", 0, b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("GGUF", 0, b"\n<!DOCTYPE html>", "HTML page"),
        ("GGUF", 0, b"tjgg", "GGML"),
        ("GGUF", 0, b"PK\x03\x04", "not a GGUF file"),
        ("GGUF", 4, &[1], "version 1"),
        ("GGUF", 4, &[0, 0, 0, 3], "big-endian"),
        ("GGUF", 8, huge, "claims 1152921504606846976 tensors"),
        ("GGUF", 16, huge, "claims 1152921504606846976 keys"),
        ("GGUF", 24, huge, "key 1 of 3: its name has"),
        ("key1", 4, &[13], "key \"key1\": 13 is not a type"),
        ("key1", 8, &[9], "arrays of arrays"),
        ("key1", 12, huge, "key \"key1\": the file is cut short or damaged"),
        ("key2", 3, b"1", "two keys named \"key1\""),
        ("alignment", 13, &[0], "general.alignment"),
        ("two", 0, b"one", "two tensors named \"one\""),
        ("one", 3, &[5], "5 axes"),
        ("one", 7, &[33], "tensor \"one\": its rows of 33 values are not whole Q8_0 blocks"),
        ("one", 15, huge, "impossibly large"),
        ("one", 23, &[31], "Q4_0_4_4"),
        ("two", 19, &[255; 8], "tensor \"two\" ends"),
        ("two", 19, &[64], "\"one\" and \"two\" overlap"),
        ("two", 19, &[72], "not a multiple of 32"),
    ];
    for (mark, distance, bytes, words) in cases {
        let mut file = small();
        let at = file.windows(mark.len()).position(|it| it == mark.as_bytes()).unwrap() + distance;
        file[at..at + bytes.len()].copy_from_slice(bytes);
        assert_refused(read(&file), &[words]);
    }
    let file = small();
    for len in 1..file.len() {
        assert_refused(read(&file[..len]), &["cut short"]);
    }
}

#[test]
fn only_the_header_is_read_however_long_the_file_is() {
    let file = small();
    let mut endless = file.chain(io::repeat(0)).take(u64::MAX);
    Header::read(&mut endless, 1 << 40).unwrap();
    assert!(u64::MAX - endless.limit() <= 1 << 16);

    let mut file = Writer::default().set("long", "").to_bytes();
    file[40..48].copy_from_slice(&(1u64 << 30).to_le_bytes());
    let error = Header::read(file.chain(io::repeat(0)), 1 << 40).unwrap_err();
    assert!(error.kind() == ErrorKind::LimitExceeded && error.reason().contains("128 MiB"));
}

#[test]
fn a_mutated_file_is_refused_or_its_tensors_lie_within_it() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    let original = small();
    for _ in 0..50_000 {
        let mut file = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len() - 8);
            match random.u8(..4) {
                0 => file[at] = random.u8(..),
                1 => file[at] = random.u8(..45),
                2 => file[at..at + 8].copy_from_slice(&(u64::MAX >> random.u8(..64)).to_le_bytes()),
                _ => _ = file.remove(at),
            }
        }
        let Ok(header) = read(&file) else { continue };
        accepted += 1;
        assert!(header.tensors().iter().map(|it| it.byte_len()).sum::<usize>() < file.len());
        for (_, value) in header.metadata() {
            let len = value.numbers().map(|it| it.len()).or(value.strings().map(Iterator::count));
            assert_eq!(len, value.as_array_len());
        }
    }
    assert!((1000..45_000).contains(&accepted), "{accepted}");
}

//! Files that NumPy wrote are read, and NumPy reads the files that are written.

use std::fs::{self, File};
use std::io::Cursor;

use tempfile::TempDir;
use zelith_cpu::Array;
use zelith_npy::{Archive, read, write, write_archive};
use zelith_ops::DType;
use zelith_rigs::assert_refused;

const TYPES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

fn numpy(folder: &TempDir, script: &str) {
    let codes = TYPES.map(|(code, _)| code);
    let script = format!("import numpy as np\ncodes = {codes:?}\n{script}");
    zelith_rigs::succeeds(zelith_rigs::python().args(["-c", &script]).current_dir(folder));
}

fn saved_by_numpy(script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    numpy(&folder, script);
    folder
}

fn open(folder: &TempDir, name: &str) -> File {
    File::open(folder.path().join(name)).unwrap()
}

fn counting(dtype: DType, shape: &[usize]) -> Array {
    let values = (0..shape.iter().product::<usize>() as i64).collect();
    Array::from_vec(shape, values).unwrap().cast(dtype).unwrap()
}

#[test]
fn every_type_is_read_in_every_order_from_plain_and_compressed_archives() {
    let folder = saved_by_numpy(
        "values = np.arange(24).reshape(2, 1, 3, 4)
arrays = {e + c + o: values.astype(e + c, order=o) for e in '<>' for c in codes for o in 'CF'}
np.savez('plain', **arrays)
np.savez_compressed('compressed', **arrays)",
    );
    for file in ["plain.npz", "compressed.npz"] {
        let mut archive = Archive::open(open(&folder, file)).unwrap();
        assert_eq!(archive.names().len(), 4 * TYPES.len());
        for name in archive.names().to_vec() {
            let (_, dtype) = TYPES.into_iter().find(|(code, _)| name.contains(code)).unwrap();
            assert_eq!(archive.read(&name).unwrap(), counting(dtype, &[2, 1, 3, 4]), "{name}");
        }
    }
}

#[test]
fn scalars_empty_arrays_and_every_version_are_read() {
    let folder = saved_by_numpy(
        "for major, shape in [(1, ()), (2, (3, 0, 2)), (3, (5,))]:
    array = np.arange(np.prod(shape), dtype='f4').reshape(shape)
    with open(f'{major}.npy', 'wb') as file: np.lib.format.write_array(file, array, (major, 0))",
    );
    for (file, shape) in [("1.npy", &[][..]), ("2.npy", &[3, 0, 2]), ("3.npy", &[5])] {
        assert_eq!(read(open(&folder, file)).unwrap(), counting(DType::F32, shape));
    }
}

#[test]
fn numpy_reads_what_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let mut arrays = TYPES.map(|(code, dtype)| (code, counting(dtype, &[2, 3]))).to_vec();
    arrays.push(("/layer.0/größe:0", counting(DType::F32, &[])));
    let create = |name| File::create(folder.path().join(name)).unwrap();
    write_archive(create("all.npz"), arrays.iter().map(|(name, array)| (*name, array))).unwrap();
    write(create("one.npy"), &counting(DType::I64, &[5])).unwrap();
    numpy(
        &folder,
        "archive, same = np.load('all.npz'), np.testing.assert_array_equal
for c in codes: same(archive[c], np.arange(6).reshape(2, 3).astype(c), strict=True)
same(archive['/layer.0/größe:0'], np.float32(0), strict=True)
same(np.load('one.npy'), np.arange(5), strict=True)",
    );
}

#[test]
fn types_that_are_not_plain_numbers_are_refused_by_name() {
    let folder = saved_by_numpy(
        "np.savez('odd', objects=np.array([{}]), text=['a'], complex=[1j], records=np.zeros(2, 'i4,f4'),
    dates=np.zeros(1, 'M8[s]'))",
    );
    let mut archive = Archive::open(open(&folder, "odd.npz")).unwrap();
    for kind in ["objects", "text", "complex", "records", "dates"] {
        assert_refused(archive.read(kind), &[kind, "only booleans"]);
    }
}

fn with_header(text: &str) -> Vec<u8> {
    [b"\x93NUMPY\x02\x00", &(text.len() as u32).to_le_bytes()[..], text.as_bytes(), &[0; 8]]
        .concat()
}

fn with_shape(shape: &str) -> Vec<u8> {
    with_header(&format!("{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}"))
}

#[test]
fn headers_of_other_writers_are_read() {
    let file = with_header("{\"shape\":(2L,1L),\"fortran_order\":False,\"descr\":\"f4\"}");
    assert_eq!(read(file.as_slice()).unwrap(), Array::zeros(DType::F32, &[2, 1]).unwrap());
}

#[test]
fn absurd_headers_are_refused() {
    for (file, cause) in [
        (with_shape("(1000000000000000,)"), "4000000000000000 bytes of data, but only 8"),
        (with_shape("(4294967296, 4294967296)"), "too large"),
        (with_shape("(0, 4294967296, 4294967296)"), "too large"),
        (with_shape("(99999999999999999999999,)"), "the length of an axis"),
        (with_shape("(-1,)"), "the length of an axis"),
        (with_shape(&format!("({})", "1,".repeat(65))), "65 axes"),
        (with_shape(&"(".repeat(5000)), "damaged"),
        (with_header("{'descr': '<f4'}"), "lacks"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "the limit is 10000"),
        (b"\x93NUMPY\x09\x00".to_vec(), "version"),
        (b"1.0,2.0,3.0\n".to_vec(), "not a NumPy file"),
    ] {
        assert_refused(read(file.as_slice()), &[cause]);
    }
}

#[test]
fn a_cut_or_a_flipped_bit_never_gives_other_values() {
    let folder = saved_by_numpy(
        "x = np.arange(12, dtype='f4')
np.save('x', x); np.savez('plain', x=x); np.savez_compressed('compressed', x=x)",
    );
    let single = fs::read(folder.path().join("x.npy")).unwrap();
    assert!((0..single.len()).all(|end| read(&single[..end]).is_err()));
    let read_x = |bytes: &[u8]| Archive::open(Cursor::new(bytes))?.read("x");
    for name in ["plain.npz", "compressed.npz"] {
        let whole = fs::read(folder.path().join(name)).unwrap();
        let expected = counting(DType::F32, &[12]);
        assert_eq!(read_x(&whole).unwrap(), expected);
        for (position, bit) in (0..whole.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut flipped = whole.clone();
            flipped[position] ^= 1 << bit;
            for array in [read_x(&flipped), read_x(&whole[..position])].into_iter().flatten() {
                assert_eq!(array, expected, "{name}, byte {position}");
            }
        }
    }
}

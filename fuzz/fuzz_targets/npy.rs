//! Any bytes are refused, or give arrays that survive being written and read again.

#![no_main]

use std::io::Cursor;

use zelith_npy::{Archive, read, write};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut arrays = vec![read(bytes)];
    if let Ok(mut archive) = Archive::open(Cursor::new(bytes)) {
        arrays.extend(archive.names().to_vec().iter().map(|name| archive.read(name)));
    }
    for array in arrays.into_iter().flatten() {
        let mut file = Vec::new();
        write(&mut file, &array).unwrap();
        assert_eq!(read(file.as_slice()).unwrap(), array);
    }
});

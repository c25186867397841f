//! Any bytes are refused, or give tensors that fit in them and metadata that survives being written
//! and read again.

#![no_main]

use zelith_gguf::{Header, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(header) = Header::read(bytes, bytes.len() as u64) else { return };
    assert!(header.tensors().iter().map(|tensor| tensor.byte_len()).sum::<usize>() < bytes.len());
    let file = Writer::with_metadata_of(&header).to_bytes();
    let again = Header::read(file.as_slice(), file.len() as u64).unwrap();
    assert!(again.metadata().eq(header.metadata()));
});

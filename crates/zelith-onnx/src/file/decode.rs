//! Parses a file's protobuf, or says what else the file is.

use prost::Message;
use zelith_cpu::Bytes;

use super::{proto, storage};
use crate::body::too_deep;
use crate::error::{Result, invalid, require};

pub fn decode(bytes: Bytes) -> Result<proto::Model> {
    require!(!bytes.is_empty(), "the file is empty");
    require!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, not an ONNX model: run `git lfs pull`"
    );
    let starts_well = bytes[0] == storage::FIRST_BYTE;
    proto::Model::decode(bytes).map_err(|error| match error.to_string() {
        _ if !starts_well => invalid!("it is not an ONNX model"),
        cause if cause.contains("recursion limit") => invalid!("{}", too_deep()),
        _ => invalid!("the ONNX file is truncated or damaged: fetch or export it again"),
    })
}

//! Reads and checks an ONNX file.

mod census;
mod declared;
mod decode;
mod describe;
mod external;
mod locations;
#[doc(hidden)]
pub mod proto;
mod reader;
mod storage;
mod tensor;

pub use self::describe::{DeclaredPort, Description, describe};
pub use self::locations::external_files;
pub use self::reader::read;
pub use self::storage::Access;

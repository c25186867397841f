//! The classes of engine, and the load that a sample shows for each.

use serde::{Deserialize, Serialize};

use crate::words::words;

words! {
    /// A kind of engine.
    pub enum EngineClass {
        /// 3D rendering, and compute on parts that have no compute engine.
        Render = "render",
        /// Compute kernels, matrix (XMX) work included.
        Compute = "compute",
        /// Copies.
        Copy = "copy",
        /// Video decoding and encoding, where the source does not tell them apart.
        Media = "media",
        /// Video decoding.
        MediaDecode = "decode",
        /// Video encoding.
        MediaEncode = "encode",
        /// Video scaling and enhancement.
        MediaEnhance = "enhance",
        /// Anything else.
        Other = "other",
    }
}

/// The load on one class of engines since the previous sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Engine {
    /// The class.
    pub class: EngineClass,
    /// How many engines it has.
    pub count: u32,
    /// How many of them were busy, on average.
    pub engines_busy: f64,
    /// `engines_busy` as a share of `count`: one saturated engine out of four is 25%.
    pub utilization_percent: f64,
}

//! What a model says about itself.

use std::collections::BTreeMap;

/// What a model's file says about its origin and its use. A text that it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote it, such as `pytorch`.
    pub producer: String,
    /// That program's version.
    pub producer_version: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// Its author's description.
    pub description: String,
    /// Its author's namespace, such as `org.example`.
    pub domain: String,
    /// Its author's version number.
    pub version: i64,
    /// The version of each domain of operators. The standard one is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    /// Its author's own entries, such as a recognizer's alphabet or a voice's sample rate.
    pub properties: BTreeMap<String, String>,
}

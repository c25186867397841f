//! The manual's Rust blocks compile, and those that need no large file run.

use std::os::unix::fs::symlink;

use zelith_rigs::{Rig, minilm, ms_marco_reranker, opencl_c, released_file, sentence_minilm};

type Block = fn() -> Result<(), Box<dyn std::error::Error>>;

include!(concat!(env!("OUT_DIR"), "/manual.rs"));

/// A page, and the places of those of its blocks that can run here.
const RUNNABLE: [(&str, &[usize]); 7] = [
    ("README.md", &[0]),
    ("embeddings.md", &[0]),
    ("kernels.md", &[0]),
    ("runtime.md", &[0]),
    ("several-devices.md", &[0]),
    ("telemetry.md", &[0]),
    ("tensors.md", &[1, 2, 3]),
];

#[test]
fn the_blocks_that_need_no_large_file_run() {
    Rig::bridge("bmg,bmg").run(|| {
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        symlink(minilm().join("onnx/model.onnx"), "model.onnx").unwrap();
        symlink(sentence_minilm(), "all-MiniLM-L6-v2").unwrap();
        symlink(ms_marco_reranker(), "ms-marco-MiniLM-L6-v2").unwrap();
        let saxpy = released_file("crates/zelith-runtime/examples/saxpy.cl").unwrap();
        std::fs::write("saxpy.spv", opencl_c(&saxpy, "tgllp")).unwrap();
        for (page, places) in RUNNABLE {
            let blocks: Vec<_> = BLOCKS.iter().filter(|(name, _)| *name == page).collect();
            for &place in places {
                blocks[place].1().unwrap_or_else(|error| panic!("{page}, block {place}: {error}"));
            }
        }
    });
}

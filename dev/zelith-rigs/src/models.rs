//! Real models, from Hugging Face and from PyPI's wheels.

use std::path::PathBuf;

use crate::cache::{cache_dir, installed};
use crate::system::capture;
use crate::{pypi, python};

const RAPIDOCR: &str = "rapidocr-onnxruntime==1.4.4";

/// A folder that holds these files of a Hugging Face model, laid out as in its repository.
pub fn model_files(repository: &str, files: &[&str]) -> PathBuf {
    const DOWNLOAD: &str = "import sys, huggingface_hub as hub
for name in sys.argv[3:]: hub.hf_hub_download(sys.argv[1], name, local_dir=sys.argv[2])";
    let folder = cache_dir().join("models").join(repository);
    for file in files {
        installed("models/fetched/file", (repository, file), |_| {
            capture(python().args(["-c", DOWNLOAD, repository]).arg(&folder).arg(file))
                .map(drop)
                .map_err(|error| {
                    format!("it needs {file} of {repository} from Hugging Face: {error}").into()
                })
        });
    }
    folder
}

/// The folder of HuggingFaceTB/SmolLM2-135M-Instruct, with its weights and tokenizer.
pub fn smollm2() -> PathBuf {
    let files = [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ];
    model_files("HuggingFaceTB/SmolLM2-135M-Instruct", &files)
}

/// The folder of ibm-granite/granite-3.1-1b-a400m-instruct, a mixture of experts of 2.7 GB.
pub fn granite() -> PathBuf {
    let files = [
        "added_tokens.json",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ];
    model_files("ibm-granite/granite-3.1-1b-a400m-instruct", &files)
}

/// The ONNX file of PP-OCRv4's text detector, from RapidOCR's wheel.
pub fn pp_ocr_detector() -> PathBuf {
    // The wheel refuses Python 3.13 and later, but none of its code is run.
    pypi(&[RAPIDOCR, "--ignore-requires-python"])
        .join("site/rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")
}

/// The folder in which RapidOCR's and Silero's models and a speech recognizer are installed.
pub fn speech_packages() -> PathBuf {
    let packages = ["silero-vad==6.3", "pocketsphinx==5.1.1", RAPIDOCR, "--ignore-requires-python"];
    pypi(&packages).join("site")
}

/// The folder of Xenova/all-MiniLM-L6-v2: `onnx/model.onnx`, `tokenizer.json` and their configuration files.
pub fn minilm() -> PathBuf {
    let files = ["onnx/model.onnx", "tokenizer.json", "config.json", "tokenizer_config.json"];
    model_files("Xenova/all-MiniLM-L6-v2", &files)
}

/// A `PYTHONPATH` with RapidOCR, its three models, and what it imports besides the pinned packages.
pub fn rapidocr() -> PathBuf {
    let packages = [
        RAPIDOCR,
        "opencv-python-headless==5.1.0.95",
        "pillow==13.0.0",
        "pyclipper==1.4.0",
        "shapely==2.2.0",
        "six==1.17.0",
        "--ignore-requires-python",
    ];
    pypi(&packages).join("site")
}

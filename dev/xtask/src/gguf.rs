//! Real models as GGUF files that llama.cpp's tools make, checked against llama.cpp and transformers.

use std::path::{Path, PathBuf};
use std::process::Command;

use zelith_rigs::{
    capture, granite, installed, llama_cpp_native, llama_cpp_source, llama_cpp_tools,
    python_with_pytorch, smollm2,
};

use crate::shell::{cargo, output, run, target_dir};
use crate::steps::{Step, run_steps};

/// A model's name, and where to get its own folder.
type Model = (&'static str, fn() -> PathBuf);

pub const MODELS: [Model; 2] = [("smollm2", smollm2), ("granite", granite)];
const TYPES: [&str; 2] = ["Q4_K_M", "Q8_0"];
const MULTILINGUAL: &str = "crates/zelith-llm/tests/llm/multilingual.txt";
const ENGLISH: &str = "/usr/share/common-licenses/GPL-3";
/// All that the text has.
const CHUNKS: &str = "16";
const TOLERANCE: f64 = 0.01;

/// `gguf-check [smollm2] [granite]`.
pub fn check(wanted: &[String]) -> Result<(), String> {
    run(&mut cargo("build --workspace --example chunked_perplexity"))?;
    let checks = MODELS.map(|model| (model.0, move || check_model(model)));
    let steps = checks.each_ref().map(|(name, check)| -> Step<'_> { (name, check) });
    run_steps(&steps, wanted)
}

/// `NAME-Q4_K_M.gguf` and `NAME-Q8_0.gguf`, in the folder `ZELITH_TEST_GGUF` or in a rig.
pub fn converted((name, original): Model) -> [PathBuf; 2] {
    let files_in = |folder: &Path| TYPES.map(|kind| folder.join(format!("{name}-{kind}.gguf")));
    if let Some(ready) = std::env::var_os("ZELITH_TEST_GGUF") {
        return files_in(Path::new(&ready));
    }
    let (source, tools) = (llama_cpp_source(), llama_cpp_tools());
    let folder = installed(&format!("gguf-{name}"), (&source, &tools, TYPES), |folder| {
        let floats = folder.join("BF16.gguf");
        let mut convert = Command::new(python_with_pytorch());
        convert.arg(source.join("convert_hf_to_gguf.py")).arg(original());
        run(convert.args(["--outtype", "bf16", "--outfile"]).arg(&floats))?;
        for (kind, quantized) in TYPES.into_iter().zip(files_in(folder)) {
            run(Command::new(tools.join("llama-quantize")).arg(&floats).arg(quantized).arg(kind))?;
        }
        Ok(std::fs::remove_file(floats)?)
    });
    files_in(&folder)
}

fn check_model(model @ (name, original): Model) -> Result<(), String> {
    let mut failed = Vec::new();
    for (kind, file) in TYPES.into_iter().zip(converted(model)) {
        let tokens = same_tokens(&file)?;
        let ours = our_perplexity(&file)?;
        let references = [
            ("llama.cpp", their_perplexity(&llama_cpp_tools(), &file)?),
            ("transformers", exact_perplexity(&original(), &file)?),
        ];
        println!("{name} {kind}: {tokens} equal tokens; perplexity {ours:.4}");
        for (reference, theirs) in references {
            let difference = ours / theirs - 1.0;
            println!("  {reference}: {theirs:.4} ({:+.2}%)", 100.0 * difference);
            if !(-TOLERANCE..=TOLERANCE).contains(&difference) {
                failed.push((kind, reference));
            }
        }
        // Only shown, since its rounding depends on the processor that it is built for.
        println!(
            "  llama.cpp built for this processor: {:.4}",
            their_perplexity(&llama_cpp_native(), &file)?
        );
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(format!("the perplexity of {failed:?} is too far off"))
    }
}

fn example(file: &Path) -> Command {
    let mut example = Command::new(target_dir().join("debug/examples/chunked_perplexity"));
    example.arg(file);
    example
}

/// How many tokens the two texts have, if they are llama.cpp's.
fn same_tokens(file: &Path) -> Result<usize, String> {
    let mut count = 0;
    for text in [MULTILINGUAL, ENGLISH] {
        let mut tokenize = Command::new(llama_cpp_tools().join("llama-tokenize"));
        tokenize.args(["--ids", "--no-escape", "--log-disable", "-f", text, "-m"]).arg(file);
        let (ours, theirs) = (output(example(file).arg(text))?, output(&mut tokenize)?);
        if ours.trim() != theirs.trim() {
            return Err(format!("the tokens of {text} differ:\n{ours}{theirs}"));
        }
        count += ours.split(',').count();
    }
    Ok(count)
}

fn our_perplexity(file: &Path) -> Result<f64, String> {
    last_number(example(file).args([ENGLISH, CHUNKS]))
}

/// With the same weights, and no rounding below `f32`.
fn exact_perplexity(original: &Path, file: &Path) -> Result<f64, String> {
    let mut script = Command::new(python_with_pytorch());
    script.env("PYTHONPATH", llama_cpp_source().join("gguf-py"));
    let ids = output(example(file).arg(ENGLISH))?;
    last_number(script.arg("benchmarks/exact_perplexity.py").args([original, file]).arg(ids))
}

fn last_number(command: &mut Command) -> Result<f64, String> {
    let printed = output(command)?;
    printed.lines().last().and_then(|line| line.parse().ok()).ok_or(printed)
}

fn their_perplexity(tools: &Path, file: &Path) -> Result<f64, String> {
    let mut program = Command::new(tools.join("llama-perplexity"));
    program.args(["-c", "512", "--chunks", CHUNKS, "--no-escape", "-f", ENGLISH, "-m"]).arg(file);
    let log = capture(&mut program).map_err(|error| error.to_string())?;
    let estimate =
        log.split_once("Final estimate: PPL = ").and_then(|(_, rest)| rest.split(' ').next());
    estimate.and_then(|number| number.parse().ok()).ok_or(log)
}

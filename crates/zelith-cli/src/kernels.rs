//! `zelith kernels`: a model's SPIR-V, for any target, with no driver.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zelith::ir::Module;
use zelith::{Model, Options, Target};
use zelith_llm::LoadOptions;

use crate::language_model::{GgufSource, ModelSource};
use crate::options::CompileOptions;
use crate::output::{Destination, Staged};
use crate::run::inputs::{self, Source};
use crate::{console, in_use};

const MANIFEST: &str = "manifest.json";

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file, or a GGUF model for the kernels of one token
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// The kind of GPU, as ocloc names it: bmg, acm-g10, pvc, lnl-m and so on
    #[arg(long)]
    target: String,
    /// The folder for the .spv files and manifest.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The shape of an input that the model leaves open, as in input_ids=1x128; may be repeated
    #[arg(long, value_name = "NAME=SHAPE", value_parser = named_shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// In place of shapes, the inputs as `run` takes them: an .npz file, or NAME=FILE.npy; may be repeated
    #[arg(long, short, value_name = "IN.npz", conflicts_with = "shape")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    compile: CompileOptions,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    file: String,
    build_flags: String,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let target = Target::named(&self.target)?;
        let is_gguf = GgufSource::is_named_by(&self.model);
        let modules = if is_gguf { self.of_gguf(&target) } else { self.of_onnx(&target) }?;

        let mut manifest = Vec::new();
        let mut files = Vec::new();
        for (index, module) in modules.iter().enumerate() {
            let file = format!("{index:03}-{}.spv", module.name());
            manifest.push(Entry { file, build_flags: module.build_flags().to_owned() });
            files.push(module.spirv());
        }
        write_folder(&self.out, &manifest, &files)?;
        console::note(format_args!("wrote {} kernels to {}", files.len(), self.out.display()));
        Ok(())
    }

    fn of_gguf(&self, target: &Target) -> Result<Vec<Module>> {
        ensure!(
            self.shape.is_empty() && self.input.is_empty(),
            "--shape and --input are for ONNX models: a GGUF model's kernels are those of one token"
        );
        let options = LoadOptions::default().precision(self.compile.precision);
        let graph = ModelSource::open(&self.model)?.config.decode_graph(&options)?;
        zelith::kernels_for(graph, &[], &Options::default(), target)
            .with_context(|| format!("cannot make the kernels of {}", self.model.display()))
    }

    fn of_onnx(&self, target: &Target) -> Result<Vec<Module>> {
        let sources = inputs::claim(&self.input)?;
        in_use::reads_model(&self.model)?;
        let model = Model::load(&self.model)?;
        if sources.is_empty() {
            self.for_shapes(model, target)
        } else {
            self.for_inputs(model, &sources, target)
        }
    }

    fn for_shapes(&self, model: Model, target: &Target) -> Result<Vec<Module>> {
        let shapes: Vec<(&str, &[usize])> =
            self.shape.iter().map(|(name, shape)| (name.as_str(), shape.as_slice())).collect();
        let given = |name: &str| shapes.iter().any(|(given, _)| *given == name);
        let open =
            model.inputs().iter().filter(|it| it.fixed_shape().is_none() && !given(&it.name));
        let open: Vec<String> = open.map(ToString::to_string).collect();
        ensure!(
            open.is_empty(),
            "give --input files, or a --shape, as in NAME=1x128, for {}",
            open.join(" and ")
        );
        zelith::kernels_for(model, &shapes, &self.compile.options(), target).with_context(|| {
            format!("cannot make the kernels of {} with no --input", self.model.display())
        })
    }

    fn for_inputs(&self, model: Model, sources: &[Source], target: &Target) -> Result<Vec<Module>> {
        let arrays = inputs::read(sources, &model)?;
        let inputs = inputs::borrowed(&arrays);
        zelith::kernels_for_inputs(model, &inputs, &self.compile.options(), target)
            .with_context(|| format!("cannot make the kernels of {}", self.model.display()))
    }
}

/// The manifest goes last, so that it never lists a file that is not there.
fn write_folder(folder: &Path, manifest: &[Entry], files: &[&[u8]]) -> Result<()> {
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot create the folder {}", folder.display()))?;
    let earlier = fs::read(folder.join(MANIFEST)).unwrap_or_default();
    let earlier: Vec<Entry> = serde_json::from_slice(&earlier).unwrap_or_default();

    let destination = |name: &str| Destination::new(&folder.join(name));
    let listing = destination(MANIFEST)?;
    let kernels = manifest.iter().map(|entry| destination(&entry.file));
    for (kernel, bytes) in kernels.collect::<Result<Vec<_>>>()?.iter().zip(files) {
        kernel.stage(|file| Ok(file.write_all(bytes)?))?.commit()?;
    }
    listing.stage_json(&manifest).and_then(Staged::commit)?;

    // Kernels of an earlier call would pass for this model's.
    for file in fs::read_dir(folder)? {
        let (path, name) = file.map(|file| (file.path(), file.file_name()))?;
        let listed = |entries: &[Entry]| entries.iter().any(|entry| name == *entry.file);
        let is_stale = listed(&earlier) && !listed(manifest) && !in_use::is_read(&path);
        if is_stale && path.extension() == Some("spv".as_ref()) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const ADVICE: &str = "write it as in input_ids=1x128";
    let (name, lengths) = text.rsplit_once('=').ok_or(ADVICE)?;
    let lengths = lengths.split_terminator(['x', 'X', '×', ',']);
    let shape: Result<_, _> = lengths.map(|length| length.trim().parse()).collect();
    Ok((name.to_owned(), shape.map_err(|_| ADVICE)?))
}

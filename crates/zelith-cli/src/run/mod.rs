//! `zelith run`: any ONNX model, on arrays from NumPy files.

mod convert;
pub mod inputs;
mod wav;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use zelith::{Array, DType, Model, Outputs};

use crate::options::RunOptions;
use crate::output::{Destination, Staged};
use crate::profile::Subject;
use crate::{console, in_use};

#[derive(clap::Args)]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// An .npz file whose arrays are named as the model's inputs, or NAME=FILE.npy; may be repeated
    #[arg(long, short, value_name = "IN.npz")]
    input: Vec<PathBuf>,
    /// Where to write the outputs; a single output can go to an .npy or .wav file [default: print the first values]
    #[arg(long, short, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// The samples in a second of a .wav output, such as 22050
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(wav::SAMPLE_RATES))]
    sample_rate: Option<u32>,
    /// The seed of the model's random operators [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run this many times, and print the median time
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    #[command(flatten)]
    running: RunOptions,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let sources = inputs::claim(&self.input)?;
        in_use::reads_model(&self.model)?;
        let output = self.output.as_deref().map(Destination::new).transpose()?;
        let report = self.running.report_destination()?;
        let format = self.format()?;

        let model = Model::load(&self.model)?;
        let count = model.outputs().len();
        ensure!(
            format == Format::Npz || count == 1,
            "{} has {count} outputs, but {} file holds one: give --output an .npz file",
            self.model.display(),
            if format == Format::Npy { "an .npy" } else { "a .wav" },
        );
        let arrays = inputs::read(&sources, &model)?;
        let inputs = inputs::borrowed(&arrays);

        let device = self.running.device()?;
        let cannot_run = || format!("cannot run {}", self.model.display());
        let options = self.running.compile.options().seed(self.seed);
        let executable = device.compile(model, &options).with_context(cannot_run)?;
        let subject = Subject::Run(&executable, &inputs);
        self.running.tuning.run(subject).with_context(cannot_run)?;
        for _ in 1..self.repeat.get() {
            executable.run(&inputs).with_context(cannot_run)?;
        }
        let outputs = executable.run(&inputs).with_context(cannot_run)?;
        if self.repeat.get() > 1 {
            let median = executable.report().median_ms;
            console::note(format_args!("the median of {} runs is {median:.3} ms", self.repeat));
        }

        let report = self.running.review(subject, report.as_ref())?;
        let saved = output.as_ref().map(|output| stage(output, &outputs, format));
        saved.transpose()?.into_iter().chain(report).try_for_each(Staged::commit)?;
        if output.is_none() { print_first_values(&outputs) } else { Ok(()) }
    }

    fn format(&self) -> Result<Format> {
        let extension = self.output.as_deref().and_then(Path::extension);
        let ends_in = |wanted| extension.is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        match (ends_in("wav"), self.sample_rate) {
            (true, Some(rate)) => Ok(Format::Wav { rate }),
            (true, None) => bail!("a .wav file needs --sample-rate: see the model's configuration"),
            (false, Some(_)) => bail!("--sample-rate is for sound: give --output a .wav file"),
            (false, None) if ends_in("npy") => Ok(Format::Npy),
            (false, None) => Ok(Format::Npz),
        }
    }
}

/// The kind of file that the outputs go to.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npz,
    Npy,
    Wav { rate: u32 },
}

fn stage<'a>(output: &'a Destination, outputs: &Outputs, format: Format) -> Result<Staged<'a>> {
    let mut arrays: Vec<(&str, Array)> = Vec::new();
    for (name, array) in outputs.iter() {
        let mut dtype = array.dtype();
        if !zelith_npy::can_store(dtype) {
            console::note(format_args!("output `{name}` is saved as f32: NumPy has no {dtype}"));
            dtype = DType::F32;
        }
        // A model may list one value twice.
        if arrays.iter().all(|(earlier, _)| *earlier != name) {
            arrays.push((name, array.cast(dtype)?));
        }
    }
    output.stage(|file| match (arrays.as_slice(), format) {
        ([(name, array)], Format::Wav { rate }) => wav::write(file, name, array, rate),
        ([(_, array)], Format::Npy) => Ok(zelith_npy::write(file, array)?),
        (all, _) => {
            Ok(zelith_npy::write_archive(file, all.iter().map(|(name, array)| (*name, array)))?)
        }
    })
}

fn print_first_values(outputs: &Outputs) -> Result<()> {
    for (name, array) in outputs.iter() {
        writeln!(console::stdout(), "{}: {array:?}", console::printable(name))?;
    }
    Ok(())
}

//! A model's output as a sound file.

use std::io::{Seek, Write};
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavSpec, WavWriter};
use zelith::{Array, DType};

use crate::console;

pub const SAMPLE_RATES: RangeInclusive<i64> = 1..=768_000;

/// The file states its length in 32 bits, and that includes its header.
const MAX_SAMPLES: usize = (u32::MAX as usize - 64) / size_of::<i16>();

/// Writes one channel of 16-bit samples, which every player takes. Full scale is ±1.
pub fn write(file: impl Write + Seek, name: &str, waveform: &Array, rate: u32) -> Result<()> {
    let (name, dtype, shape) = (console::printable(name), waveform.dtype(), waveform.shape());
    ensure!(
        dtype.is_float() && shape.iter().filter(|&&len| len != 1).count() <= 1,
        "output `{name}` is {dtype}{shape:?}, but a .wav file takes one row of floats"
    );
    ensure!(waveform.len() <= MAX_SAMPLES, "a .wav file holds at most {MAX_SAMPLES} samples");
    let samples: Vec<f32> = waveform.cast(DType::F32)?.to_vec()?;
    ensure!(samples.iter().all(|it| it.is_finite()), "output `{name}` has NaN or an infinity");
    let clipped = samples.iter().filter(|sample| sample.abs() > 1.0).count();
    if clipped > 0 {
        console::note(format_args!("{clipped} of {} samples were clipped to ±1", samples.len()));
    }

    let sample_format = SampleFormat::Int;
    let format = WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 16, sample_format };
    let mut writer = WavWriter::new(file, format)?;
    for sample in samples {
        writer.write_sample((sample.clamp(-1.0, 1.0) * f32::from(i16::MAX)).round() as i16)?;
    }
    Ok(writer.finalize()?)
}

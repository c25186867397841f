//! What follows the pooling. It is little work, on one vector a text, so the CPU does it in `f32`
//! whatever ran the encoder.

use std::path::Path;

use zelith::{Array, DType, Device, Graph, Options, Value, graph};
use zelith_files::{Checkpoint, MAX_SIZE, Settings};

use crate::config::{self, Config};
use crate::error::invalid;
use crate::layers::{Activation, LayerNorm, Linear};
use crate::modules::Class;
use crate::{Error, Result};

/// PyTorch's default.
const LAYER_NORM_EPSILON: f32 = 1e-5;

pub(crate) enum Stage {
    Dense(Linear, Activation, Residual),
    LayerNorm(LayerNorm),
    Activation(Activation),
    /// Keeps the first so many dimensions.
    Truncate(usize),
    Normalize,
}

/// What a Dense module adds to its result.
pub(crate) enum Residual {
    None,
    Input,
    Projected(Linear),
}

impl Stage {
    /// The modules that a model lists after its pooling.
    pub fn of_modules(config: &Config) -> Result<Vec<Self>> {
        let read = |(class, folder): &(Class, String)| match class {
            Class::Dense => Self::dense(&config.folder.join(folder)),
            Class::LayerNorm => Self::layer_norm(&config.folder.join(folder)),
            Class::Normalize => Ok(Self::Normalize),
        };
        config.modules.after_pooling.iter().map(read).collect()
    }

    fn dense(folder: &Path) -> Result<Self> {
        let settings = config::of_module(folder)?;
        check_routing(&settings)?;
        let inputs = settings.size("in_features", MAX_SIZE, None)?;
        let outputs = settings.size("out_features", MAX_SIZE, None)?;
        let activation =
            Activation::named(settings.text("activation_function")?.unwrap_or("tanh"))?;
        let checkpoint = open(folder)?;
        let linear = if config::flag_or_true(&settings, "bias")? {
            Linear::read(&checkpoint, "linear", inputs, outputs)?
        } else {
            Linear::read_unbiased(&checkpoint, "linear", inputs, outputs)?
        };
        let residual = if !settings.flag("use_residual")? {
            Residual::None
        } else if inputs == outputs {
            Residual::Input
        } else {
            Residual::Projected(Linear::read_unbiased(&checkpoint, "residual", inputs, outputs)?)
        };
        Ok(Self::Dense(linear, activation, residual))
    }

    fn layer_norm(folder: &Path) -> Result<Self> {
        let size = config::of_module(folder)?.size("dimension", MAX_SIZE, None)?;
        Ok(Self::LayerNorm(LayerNorm::read(&open(folder)?, "norm", size, LAYER_NORM_EPSILON)?))
    }

    /// Changes a batch of vectors, which all have one size.
    pub fn apply(&self, rows: &mut [Vec<f32>]) -> Result<()> {
        match self {
            Self::Dense(linear, activation, residual) => {
                check_size("Dense", linear.inputs(), rows)?;
                compute(rows, |g, x| {
                    let y = activation.apply(g, &linear.apply(g, x)?)?;
                    match residual {
                        Residual::None => Ok(y),
                        Residual::Input => g.add(&y, x),
                        Residual::Projected(projection) => g.add(&y, &projection.apply(g, x)?),
                    }
                })?;
            }
            Self::LayerNorm(norm) => {
                check_size("LayerNorm", norm.size(), rows)?;
                compute(rows, |g, x| norm.apply(g, x))?;
            }
            Self::Activation(activation) => compute(rows, |g, x| activation.apply(g, x))?,
            Self::Truncate(size) => rows.iter_mut().for_each(|row| row.truncate(*size)),
            Self::Normalize => rows.iter_mut().for_each(|row| normalize(row)),
        }
        Ok(())
    }
}

/// A module can be made to work on the vectors of the tokens instead.
fn check_routing(settings: &Settings) -> Result<()> {
    for key in ["module_input_name", "module_output_name"] {
        if let Some(name) = settings.text(key)?
            && !["sentence_embedding", "scores"].contains(&name)
        {
            let what = format!("a Dense module whose {key} is {name:?}");
            return Err(Error::unsupported(&what, "it must work on the pooled vector"));
        }
    }
    Ok(())
}

fn open(folder: &Path) -> Result<Checkpoint> {
    if !folder.join(Config::SAFETENSORS[0]).is_file() {
        let problem = "it has no model.safetensors, and PyTorch's pickles are not read: save the \
                       model again with sentence-transformers";
        return Err(zelith_files::Error::new(folder, problem).into());
    }
    Ok(Checkpoint::open(folder)?)
}

fn check_size(module: &str, size: usize, rows: &[Vec<f32>]) -> Result<()> {
    match rows.first().map(Vec::len) {
        Some(given) if given != size => Err(invalid!(
            "the model's {module} module takes {size} values, but the pooling or the module \
             before it gives {given}"
        )),
        _ => Ok(()),
    }
}

fn compute(
    rows: &mut [Vec<f32>],
    formula: impl FnOnce(&Graph, &Value) -> graph::Result<Value>,
) -> Result<()> {
    let input = Array::from_vec(&[rows.len(), rows[0].len()], rows.concat());
    let (input, g) = (input.map_err(Error::device)?, Graph::new());
    g.output("y", &formula(&g, &g.input("x", DType::F32, input.shape())?)?)?;
    let outputs = Device::cpu().compile(g, &Options::default())?.run(&[("x", input)])?;
    for (row, result) in rows.iter_mut().zip(rows_of(&outputs["y"])?) {
        *row = result;
    }
    Ok(())
}

/// An array's slices along its first axis, none of which may be empty.
pub(crate) fn rows_of(array: &Array) -> Result<Vec<Vec<f32>>> {
    let values = array.cast(DType::F32).and_then(|array| array.to_vec::<f32>());
    let row = array.len() / array.shape()[0];
    Ok(values.map_err(Error::device)?.chunks(row).map(<[f32]>::to_vec).collect())
}

fn normalize(vector: &mut [f32]) {
    let squares: f64 = vector.iter().map(|&value| f64::from(value).powi(2)).sum();
    let length = squares.sqrt().max(f64::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}

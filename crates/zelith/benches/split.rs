//! What splitting a call between two GPUs costs the host, on Intel's driver in simulation.
//!
//! No kernel runs there, so a call's time is the host's alone. `cargo bench -p zelith --bench split`
//! prints JSON, and fails if a target is missed.

mod support;

use serde_json::{Value, json};
use zelith::{Array, DType, Device, Gemm, Graph, Options, Result, Tensor};
use zelith_rigs::{Rig, median_times};

use support::{is_measuring, measure_on};

const ROUNDS: usize = 2001;
const TARGET_MICROSECONDS: f64 = 50.0;
/// Small, so that the figures are the cost of a call and not that of copying bytes.
const SIDE: usize = 32;

fn main() -> Result<()> {
    if is_measuring() {
        println!("{}", measure()?);
        return Ok(());
    }
    let figures = json!({
        "two tiles": measure_on(&Rig::simulated("pvc").env("CreateMultipleSubDevices", "2"), &[]),
        "two cards": measure_on(&Rig::simulated("bmg").env("CreateMultipleRootDevices", "2"), &[]),
    });
    println!("{figures:#}");
    let cases = figures.as_object().unwrap().values().flat_map(|rig| rig.as_object().unwrap());
    for (name, case) in cases {
        assert!(case["added_us"].as_f64().unwrap() < TARGET_MICROSECONDS, "{name} costs too much");
    }
    Ok(())
}

fn measure() -> Result<Value> {
    let both = Device::all_gpus()?.with_split_threshold(0);
    assert_eq!(both.members().len(), 2);
    Ok(json!({
        "a model by batch": race(&both, |device| model(device, 1))?,
        "a product inside a graph": race(&both, |device| model(device, 0))?,
        "a product of unchanged tensors": race(&both, |device| product(device, false))?,
        "a product with a new left operand": race(&both, |device| product(device, true))?,
    }))
}

/// The median time of a call on one GPU and on both.
fn race<F: FnMut() -> Result<()>>(
    both: &Device,
    prepare: impl Fn(&Device) -> Result<F>,
) -> Result<Value> {
    let mut calls = [prepare(&both.members()[0])?, prepare(both)?];
    let [one, split] = median_times(ROUNDS, |at| calls[at]())?.map(|time| time.as_nanos() as f64);
    Ok(json!({ "one_us": one / 1e3, "split_us": split / 1e3, "added_us": (split - one) / 1e3 }))
}

/// A product and a softmax, which mixes the rows if it is along axis 0.
fn model(device: &Device, softmax_axis: isize) -> Result<impl FnMut() -> Result<()> + use<>> {
    let (g, matrix) = (Graph::new(), Array::zeros(DType::F32, &[SIDE, SIDE])?);
    let product =
        g.matmul(&g.input("x", DType::F32, &[SIDE, SIDE])?, &g.constant(matrix.clone())?)?;
    g.output("y", &g.softmax(&product, softmax_axis)?)?;
    let (executable, inputs) = (device.compile(g, &Options::default())?, [("x", matrix)]);
    executable.run(&inputs)?;
    assert_eq!(executable.report().shares.len(), device.members().len());
    Ok(move || executable.run(&inputs).map(drop))
}

fn product(device: &Device, is_new: bool) -> Result<impl FnMut() -> Result<()> + use<>> {
    let matrix = || Tensor::zeros(device, DType::F32, &[SIDE, SIDE]);
    let (mut a, b, mut c) = (matrix()?, matrix()?, matrix()?);
    Ok(move || {
        if is_new {
            // As far as the library can tell, this writes it.
            a.as_arg_mut()?;
        }
        Gemm::new(SIDE, SIDE, SIDE).run(&a, &b, &mut c)?;
        c.device().synchronize()
    })
}

//! Runs a few graph operations on tensors, at once.

mod methods;

use std::fmt::Debug;
use std::sync::Arc;

use zelith_graph::{Graph, Value};

use crate::device::{PlanCache, PlanKey};
use crate::error::{invalid, require};
use crate::schedule::Prepared;
use crate::tensor::span;
use crate::{Device, Result, Tensor};

type Built<T> = zelith_graph::Result<T>;
/// Boxed, or all that takes it would be compiled again for each operation.
type Build<'a> = Box<dyn FnOnce(&Graph, &[Value]) -> Built<Vec<Value>> + 'a>;

impl Tensor {
    /// Applies any operations of a [`Graph`] to tensors of one device, fused as far as they can be.
    ///
    /// Kernels are kept between calls, but the graph is built and planned each time. To spare a
    /// hot loop that, [compile](Device::compile) the graph.
    ///
    /// ```
    /// use zelith::{Device, Tensor};
    ///
    /// let x = Tensor::from_slice(&Device::auto(), &[3], &[-1.0f32, 0.0, 3.0])?;
    /// let softsign = Tensor::compute([&x], |g, [x]| g.apply(x, |x| x / (x.abs() + 1.0)))?;
    /// assert_eq!(softsign.to_vec::<f32>()?, [-0.5, 0.0, 0.75]);
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn compute<const N: usize>(
        operands: [&Self; N],
        build: impl FnOnce(&Graph, [&Value; N]) -> Built<Value>,
    ) -> Result<Self> {
        let _span = span("compute", &operands).entered();
        let device = common_device(&operands)?;
        let prepared = prepare(device, "compute", &operands, Box::new(one_result(build)))?;
        Ok(prepared.start(device, &device.plan_cache().cpu, &operands)?.remove(0))
    }

    /// As [`Tensor::compute`], and planned once: `name` and `arguments` say what `build` builds.
    fn operate<const N: usize>(
        name: &str,
        arguments: impl Debug,
        operands: [&Self; N],
        build: impl FnOnce(&Graph, [&Value; N]) -> Built<Value>,
    ) -> Result<Self> {
        Ok(Self::operate_on_many(name, arguments, &operands, one_result(build))?.remove(0))
    }

    /// As [`Tensor::operate`], with any number of operands and results.
    fn operate_on_many(
        name: &str,
        arguments: impl Debug,
        operands: &[&Self],
        build: impl FnOnce(&Graph, &[Value]) -> Built<Vec<Value>>,
    ) -> Result<Vec<Self>> {
        Self::operate_boxed(name, &arguments, operands, Box::new(build))
    }

    fn operate_boxed(
        name: &str,
        arguments: &dyn Debug,
        operands: &[&Self],
        build: Build<'_>,
    ) -> Result<Vec<Self>> {
        let _span = span(name, operands).entered();
        let device = common_device(operands)?;
        let key = PlanKey {
            operation: format!("{name}{arguments:?}"),
            operands: operands
                .iter()
                .map(|tensor| (tensor.dtype(), tensor.shape().to_vec()))
                .collect(),
            generation: device.generation(),
        };
        let PlanCache { prepared: known, cpu } = device.plan_cache();
        let prepared = match known.get(&key) {
            Some(prepared) if device.team().is_none_or(|team| prepared.is_current(team)) => {
                prepared
            }
            _ => {
                let prepared = prepare(device, name, operands, build)?;
                known.replace(key, Arc::clone(&prepared));
                prepared
            }
        };
        prepared.start(device, cpu, operands)
    }
}

fn one_result<const N: usize>(
    build: impl FnOnce(&Graph, [&Value; N]) -> Built<Value>,
) -> impl FnOnce(&Graph, &[Value]) -> Built<Vec<Value>> {
    |graph, values| Ok(vec![build(graph, std::array::from_fn(|index| &values[index]))?])
}

fn common_device<'a>(operands: &[&'a Tensor]) -> Result<&'a Device> {
    let none = || invalid!("an operation on tensors needs at least one");
    let device = operands.first().ok_or_else(none)?.device();
    operands.iter().try_for_each(|tensor| tensor.require_on(device))?;
    Ok(device)
}

fn prepare(
    device: &Device,
    name: &str,
    operands: &[&Tensor],
    build: Build<'_>,
) -> Result<Arc<Prepared>> {
    let graph = Graph::new();
    graph.label(name);
    let input = |(index, tensor): (usize, &&Tensor)| {
        graph.input(&format!("operand {index} of {name}"), tensor.dtype(), tensor.shape())
    };
    let inputs = operands.iter().enumerate().map(input).collect::<Built<Vec<_>>>()?;
    for (index, result) in build(&graph, &inputs)?.iter().enumerate() {
        graph.output(&format!("result {index} of {name}"), result)?;
    }
    let plan = graph.plan(&device.plan_options())?;
    require!(
        plan.inputs.len() == operands.len() && plan.inputs.iter().all(|port| !port.updated),
        "a computation on tensors cannot add or update inputs: compile the graph"
    );
    let prepared = Prepared::new(device, plan)?;
    if let Some(gpu) = device.as_gpu() {
        prepared.host_ops().for_each(|name| gpu.note_host_op(&name));
    }
    Ok(prepared)
}

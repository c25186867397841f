//! Walks a model's nodes, adding what each computes to a graph.

use crate::body::{self, Body, Callee, Contents};
use crate::error::{Error, Result, invalid, require};
use crate::importer::{Importer, Summary};
use crate::node::Node;
use crate::scope::Scope;
use crate::traced::{Source, Traced};
use crate::{MAX_NESTING, operators, random_key};

/// Fills the importer's graph, for inputs of these shapes.
pub fn import(importer: Importer, shapes: &[&[usize]]) -> Result<Summary, Error> {
    let Contents { inputs, held_inputs, outputs, main, .. } = importer.model;
    let about = |name: &str, reason| Error::Input(format!("cannot use {name:?}: {reason}"));
    let mut scope = Scope::default();
    for ((port, &held), shape) in inputs.iter().zip(held_inputs).zip(shapes) {
        let input = importer.add_input(port, held, shape);
        scope.values.insert(&port.name, input.map_err(|reason| about(&port.name, reason))?);
    }
    importer.add_random_key().map_err(|reason| about(random_key::NAME, reason))?;
    add_body(&importer, main, &mut scope)?;
    let mut results = Vec::new();
    for name in outputs.iter().map(|port| &port.name) {
        let result = scope.get(name).and_then(Traced::require_tensor);
        let value = &result.map_err(|reason| about(name, reason))?.value;
        importer.graph.output(name, value).map_err(|reason| about(name, reason))?;
        results.push(value);
    }
    importer.finish(&results).map_err(|reason| about("the outputs", reason))
}

/// Adds a subgraph or a function, and returns its results.
fn call<'s>(
    importer: &Importer,
    body: &'s Body,
    mut scope: Scope<'s>,
    inputs: Vec<Option<Traced>>,
) -> Result<Vec<Traced>> {
    require!(scope.depth <= MAX_NESTING, "{}", body::too_deep());
    importer.count_nodes(1)?;
    let named = body.inputs.iter().zip(inputs);
    scope.values.extend(named.filter_map(|(name, input)| Some((name.as_str(), input?))));
    add_body(importer, body, &mut scope).map_err(Error::into_reason)?;
    body.outputs.iter().map(|name| scope.get(name).cloned()).collect()
}

fn add_body<'s>(importer: &Importer, body: &'s Body, scope: &mut Scope<'s>) -> Result<(), Error> {
    let failed = Error::in_node;
    for (name, array) in &body.constants {
        let value = importer.graph.constant(array.clone());
        let value = value.map_err(|reason| failed("Constant", name, reason))?;
        scope.values.entry(name).or_insert(Traced::new(value, Source::Constant));
    }
    for (name, array) in &body.packed {
        importer.graph.label(name);
        let traced = Traced::packed(importer.graph, array);
        scope.values.entry(name).or_insert(traced.map_err(|why| failed("Constant", name, why))?);
    }
    for node in &body.nodes {
        let operator = match node.callee {
            Callee::Standard(operator) => operator.name,
            Callee::Function(index) => &importer.model.functions[index].name,
        };
        let results = add_node(importer, node, scope);
        let results = results.map_err(|reason| failed(operator, &node.name, reason))?;
        let named = node.outputs.iter().map(String::as_str).zip(results);
        for (name, result) in named.filter(|(name, _)| !name.is_empty()) {
            importer.add_result(name, &result, scope.depth == 0);
            scope.values.insert(name, result);
        }
        for name in &node.last_uses {
            if let Some(spent) = scope.values.get_mut(name.as_str()) {
                spent.release();
            }
        }
    }
    Ok(())
}

fn add_node(importer: &Importer, stored: &body::Node, scope: &Scope) -> Result<Vec<Traced>> {
    importer.count_nodes(1)?;
    importer.graph.label(&stored.name);
    // Loading found every name, so one that is absent now is an operand left out.
    let inputs: Vec<_> = stored.inputs.iter().map(|name| scope.get(name).ok()).collect();
    let results = match stored.callee {
        Callee::Standard(operator) => {
            Node::new(importer, scope, stored, operator.name, inputs, call)
                .lower(operators::lowering(operator))?
        }
        Callee::Function(index) => {
            let function = &importer.model.functions[index];
            let arguments: Vec<_> = (stored.attributes.iter().chain(&function.defaults))
                .filter_map(|(name, given)| Some((name.as_str(), scope.resolve(given)?)))
                .collect();
            let inputs = inputs.into_iter().map(|input| input.cloned()).collect();
            call(importer, &function.body, scope.of_function(&arguments), inputs)?
        }
    };
    let extra = stored.outputs.iter().skip(results.len()).find(|name| !name.is_empty());
    extra.map_or(Ok(results), |name| Err(invalid!("it cannot give the output {name:?}")))
}

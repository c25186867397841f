//! Finds the outputs and inputs that a decoder binds.

use zelith_graph::Feedback;
use zelith_onnx::Port;

use crate::error::{invalid, require};
use crate::{Executable, Result};

pub(super) fn by_convention(executable: &Executable) -> Result<Vec<Feedback>> {
    let mut feedback = Vec::new();
    for (present, port) in executable.outputs.iter().enumerate() {
        let Some(rest) = port.name.strip_prefix("present") else { continue };
        let names = [format!("past_key_values{rest}"), format!("past{rest}")];
        if let Some(&past) = names.iter().find_map(|name| executable.places.get(name)) {
            feedback.push(Feedback { present, past });
        }
    }
    require!(
        !feedback.is_empty(),
        "the model has no `present` output with a `past` input: export it with its past, or \
         name the pairs to `Decoder::with_bindings`"
    );
    Ok(feedback)
}

pub(super) fn by_name(executable: &Executable, pairs: &[(&str, &str)]) -> Result<Vec<Feedback>> {
    let mut feedback: Vec<Feedback> = Vec::new();
    for &(output, input) in pairs {
        let present = place_of(output, "output", &executable.outputs)?;
        let past = place_of(input, "input", &executable.inputs)?;
        require!(
            feedback.iter().all(|it| it.present != present && it.past != past),
            "{output:?} or {input:?} is bound twice"
        );
        feedback.push(Feedback { present, past });
    }
    require!(!feedback.is_empty(), "a decoder needs an output that is bound to an input");
    Ok(feedback)
}

fn place_of(name: &str, role: &str, ports: &[Port]) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<&str> = ports.iter().map(|port| port.name.as_str()).collect();
        invalid!("the model has no {role} {name:?}, only {}", names.join(", "))
    })
}

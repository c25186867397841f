//! Fused products, as the plain calls that define them. A launch costs the CPU nothing.

use zelith_ops::Stage;

use super::run_valid_call;
use crate::{HostBuffer, Result};

pub(super) fn run(stages: &[Stage], inputs: &[&[u8]], output: &mut [u8]) -> Result {
    let mut results: Vec<HostBuffer> = Vec::new();
    for Stage { call, inputs: places, is_final } in stages {
        let layout = &call.outputs[0];
        let bytes = if *is_final { 0 } else { layout.packed_bytes() };
        let mut result = HostBuffer::zeroed(bytes)?;
        let read = |&place: &usize| match place.checked_sub(inputs.len()) {
            Some(stage) => &*results[stage],
            None => inputs[place],
        };
        let reads: Vec<&[u8]> = places.iter().map(read).collect();
        run_valid_call(call, &reads, &mut [if *is_final { &mut *output } else { &mut *result }])?;
        results.push(result);
    }
    Ok(())
}

//! Checks the operands of an [`Append`].

use super::operand::check_exactly;
use crate::error::{Result, invalid, require};
use crate::{Append, DType, Encoding, Layout};

pub(super) fn check_append(op: &Append, inputs: &[Layout], outputs: &[Layout]) -> Result {
    let (places, queries) = (op.inputs(), &outputs[0]);
    let &[tokens @ (1..), (1..), size @ (1..)] = &queries.shape[..] else {
        let shape = &queries.shape;
        return Err(invalid!("new queries are [tokens, heads, size], not {shape:?}"));
    };
    require!(
        queries.dtype.is_float_up_to_f32(),
        "queries are floats up to f32, not {}",
        queries.dtype
    );
    let expect = |name: &str, input: usize, shape: &[usize]| {
        let found = &inputs[input];
        require!(
            found.dtype.is_float_up_to_f32() && found.shape == shape,
            "{name} are {shape:?} of floats up to f32, not {} {:?}",
            found.dtype,
            found.shape
        );
        Ok(())
    };
    let key_heads = match op.cache {
        Some(encoding) => check_cache(encoding, &outputs[1..], size)?,
        None => 0,
    };
    let kinds = [("queries", queries.shape[1]), ("keys", key_heads), ("values", key_heads)];
    for (heads, (name, count)) in places.heads.iter().zip(kinds) {
        expect(&format!("the new {name}"), heads.input, &[tokens, count, size])?;
        if let Some(scales) = heads.scales {
            expect(&format!("the scales of the {name}"), scales, &[size])?;
        }
    }
    if let Some(input) = places.cos_sin {
        let pairs = inputs[input].shape.last().copied().unwrap_or(0);
        require!((1..=size / 2).contains(&pairs), "a head of {size} cannot rotate {pairs} pairs");
        expect("the cosines and sines", input, &[tokens, 2, pairs])?;
    }
    if let Some(input) = places.slots {
        check_exactly("the slots", &inputs[input], DType::I32, &[tokens])?;
    }
    Ok(())
}

/// Gives the number of key heads.
fn check_cache(encoding: Encoding, parts: &[Layout], size: usize) -> Result<usize> {
    let &[pages @ (1..), heads @ (2..), page_len @ (1..), _] = &parts[0].shape[..] else {
        let shape = &parts[0].shape;
        return Err(invalid!("a cache is [pages, heads, tokens, size], not {shape:?}"));
    };
    require!(heads.is_multiple_of(2), "{heads} heads are not as many keys as values");
    require!(
        encoding == Encoding::Dense && parts[0].dtype.is_float_up_to_f32()
            || encoding == Append::QUANTIZED && size.is_multiple_of(Append::GROUP),
        "a cache holds floats up to f32, or int8 in whole groups of {}",
        Append::GROUP
    );
    for (part, found) in encoding.parts().iter().zip(parts) {
        let dtype = part.content.dtype(found.dtype, DType::F16);
        let shape = [pages, heads, page_len, size / part.span];
        require!(
            found.dtype == dtype && found.shape == shape && found.is_contiguous(),
            "the cache needs a contiguous {dtype} {shape:?}, not {} {:?}",
            found.dtype,
            found.shape
        );
    }
    Ok(heads / 2)
}

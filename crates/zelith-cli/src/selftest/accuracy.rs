//! The accuracy of 16-bit products, against oneMKL's.

use anyhow::Result;
use zelith::{Array, DType, Device, Tensor, bf16, f16};
use zelith_oneapi::{Matmul, OneMkl};

use super::Row;
use crate::{console, libraries, random};

const FAMILY: &str = "oneMKL";

/// m, n and k: whole tiles, ragged ones, and a long sum, in which a narrow accumulator would show.
const SIZES: [[usize; 3]; 3] = [[256, 256, 256], [131, 197, 515], [64, 64, 4096]];

/// Our error may be this many times oneMKL's.
const MARGIN: f64 = 1.5;
/// A result that is further off than this is no measure of rounding.
const NONSENSE: f64 = 0.25;

/// A row for each product that oneMKL can do on `device`. A note says why there are none.
pub fn against_onemkl(device: &Device) -> zelith::Result<Vec<Row>> {
    let onemkl = libraries::open(device, OneMkl::new);
    libraries::note_absent(&[(FAMILY, onemkl.as_ref().err())]);
    let (Ok(mut onemkl), mut rows) = (onemkl, Vec::new()) else { return Ok(Vec::new()) };
    for sizes in SIZES {
        rows.extend(compare::<f16>(device, &mut onemkl, sizes)?);
        rows.extend(compare::<bf16>(device, &mut onemkl, sizes)?);
    }
    Ok(rows)
}

fn compare<T: zelith::Element + zelith_oneapi::Element>(
    device: &Device,
    onemkl: &mut OneMkl,
    [m, n, k]: [usize; 3],
) -> zelith::Result<Option<Row>> {
    let mut generator = fastrand::Rng::with_seed(k as u64);
    let a = random::array(&mut generator, T::DTYPE, &[m, k])?;
    let b = random::array(&mut generator, T::DTYPE, &[k, n])?;
    let product = |device: &Device, dtype| {
        let [a, b] = [&a, &b].map(|x| Tensor::from_array(device, &x.cast(dtype)?));
        Ok::<_, zelith::Error>(a?.matmul(&b?)?.to_array()?.to_f64_vec())
    };
    let mut by_onemkl = || -> Result<Vec<f64>> {
        let stream = device.stream().expect("oneMKL was opened on it");
        let (a, b) = (stream.to_device(&a.to_vec::<T>()?)?, stream.to_device(&b.to_vec()?)?);
        let c = stream.alloc(m * n)?;
        onemkl.matmul(Matmul::new(m, n, k), &a, &b, &c)?;
        Ok(Array::from_vec(&[m, n], stream.to_vec(&c)?)?.to_f64_vec())
    };

    let case = format!("{} {m}×{n}×{k}", T::DTYPE);
    let theirs = match by_onemkl() {
        Ok(theirs) => theirs,
        Err(error) => {
            console::note(format_args!("no comparison with oneMKL for {case}: {error}"));
            return Ok(None);
        }
    };
    let failure = match product(device, T::DTYPE) {
        Ok(ours) => fault(&ours, &theirs, &product(&Device::cpu(), DType::F64)?),
        Err(error @ zelith::Error::NoWorkingKernel { .. }) => Some(error.to_string()),
        Err(error) => return Err(error),
    };
    Ok(Some(Row { family: FAMILY, case, kernel: "the chosen kernel".to_owned(), failure }))
}

/// Each result is held against the exact one, so that oneMKL's own rounding is not laid on us.
fn fault(ours: &[f64], theirs: &[f64], exact: &[f64]) -> Option<String> {
    let error = |got: &[f64]| {
        let squares: f64 = got.iter().zip(exact).map(|(got, want)| (got - want).powi(2)).sum();
        (squares / exact.iter().map(|want| want * want).sum::<f64>()).sqrt()
    };
    let (ours, theirs) = (error(ours), error(theirs));
    let errors = format!("the relative error is {ours:.1e}, and oneMKL's is {theirs:.1e}");
    match (theirs < NONSENSE, ours <= MARGIN * theirs) {
        (true, true) => None,
        (true, false) => Some(errors),
        (false, _) => Some(format!("oneMKL itself is wrong on this device: {errors}")),
    }
}

#[cfg(test)]
mod tests {
    use super::fault;

    #[test]
    fn only_an_error_near_onemkls_or_below_it_passes() {
        let judge =
            |ours: f64, theirs: f64| fault(&[3.0, 4.0 + ours], &[3.0 - theirs, 4.0], &[3.0, 4.0]);
        assert_eq!([judge(1e-3, 1e-3), judge(1.4e-3, 1e-3), judge(1e-3, 0.1)], [None, None, None]);
        let worse = judge(1e-2, 1e-3).unwrap();
        assert_eq!(worse, "the relative error is 2.0e-3, and oneMKL's is 2.0e-4");
        assert!(judge(f64::NAN, 1e-3).is_some());
        for theirs in [f64::NAN, 3.0] {
            assert!(judge(1e-3, theirs).unwrap().starts_with("oneMKL itself is wrong"));
        }
    }
}

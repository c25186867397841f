//! Other libraries' matrix products, as candidates beside our kernels.
//!
//! This crate links to none of them: `zelith-oneapi` brings oneDNN and oneMKL. A library scales a
//! product by itself. For any other epilogue it leaves its sums in `f32`, and a kernel of ours follows.

use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_kernels::{tuning_key, unfused};
pub use zelith_ops::Layout;
use zelith_ops::{BinaryOp, Call, Op, Operand, Term};

pub use super::memory::Memory;
pub use super::product::{Library, Matrix, Product};
use super::routine::LibraryRoutine;
use super::{Fitness, Gpu, Refusal, Routine};
use crate::{Error, Result};

/// A library that a GPU may use.
#[derive(Clone)]
pub(super) struct Offered {
    pub name: &'static str,
    library: Arc<Mutex<dyn Library>>,
}

/// How a library would compute a call.
pub(crate) struct Route {
    pub product: Product,
    /// The map that takes the product as its last input, unless the product is the result itself.
    pub epilogue: Option<Call>,
}

impl Route {
    /// `scale` is alpha and beta, if they are all of the call's epilogue. `None` if `library` cannot
    /// compute the call.
    pub fn find(
        library: &mut dyn Library,
        call: &Call,
        scale: Option<[f32; 2]>,
    ) -> Result<Option<Self>> {
        if !matches!(&call.op, Op::Gemm(gemm) if gemm.right == Operand::DENSE && !gemm.is_fused()) {
            return Ok(None);
        }
        let (a, b) = (&call.inputs[0], &call.inputs[1]);
        if let Some(product) = scale.and_then(|it| Product::of([a, b, &call.outputs[0]], it))
            && library.accepts(&product)?
        {
            return Ok(Some(Self { product, epilogue: None }));
        }
        if let Some([sums, epilogue]) = unfused(call)
            && let Some(product) = Product::of([a, b, &sums.outputs[0]], [1.0, 0.0])
            && library.accepts(&product)?
        {
            return Ok(Some(Self { product, epilogue: Some(epilogue) }));
        }
        Ok(None)
    }

    /// The size of the product's result.
    pub fn result_bytes(&self) -> usize {
        self.product.layouts()[2].required_bytes().unwrap_or(usize::MAX)
    }
}

/// Alpha and a beta of 0, if the call's epilogue only scales.
fn scale_of(call: &Call) -> Option<[f32; 2]> {
    let Op::Gemm(gemm) = &call.op else { return None };
    match gemm.epilogue.terms[..] {
        [Term::Computed] => Some([1.0, 0.0]),
        [Term::Computed, Term::Constant(alpha), Term::Binary(BinaryOp::Mul, x, y)] if x != y => {
            Some([alpha.to_f64() as f32, 0.0])
        }
        _ => None,
    }
}

/// Names the calls that share a choice between the libraries and our kernels. An epilogue costs a
/// library one more launch, so calls with one are apart from those without.
pub(super) fn library_key(call: &Call) -> Option<String> {
    let kind = if scale_of(call).is_some() { "plain" } else { "fused" };
    Some(format!("{} library {kind}", tuning_key(call)?))
}

/// Makes a library's own failure a refusal, after which another candidate may serve.
pub(super) fn or_refusal<T>(result: Result<T>) -> Result<Fitness<T>> {
    match result {
        Err(error @ Error::External { .. }) => Ok(Err(Refusal::Unfit(error.to_string()))),
        other => other.map(Ok),
    }
}

impl Gpu {
    /// It replaces any library of the same name.
    pub(crate) fn add_library(&self, library: impl Library + 'static) {
        let offered = Offered { name: library.name(), library: Arc::new(Mutex::new(library)) };
        let mut libraries = lock(&self.libraries);
        libraries.retain(|known| known.name != offered.name);
        libraries.push(offered);
        self.forget_choices();
    }

    /// `None` if the library cannot compute `call`.
    pub(super) fn load_library(&self, offered: &Offered, call: &Call) -> Result<Option<Routine>> {
        call.validate()?;
        let route = Route::find(&mut *lock(&offered.library), call, scale_of(call))?;
        let Some(route) = route else { return Ok(None) };
        let (mut epilogue, mut scratch) = (None, Vec::new());
        if let Some(map) = &route.epilogue {
            let Some(routine) = self.routine(map)? else { return Ok(None) };
            scratch = [routine.scratch(), &[route.result_bytes()]].concat();
            epilogue = Some(routine);
        }
        let (library, product) = (Arc::clone(&offered.library), route.product);
        Ok(Some(Routine::of_library(call, LibraryRoutine { library, product, epilogue }, scratch)))
    }

    /// The library that won in tuning for calls like this, if it is here and gives right answers.
    pub(super) fn winning_library(&self, call: &Call) -> Result<Option<Routine>> {
        let libraries = lock(&self.libraries).clone();
        if libraries.is_empty() {
            return Ok(None);
        }
        let winner = library_key(call).and_then(|key| self.store.winner(&key));
        let Some(offered) = libraries.iter().find(|it| Some(it.name) == winner.as_deref()) else {
            return Ok(None);
        };
        match self.checked_library(offered, call, self.self_check)? {
            Ok(routine) => Ok(routine),
            Err(why) => {
                self.warn(offered.name, &why);
                Ok(None)
            }
        }
    }

    /// As [`Gpu::load_library`], after the first-use check if `checks`.
    pub(super) fn checked_library(
        &self,
        offered: &Offered,
        call: &Call,
        checks: bool,
    ) -> Result<Fitness<Option<Routine>>> {
        let loaded = or_refusal(self.load_library(offered, call))?;
        if checks
            && matches!(loaded, Ok(Some(_)))
            && let Err(why) = self.library_verdict(offered, call)?
        {
            return Ok(Err(why));
        }
        Ok(loaded)
    }
}

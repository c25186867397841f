//! Gets ready for shapes before the first request that has them.

use zelith_cpu::Array;

use super::compiled::Parallelism;
use super::plans::Route;
use super::stages::StagedRun;
use super::{Executable, arrays};
use crate::Result;

impl Executable {
    /// Does now what the first [`run`](Self::run) with inputs of these shapes would do besides
    /// running: it plans, builds kernels, uploads weights, allocates and records. An input whose
    /// shape the computation fixes may be left out.
    ///
    /// This runs once on zeros, which the [report](Self::report) does not count. So where an input's
    /// values decide a shape, run on real values instead. A graph that updates state is not run, and
    /// its first run still allocates and records. A plan that is cut is prepared up to its first cut.
    ///
    /// Prepare the largest shapes first: when the arena grows, earlier plans are recorded again.
    /// [`Options::cached_plans`](crate::Options::cached_plans) limits how many stay prepared.
    ///
    /// ```no_run
    /// use zelith::{Device, Model, Options};
    ///
    /// let detector = Device::auto().compile(Model::load("model.onnx")?, &Options::default())?;
    /// for side in [960, 640, 320] {
    ///     detector.prepare_shapes(&[("x", &[1, 3, side, side])])?;
    /// }
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn prepare_shapes(&self, shapes: &[(&str, &[usize])]) -> Result<()> {
        let signatures = self.computation.inputs_with(shapes);
        let mut zeros = Vec::new();
        for (name, dtype, shape) in &signatures {
            zeros.push((name.as_str(), Array::zeros(*dtype, shape)?));
        }

        let zeros = self.with_trial_key(&zeros);
        let (variant, inputs) = self.prepare(arrays(&zeros), Parallelism::Batch)?;
        match &variant.route {
            Route::Whole(compiled) if compiled.form.plan().inputs.iter().any(|it| it.updated) => {
                self.prepare(arrays(&zeros), Parallelism::None)?;
            }
            Route::Whole(compiled) => {
                self.run_compiled(compiled, inputs)?;
            }
            // Zeros would take a path of their own, and could keep a loop from ever ending.
            Route::Staged(paths) => StagedRun::new(self, paths, &inputs).first_stretch()?,
        }
        Ok(())
    }
}

//! Seeded random graphs, for any two ways of running a graph that ought to agree.
//!
//! Values stay moderate and every choice is continuous or exact, so rounding cannot flip a result.

use fastrand::Rng;
use zelith_graph::{Array, Combine, DType, Graph, Interpolation, PadMode, Result, Value, Window};

use super::spelt_out::{spelt_out_layer_norm, spelt_out_softmax};

/// A graph, and data for each of its inputs.
pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<(String, Array)>,
}

struct Builder {
    rng: Rng,
    g: Graph,
    inputs: Vec<(String, Array)>,
    values: Vec<Value>,
    /// Whether data holds NaN and infinities.
    special: bool,
}

/// The case of this seed. One in four holds NaN and infinities, and some have empty tensors.
pub fn case(seed: u64) -> Case {
    let (rng, special) = (Rng::with_seed(seed), seed % 4 == 3);
    let mut builder =
        Builder { rng, g: Graph::new(), inputs: Vec::new(), values: Vec::new(), special };
    builder.build().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    Case { graph: builder.g, inputs: builder.inputs }
}

impl Builder {
    fn build(&mut self) -> Result<()> {
        let shape: Vec<usize> = (0..self.rng.usize(1..=4)).map(|_| self.length()).collect();
        let first = self.input(DType::F32, &shape, |builder| builder.element())?;
        self.values.push(first);
        for _ in 0..self.rng.usize(4..20) {
            let back = self.rng.usize(..3).min(self.rng.usize(..self.values.len()));
            let x = self.values[self.values.len() - 1 - back].clone();
            let value = match self.rng.usize(..10) {
                _ if x.rank() == 0 => self.g.unsqueeze(&x, &[0])?,
                _ if x.elements() > 4000 => self.g.mean(&x, &[0, -1][..x.rank().min(2)])?,
                0..4 => self.elementwise(&x)?,
                4..6 => self.view(&x)?,
                6 => self.indexed(&x)?,
                7 => self.along_rows(&x)?,
                _ => self.product(&x)?,
            };
            self.values.push(value);
        }
        let last = self.values.len() - 1;
        for (name, index) in [("last", last), ("other", self.rng.usize(..=last))] {
            self.g.output(name, &self.values[index])?;
        }
        Ok(())
    }

    fn length(&mut self) -> usize {
        if self.rng.usize(..40) == 0 { 0 } else { [1, 2, 3, 4, 6, 8, 13][self.rng.usize(..7)] }
    }

    fn axis(&mut self, x: &Value) -> (isize, usize) {
        let axis = self.rng.usize(..x.rank());
        (axis as isize, x.shape()[axis])
    }

    fn element(&mut self) -> f64 {
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].get(self.rng.usize(..120));
        special.filter(|_| self.special).copied().unwrap_or_else(|| 2.0 * self.rng.f64() - 1.0)
    }

    fn data(
        &mut self,
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&mut Self) -> f64,
    ) -> Result<Array> {
        let values = (0..shape.iter().product()).map(|_: usize| element(self)).collect();
        Ok(Array::from_vec(shape, values)?.cast(dtype)?)
    }

    fn input(
        &mut self,
        dtype: DType,
        shape: &[usize],
        element: impl FnMut(&mut Self) -> f64,
    ) -> Result<Value> {
        let (name, array) =
            (format!("input{}", self.inputs.len()), self.data(dtype, shape, element)?);
        self.inputs.push((name.clone(), array));
        self.g.input(&name, dtype, shape)
    }

    fn weights(&mut self, shape: &[usize]) -> Result<Value> {
        let array = self.data(DType::F32, shape, |builder| builder.rng.f64() - 0.5)?;
        self.g.constant(array)
    }

    /// An earlier value, an input or a constant that broadcasts to `x`.
    fn partner(&mut self, x: &Value) -> Result<Value> {
        let earlier = self.values.iter().filter(|value| value.shape() == x.shape());
        if let Some(value) = self.rng.choice(earlier.collect::<Vec<_>>())
            && self.rng.bool()
        {
            return Ok(value.clone());
        }
        let kept = &x.shape()[self.rng.usize(..x.rank())..];
        let shape: Vec<usize> =
            kept.iter().map(|&len| if self.rng.usize(..4) == 0 { 1 } else { len }).collect();
        if self.rng.bool() {
            self.weights(&shape)
        } else {
            self.input(DType::F32, &shape, Self::element)
        }
    }

    fn elementwise(&mut self, x: &Value) -> Result<Value> {
        let (choice, y) = (self.rng.usize(..12), self.partner(x)?);
        let g = &self.g;
        match choice {
            0 | 1 => g.add(x, &y),
            2 => g.sub(&y, x),
            3 => g.mul(x, &g.tanh(&y)?),
            4 => g.maximum(x, &y),
            5 => g.select(&g.less(x, &y)?, x, &y),
            6 => g.div(x, &g.apply(&y, |y| y.abs() + 1.0)?),
            7 => g.relu(x),
            8 => g.sigmoid(x),
            9 => g.erf(x),
            10 => g.scale(x, -0.75),
            _ => g.add(x, &g.arange(DType::F32, x.shape()[x.rank() - 1])?),
        }
    }

    fn view(&mut self, x: &Value) -> Result<Value> {
        let ((axis, len), (other, _)) = (self.axis(x), self.axis(x));
        let mut shape = x.shape().to_vec();
        match self.rng.usize(..6) {
            0 => self.g.flip(x, axis),
            1 => self.g.slice_by(x, axis, len / 3, (len - len / 3).div_ceil(2), 2),
            2 if x.rank() < 4 => self.g.broadcast(x, &[&[2], x.shape()].concat()),
            3 if axis > 0 => {
                shape[axis as usize - 1] *= shape.remove(axis as usize);
                self.g.reshape(x, &shape)
            }
            4 if len.is_multiple_of(2) && x.rank() < 5 => {
                shape.splice(axis as usize..=axis as usize, [2, len / 2]);
                self.g.reshape(x, &shape)
            }
            _ => self.g.transpose(x, axis, other),
        }
    }

    fn indexed(&mut self, x: &Value) -> Result<Value> {
        let (axis, len) = self.axis(x);
        let mut shape = x.shape().to_vec();
        let index = |builder: &mut Self| builder.rng.isize(-(len as isize)..len as isize) as f64;
        match self.rng.usize(..5) {
            _ if x.elements() == 0 => self.g.concat(&[x, x], axis),
            0 => self.g.concat(&[x, &self.g.neg(x)?], axis),
            1 => {
                let indices = self.input(DType::I64, &[3], index)?;
                self.g.gather(x, &indices, axis)
            }
            2 => {
                shape[axis as usize] = 2;
                let (indices, updates) =
                    (self.input(DType::I32, &[2], index)?, self.weights(&shape)?);
                self.g.scatter(x, &indices, &updates, axis, Some(Combine::Sum))
            }
            3 => {
                shape[axis as usize] = len * 3 / 2;
                self.g.resize(x, &shape, Interpolation::Nearest)
            }
            _ => {
                let mut amounts = vec![(0, 0); x.rank()];
                amounts[axis as usize] = (self.rng.isize(0..3), 1);
                let modes = [PadMode::Zero, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
                self.g.pad(x, &amounts, modes[self.rng.usize(..4)])
            }
        }
    }

    fn along_rows(&mut self, x: &Value) -> Result<Value> {
        let ((axis, len), choice) = (self.axis(x), self.rng.usize(..9));
        let g = &self.g;
        match choice {
            0 => g.squeeze(&g.sum(x, &[axis])?, &[axis]),
            1 => g.sub(x, &g.max(x, &[axis])?),
            2 => g.softmax(x, axis),
            3 => g.rms_norm(x, &[axis], 0.1),
            4 => g.scan(Combine::Sum, x, axis, len.is_multiple_of(2)),
            5 => Ok(g.top_k(x, axis, len.div_ceil(2), true)?.0),
            6 => spelt_out_softmax(g, x, axis),
            _ => spelt_out_layer_norm(g, x, axis, 0.1),
        }
    }

    fn product(&mut self, x: &Value) -> Result<Value> {
        let (k, n) = (x.shape()[x.rank() - 1], self.length());
        match self.rng.usize(..4) {
            0 if x.rank() > 1 => {
                let scores =
                    self.g.scale(&self.g.matmul(x, &self.g.transpose(x, -1, -2)?)?, 0.05)?;
                let mask = self.weights(&scores.shape()[scores.rank() - 1..])?;
                let weights = self.g.softmax(&self.g.add(&scores, &mask)?, -1)?;
                self.g.matmul(&weights, x)
            }
            1 if matches!(x.rank(), 3 | 4) && x.elements() > 0 => {
                let windows = vec![Window::new(self.rng.usize(1..3), 1); x.rank() - 2];
                let filters =
                    self.weights(&[&[n, x.shape()[1]], &[3, 2][..windows.len()]].concat())?;
                self.g.conv(x, &filters, &windows, 1)
            }
            _ => {
                let mut layer = || {
                    let (weights, bias) = (self.weights(&[n, k])?, self.weights(&[n])?);
                    self.g.linear(x, &weights, Some(&bias))
                };
                let (first, second) = (layer()?, layer()?);
                self.g.concat(&[&first, &second], 0)
            }
        }
    }
}

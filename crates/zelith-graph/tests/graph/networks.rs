//! Seeded random convolutional networks, for any two ways of running a graph that ought to agree.

use fastrand::Rng;
use zelith_graph::{Array, DType, Graph, Interpolation, PadMode, Result, Value, Window};

struct Builder {
    rng: Rng,
    g: Graph,
}

/// The network of this seed, over one to three spatial axes, and its input `images`.
pub fn network(seed: u64) -> (Graph, Array) {
    let mut builder = Builder { rng: Rng::with_seed(seed), g: Graph::new() };
    let images = builder.build().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    (builder.g, images)
}

impl Builder {
    fn build(&mut self) -> Result<Array> {
        let axes = self.pick(&[1, 2, 2, 2, 3]);
        let mut shape = vec![self.pick(&[1, 2]), self.pick(&[1, 3, 4, 9])];
        shape.extend((0..axes).map(|_| self.rng.usize(1..=12 / axes)));
        let images = self.noise(&shape)?;
        let input = self.g.input("images", DType::F32, &shape)?;
        let mut values = vec![self.convolution(&input)?];
        for _ in 0..self.rng.usize(2..8) {
            let x = values[values.len() - 1].clone();
            let next = match self.rng.usize(..4) {
                _ if x.elements() > 1500 => self.pool(&x)?,
                0 | 1 => self.convolution(&x)?,
                _ => self.between_convolutions(&x)?,
            };
            let is_residual = next.shape() == x.shape() && self.rng.bool();
            values.push(if is_residual { self.g.add(&next, &x)? } else { next });
        }
        let (last, other) = (&values[values.len() - 1], &values[self.rng.usize(..values.len())]);
        self.g.output("last", last)?;
        self.g.output("flat", &self.g.neg(&self.g.reshape(other, &[other.elements()])?)?)?;
        Ok(images)
    }

    fn pick(&mut self, choices: &[usize]) -> usize {
        choices[self.rng.usize(..choices.len())]
    }

    fn noise(&mut self, shape: &[usize]) -> Result<Array> {
        let values = (0..shape.iter().product()).map(|_: usize| self.rng.f32() - 0.5).collect();
        Ok(Array::from_vec(shape, values)?)
    }

    fn weights(&mut self, shape: &[usize]) -> Result<Value> {
        let array = self.noise(shape)?;
        self.g.constant(array)
    }

    fn convolution(&mut self, x: &Value) -> Result<Value> {
        let (channels, is_pointwise) = (x.shape()[1], self.rng.usize(..4) == 0);
        let groups = self.pick(&[1, 1, channels, 2 - channels % 2]);
        let filters = if groups > 2 { self.pick(&[1, 1, 2]) } else { self.pick(&[1, 3, 8]) };
        let (mut taps, mut windows) = (Vec::new(), Vec::new());
        for _ in 2..x.rank() {
            let count = if is_pointwise { 1 } else { self.rng.usize(1..=4) };
            let (stride, dilation) = (self.pick(&[1, 1, 2, 3]), self.pick(&[1, 1, 1, 2]));
            let reach = (count - 1) * dilation;
            let before = self.rng.usize(..=reach);
            taps.push(count);
            windows.push(Window { stride, dilation, padding: (before, reach - before) });
        }
        let sums = if x.elements() < 300 && self.rng.usize(..3) == 0 {
            let bank = self.weights(&[&[channels, filters], &taps[..]].concat())?;
            let extra = Vec::from_iter(windows.iter().map(|it| self.rng.usize(..it.stride)));
            self.g.conv_transpose(x, &bank, &windows, &extra, groups)?
        } else {
            let bank =
                self.weights(&[&[groups * filters, channels / groups], &taps[..]].concat())?;
            self.g.conv(x, &bank, &windows, groups)?
        };
        let bias = self.weights(&[groups * filters])?;
        self.g.tanh(&self.g.add(&sums, &self.g.per_channel(&bias, &sums)?)?)
    }

    fn pool(&mut self, x: &Value) -> Result<Value> {
        let (size, windows) = (vec![3; x.rank() - 2], vec![Window::new(2, 1); x.rank() - 2]);
        if self.rng.bool() {
            self.g.max_pool(x, &size, &windows)
        } else {
            self.g.average_pool(x, &size, &windows, false)
        }
    }

    fn between_convolutions(&mut self, x: &Value) -> Result<Value> {
        let (channels, last) = (x.shape()[1], x.rank() - 1);
        let (scale, bias) = (self.weights(&[channels])?, self.weights(&[channels])?);
        let (spatial, half) = (Vec::from_iter(2..x.rank() as isize), 2 - channels % 2);
        let mut shape = x.shape().to_vec();
        let (choice, either) = (self.rng.usize(..12), self.rng.bool());
        let g = &self.g;
        match choice {
            0 => self.pool(x),
            1 => g.concat(&[x, &g.relu(x)?], if either { 1 } else { -1 }),
            2 => {
                shape[last] *= 2;
                let how = if either { Interpolation::Nearest } else { Interpolation::Linear };
                g.resize(x, &shape, how)
            }
            3 => g.group_norm(x, if either { channels } else { half }, &scale, &bias, 0.1),
            4 => g.layer_norm(x, &[1], 0.1),
            5 => g.softmax(x, if either { 1 } else { -1 }),
            6 => g.mul(x, &g.sigmoid(&g.mean(x, &spatial)?)?),
            7 => g.slice(x, 1, channels / 2..channels),
            8 => {
                let mut amounts = vec![(0, 0); x.rank()];
                amounts[if either { 1 } else { last }] = (4, 1);
                g.pad(x, &amounts, PadMode::Edge)
            }
            9 => {
                shape.splice(1..2, [half, channels / half]);
                g.reshape(&g.transpose(&g.reshape(x, &shape)?, 1, 2)?, x.shape())
            }
            10 => g.add(x, &g.scale(&g.arange(DType::F32, shape[last])?, 0.1)?),
            _ => g.sub(x, &g.max(x, &[1])?),
        }
    }
}

//! Mixtures of experts, routed on the device.
//!
//! A few tokens each multiply by their own experts. Many are first sorted by expert into tiles of
//! rows, so that one grouped product on the matrix kernels reads each expert once.

use zelith::graph::Combine::Sum;
use zelith::graph::{Point, Var};
use zelith::{DType, Value};

use super::{Builder, Gated, Linear, Norm};
use crate::Result;

/// The experts of each token.
pub(crate) struct Routing {
    /// How many there are to choose from.
    experts: usize,
    /// `i32 [tokens, used]`.
    chosen: Value,
    /// `f32 [tokens, used]`: their weights, or scores whose softmax those are.
    best: Value,
    needs_softmax: bool,
    /// `f32 [experts]`, which multiply the weights.
    pub factors: Option<Value>,
}

impl Routing {
    /// The weight of a token's choice. For a few tokens, it is cheaper to work the softmax out again
    /// for each use than to launch a kernel for it.
    fn weight<'p>(&self, at: &'p Point<'p>, token: Var<'p>, choice: Var<'p>) -> Var<'p> {
        let mut weight = at.lookup(&self.best, &[token, choice]);
        if self.needs_softmax {
            // The first score is the largest, and the total is the same for every choice.
            let score = |choice: usize| at.lookup(&self.best, &[token, token.like(choice)]);
            let (largest, others) = (score(0), 1..self.best.shape()[1]);
            let add = |sum, other| sum + (score(other) - largest).exp();
            weight = (weight - largest).exp() / others.fold(largest.like(1.0), add);
        }
        match &self.factors {
            Some(factors) => {
                weight * at.lookup(factors, &[at.lookup(&self.chosen, &[token, choice])])
            }
            None => weight,
        }
    }
}

/// Tokens sorted by expert. An expert's tiles are neighbours, and all but its last are full.
struct Tiles {
    /// `[tiles]`: the expert of each, and how many of its rows are in use.
    experts: Value,
    counts: Value,
    /// `[tiles, rows]`: the token of each row.
    tokens: Value,
    /// `[tokens, used]`: the row, counted through all tiles, of each choice.
    places: Value,
}

impl Builder<'_> {
    /// Chooses the `used` experts with the highest `scores`, which are `f32 [tokens, experts]`.
    /// Their weights are a softmax over them alone if `normalizes`, and else over all experts.
    pub fn route(&self, scores: &Value, used: usize, normalizes: bool) -> Result<Routing> {
        let (g, experts) = (self.g, scores.shape()[1]);
        let scores = if normalizes { scores } else { &g.softmax(scores, 1)? };
        let (best, chosen) = g.top_k_as(scores, 1, used, true, DType::I32)?;
        Ok(Routing { experts, chosen, best, needs_softmax: normalizes, factors: None })
    }

    /// The weighted sum of what each token's experts make of `norm(x)`, as `f32`.
    pub fn experts(&self, mlp: &Gated, routing: &Routing, norm: &Norm, x: &Value) -> Result<Value> {
        let (g, x) = (self.g, self.normalize(norm, x, mlp.gate.dtype())?);
        let (tokens, hidden, used) = (x.shape()[0], x.shape()[1], routing.chosen.shape()[1]);
        let Some(rows) = self.tile_rows(tokens * used, routing.experts) else {
            let copies = g.broadcast(&g.unsqueeze(&x, &[1, 2])?, &[tokens, used, 1, hidden])?;
            let results = self.expert_mlp(mlp, &copies, &routing.chosen, None)?;
            let results = g.transpose(&g.squeeze(&results, &[2])?, 1, 2)?;
            return Ok(g.fold(Sum, DType::F32, &[tokens, hidden], &[used], |at| {
                at.read(&results) * routing.weight(at, at.position(0), at.position(2))
            })?);
        };
        let tiles = self.sort_by_expert(routing, rows)?;
        let sorted = g.gather(&x, &tiles.tokens, 0)?;
        let results = self.expert_mlp(mlp, &sorted, &tiles.experts, Some(&tiles.counts))?;
        let results = g.reshape(&results, &[tiles.tokens.elements(), hidden])?;
        let weights = g.map(DType::F32, &[tokens, 1, used], |at| {
            routing.weight(at, at.position(0), at.position(2))
        })?;
        let places = g.unsqueeze(&tiles.places, &[1])?;
        Ok(g.fold(Sum, DType::F32, &[tokens, hidden], &[used], |at| {
            at.lookup(&results, &[at.read(&places), at.position(1)]) * at.read(&weights)
        })?)
    }

    /// The rows of a tile, unless so few tokens share an expert that sorting them does not pay.
    fn tile_rows(&self, choices: usize, experts: usize) -> Option<usize> {
        let most = if self.storage.is_gpu { 64 } else { 16 };
        let is_shared = choices >= 2 * experts && choices > 16;
        is_shared.then(|| (choices / experts).next_power_of_two().clamp(16, most))
    }

    fn sort_by_expert(&self, routing: &Routing, rows: usize) -> Result<Tiles> {
        use DType::I32;
        let (g, experts, chosen) = (self.g, routing.experts, &routing.chosen);
        let (tokens, used) = (chosen.shape()[0], chosen.shape()[1]);
        // Each expert wastes less than one tile.
        let tiles = (tokens * used + experts * (rows - 1)) / rows;
        g.label("tokens by expert");
        let is_chosen = g.fold(Sum, I32, &[experts, tokens], &[used], |at| {
            at.read(chosen).equal(at.position(0))
        })?;
        // How many tokens up to each one have chosen the expert.
        let ranks = g.scan(Sum, &is_chosen, 1, false)?;
        let totals = g.squeeze(&g.slice(&ranks, 1, tokens - 1..tokens)?, &[1])?;
        let tile_counts = g.apply(&totals, |total| (total + (rows - 1)) / rows)?;
        let first_tiles = g.scan(Sum, &tile_counts, 0, true)?;

        let places = g.map(I32, &[tokens, used], |at| {
            let expert = at.read(chosen);
            at.lookup(&first_tiles, &[expert]) * rows + at.lookup(&ranks, &[expert, at.position(0)])
                - 1
        })?;
        let numbers = g.map(I32, &[tokens, used], |at| at.position(0))?;
        let row_tokens =
            g.scatter_flat(&g.full(I32, &[tiles, rows], 0.0)?, &places, &numbers, None)?;
        // A tile belongs to the last expert that starts at it or before it.
        let started = g.fold(Sum, I32, &[tiles], &[experts], |at| {
            at.read(&first_tiles).less_or_equal(at.position(0))
        })?;
        let tile_experts = g.apply(&started, |count| count - 1)?;
        let counts = g.map(I32, &[tiles], |at| {
            let expert = [at.read(&tile_experts)];
            let earlier = (at.position(0) - at.lookup(&first_tiles, &expert)) * rows;
            (at.lookup(&totals, &expert) - earlier).max(0).min(rows)
        })?;
        Ok(Tiles { experts: tile_experts, counts, tokens: row_tokens, places })
    }

    /// Each matrix of `x` through the MLP of the expert that is `chosen` for it, as `f32`.
    fn expert_mlp(
        &self,
        mlp: &Gated,
        x: &Value,
        chosen: &Value,
        counts: Option<&Value>,
    ) -> Result<Value> {
        let g = self.g;
        let project = |linear: &Linear, x: &Value, dtype: DType| -> Result<Value> {
            g.label(&linear.name);
            let mut operand = linear.stack[0].operand.clone().by_valid_expert(chosen);
            if let Some(counts) = counts {
                operand = operand.with_rows(counts);
            }
            let sums = g.linear_with(&g.cast(x, linear.dtype())?, &operand)?;
            let chosen = g.unsqueeze(chosen, &[-2, -1])?;
            Ok(g.map(dtype, sums.shape(), |at| match &linear.bias {
                Some(bias) => {
                    let place = [at.read(&chosen), at.position(sums.rank() - 1)];
                    at.read(&sums) + at.lookup(bias, &place)
                }
                None => at.read(&sums),
            })?)
        };
        self.gated_with(mlp, x, project)
    }
}

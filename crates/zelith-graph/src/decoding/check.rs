//! Checks that padding a decoder's past has changed nothing that matters.

use std::collections::{HashMap, HashSet};

use zelith_ops::Attention;

use super::{Padding, TOKENS, TokenGraph};
use crate::error::require;
use crate::{Array, Evaluator, Result};

impl TokenGraph {
    /// Refuses this graph, whose past is padded, unless it computes what `exact` does. Each comes
    /// with those of its inputs that are not pasts.
    pub fn require_same_as(
        &self,
        inputs: HashMap<String, Array>,
        exact: &Self,
        exact_inputs: HashMap<String, Array>,
    ) -> Result<()> {
        let mut ours = Evaluator::new(&self.graph, inputs);
        let mut theirs = Evaluator::new(&exact.graph, exact_inputs);
        let [masks, exact_masks] = [self, exact].map(Self::masks);
        let agrees = self.padding == exact.padding
            && masks.len() == exact_masks.len()
            && match self.padding {
                Padding::Left => self.fingerprint() == exact.fingerprint(),
                Padding::Right => self.placement(&mut ours)? == exact.placement(&mut theirs)?,
            };
        require!(
            agrees,
            "the length of the past decides more than the mask, such as the positions"
        );

        for (padded, unpadded) in masks.into_iter().zip(exact_masks).collect::<HashSet<_>>() {
            let [capacity, tokens] = [&padded, &unpadded].map(|mask| mask.shape()[3]);
            let first = match self.padding {
                Padding::Left => capacity.saturating_sub(tokens),
                Padding::Right => 0,
            };
            let in_use = self.graph.slice(&padded, 3, first..first + tokens)?;
            require!(
                ours.evaluate(&in_use)? == theirs.evaluate(&unpadded)?,
                "its mask changes when the past is padded"
            );
        }
        Ok(())
    }

    /// Where a model that fills its own cache takes the token to be: the lengths of each attention,
    /// the token's place in each cache, and the first layer's keys and values, which show its
    /// position. Such a model has the capacity in its formulas, so fingerprints would differ.
    fn placement(&self, evaluator: &mut Evaluator) -> Result<Vec<Array>> {
        let lengths = self.attention_operands(Attention::lengths_input);
        let mut found =
            lengths.iter().map(|it| evaluator.evaluate(it)).collect::<Result<Vec<_>>>()?;

        let mut joins: Vec<_> = self.joins.values().collect();
        joins.sort_by_key(|join| join.present.tensor);
        for join in &joins {
            let Some(positions) = &join.positions else { continue };
            let (shape, flat) = (&join.present.layout.shape, self.graph.value(positions.clone()));
            let token = |at: i64| at / shape[TOKENS + 1] as i64 % shape[TOKENS] as i64;
            let tokens = evaluator.evaluate(&flat)?.to_i64_vec().into_iter().map(token).collect();
            found.push(Array::from_vec(flat.shape(), tokens)?);
        }
        for join in joins.iter().take(2) {
            found.push(evaluator.evaluate(&self.graph.value(join.new.clone()))?);
        }
        Ok(found)
    }
}

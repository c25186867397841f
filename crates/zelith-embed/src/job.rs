//! Tokenized texts on their way through a model.

use zelith::Executable;

use crate::batch::{self, Batch, Group, Inputs, Row, WIDTH_STEP};
use crate::network::Network;
use crate::stages::Stage;
use crate::tokenizer::Tokenizer;
use crate::{Cut, Error, Result};

/// All that lies between a text and its vector. A reranker's vector is its score.
pub(crate) struct Pipeline {
    pub tokenizer: Tokenizer,
    pub network: Network,
    /// They follow the network's own.
    pub stages: Vec<Stage>,
}

/// Texts that are tokenized and grouped, and ready to run.
pub struct Job<'a> {
    pipeline: &'a Pipeline,
    rows: Vec<Row>,
    groups: Vec<Group>,
    unpooled: usize,
}

impl<'a> Job<'a> {
    /// The pooling leaves out the first `unpooled` tokens of each row.
    pub(crate) fn new(pipeline: &'a Pipeline, rows: Vec<Row>, unpooled: usize) -> Self {
        let is_exact = pipeline.network.is_exported() && batch::fit_one_batch(&rows);
        let step = if is_exact { 1 } else { WIDTH_STEP };
        let groups = batch::group(&rows, step, pipeline.tokenizer.length);
        Self { pipeline, rows, groups, unpooled }
    }

    /// For each text, how many tokens the model sees, and what is lost if that is not all.
    pub fn lengths(&self) -> impl Iterator<Item = (usize, Option<Cut>)> {
        self.rows.iter().map(|row| (row.tokens.len(), row.cut.clone()))
    }

    /// How many runs it takes.
    pub fn batches(&self) -> usize {
        self.groups.len()
    }

    /// The run of the longest texts, to tune or profile. There must be a text.
    pub fn longest(&self) -> Result<(&'a Executable, Inputs)> {
        self.pipeline.network.prepare(&self.batch(&self.groups[0]))
    }

    /// A vector for each text, in the texts' order. `progress` is told of each batch's texts.
    pub fn run(&self, mut progress: impl FnMut(usize)) -> Result<Vec<Vec<f32>>> {
        let mut vectors = vec![Vec::new(); self.rows.len()];
        let mut size = None;
        for group in &self.groups {
            let check = |results: &[Vec<f32>]| {
                let is_spoilt = |row: &Vec<f32>| row.iter().any(|value| !value.is_finite());
                let spoilt = results.iter().position(is_spoilt);
                spoilt.map_or(Ok(()), |place| Err(Error::NotFinite { index: group.members[place] }))
            };
            let (mut results, own_stages) = self.pipeline.network.run(&self.batch(group))?;
            // A stage such as tanh would make an infinity look sound.
            check(&results)?;
            for stage in own_stages.iter().chain(&self.pipeline.stages) {
                stage.apply(&mut results)?;
                check(&results)?;
            }
            if *size.get_or_insert(results[0].len()) != results[0].len() {
                let problem = "the size of the model's result depends on the length of the text";
                return Err(Error::Unsupported(problem.to_owned()));
            }
            for (&index, result) in group.members.iter().zip(results) {
                vectors[index] = result;
            }
            progress(group.members.len());
        }
        Ok(vectors)
    }

    fn batch(&self, group: &Group) -> Batch<'_> {
        Batch {
            rows: group.members.iter().map(|&index| &self.rows[index]).collect(),
            width: group.width,
            padding: self.pipeline.tokenizer.padding,
            unpooled: self.unpooled,
        }
    }
}

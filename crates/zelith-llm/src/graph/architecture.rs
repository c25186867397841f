//! What the builder asks of an architecture.

use std::any::Any;
use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use zelith::Value;

use super::{Scope, Stream, embeddings};
use crate::Result;

/// A model's settings, and the graph that they stand for.
pub(crate) trait Architecture: Comparable + Debug + Send + Sync + RefUnwindSafe {
    fn embed(&self, model: &Scope, tokens: &Value) -> Result<Stream> {
        Ok(Stream { hidden: embeddings::embed(model, tokens, 1.0)?, per_layer: None })
    }

    /// The half of a layer in which tokens see each other, with its residual.
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value>;

    /// The half that takes each token alone, with its residual.
    fn feed_forward(&self, layer: &Scope, stream: &Stream) -> Result<Value>;

    fn logits(&self, model: &Scope, x: &Value) -> Result<Value> {
        embeddings::logits(model, x)
    }

    /// The columns of [`Stream::per_layer`] that one layer takes.
    fn per_layer_width(&self) -> Option<usize> {
        None
    }

    /// The first layer whose cache later ones read. No device may take over after it.
    fn first_shared_cache(&self) -> Option<usize> {
        None
    }

    /// Whether some layers keep a state, from which no token can be taken back.
    fn is_recurrent(&self) -> bool {
        false
    }

    /// Whether safetensors hold a norm's scales less 1.
    fn has_centred_norms(&self) -> bool {
        false
    }

    /// Whether the activations of trained models are too large for `f16`.
    fn overflows_f16(&self) -> bool {
        false
    }
}

/// `PartialEq`, in a form that a trait object can have.
pub(crate) trait Comparable: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

//! The provider's options.

use std::time::Duration;

use zelith::runtime::{ContextOptions, user_timeout};
use zelith::{DeviceChoice, Options, Precision};

use crate::error::{Error, Result};

/// What onnxruntime puts before the name of each of this provider's options.
const PREFIX: &str = "ep.zelithexecutionprovider.";
const NO_FALLBACK: &str = "session.disable_cpu_ep_fallback";

pub struct Settings {
    /// `None` is a GPU if there is one, and otherwise nothing: onnxruntime keeps the model.
    pub device: Option<DeviceChoice>,
    pub context: ContextOptions,
    pub compile: Options,
    /// Whether onnxruntime may run the nodes that are left to it.
    pub has_fallback: bool,
}

impl Settings {
    /// Picks this provider's options out of a session's configuration.
    pub fn parse(entries: &[(String, String)]) -> Result<Self> {
        let (mut device, mut precision, mut timeout) =
            (None, None, seconds(user_timeout::DEFAULT)?);
        let mut seed = None;
        for (key, value) in entries {
            match key.to_lowercase().strip_prefix(PREFIX) {
                Some("device") => device = Some(value.parse()?),
                Some("precision") => {
                    precision = Some(value.parse::<Precision>().map_err(Error::invalid)?);
                }
                Some("seed") => {
                    let wrong = || format!("{value:?} is not a seed: give a whole number from 0");
                    seed = Some(value.parse().map_err(|_| Error::invalid(wrong()))?);
                }
                Some("timeout") => timeout = seconds(value)?,
                Some(unknown) => {
                    return Err(Error::invalid(format!(
                        "there is no option {unknown:?}: choose from device, precision, seed and timeout"
                    )));
                }
                None => {}
            }
        }
        let context = user_timeout::context_options(timeout);
        let has_fallback = !entries.iter().any(|(key, value)| key == NO_FALLBACK && value == "1");
        let compile = Options::default().precision(precision).seed(seed);
        Ok(Self { device, context, compile, has_fallback })
    }
}

fn seconds(text: &str) -> Result<Duration> {
    let refusal = |advice| Error::invalid(format!("{text:?} is not a timeout: {advice}"));
    user_timeout::seconds(text).map_err(refusal)
}

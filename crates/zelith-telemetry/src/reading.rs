//! A value with its source, or the reason why there is none.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize, de::value::StrDeserializer};

use crate::ErrorKind;
use crate::words::words;

/// A value on its way to becoming a [`Reading`].
pub(crate) type Outcome<T> = Result<T, Missing>;

/// The sum of `parts`, which is unknown if any of them is.
#[cfg(any(unix, feature = "sysman"))]
pub(crate) fn sum_of(mut parts: impl Iterator<Item = Outcome<u64>>) -> Outcome<u64> {
    parts.try_fold(0_u64, |sum, part| Ok(sum.saturating_add(part?)))
}

words! {
    /// Where a value came from.
    pub enum Source {
        /// The kernel's files, and what the PCI id in them tells of the product.
        Sysfs = "sysfs",
        /// The card's hardware monitor.
        Hwmon = "hwmon",
        /// The counters that the driver keeps for each client.
        Fdinfo = "fdinfo",
        /// The same, with some clients hidden or not yet measured: a lower bound.
        PartialFdinfo = "fdinfo-partial",
        /// A query on the render node.
        Ioctl = "ioctl",
        /// The driver's whole-device performance counters.
        Pmu = "pmu",
        /// The processor's energy counters.
        Rapl = "rapl",
        /// Level Zero Sysman.
        Sysman = "sysman",
        /// Windows Management Instrumentation.
        Wmi = "wmi",
    }
}

words! {
    /// The kind of reason why a value is missing, from the least to the most telling.
    pub enum Cause {
        /// No source offers this value.
        Unreported = "unreported",
        /// This card, driver or kernel does not have it.
        Unsupported = "unsupported",
        /// The read failed.
        Failed = "failed",
        /// What was read cannot be true.
        Invalid = "invalid",
        /// It takes a privilege that this process lacks.
        Denied = "denied",
        /// It is a rate, and the next sample should have it.
        Pending = "pending",
        /// The card is suspended, and was left so.
        Asleep = "asleep",
    }
}

/// Why a value is unknown. Written out as `cause: reason. Fix: fix`.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Missing {
    cause: Cause,
    reason: Cow<'static, str>,
    fix: Option<Cow<'static, str>>,
    /// The kind of error that this makes, where the cause alone does not tell. It is not stored.
    error_kind: Option<ErrorKind>,
}

impl PartialEq for Missing {
    fn eq(&self, other: &Self) -> bool {
        (self.cause, &self.reason, &self.fix) == (other.cause, &other.reason, &other.fix)
    }
}

const FIX_SEPARATOR: &str = ". Fix: ";

impl Missing {
    pub(crate) fn new(cause: Cause, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { cause, reason: reason.into(), fix: None, error_kind: None }
    }

    pub(crate) fn unsupported(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Cause::Unsupported, reason)
    }

    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Cause::Invalid, reason)
    }

    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn energy_jumped() -> Self {
        Self::invalid("the energy counter jumped by more than the card can draw")
    }

    /// The caller asked for what cannot be.
    #[cfg(feature = "sysman")]
    pub(crate) fn mistake(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::invalid(reason).with_error_kind(ErrorKind::InvalidInput)
    }

    pub(crate) fn first_sample() -> Self {
        Self::new(Cause::Pending, "a rate needs two samples")
    }

    pub(crate) fn shared_memory() -> Self {
        Self::unsupported("an integrated GPU shares the system's memory")
    }

    /// The driver's own buffers are always there, so "all free" is its answer to the unprivileged.
    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn hidden_memory_use() -> Self {
        Self::needs_perfmon("the driver shows used memory only with CAP_PERFMON")
    }

    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn needs_perfmon(reason: &'static str) -> Self {
        Self::new(Cause::Denied, reason).with_fix("run as root, or give this program CAP_PERFMON")
    }

    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn with_fix(self, fix: impl Into<Cow<'static, str>>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    #[cfg(feature = "sysman")]
    pub(crate) fn with_error_kind(self, kind: ErrorKind) -> Self {
        Self { error_kind: Some(kind), ..self }
    }

    pub(crate) fn error_kind(&self) -> ErrorKind {
        self.error_kind.unwrap_or(match self.cause {
            Cause::Unreported | Cause::Unsupported => ErrorKind::Unsupported,
            Cause::Denied | Cause::Pending | Cause::Asleep => ErrorKind::Unavailable,
            Cause::Failed | Cause::Invalid => ErrorKind::Backend,
        })
    }

    /// The kind of reason.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The reason, in words.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What the user can do about it, if anything.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }
}

impl Default for Missing {
    fn default() -> Self {
        Self::new(Cause::Unreported, "none of the sources in use offers this")
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.reason)?;
        self.fix().map_or(Ok(()), |fix| write!(f, "{FIX_SEPARATOR}{fix}"))
    }
}

impl From<Missing> for String {
    fn from(missing: Missing) -> Self {
        missing.to_string()
    }
}

impl From<String> for Missing {
    fn from(text: String) -> Self {
        let (cause, rest) = text
            .split_once(": ")
            .and_then(|(word, rest)| {
                let word = StrDeserializer::<serde::de::value::Error>::new(word);
                Some((Cause::deserialize(word).ok()?, rest))
            })
            .unwrap_or((Cause::Failed, &text));
        match rest.split_once(FIX_SEPARATOR) {
            Some((reason, fix)) => {
                Self { fix: Some(fix.to_owned().into()), ..Self::new(cause, reason.to_owned()) }
            }
            None => Self::new(cause, rest.to_owned()),
        }
    }
}

/// One measured value.
///
/// ```
/// use zelith_telemetry::{Missing, Reading, Source};
///
/// let power = Reading::Known { value: 150.26, source: Source::Hwmon };
/// assert_eq!(format!("{power:8.1}"), "   150.3");
/// assert_eq!(format!("{:8.1}", Reading::<f64>::Missing(Missing::default())), " unknown");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Reading<T> {
    /// The value was read.
    Known {
        /// The value, in the unit that the field's name gives.
        value: T,
        /// Where it came from.
        source: Source,
    },
    /// The value is unknown.
    Missing(Missing),
}

/// The value as the format asks for it, or else `unknown`.
impl<T: fmt::Display> fmt::Display for Reading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A precision that is meant for a number would cut the word short.
        let width = f.width().unwrap_or(0);
        match (self, f.align()) {
            (Self::Known { value, .. }, _) => value.fmt(f),
            (_, Some(fmt::Alignment::Left)) => write!(f, "{:<width$}", "unknown"),
            _ => write!(f, "{:>width$}", "unknown"),
        }
    }
}

impl<T> Reading<T> {
    pub(crate) fn new(outcome: Outcome<T>, source: Source) -> Self {
        outcome.map_or_else(Self::Missing, |value| Self::Known { value, source })
    }

    /// The value, if it is known.
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Known { value, .. } => Some(value),
            Self::Missing(_) => None,
        }
    }

    /// A copy of the value, if it is known.
    pub fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.value().copied()
    }

    /// Where the value came from, if it is known.
    pub fn source(&self) -> Option<Source> {
        match self {
            Self::Known { source, .. } => Some(*source),
            Self::Missing(_) => None,
        }
    }

    /// Why the value is unknown, if it is.
    pub fn missing(&self) -> Option<&Missing> {
        match self {
            Self::Known { .. } => None,
            Self::Missing(missing) => Some(missing),
        }
    }

    /// A value derived from this one, with the same source or reason.
    pub fn map<U>(&self, derive: impl FnOnce(&T) -> U) -> Reading<U> {
        match self {
            Self::Known { value, source } => Reading::new(Ok(derive(value)), *source),
            Self::Missing(missing) => Reading::Missing(missing.clone()),
        }
    }

    /// Takes `other` if this is missing and `other` is known, or has a more telling reason.
    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn fill(&mut self, other: Self) {
        if let Self::Missing(mine) = self
            && other.missing().is_none_or(|theirs| theirs.cause > mine.cause)
        {
            *self = other;
        }
    }
}

#[cfg(any(unix, feature = "sysman"))]
impl<T: PartialOrd + Clone> Reading<T> {
    /// The highest known value, or else the most telling reason.
    pub(crate) fn highest<'a>(readings: impl IntoIterator<Item = &'a Self>) -> Self
    where
        T: 'a,
    {
        readings.into_iter().fold(Self::default(), |mut best, next| {
            if next.value() > best.value() {
                return next.clone();
            }
            best.fill(next.clone());
            best
        })
    }
}

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self::Missing(Missing::default())
    }
}

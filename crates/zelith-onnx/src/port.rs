//! A model's declared inputs and outputs.

use std::collections::HashMap;
use std::fmt;

use zelith_ops::DType;

use crate::Error;

/// An input or output, as the model declares it. It prints as `mask: i64[batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its axes, unless the model leaves even their number open.
    pub shape: Option<Vec<Dim>>,
}

/// The declared length of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Exactly this.
    Fixed(usize),
    /// Chosen by the caller, under a name such as `batch`.
    Named(String),
    /// Chosen by the caller.
    Unknown,
}

impl From<zelith_graph::Port> for Port {
    fn from(port: zelith_graph::Port) -> Self {
        let dims = port.shape.into_iter().map(Dim::Fixed).collect();
        Self { name: port.name, dtype: port.dtype, shape: Some(dims) }
    }
}

impl Port {
    /// The shape, if the model fixes all of it.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        let fixed = |dim: &Dim| if let Dim::Fixed(len) = *dim { Some(len) } else { None };
        self.shape.as_ref()?.iter().map(fixed).collect()
    }

    /// What is wrong with such an input, if anything.
    fn misfit(&self, dtype: DType, shape: &[usize]) -> Option<&'static str> {
        let fits = |(dim, len): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != len);
        match &self.shape {
            _ if dtype != self.dtype => Some("type"),
            Some(dims) if dims.len() != shape.len() => Some("rank"),
            Some(dims) if !dims.iter().zip(shape).all(fits) => Some("shape"),
            _ => None,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.dtype)?;
        self.shape.as_ref().map_or(Ok(()), |dims| write!(f, "[{}]", listed(dims)))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The shape given for each of a model's ports, in their order.
pub(crate) fn bind<'a>(
    ports: &[Port],
    given: &[(&str, DType, &'a [usize])],
) -> Result<Vec<&'a [usize]>, Error> {
    match_inputs(ports, given, |(name, dtype, shape), namesake| match namesake {
        None => format!("the model has no input {name:?}; it takes {}", listed(ports)),
        Some((port, wrong)) => format!(
            "the input {name:?} has the wrong {wrong}: it is {dtype}{shape:?}, and the model takes {port}"
        ),
    })
    .map_err(Error::Input)
}

/// The shape given for each port, in the ports' order, or why the inputs are refused.
///
/// `stray` words the refusal of an input that no port takes. It is told of the port of that name,
/// if there is one, and whether the type, the rank or the shape is wrong.
pub fn match_inputs<'a>(
    ports: &[Port],
    given: &[(&str, DType, &'a [usize])],
    stray: impl Fn((&str, DType, &[usize]), Option<(&Port, &str)>) -> String,
) -> Result<Vec<&'a [usize]>, String> {
    let places: HashMap<&str, usize> =
        ports.iter().enumerate().map(|(place, port)| (&*port.name, place)).collect();
    let mut shapes = vec![None; ports.len()];
    for &input in given {
        let (name, dtype, shape) = input;
        let &place = places.get(name).ok_or_else(|| stray(input, None))?;
        if let Some(wrong) = ports[place].misfit(dtype, shape) {
            return Err(stray(input, Some((&ports[place], wrong))));
        }
        if shapes[place].replace(shape).is_some() {
            return Err(format!("the input {name:?} is given twice"));
        }
    }
    shapes.iter().copied().collect::<Option<_>>().ok_or_else(|| {
        let missing = ports.iter().zip(&shapes).filter(|(_, shape)| shape.is_none());
        format!("missing input: {}", listed(missing.map(|(port, _)| port)))
    })
}

/// Describes a named axis that was given two lengths. Exporters reuse names loosely, so this
/// only explains a failure and never causes one.
pub(crate) fn disagreement(ports: &[Port], shapes: &[&[usize]]) -> Option<String> {
    let mut seen = HashMap::new();
    for (port, shape) in ports.iter().zip(shapes) {
        for (dim, len) in port.shape.iter().flatten().zip(*shape) {
            let Dim::Named(axis) = dim else { continue };
            let (first, expected) = *seen.entry(axis).or_insert((&port.name, len));
            if len != expected {
                let name = &port.name;
                return Some(format!("{axis} is {expected} in {first:?} but {len} in {name:?}"));
            }
        }
    }
    None
}

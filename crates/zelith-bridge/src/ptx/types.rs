//! SPIR-V types, laid out as OpenCL C does and flattened to scalars.

use super::Result;
use rspirv::spirv::CooperativeMatrixUse;
use std::collections::HashMap;

/// The most scalars in one value. Larger arrays can still live in memory.
const MAX_SCALARS: usize = 4096;
/// Elements of a 16×16 matrix that each of 32 lanes holds.
pub const FRAGMENT_LENGTH: usize = 8;

/// What one register holds. `I8` and `I16` sit in 32-bit registers whose upper bits mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

impl Scalar {
    pub fn integer(bytes: usize) -> Self {
        match bytes {
            1 => Self::I8,
            2 => Self::I16,
            4 => Self::I32,
            _ => Self::I64,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 => 1,
            Self::I16 | Self::F16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> usize {
        self.bytes() * 8
    }

    /// All of its bits set.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The PTX type of its register.
    pub fn register(self) -> &'static str {
        match self {
            Self::Bool => "pred",
            Self::F16 => "b16",
            Self::I64 | Self::F64 => "b64",
            _ => "b32",
        }
    }

    /// The PTX type to calculate in.
    pub fn arithmetic(self, signed: bool) -> &'static str {
        match (self, signed) {
            (Self::F16, _) => "f16",
            (Self::F32, _) => "f32",
            (Self::F64, _) => "f64",
            (Self::I64, true) => "s64",
            (Self::I64, false) => "u64",
            (_, true) => "s32",
            (_, false) => "u32",
        }
    }
}

/// A PTX state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Generic,
    Parameter,
}

impl Space {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Global => ".global",
            Self::Shared => ".shared",
            Self::Local => ".local",
            Self::Generic => "",
            Self::Parameter => ".param",
        }
    }

    pub fn address(self) -> Scalar {
        if self == Self::Shared { Scalar::I32 } else { Scalar::I64 }
    }
}

#[derive(Clone, Debug)]
pub enum Kind {
    Scalar(Scalar),
    Pointer {
        space: Space,
        pointee: u32,
    },
    Vector {
        element: u32,
    },
    Matrix {
        element: u32,
        role: CooperativeMatrixUse,
    },
    Array {
        element: u32,
        length: usize,
    },
    /// Each member's type and offset. `void` has none.
    Struct(Vec<(u32, usize)>),
}

#[derive(Clone, Debug)]
pub struct Type {
    pub kind: Kind,
    pub size: usize,
    pub alignment: usize,
    pub scalars: usize,
}

/// One register's worth of a stored value. Narrow lanes of a vector share a word, so that data which is only
/// moved is never taken apart.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub offset: usize,
    pub ty: Scalar,
    pub lane: Scalar,
}

/// Where a member lies in a composite.
pub struct Member {
    pub ty: u32,
    pub offset: usize,
    pub first_scalar: usize,
}

#[derive(Default)]
pub struct Types(HashMap<u32, Result<Type>>);

impl Types {
    pub fn insert(&mut self, id: u32, ty: Result<Type>) {
        self.0.entry(id).or_insert(ty);
    }

    pub fn get(&self, id: u32) -> Result<&Type> {
        self.0
            .get(&id)
            .ok_or_else(|| format!("%{id} is not a type"))?
            .as_ref()
            .map_err(String::clone)
    }

    /// The type itself, or that of its lanes.
    pub fn scalar(&self, id: u32) -> Result<Scalar> {
        match self.get(id)?.kind {
            Kind::Scalar(scalar) => Ok(scalar),
            Kind::Pointer { space, .. } => Ok(space.address()),
            Kind::Vector { element } | Kind::Matrix { element, .. } => self.scalar(element),
            _ => Err(format!("%{id} must be a scalar or vector type")),
        }
    }

    /// The space and the pointee.
    pub fn pointer(&self, id: u32) -> Result<(Space, u32)> {
        match self.get(id)?.kind {
            Kind::Pointer { space, pointee } => Ok((space, pointee)),
            _ => Err(format!("%{id} must be a pointer type")),
        }
    }

    pub fn member(&self, id: u32, index: usize) -> Result<Member> {
        match &self.get(id)?.kind {
            &(Kind::Vector { element }
            | Kind::Matrix { element, .. }
            | Kind::Array { element, .. }) => {
                let Type { size, scalars, .. } = self.get(element)?;
                Ok(Member { ty: element, offset: index * size, first_scalar: index * scalars })
            }
            Kind::Struct(members) if index < members.len() => {
                let before = members[..index].iter().map(|&(ty, _)| Ok(self.get(ty)?.scalars));
                let (ty, offset) = members[index];
                Ok(Member { ty, offset, first_scalar: before.sum::<Result<_>>()? })
            }
            _ => Err(format!("type %{id} has no member {index}")),
        }
    }

    pub fn units(&self, id: u32) -> Result<Vec<Unit>> {
        if self.get(id)?.scalars > MAX_SCALARS {
            return Err(format!("a value may hold at most {MAX_SCALARS} scalars"));
        }
        let mut units = Vec::new();
        self.collect_units(id, 0, &mut units)?;
        Ok(units)
    }

    fn collect_units(&self, id: u32, offset: usize, units: &mut Vec<Unit>) -> Result<()> {
        let ty = self.get(id)?;
        match ty.kind {
            Kind::Array { element, length } => {
                let stride = self.get(element)?.size;
                (0..length).try_for_each(|index| {
                    self.collect_units(element, offset + index * stride, units)
                })
            }
            Kind::Struct(ref members) => {
                members.iter().try_for_each(|&(ty, at)| self.collect_units(ty, offset + at, units))
            }
            _ => {
                units.extend(vector_units(self.scalar(id)?, ty.scalars, offset));
                Ok(())
            }
        }
    }
}

pub fn vector_units(lane: Scalar, length: usize, offset: usize) -> impl Iterator<Item = Unit> {
    let bytes = lane.bytes() * length;
    let packed = lane != Scalar::Bool && lane.bytes() < 4 && bytes.is_multiple_of(4);
    let ty = if packed { Scalar::I32 } else { lane };
    (offset..offset + bytes).step_by(ty.bytes()).map(move |offset| Unit { offset, ty, lane })
}

//! The values of metadata.

use std::io::Read;

use crate::fields::Fields;
use crate::{Error, Result};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// A number, a truth value, a string, or an array of one of those.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(Data);

#[derive(Clone, Debug, PartialEq)]
enum Data {
    Number(NumberType, Vec<u8>),
    Numbers(NumberType, Vec<u8>),
    String(String),
    /// String `i` is `text[bounds[i]..bounds[i + 1]]`.
    Strings {
        text: String,
        bounds: Vec<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum NumberType {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl NumberType {
    fn from_id(id: u32) -> Result<Self> {
        use NumberType::*;
        let all = [U8, I8, U16, I16, U32, I32, F32, Bool, U64, I64, F64];
        let found = all.into_iter().find(|&kind| kind as u32 == id);
        found.ok_or_else(|| Error::damaged(format!("{id} is not a type of value")))
    }

    fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn integer(self, bytes: &[u8]) -> Option<i128> {
        let bits = bits(bytes);
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(bits.into()),
            Self::I8 => Some((bits as i8).into()),
            Self::I16 => Some((bits as i16).into()),
            Self::I32 => Some((bits as i32).into()),
            Self::I64 => Some((bits as i64).into()),
            Self::F32 | Self::F64 | Self::Bool => None,
        }
    }

    fn float(self, bytes: &[u8]) -> f64 {
        match (self, self.integer(bytes)) {
            (_, Some(integer)) => integer as f64,
            (Self::F32, _) => f32::from_bits(bits(bytes) as u32).into(),
            (Self::F64, _) => f64::from_bits(bits(bytes)),
            _ => u8::from(bytes[0] != 0).into(),
        }
    }
}

fn bits(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Value {
    /// An integer of any width, unless it is negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// An integer of any width, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.integer()?.try_into().ok()
    }

    /// A float or an integer.
    pub fn as_f64(&self) -> Option<f64> {
        match &self.0 {
            Data::Number(kind, bytes) if *kind != NumberType::Bool => Some(kind.float(bytes)),
            _ => None,
        }
    }

    /// A truth value.
    pub fn as_bool(&self) -> Option<bool> {
        match &self.0 {
            Data::Number(NumberType::Bool, bytes) => Some(bytes[0] != 0),
            _ => None,
        }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        match &self.0 {
            Data::String(text) => Some(text),
            _ => None,
        }
    }

    /// The length of an array.
    pub fn as_array_len(&self) -> Option<usize> {
        match &self.0 {
            Data::Numbers(kind, bytes) => Some(bytes.len() / kind.size()),
            Data::Strings { bounds, .. } => Some(bounds.len() - 1),
            _ => None,
        }
    }

    /// An array of numbers, or of truth values as 0 and 1.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        let Data::Numbers(kind, bytes) = &self.0 else { return None };
        Some(bytes.chunks(kind.size()).map(|number| kind.float(number)).collect())
    }

    /// An array of strings.
    pub fn strings(&self) -> Option<impl ExactSizeIterator<Item = &str> + Clone> {
        let Data::Strings { text, bounds } = &self.0 else { return None };
        Some(bounds.windows(2).map(|bounds| &text[bounds[0]..bounds[1]]))
    }

    fn integer(&self) -> Option<i128> {
        let Data::Number(kind, bytes) = &self.0 else { return None };
        kind.integer(bytes)
    }

    pub(crate) fn read(fields: &mut Fields<impl Read>) -> Result<Self> {
        Ok(Self(match fields.u32()? {
            STRING => Data::String(fields.string()?),
            ARRAY => Self::read_array(fields)?,
            id => {
                let kind = NumberType::from_id(id)?;
                Data::Number(kind, fields.bytes(1, kind.size() as u64)?)
            }
        }))
    }

    fn read_array(fields: &mut Fields<impl Read>) -> Result<Data> {
        match (fields.u32()?, fields.u64()?) {
            (ARRAY, _) => Err(Error::unsupported("arrays of arrays are not supported")),
            (STRING, count) => {
                fields.check_room(count, size_of::<u64>() as u64)?;
                let (mut text, mut bounds) = (String::new(), vec![0]);
                for _ in 0..count {
                    text += &fields.string()?;
                    bounds.push(text.len());
                }
                Ok(Data::Strings { text, bounds })
            }
            (id, count) => {
                let kind = NumberType::from_id(id)?;
                Ok(Data::Numbers(kind, fields.bytes(count, kind.size() as u64)?))
            }
        }
    }

    pub(crate) fn write(&self, file: &mut Vec<u8>) {
        if self.as_array_len().is_some() {
            file.extend(ARRAY.to_le_bytes());
        }
        file.extend(match self.0 {
            Data::Number(kind, _) | Data::Numbers(kind, _) => (kind as u32).to_le_bytes(),
            Data::String(_) | Data::Strings { .. } => STRING.to_le_bytes(),
        });
        if let Some(len) = self.as_array_len() {
            file.extend((len as u64).to_le_bytes());
        }
        if let Data::Number(_, bytes) | Data::Numbers(_, bytes) = &self.0 {
            file.extend(bytes);
        }
        for text in self.as_str().into_iter().chain(self.strings().into_iter().flatten()) {
            write_string(file, text);
        }
    }
}

pub(crate) fn write_string(file: &mut Vec<u8>, text: &str) {
    file.extend((text.len() as u64).to_le_bytes());
    file.extend(text.bytes());
}

macro_rules! from_numbers {
    ($($rust:ty: $kind:ident = $to_bytes:expr),*) => {$(
        #[doc(hidden)]
        impl From<$rust> for Value {
            fn from(number: $rust) -> Self {
                Self(Data::Number(NumberType::$kind, $to_bytes(number).to_vec()))
            }
        }

        #[doc(hidden)]
        impl From<Vec<$rust>> for Value {
            fn from(numbers: Vec<$rust>) -> Self {
                Self(Data::Numbers(NumberType::$kind, numbers.into_iter().flat_map($to_bytes).collect()))
            }
        }
    )*};
}

from_numbers!(
    u16: U16 = u16::to_le_bytes,
    u32: U32 = u32::to_le_bytes,
    i32: I32 = i32::to_le_bytes,
    u64: U64 = u64::to_le_bytes,
    f32: F32 = f32::to_le_bytes,
    bool: Bool = |truth| [u8::from(truth)]
);

#[doc(hidden)]
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self(Data::String(text.to_owned()))
    }
}

#[doc(hidden)]
impl From<Vec<&str>> for Value {
    fn from(strings: Vec<&str>) -> Self {
        let (mut text, mut bounds) = (String::new(), vec![0]);
        for string in strings {
            text += string;
            bounds.push(text.len());
        }
        Self(Data::Strings { text, bounds })
    }
}

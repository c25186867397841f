//! Operands: a type, and where each lane's element lies.

use super::syntax::{count, integer, split, unreadable};
use crate::{Gpu, Step};

/// Where each kind of register lies in one array of bytes.
pub mod file {
    /// The most bytes of general registers, which come first.
    pub const GENERAL_BYTES: usize = 256 * 64;
    pub const ACCUMULATORS: usize = GENERAL_BYTES;
    pub const FLAGS: usize = ACCUMULATORS + 1024;
    pub const ADDRESSES: usize = FLAGS + 64;
    /// `cr0`. From here on, registers start as zero.
    pub const CONTROL: usize = ADDRESSES + 64;
    pub const STATE: usize = CONTROL + 64;
    /// `sr0.2`.
    pub const DISPATCH_MASK: usize = STATE + 8;
    pub const TIMESTAMP: usize = STATE + 64;
    /// `tm0.4`: writing it pauses the thread.
    pub const PAUSE: usize = TIMESTAMP + 16;
    /// `ce0`: the lanes that are running.
    pub const EXECUTION_MASK: usize = TIMESTAMP + 64;
    pub const BYTES: usize = EXECUTION_MASK + 64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Type {
    pub fn parse(text: &str) -> Step<Self> {
        Ok(match text {
            "b" => Self::I8,
            "ub" => Self::U8,
            "w" | "v" => Self::I16,
            "uw" | "uv" => Self::U16,
            "d" => Self::I32,
            "ud" => Self::U32,
            "q" => Self::I64,
            "uq" => Self::U64,
            "hf" => Self::F16,
            "bf" => Self::Bf16,
            "f" => Self::F32,
            "df" => Self::F64,
            _ => return Err(unreadable(text)),
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The integer type that holds the same bits.
    pub fn as_bits(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::U16,
            Self::F32 => Self::U32,
            Self::F64 => Self::U64,
            integer => integer,
        }
    }
}

pub enum Place {
    /// With the offset that it would have in a register.
    Null(usize),
    /// The bytes of every lane's element.
    Immediate(Box<[u8]>),
    /// In bytes. A stride of zero gives every lane the same element.
    Strided { start: usize, stride: usize },
    /// Each lane's offset.
    Scattered(Box<[usize]>),
    /// For each lane, an address register's offset, and what to add to its value.
    Indirect(Box<[(usize, isize)]>),
}

pub struct Operand {
    pub place: Place,
    pub ty: Type,
    pub negate: bool,
    pub absolute: bool,
    pub invert: bool,
}

/// Rows of `width` elements. The strides count elements.
struct Region {
    /// `None` when each row has an address register of its own.
    row_stride: Option<usize>,
    width: usize,
    stride: usize,
}

impl Region {
    fn linear(stride: usize) -> Self {
        Self { row_stride: Some(stride), width: 1, stride: 0 }
    }

    fn parse(text: &str) -> Step<Self> {
        let numbers: Vec<usize> = text.split([';', ',']).map(count).collect::<Step<_>>()?;
        Ok(match numbers[..] {
            [stride] => Self::linear(stride),
            [row_stride, width @ (1..), stride] => {
                Self { row_stride: Some(row_stride), width, stride }
            }
            [width @ (1..), stride] if text.contains(',') => {
                Self { row_stride: None, width, stride }
            }
            // Instructions with three sources have no width: their rows always join up.
            [stride, 0] | [_, stride] => Self::linear(stride),
            _ => return Err(unreadable(text)),
        })
    }

    fn element(&self, lane: usize) -> usize {
        lane / self.width * self.row_stride.unwrap_or(0) + lane % self.width * self.stride
    }
}

impl Operand {
    /// `indexes_each_lane`: an indirect operand takes one address register for each lane, as in `movi`.
    pub fn parse(text: &str, lanes: usize, gpu: &Gpu, indexes_each_lane: bool) -> Step<Self> {
        let (body, type_name) = text.rsplit_once(':').ok_or_else(|| unreadable(text))?;
        let ty = Type::parse(type_name)?;
        let plain = |place| Self { place, ty, negate: false, absolute: false, invert: false };
        if let Ok(bits) = integer(body) {
            return Ok(plain(immediate(bits, type_name, ty, lanes)));
        }
        let signless = body.trim_start_matches(['-', '~']);
        let bare = signless.trim_start_matches("(abs)");
        let (register, region) = match bare.split_once('<') {
            Some((register, region)) => (register, Region::parse(region.trim_end_matches('>'))?),
            None => (bare, Region::linear(1)),
        };
        let place = if let Some(element) = register.strip_prefix("null") {
            Place::Null(count(element.trim_start_matches('.')).unwrap_or(0) * ty.size())
        } else if let Some(address) = register.strip_prefix("r[a0.") {
            let each_lane = Region { row_stride: None, width: 1, stride: 0 };
            let region = if indexes_each_lane { each_lane } else { region };
            indirect(address.trim_end_matches(']'), &region, ty, lanes)?
        } else {
            direct(register_offset(register, ty.size(), gpu)?, &region, ty, lanes)?
        };
        Ok(Self {
            negate: body.starts_with('-'),
            invert: body.starts_with('~'),
            absolute: bare.len() < signless.len(),
            ..plain(place)
        })
    }

    pub fn has_modifier(&self) -> bool {
        self.negate || self.absolute || self.invert
    }

    /// The offset of a direct operand's first element.
    pub fn start(&self) -> Option<usize> {
        match self.place {
            Place::Strided { start, .. } => Some(start),
            _ => None,
        }
    }
}

/// The offset of a register such as `r12.3`, whose second number counts elements.
pub fn register_offset(text: &str, element_size: usize, gpu: &Gpu) -> Step<usize> {
    let (register, element) = text.split_once('.').unwrap_or((text, "0"));
    let kind = register.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let number = count(&register[kind.len()..]).unwrap_or(0);
    // `mme` names the extra exponent bits of a division's steps, which f64 has room for.
    let element = if element.contains("mme") { 0 } else { count(element)? };
    let start = match (kind, number) {
        ("r", _) => number * gpu.register_bytes(),
        ("acc", _) => file::ACCUMULATORS + number * gpu.register_bytes(),
        ("f", 0..4) => file::FLAGS + number * 4,
        ("a", 0) => file::ADDRESSES,
        ("cr", 0) => file::CONTROL,
        ("sr", 0) => file::STATE,
        ("tm", 0) => file::TIMESTAMP,
        ("ce", 0) => file::EXECUTION_MASK,
        _ => return Err(unreadable(text)),
    };
    Ok(start + element * element_size)
}

fn immediate(bits: i64, type_name: &str, ty: Type, lanes: usize) -> Place {
    // The vector types pack eight values of four bits.
    let value = |lane: usize| match type_name {
        "v" => bits << (60 - lane % 8 * 4) >> 60,
        "uv" => bits >> (lane % 8 * 4) & 15,
        _ => bits,
    };
    let bytes = |lane| value(lane).to_le_bytes().into_iter().take(ty.size());
    Place::Immediate((0..lanes).flat_map(bytes).collect())
}

fn direct(start: usize, region: &Region, ty: Type, lanes: usize) -> Step<Place> {
    let offsets: Vec<usize> = (0..lanes).map(|lane| region.element(lane) * ty.size()).collect();
    if offsets.iter().any(|offset| start + offset + ty.size() > file::BYTES) {
        return Err("an operand lies outside the registers".into());
    }
    let stride = offsets.get(1).copied().unwrap_or(0);
    if offsets.iter().enumerate().all(|(lane, &offset)| offset == lane * stride) {
        return Ok(Place::Strided { start, stride });
    }
    Ok(Place::Scattered(offsets.iter().map(|offset| start + offset).collect()))
}

/// `address` is what follows `a0.`: the first address register, and perhaps bytes to add.
fn indirect(address: &str, region: &Region, ty: Type, lanes: usize) -> Step<Place> {
    let (first, added) = split(address, ",").unwrap_or((address, "0"));
    let (first, added) = (count(first)?, integer(added)? as isize);
    let lane_address = |lane: usize| {
        let row = if region.row_stride.is_none() { lane / region.width } else { 0 };
        (file::ADDRESSES + 2 * (first + row), added + (region.element(lane) * ty.size()) as isize)
    };
    Ok(Place::Indirect((0..lanes).map(lane_address).collect()))
}

//! The start of a `.npy` file: a magic string, a version and a Python dictionary.

use std::io::{ErrorKind, Read};

use zelith_ops::DType;

use crate::Error;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limits.
const MAX_AXES: usize = 64;
const MAX_HEADER_BYTES: usize = 10_000;
const DATA_ALIGNMENT: usize = 64;
const NATIVE_ORDER: char = if cfg!(target_endian = "big") { '>' } else { '<' };

const TYPE_CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

pub(crate) fn type_code(dtype: DType) -> Option<&'static str> {
    TYPE_CODES.iter().find(|&&(known, _)| known == dtype).map(|&(_, code)| code)
}

pub(crate) struct Header {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub fortran_order: bool,
    /// Whether the bytes of each element are in the opposite order to this machine's.
    pub swapped: bool,
}

impl Header {
    pub fn read(reader: &mut impl Read) -> Result<Self, Error> {
        let mut start = [0; MAGIC.len() + 2];
        read_or(reader, &mut start, Error::NotNumpy)?;
        let length_bytes = match *start.strip_prefix(MAGIC).ok_or(Error::NotNumpy)? {
            [1, _] => 2,
            [2 | 3, _] => 4,
            _ => return Err(refusal("has a version other than 1, 2 or 3")),
        };
        let mut length = [0; 4];
        read_or(reader, &mut length[..length_bytes], refusal("is cut short"))?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_HEADER_BYTES {
            return Err(refusal(format!("takes {length} bytes: the limit is {MAX_HEADER_BYTES}")));
        }
        let mut text = vec![0; length];
        read_or(reader, &mut text, refusal("is cut short"))?;
        Self::parse(&mut Literal(&String::from_utf8_lossy(&text)))
    }

    fn parse(text: &mut Literal<'_>) -> Result<Self, Error> {
        let (mut description, mut fortran_order, mut shape) = (None, None, None);
        text.sequence("{", "}", |text| {
            let key = text.string()?;
            text.expect(":")?;
            match key {
                "descr" if text.accept("[") => return Err(Error::UnreadableType("records".into())),
                "descr" => description = Some(text.string()?),
                "fortran_order" => fortran_order = Some(text.boolean()?),
                "shape" => shape = Some(text.shape()?),
                _ => return Err(refusal(format!("has the unknown key `{key}`"))),
            }
            Ok(())
        })?;
        let (Some(description), Some(fortran_order), Some(shape)) =
            (description, fortran_order, shape)
        else {
            return Err(refusal("lacks `descr`, `fortran_order` or `shape`"));
        };
        let swapped = description.starts_with(['<', '>']) && !description.starts_with(NATIVE_ORDER);
        Ok(Self { dtype: parse_type(description)?, shape, fortran_order, swapped })
    }

    pub fn data_bytes(&self) -> Result<usize, Error> {
        // Empty axes are left out of the check, since the others still make up strides.
        let mut lengths = self.shape.iter().filter(|&&len| len > 0);
        let bytes = lengths.try_fold(self.dtype.size(), |bytes, &len| bytes.checked_mul(len));
        match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
            Some(_) if self.shape.contains(&0) => Ok(0),
            Some(bytes) => Ok(bytes),
            None => Err(refusal(format!("gives the shape {:?}, which is too large", self.shape))),
        }
    }
}

pub(crate) fn encode(dtype: DType, shape: &[usize]) -> Result<Vec<u8>, Error> {
    let code = type_code(dtype).ok_or(Error::UnwritableType(dtype))?;
    check_axes(shape)?;
    let order = if dtype.size() == 1 { '|' } else { NATIVE_ORDER };
    let lengths: Vec<String> = shape.iter().map(ToString::to_string).collect();
    let tuple = lengths.join(", ") + if shape.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({tuple}), }}");
    let start = MAGIC.len() + 4;
    let length = (start + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - start;
    let padded = format!("{text:width$}\n", width = length - 1);
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat())
}

fn check_axes(shape: &[usize]) -> Result<(), Error> {
    if shape.len() > MAX_AXES {
        return Err(refusal(format!("has {} axes: the limit is {MAX_AXES}", shape.len())));
    }
    Ok(())
}

fn parse_type(description: &str) -> Result<DType, Error> {
    let code = description.strip_prefix(['<', '>', '|', '=']).unwrap_or(description);
    let known = TYPE_CODES.iter().find(|&&(_, known)| known == code);
    known.map(|&(dtype, _)| dtype).ok_or_else(|| {
        let kind = match code.chars().next() {
            Some('O') => "Python objects",
            Some('U' | 'S') => "text",
            Some('c') => "complex numbers",
            Some('M' | 'm') => "dates or durations",
            Some('V') => "raw bytes",
            _ => "an unknown type",
        };
        Error::UnreadableType(format!("{kind} (`{description}`)"))
    })
}

fn read_or(reader: &mut impl Read, bytes: &mut [u8], if_short: Error) -> Result<(), Error> {
    reader.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => if_short,
        _ => error.into(),
    })
}

fn refusal(why: impl Into<String>) -> Error {
    Error::Header(why.into())
}

/// What is left of a Python literal. The grammar is flat, so there is no nesting to limit.
struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    fn accept(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Error> {
        if self.accept(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let found: String = self.0.trim().chars().take(24).collect();
        refusal(format!("is damaged: expected {what}, found {found:?}"))
    }

    fn sequence(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.expect(open)?;
        while !self.accept(close) {
            item(self)?;
            if !self.accept(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str, Error> {
        let quote = ["'", "\""].into_iter().find(|quote| self.accept(quote));
        let parts = quote.and_then(|quote| self.0.split_once(quote));
        let (text, rest) = parts.ok_or_else(|| self.expected("a quoted word"))?;
        self.0 = rest;
        Ok(text)
    }

    fn boolean(&mut self) -> Result<bool, Error> {
        if self.accept("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn shape(&mut self) -> Result<Vec<usize>, Error> {
        let mut shape = Vec::new();
        self.sequence("(", ")", |text| {
            let start = text.0.trim_start();
            let rest = start.trim_start_matches(|character: char| character.is_ascii_digit());
            let length = start[..start.len() - rest.len()].parse();
            shape.push(length.map_err(|_| text.expected("the length of an axis"))?);
            // Python 2 marked long integers so.
            text.0 = rest.strip_prefix('L').unwrap_or(rest);
            Ok(())
        })?;
        check_axes(&shape)?;
        Ok(shape)
    }
}

//! The text of one PTX function, its registers, and what is known about them.

use super::types::Scalar;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::{self, Arguments, Display, Write};

/// A register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub ty: Scalar,
    /// It points at memory that nothing writes while the kernel runs.
    pub read_only: bool,
    number: u32,
}

impl Value {
    /// The same register as another type that lives in that kind of register.
    pub fn retyped(self, ty: Scalar) -> Self {
        Self { ty, ..self }
    }

    pub fn with_read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "%{}_{}", self.ty.register(), self.number)
    }
}

/// Registers as a PTX vector operand; a single one stands alone.
pub struct List<'a>(pub &'a [Value]);

impl Display for List<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [only] => only.fmt(formatter),
            all => write!(
                formatter,
                "{{{}}}",
                all.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

/// How a register came about. Later instructions use this to go back to its ingredients; the instruction that
/// made it is then dead, and the assembler drops it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Unknown,
    Constant(u64),
    /// `base + offset`. `exact` says, for unsigned and signed arithmetic, that the sum does not wrap.
    Sum {
        base: Value,
        offset: i64,
        exact: [bool; 2],
    },
    /// `source & mask`, in 32 bits.
    Masked {
        source: Value,
        mask: Value,
    },
    /// A 32-bit integer extended to 64 bits.
    Widened {
        source: Value,
        signed: bool,
    },
    /// `bytes` bytes of `word`, from byte `offset` on.
    Part {
        word: Value,
        offset: usize,
        bytes: usize,
    },
    /// A pointer into a variable that is kept in registers. The register itself is never written.
    Variable {
        index: usize,
        offset: i64,
    },
}

/// Every method takes `&self`, so that calls nest like the expressions that they emit.
#[derive(Default)]
pub struct Code {
    prologue: RefCell<String>,
    body: RefCell<String>,
    in_prologue: Cell<bool>,
    origins: RefCell<Vec<Origin>>,
    constants: RefCell<HashMap<(Scalar, u64), Value>>,
    names: Cell<u32>,
}

impl Code {
    pub fn register(&self, ty: Scalar) -> Value {
        let mut origins = self.origins.borrow_mut();
        origins.push(Origin::Unknown);
        Value { ty, read_only: false, number: origins.len() as u32 - 1 }
    }

    /// A label or symbol that is new in this function.
    pub fn name(&self) -> String {
        format!("$n{}", self.names.replace(self.names.get() + 1))
    }

    /// Writes a line that takes no semicolon.
    pub fn line(&self, text: impl Display) {
        let section = if self.in_prologue.get() { &self.prologue } else { &self.body };
        writeln!(section.borrow_mut(), "{text}").expect("a string takes any text");
    }

    pub fn place(&self, label: &str) {
        self.line(format_args!("{label}:"));
    }

    pub fn statement(&self, text: Arguments<'_>) {
        self.line(format_args!("  {text};"));
    }

    pub fn operation(&self, ty: Scalar, opcode: Arguments<'_>, operands: &[&dyn Display]) -> Value {
        let result = self.register(ty);
        let operands = fmt::from_fn(|text| {
            operands.iter().try_for_each(|operand| write!(text, ", {operand}"))
        });
        emit!(self, "{opcode} {result}{operands}");
        result
    }

    /// Emits at the start of the function, so that the result can be used anywhere in it.
    pub fn in_prologue<T>(&self, emit: impl FnOnce() -> T) -> T {
        let before = self.in_prologue.replace(true);
        let result = emit();
        self.in_prologue.set(before);
        result
    }

    pub fn origin(&self, value: Value) -> Origin {
        self.origins.borrow()[value.number as usize]
    }

    pub fn note(&self, value: Value, origin: Origin) -> Value {
        self.origins.borrow_mut()[value.number as usize] = origin;
        value
    }

    pub fn constant(&self, ty: Scalar, bits: u64) -> Value {
        let (bits, register) = (bits & ty.mask(), ty.register());
        *self.constants.borrow_mut().entry((ty, bits)).or_insert_with(|| {
            self.note(
                self.in_prologue(|| op!(self, ty, "mov.{register}", bits as i64)),
                Origin::Constant(bits),
            )
        })
    }

    /// The value of an integer that is known at translation time.
    pub fn known(&self, value: Value, signed: bool) -> Option<i64> {
        let Origin::Constant(bits) = self.origin(value) else { return None };
        let spare = 64 - value.ty.bits();
        Some(if signed { (bits << spare) as i64 >> spare } else { (bits & value.ty.mask()) as i64 })
    }

    pub fn assign(&self, target: Value, source: Value) {
        emit!(self, "mov.{} {target}, {source}", target.ty.register());
    }

    pub fn copy(&self, source: Value) -> Value {
        let target = self.register(source.ty);
        self.assign(target, source);
        target.with_read_only(source.read_only)
    }

    pub fn select(&self, condition: Value, yes: Value, no: Value) -> Value {
        if yes.ty == Scalar::Bool {
            let result = self.copy(no);
            emit!(self, "@{condition} mov.pred {result}, {yes}");
            return result;
        }
        let register = yes.ty.register();
        op!(self, yes.ty, "selp.{register}", yes, no, condition)
            .with_read_only(yes.read_only && no.read_only)
    }

    /// The whole function.
    pub fn finish(&self, signature: &str) -> String {
        let count = self.origins.borrow().len() + 1;
        let registers = ["pred", "b16", "b32", "b64"]
            .map(|ty| format!("  .reg .{ty} %{ty}_<{count}>;\n"))
            .concat();
        format!("{signature}\n{{\n{registers}{}{}}}\n", self.prologue.borrow(), self.body.borrow())
    }
}

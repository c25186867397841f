//! Sub-group collectives, shuffles and block reads. Every work-item of a sub-group must reach them.

use super::Result;
use super::body::{Body, Translated, WARP_SIZE, done};
use super::code::Value;
use super::memory::Place;
use super::module::Instruction;
use super::types::Scalar::{self, Bool, F16, F32, I32};
use super::types::vector_units;
use rspirv::spirv::{GroupOperation, Op, Scope};

/// The lanes of the warp that take part in an exchange.
#[derive(Clone, Copy)]
struct Segment {
    mask: Value,
    size: u32,
}

impl Body<'_> {
    pub fn subgroup(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        match instruction.op {
            Op::GroupAll | Op::GroupAny => {
                let (segment, vote) = (
                    self.scoped_segment(instruction)?,
                    if instruction.op == Op::GroupAll { "all" } else { "any" },
                );
                Ok(Some(vec![op!(
                    code,
                    Bool,
                    "vote.sync.{vote}.pred",
                    self.scalar_operand(instruction, 1)?,
                    segment.mask
                )]))
            }
            Op::GroupBroadcast => {
                let segment = self.scoped_segment(instruction)?;
                let (lanes, source) =
                    (self.operand(instruction, 1)?, self.scalar_operand(instruction, 2)?);
                Ok(Some(self.shuffle_vector(segment, "idx", &lanes, source)))
            }
            Op::SubgroupShuffleINTEL | Op::SubgroupShuffleXorINTEL => {
                let mode = if instruction.op == Op::SubgroupShuffleINTEL { "idx" } else { "bfly" };
                let (lanes, source) =
                    (self.operand(instruction, 0)?, self.scalar_operand(instruction, 1)?);
                Ok(Some(self.shuffle_vector(self.segment(), mode, &lanes, source)))
            }
            Op::SubgroupShuffleDownINTEL | Op::SubgroupShuffleUpINTEL => {
                self.shuffle_across(instruction)
            }
            Op::SubgroupBlockReadINTEL => {
                let (lane, length) = (
                    self.result_scalar(instruction)?,
                    self.module.types.get(instruction.ty)?.scalars,
                );
                let places = self.block_places(instruction, lane, length)?;
                Ok(Some(places.iter().flat_map(|place| self.load_vector(place, lane, 1)).collect()))
            }
            Op::SubgroupBlockWriteINTEL => {
                let lane =
                    self.module.types.scalar(self.module.type_of(instruction.operand(1)?)?)?;
                let lanes = self.operand(instruction, 1)?;
                for (place, &value) in
                    self.block_places(instruction, lane, lanes.len())?.iter().zip(&lanes)
                {
                    self.store_vector(place, &[value]);
                }
                done()
            }
            Op::SubgroupBlockPrefetchINTEL => done(),
            Op::GroupIAdd | Op::GroupFAdd => self.collective(instruction, "add", true),
            Op::GroupFMin | Op::GroupSMin => self.collective(instruction, "min", true),
            Op::GroupFMax | Op::GroupSMax => self.collective(instruction, "max", true),
            Op::GroupUMin => self.collective(instruction, "min", false),
            Op::GroupUMax => self.collective(instruction, "max", false),
            _ => Ok(None),
        }
    }

    /// The bits of this sub-group's lanes in its warp.
    pub fn subgroup_mask(&self) -> Value {
        let (code, size) = (self.code, self.state.subgroup_size);
        let lowest = code.constant(I32, (1 << size) - 1);
        if size == WARP_SIZE {
            return lowest;
        }
        code.shift_left(lowest, op!(code, I32, "and.b32", self.local_index(), WARP_SIZE - size))
    }

    fn segment(&self) -> Segment {
        Segment { mask: self.subgroup_mask(), size: self.state.subgroup_size }
    }

    fn scoped_segment(&self, instruction: &Instruction<'_>) -> Result<Segment> {
        match self.constant_operand(instruction, 0)? == Scope::Subgroup as u32 {
            true => Ok(self.segment()),
            false => Err("only the Subgroup scope is supported".into()),
        }
    }

    fn shuffle(&self, segment: Segment, mode: &str, value: Value, source: Value) -> Value {
        let code = self.code;
        let bounds = (WARP_SIZE - segment.size) << 8 | if mode == "up" { 0 } else { WARP_SIZE - 1 };
        let exchange = |word: Value| {
            op!(code, word.ty, "shfl.sync.{mode}.b32", word, source, bounds, segment.mask)
        };
        let words = code.split(value, Scalar::integer(value.ty.bytes().min(4)));
        code.cast(code.join(&words.into_iter().map(exchange).collect::<Vec<_>>()), value.ty)
    }

    fn shuffle_vector(
        &self,
        segment: Segment,
        mode: &str,
        lanes: &[Value],
        source: Value,
    ) -> Vec<Value> {
        let (code, source) = (self.code, self.code.resize(source, I32, false));
        let units: Vec<_> =
            lanes.iter().take(1).flat_map(|first| vector_units(first.ty, lanes.len(), 0)).collect();
        let moved = code
            .pack(&units, lanes)
            .into_iter()
            .map(|word| self.shuffle(segment, mode, word, source));
        code.unpack(&units, &moved.collect::<Vec<_>>())
    }

    /// Intel's shuffles up and down, which run on into a second value.
    fn shuffle_across(&mut self, instruction: &Instruction<'_>) -> Translated {
        let (code, segment) = (self.code, self.segment());
        let (direction, current) =
            if instruction.op == Op::SubgroupShuffleDownINTEL { ("add", 0) } else { ("sub", 1) };
        let source = code.wrapping(
            direction,
            [self.lane(), code.resize(self.scalar_operand(instruction, 2)?, I32, false)],
        );
        let inside = op!(code, Bool, "setp.lt.u32", source, segment.size);
        let (near, far) =
            (self.operand(instruction, current)?, self.operand(instruction, 1 - current)?);
        let [near, far] =
            [near, far].map(|lanes| self.shuffle_vector(segment, "idx", &lanes, source));
        Ok(Some(
            near.into_iter().zip(far).map(|(near, far)| code.select(inside, near, far)).collect(),
        ))
    }

    /// Element `i` of a block lies `i` sub-group sizes past the work-item's first.
    fn block_places(
        &mut self,
        instruction: &Instruction<'_>,
        lane: Scalar,
        length: usize,
    ) -> Result<Vec<Place>> {
        let (code, space) = (self.code, self.pointer_type(instruction.operand(0)?)?.0);
        let first = code.index(self.scalar_operand(instruction, 0)?, self.lane(), lane.bytes());
        let stride = self.state.subgroup_size as usize * lane.bytes();
        Ok((0..length)
            .map(|i| Place::new(code.add_constant(first, (i * stride) as i64), space, lane.bytes()))
            .collect())
    }

    fn collective(
        &mut self,
        instruction: &Instruction<'_>,
        opcode: &str,
        signed: bool,
    ) -> Translated {
        let (code, segment) = (self.code, self.scoped_segment(instruction)?);
        let operation = GroupOperation::from_u32(instruction.operand(1)?);
        let steps = || (0..segment.size.ilog2()).map(|step| code.constant(I32, 1 << step));
        let combine = |a: Value, b| match a.ty.is_float() {
            true => code.wrapping(opcode, [a, b]),
            false => code.widened(opcode, signed, [a, b]),
        };
        let has_lane_below =
            |body: &Self, distance| code.compare("ge", false, [body.lane(), distance]);
        let scan = |body: &Self, value| {
            steps().fold(value, |sum, distance| {
                let below = body.shuffle(segment, "up", sum, distance);
                code.select(has_lane_below(body, distance), combine(below, sum), sum)
            })
        };
        let lanes = self.operand(instruction, 2)?;
        let collect = |value: Value| match operation {
            Some(GroupOperation::Reduce) if self.subgroups_are_full() => Ok(steps()
                .fold(value, |sum, distance| {
                    combine(sum, self.shuffle(segment, "bfly", sum, distance))
                })),
            Some(GroupOperation::Reduce) => Ok(self.shuffle(
                segment,
                "idx",
                scan(self, value),
                code.add_constant(self.lanes_present(), -1),
            )),
            Some(GroupOperation::InclusiveScan) => Ok(scan(self, value)),
            Some(GroupOperation::ExclusiveScan) => {
                let one = code.constant(I32, 1);
                let below = self.shuffle(segment, "up", scan(self, value), one);
                Ok(code.select(
                    has_lane_below(self, one),
                    below,
                    code.constant(value.ty, identity(opcode, value.ty, signed)),
                ))
            }
            _ => Err(format!("the group operation {operation:?} is not supported")),
        };
        lanes.into_iter().map(collect).collect::<Result<_>>().map(Some)
    }
}

fn identity(opcode: &str, ty: Scalar, signed: bool) -> u64 {
    let largest = match ty {
        F16 => 0x7C00,
        F32 => f32::INFINITY.to_bits().into(),
        Scalar::F64 => f64::INFINITY.to_bits(),
        _ => ty.mask() >> u32::from(signed),
    };
    match opcode {
        "min" => largest,
        "max" if ty.is_float() => largest | 1 << (ty.bits() - 1),
        "max" => !largest,
        _ => 0,
    }
}

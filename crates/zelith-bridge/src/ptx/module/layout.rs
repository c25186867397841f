//! Reads the declaration of a type, and lays the type out.

use super::{Instruction, Module};
use crate::ptx::Result;
use crate::ptx::types::{FRAGMENT_LENGTH, Kind, Scalar, Space, Type};
use crate::spirv::placement::Placement;
use rspirv::spirv::{CooperativeMatrixUse, Decoration, Op, Scope, StorageClass};

pub fn declare(module: &Module<'_>, instruction: &Instruction<'_>) -> Result<Type> {
    let scalar = |ty: Scalar| Type {
        kind: Kind::Scalar(ty),
        size: ty.bytes(),
        alignment: ty.bytes(),
        scalars: 1,
    };
    let constant = |index| module.constant(instruction.operand(index)?);
    let lanes = |kind, element, length: usize| {
        let size = module.types.scalar(element)?.bytes() * length.next_power_of_two();
        Ok(Type { kind, size, alignment: size, scalars: length })
    };
    match (instruction.op, instruction.operands) {
        (Op::TypeBool, _) => Ok(scalar(Scalar::Bool)),
        (Op::TypeInt, &[bits @ (8 | 16 | 32 | 64), _]) => {
            Ok(scalar(Scalar::integer(bits as usize / 8)))
        }
        (Op::TypeFloat, [16]) => Ok(scalar(Scalar::F16)),
        (Op::TypeFloat, [32]) => Ok(scalar(Scalar::F32)),
        (Op::TypeFloat, [64]) => Ok(scalar(Scalar::F64)),
        (Op::TypeVector, &[element, length @ 2..=16]) => {
            lanes(Kind::Vector { element }, element, length as usize)
        }
        (Op::TypeCooperativeMatrixKHR, &[element, ..]) => {
            let shape = [constant(1)?, constant(2)?, constant(3)?];
            match CooperativeMatrixUse::from_u32(constant(4)? as u32) {
                Some(role) if shape == [Scope::Subgroup as u64, 16, 16] => {
                    lanes(Kind::Matrix { element, role }, element, FRAGMENT_LENGTH)
                }
                _ => {
                    Err("OpTypeCooperativeMatrixKHR is supported only as 16×16 in a sub-group"
                        .into())
                }
            }
        }
        (Op::TypeArray, &[element, _]) => {
            let (of, length) = (module.types.get(element)?, constant(1)? as usize);
            let size = of
                .size
                .checked_mul(length)
                .filter(|&size| size < 1 << 32)
                .ok_or("an array exceeds 4 GiB")?;
            Ok(Type {
                kind: Kind::Array { element, length },
                size,
                alignment: of.alignment,
                scalars: of.scalars * length,
            })
        }
        (Op::TypeVoid | Op::TypeStruct, members) => structure(module, instruction.id, members),
        (Op::TypePointer, &[class, pointee]) => Ok(Type {
            kind: Kind::Pointer { space: space(class)?, pointee },
            size: 8,
            alignment: 8,
            scalars: 1,
        }),
        (op, operands) => Err(format!("the type Op{op:?} {operands:?} is not supported")),
    }
}

fn structure(module: &Module<'_>, id: u32, member_types: &[u32]) -> Result<Type> {
    let mut placement = Placement::new(module.decoration(id, Decoration::CPacked).is_some());
    let (mut members, mut scalars) = (Vec::new(), 0);
    for &member in member_types {
        let ty = module.types.get(member)?;
        members.push((member, placement.add(ty.size as u64, ty.alignment as u64) as usize));
        scalars += ty.scalars;
    }
    let (size, alignment) = (placement.size() as usize, placement.alignment as usize);
    Ok(Type { kind: Kind::Struct(members), size, alignment, scalars })
}

fn space(class: u32) -> Result<Space> {
    match StorageClass::from_u32(class) {
        Some(StorageClass::CrossWorkgroup | StorageClass::UniformConstant) => Ok(Space::Global),
        Some(StorageClass::Workgroup) => Ok(Space::Shared),
        Some(StorageClass::Function | StorageClass::Input) => Ok(Space::Local),
        Some(StorageClass::Generic) => Ok(Space::Generic),
        _ => Err(format!("storage class {class} is not supported")),
    }
}

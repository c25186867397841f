//! The SPIR-V that the tests build.

use zelith_rigs::{opencl_c, spirv_as};

/// A module of small kernels, from Intel's OpenCL C compiler.
pub fn samples() -> Vec<u8> {
    opencl_c(include_str!("samples.cl"), "tgllp")
}

/// The lines of `text` that have one of `opcodes`, and the other lines.
fn separate(text: &str, opcodes: &[&str]) -> (String, String) {
    let (chosen, others): (Vec<&str>, Vec<&str>) =
        text.lines().partition(|line| opcodes.iter().any(|opcode| line.contains(opcode)));
    (chosen.join("\n"), others.join("\n"))
}

/// A module whose kernel `k` has the parameters `%p0…` of the given types. `header` is all that
/// comes before the types. `declarations` and `body` may use the scalar types `%i8`…`%f32`, and
/// `body` the global id `%item`, which is 64-bit.
pub fn assemble(header: &str, declarations: &str, parameters: &[&str], body: &str) -> Vec<u8> {
    let capabilities = "Addresses Kernel Int8 Int16 Int64 Float16 Vector16 SubgroupDispatch"
        .replace(' ', "\nOpCapability ");
    let (requirements, modes_and_decorations) =
        separate(header, &["OpCapability", "OpExtension", "OpExtInstImport"]);
    let (variables, statements) = separate(body, &["OpVariable"]);
    let named: String = parameters
        .iter()
        .enumerate()
        .map(|(index, ty)| format!("%p{index} = OpFunctionParameter {ty}\n"))
        .collect();
    spirv_as(&format!(
        "OpCapability {capabilities}
        {requirements}
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %k \"k\" %ids
        {modes_and_decorations}
        OpDecorate %ids BuiltIn GlobalInvocationId
        %void = OpTypeVoid
        %bool = OpTypeBool
        %i8 = OpTypeInt 8 0
        %i16 = OpTypeInt 16 0
        %i32 = OpTypeInt 32 0
        %i64 = OpTypeInt 64 0
        %f16 = OpTypeFloat 16
        %f32 = OpTypeFloat 32
        %i64x3 = OpTypeVector %i64 3
        %input = OpTypePointer Input %i64x3
        %ids = OpVariable %input Input
        {declarations}
        %signature = OpTypeFunction %void {types}
        %k = OpFunction %void None %signature
        {named}
        %entry = OpLabel
        {variables}
        %id = OpLoad %i64x3 %ids
        %item = OpCompositeExtract %i64 %id 0
        {statements}
        OpReturn
        OpFunctionEnd",
        types = parameters.join(" "),
    ))
}

/// [`assemble`] for sub-groups of `lanes`, with the constants `%c0`…`%c64`.
pub fn assemble_for(
    lanes: usize,
    header: &str,
    declarations: &str,
    parameters: &[&str],
    body: &str,
) -> Vec<u8> {
    let constants: String =
        (0..=64).map(|value| format!("%c{value} = OpConstant %i32 {value}\n")).collect();
    let header = format!("OpExecutionMode %k SubgroupSize {lanes}\n{header}");
    assemble(&header, &(constants + declarations), parameters, body)
}

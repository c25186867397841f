//! 2D block I/O against the steps of "Mapping Block Data to Invocations" in SPV_INTEL_2d_block_io.

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{Gpu, on_each_engine, pointer, standard_error};
use crate::spirv::assemble_for;

const LANES: usize = 16;
const PREAMBLE: &str = "OpCapability Subgroup2DBlockIOINTEL
    OpCapability Subgroup2DBlockTransformINTEL
    OpCapability Subgroup2DBlockTransposeINTEL
    OpExtension \"SPV_INTEL_2d_block_io\"";

/// An instruction's name, element size, width, height and count.
type Block = (&'static str, usize, usize, usize, usize);

/// For each lane, its values; for each of those, the `(row, column)` of the elements that it
/// combines, lowest bits first. `None` is padding.
type Layout = Vec<Vec<Vec<Option<(usize, usize)>>>>;

fn layout((name, size, width, height, count): Block) -> Layout {
    let mut lanes: Layout = vec![Vec::new(); LANES];
    let packed = if name == "LoadTransform" { 4 / size } else { 1 };
    let (padded_width, padded_height) = match name {
        "LoadTranspose" => (width, height.next_power_of_two()),
        _ => (width.next_power_of_two(), height.next_multiple_of(packed)),
    };
    for block in 0..count {
        let element =
            |row, column| (row < height && column < width).then_some((row, block * width + column));
        let combined = |row: usize, column| {
            (row..row + packed).map(|row| element(row, column)).collect::<Vec<_>>()
        };
        let mut rows: Vec<Vec<_>> = (0..padded_height)
            .step_by(packed)
            .map(|row| (0..padded_width).map(|column| combined(row, column)).collect())
            .collect();
        if name == "LoadTranspose" {
            rows = (0..padded_width)
                .map(|column| rows.iter().map(|row| row[column].clone()).collect())
                .collect();
        }
        // Lanes take their share of a row in turn; a narrow row leaves the next lanes for the next.
        let share = rows[0].len().div_ceil(LANES);
        for (turn, values) in rows.iter().flat_map(|row| row.chunks(share)).enumerate() {
            lanes[turn % LANES].extend_from_slice(values);
        }
    }
    lanes
}

/// Moves a block between the surface `%p1` and each lane's array in `%p0`.
fn module(block @ (name, size, width, height, count): Block) -> Vec<u8> {
    let values = &layout(block)[0];
    let declarations = format!(
        "%values = OpTypeArray %i{bits} %c{length}
        %lanes = OpTypePointer CrossWorkgroup %values
        %private = OpTypePointer Function %values
        %first = OpTypePointer Function %i{bits}
        %bytes = OpTypePointer CrossWorkgroup %i8
        %pair = OpTypeVector %i32 2",
        bits = values[0].len() * size * 8,
        length = values.len()
    );
    let instruction =
        format!("OpSubgroup2DBlock{name}INTEL %c{size} %c{width} %c{height} %c{count}");
    let surface = "%p1 %p2 %p3 %p4 %corner";
    let transfer = match name {
        "Store" => format!(
            "%given = OpLoad %values %mine\nOpStore %own %given\n{instruction} %start {surface}"
        ),
        "Prefetch" => format!("{instruction} {surface}"),
        _ => format!(
            "{instruction} {surface} %start\n%loaded = OpLoad %values %own\nOpStore %mine %loaded"
        ),
    };
    let body = format!(
        "%own = OpVariable %private Function
        %mine = OpPtrAccessChain %lanes %p0 %item
        %start = OpBitcast %first %own
        %corner = OpCompositeConstruct %pair %p5 %p6
        {transfer}"
    );
    let parameters = ["%lanes", "%bytes", "%i32", "%i32", "%i32", "%i32", "%i32"];
    assemble_for(LANES, PREAMBLE, &declarations, &parameters, &body)
}

fn arguments(pointers: [*mut std::ffi::c_void; 2], numbers: [i32; 5]) -> Vec<Vec<u8>> {
    pointers
        .map(pointer)
        .into_iter()
        .chain(numbers.map(|number| number.to_ne_bytes().to_vec()))
        .collect()
}

#[test]
fn blocks_follow_the_specification_inside_and_across_every_edge() {
    const WIDTH: i32 = 136;
    const HEIGHT: i32 = 40;
    const PITCH: i32 = 160;
    let blocks: [Block; 13] = [
        ("Load", 2, 16, 32, 2),
        ("Load", 1, 32, 8, 2),
        ("Load", 4, 8, 8, 1),
        ("Load", 2, 12, 3, 1),
        ("Load", 8, 8, 4, 1),
        ("LoadTransform", 2, 16, 32, 2),
        ("LoadTransform", 1, 16, 30, 1),
        ("LoadTranspose", 4, 8, 16, 1),
        ("LoadTranspose", 4, 8, 32, 1),
        ("LoadTranspose", 8, 4, 8, 1),
        ("Store", 4, 16, 8, 1),
        ("Store", 2, 16, 4, 1),
        ("Store", 1, 32, 2, 1),
    ];
    on_each_engine("bmg", || {
        let (gpu, mut random) = (Gpu::open(0), fastrand::Rng::with_seed(2));
        for block @ (name, size, ..) in blocks {
            let (kernel, elements) =
                (gpu.kernel(&module(block), "k"), layout(block).concat().concat());
            for (x, y) in
                [(4, 3), (-4, -2), ((WIDTH / size as i32 - 4) / 4 * 4, HEIGHT - 2), (400, 400)]
            {
                let mut noise =
                    |size| std::iter::repeat_with(|| random.u8(1..)).take(size).collect::<Vec<_>>();
                let (mut lanes, mut surface) =
                    (noise(elements.len() * size), noise((PITCH * (HEIGHT + 1)) as usize));
                let buffers = [gpu.upload(&lanes), gpu.upload(&surface)];
                let got: Vec<u8> = gpu.results(
                    kernel,
                    LANES as u32,
                    &arguments(buffers, [WIDTH, HEIGHT, PITCH, x, y]),
                    lanes.len(),
                );
                for (held, element) in lanes.chunks_mut(size).zip(&elements) {
                    let place = element
                        .map(|(row, column)| (y + row as i32, (x + column as i32) * size as i32));
                    let place = place.filter(|(row, byte)| {
                        (0..HEIGHT).contains(row) && (0..WIDTH).contains(byte)
                    });
                    match (
                        name,
                        place.map(|(row, byte)| {
                            &mut surface[(row * PITCH + byte) as usize..][..size]
                        }),
                    ) {
                        ("Store", Some(stored)) => stored.copy_from_slice(held),
                        ("Store", None) => {}
                        (_, Some(stored)) => held.copy_from_slice(stored),
                        (_, None) => held.fill(0),
                    }
                }
                assert_eq!(got, lanes, "{block:?} at {x}, {y}");
                assert_eq!(
                    gpu.download::<u8>(buffers[1], surface.len()),
                    surface,
                    "{block:?} at {x}, {y}"
                );
            }
        }
    });
}

#[test]
fn a_broken_rule_loses_the_device_and_is_named() {
    let cases = [
        ("Load", 32, 16, [64, 8, 64, 0, 0], "aligned to 64 bytes"),
        ("Load", 0, 16, [48, 8, 64, 0, 0], "surface width"),
        ("Store", 0, 16, [66, 8, 80, 0, 0], "surface width"),
        ("Load", 0, 16, [64, 0, 64, 0, 0], "surface height"),
        ("Prefetch", 0, 16, [64, 8, 72, 0, 0], "pitch"),
        ("Load", 0, 16, [128, 8, 64, 0, 0], "pitch"),
        ("Store", 0, 16, [64, 8, 64, 1, 0], "x coordinate"),
        ("Load", 0, 8, [64, 8, 64, 0, 0], "must be full"),
    ];
    Rig::bridge(&["bmg"; 8].join(",")).run(|| {
        for (index, (name, offset, work_items, numbers, rule)) in cases.into_iter().enumerate() {
            let (gpu, mut outcome) = (Gpu::on_its_own(index), ZE_RESULT_SUCCESS);
            let (kernel, buffers) = (
                gpu.kernel(&module((name, 2, 16, 8, 1)), "k"),
                [gpu.allocate(4096), gpu.allocate(4096).wrapping_byte_add(offset)],
            );
            let printed = standard_error(|| {
                outcome = gpu.run(kernel, work_items, &arguments(buffers, numbers))
            });
            assert_eq!(outcome, ZE_RESULT_ERROR_DEVICE_LOST, "{rule}");
            assert!(
                printed.contains(rule) && !printed.contains(';'),
                "{printed} should name just {rule}"
            );
        }
    });
}

#[test]
fn blocks_that_hardware_lacks_are_refused() {
    Rig::bridge("bmg,acm-g10").run(|| {
        let (bmg, acm) = (Gpu::open(0), Gpu::open(1));
        for (gpu, block, reason) in [
            (&acm, ("Load", 2, 16, 8, 1), "SPV_INTEL_2d_block_io is not supported"),
            (&bmg, ("Load", 4, 16, 8, 2), "at most 64 bytes"),
            (&bmg, ("Load", 2, 16, 64, 1), "32 rows"),
            (&bmg, ("Store", 2, 16, 16, 1), "8 for a store"),
            (&bmg, ("LoadTransform", 4, 16, 8, 1), "can be transformed"),
            (&bmg, ("LoadTranspose", 2, 16, 16, 1), "can be transposed"),
        ] {
            gpu.assert_refuses(&module(block), reason);
        }
    });
}

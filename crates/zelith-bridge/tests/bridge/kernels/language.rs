//! Control flow, variables, calls, conversions and atomics.

use super::{compile, on_engine_and};
use half::{bf16, f16};
use zelith_runtime::{Arg, Grid};

#[test]
fn variables_calls_and_branches_keep_their_values() {
    let spirv = compile(&format!(
        "typedef struct {{ char tag; long wide; short pair[2]; }} Record;
        typedef struct __attribute__((packed)) {{ char tag; uint word; }} Packed;
        constant int primes[5] = {{2, 3, 5, 7, 11}};
        void swap(uint *a, uint *b) {{ uint t = *a; *a = *b; *b = t; }}
        int2 mixed(int2 v, private int *calls) {{ ++*calls; {} return v; }}
        kernel void k(global uint *in, global long *out, Record record, local uint *shared, float4 scale) {{
            local uint own[64];
            uint i = get_local_id(0), x = in[i], a = 0, b = 1;
            out += i * 12;
            for (uint n = 0; n < i % 9; n++) {{ swap(&a, &b); a *= 3; b += a; }}
            *out++ = a;
            switch ((uchar)(i % 4)) {{ case 0: a = 10; break; case 2: a = 20; case 3: a++; break; default: a = 7; }}
            *out++ = a;
            int table[7] = {{0}};
            table[x % 7] = primes[i % 5];
            *out++ = table[3] + table[x % 7];
            uint2 words = (uint2)(x, ~x);
            ((private uchar *)&words)[5] = 0x5A;
            *out++ = *(private long *)&words;
            *out++ = as_uint(as_uchar4(x).wzyx);
            *out++ = record.tag + record.wide + record.pair[i % 2] + (long)scale.z;
            shared[i] = x; own[i] = i;
            barrier(CLK_LOCAL_MEM_FENCE);
            *out++ = (long)shared[63 - i] + own[i ^ 1];
            *out++ = ((global Packed *)in)[i / 2].word;
            *out++ = vload3(i / 4, in).z;
            int calls = 0; int2 v = (int2)(x, i);
            {}
            *out++ = v.x; *out++ = v.y; *out++ = calls;
        }}",
        "v = v.yx * 3 + (v >> 2);".repeat(40),
        "v = mixed(v, &calls);".repeat(12),
    ));
    on_engine_and(&["bmg", "mtl"], &spirv, |bench| {
        let input: Vec<u32> = (0..64_u32).map(|i| i.wrapping_mul(0x9E37_79B9)).collect();
        let (record, scale) = ([1_i64, 1 << 40, 100 + (200 << 16)], [0.0_f32, 0.0, 8.0, 0.0]);
        let extra = [Arg::value(&record), Arg::local(256), Arg::value(&scale)];
        let results: Vec<[i64; 12]> = bench.run("k", Grid::linear(64, 64), &[&input], 64, &extra);
        for (i, (&x, got)) in input.iter().zip(results).enumerate() {
            let (series, _) = (0..i % 9).fold((0, 1), |(a, b), _| (b * 3, a + b * 3));
            let step = |own: i32, other: i32| other.wrapping_mul(3).wrapping_add(own >> 2);
            let mixed =
                (0..40 * 12).fold((x as i32, i as i32), |(x, y), _| (step(x, y), step(y, x)));
            let want = [
                series,
                [10, 7, 21, series + 1][i % 4],
                [2, 3, 5, 7, 11][i % 5] * if x % 7 == 3 { 2 } else { 1 },
                i64::from(!x & 0xFFFF_00FF | 0x5A00) << 32 | i64::from(x),
                x.swap_bytes().into(),
                9 + (1 << 40) + [100, 200][i % 2],
                i64::from(input[63 - i]) + (i ^ 1) as i64,
                bytemuck::pod_read_unaligned::<u32>(
                    &bytemuck::cast_slice(&input)[i / 2 * 5 + 1..][..4],
                )
                .into(),
                input[i / 4 * 3 + 2].into(),
                mixed.0.into(),
                mixed.1.into(),
                12,
            ];
            assert_eq!(got, want, "work-item {i}");
        }
    });
}

#[test]
fn conversions_round_and_saturate() {
    let spirv = compile(
        "kernel void k(global float *in, global long *out) {
            float x = in[get_global_id(0)]; int n = convert_int_sat(x); half h;
            out += get_global_id(0) * 12;
            *out++ = n; *out++ = convert_char_sat_rte(x); *out++ = convert_ushort_sat_rtp(x);
            *out++ = convert_long_sat_rtn((double)x); *out++ = convert_uchar_sat(n); *out++ = convert_short_sat((long)n);
            *out++ = convert_char_sat((uint)n); *out++ = convert_float_rtz(n | 1); *out++ = (float)(char)n;
            *out++ = isnan(x) ? 0 : as_ushort((half)x);
            *out++ = isnan(x) ? 0 : as_uint(intel_convert_as_bfloat16_float(intel_convert_bfloat16_as_ushort(x)));
            *out++ = isinf(x) + 2 * signbit(x) + 4 * isnormal(x) + 8 * (x != x);
        }",
    );
    on_engine_and(&["bmg", "mtl"], &spirv, |bench| {
        let sizes = [
            0.0,
            0.5,
            1.5,
            2.5,
            127.5,
            300.7,
            65535.5,
            2049.0,
            257.0,
            16_777_218.0,
            3e9,
            1e30,
            f32::INFINITY,
        ];
        let xs: Vec<f32> = sizes.iter().flat_map(|&x| [x, -x]).chain([f32::NAN]).collect();
        let results: Vec<[i64; 12]> =
            bench.run("k", Grid::linear(xs.len() as u32, 1), &[&xs], xs.len(), &[]);
        for (x, got) in xs.into_iter().zip(results) {
            let n = x as i32;
            let odd = i64::from(n | 1);
            let dropped = (odd.abs().ilog2() + 1).saturating_sub(24);
            let want = [
                n.into(),
                (x.round_ties_even() as i8).into(),
                (x.ceil() as u16).into(),
                x.floor() as i64,
                n.clamp(0, 255).into(),
                n.clamp(-32768, 32767).into(),
                (n as u32).min(127).into(),
                odd / (1 << dropped) * (1 << dropped),
                (n as i8).into(),
                if x.is_nan() { 0 } else { f16::from_f32(x).to_bits().into() },
                if x.is_nan() { 0 } else { bf16::from_f32(x).to_f32().to_bits().into() },
                [x.is_infinite(), x.is_sign_negative(), x.is_normal(), x.is_nan()]
                    .iter()
                    .rev()
                    .fold(0, |sum, &bit| sum * 2 + i64::from(bit)),
            ];
            assert_eq!(got, want, "of {x}");
        }
    });
}

#[test]
fn atomics_lose_no_update() {
    let spirv = compile(
        "kernel void k(global int *out) {
            local int count;
            int i = get_global_id(0), seen;
            if (get_local_id(0) == 0) count = 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            atomic_inc(&count);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (get_local_id(0) == 0) atomic_sub(out, count);
            atomic_min(out + 1, -i); atomic_max((global uint *)out + 2, (uint)-i); atomic_or(out + 3, 1 << i % 20);
            do seen = atomic_add(out + 4, 0); while (atomic_cmpxchg(out + 4, seen, seen + 3) != seen);
            atomic_fetch_add_explicit((global atomic_float *)out + 5, 0.5f, memory_order_relaxed);
            atomic_fetch_max_explicit((global atomic_float *)out + 6, (float)i, memory_order_relaxed);
        }",
    );
    on_engine_and(&["bmg", "mtl"], &spirv, |bench| {
        let results = bench.run::<u8, i32>("k", Grid::linear(1024, 128), &[], 7, &[]);
        let bits = |x: f32| x.to_bits() as i32;
        assert_eq!(results, [-1024, -1023, -1, (1 << 20) - 1, 3072, bits(512.0), bits(1023.0)]);
    });
}

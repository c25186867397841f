//! Runs a candidate on the bridge, with guard bytes around every buffer.

use zelith_ir::{Error, Target};
use zelith_kernels::{Bindings, Candidate, candidates};
use zelith_ops::{Call, DType};
use zelith_rigs::{Rig, test_engine};
use zelith_runtime::{Context, Device};

use crate::data::{POISON, on_cpu, positions, relative_error, values};
use crate::launch::launch;

const GUARD: usize = 256;
pub const STEP: i32 = 7;

/// Makes a test of `check` for each bridge profile. `nvidia` is that target's code on any engine.
///
/// Intel's CPU runtime takes seconds to build a matrix kernel, so only the profiles that end in
/// `_compiled` use it. The others use the interpreter, or the engine that the tests are given.
/// Those that end in `_xe` execute Intel's machine code.
#[macro_export]
macro_rules! on_profiles {
    ($check:ident: $($profile:ident),*) => {
        mod $check {$(
            #[test]
            fn $profile() {
                $crate::gpu::Gpu::with(stringify!($profile), super::$check);
            }
        )*}
    };
}

pub struct Gpu {
    context: Context,
    pub target: Target,
}

/// The bytes of each output's buffer, and the status word.
pub struct Outcome {
    pub outputs: Vec<Vec<u8>>,
    pub status: i32,
}

impl Gpu {
    pub fn with(profile: &str, check: fn(&Gpu)) {
        let interpreted = !profile.ends_with("_compiled") && test_engine() == "cpu";
        let name = profile.trim_end_matches("_compiled").trim_end_matches("_xe").replace('_', "-");
        let (device, options, target) = match name.as_str() {
            "nvidia" => ("native", "vendor=0x10de", "native-cuda"),
            "small-groups" => ("tgllp", "max-group-size=128", "tgllp"),
            "arl-h" => ("acm-g10", "", "arl-h"),
            "native" => ("native", "", "native-cpu"),
            name => (name, "", name),
        };
        let engine = match profile {
            _ if profile.ends_with("_xe") => "@xe",
            _ if interpreted => "@interpreter",
            _ => "",
        };
        let rig = Rig::bridge(&format!("{device}{engine}")).env("ZELITH_BRIDGE_OPTIONS", options);
        rig.run(|| {
            let (device, mut target) =
                (Device::preferred().unwrap(), Target::named(target).unwrap());
            target.max_work_group = device.info().max_group_size as usize;
            // Few cores, so that small problems take the paths of large ones.
            target.cores = 6;
            check(&Gpu { context: Context::new(&device).unwrap(), target });
        });
    }

    /// The same device, with kernels for one that has so many cores.
    pub fn with_cores(&self, cores: usize) -> Self {
        let mut target = self.target.clone();
        target.cores = cores;
        Self { context: self.context.clone(), target }
    }

    /// The best candidate whose name holds `part`.
    pub fn candidate(&self, call: &Call, part: &str) -> Candidate {
        let found = candidates(call, &self.target).into_iter().find(|it| it.name().contains(part));
        found.unwrap_or_else(|| panic!("{part} is not offered for {call:?}"))
    }

    /// `None` if the target lacks something that the call needs.
    pub fn run(&self, call: &Call, candidate: &Candidate, inputs: &[Vec<u8>]) -> Option<Outcome> {
        call.validate().unwrap();
        let program = match candidate.generate(call, &self.target) {
            Err(Error::Unsupported { feature, .. }) if feature == "fp64" => return None,
            other => other.unwrap_or_else(|error| panic!("{error}\n{call:?}")),
        };
        let blank = |len: usize| vec![POISON; len];
        let contents: Vec<Vec<u8>> = (inputs.iter().cloned())
            .chain(call.outputs.iter().map(|layout| blank(layout.required_bytes().unwrap())))
            .chain(program.scratch.iter().map(|&len| blank(len)))
            .chain([vec![0; 4]])
            .collect();
        let stream = self.context.stream().unwrap();
        let guarded = |bytes: &Vec<u8>| [blank(GUARD), bytes.clone(), blank(GUARD)].concat();
        let whole: Vec<_> =
            contents.iter().map(|bytes| stream.to_device(&guarded(bytes)).unwrap()).collect();
        let buffers: Vec<_> = whole.iter().map(|buffer| buffer.slice(GUARD..).unwrap()).collect();

        let (first_output, first_scratch) = (inputs.len(), inputs.len() + call.outputs.len());
        let (status, others) = buffers.split_last().unwrap();
        let bindings = Bindings {
            inputs: &others[..first_output],
            outputs: &others[first_output..first_scratch],
            scratch: &others[first_scratch..],
            status: Some((status, STEP)),
        };
        // SAFETY: the buffers hold the call's layouts, which is all that its kernels touch.
        unsafe { launch(&self.context, &stream, &program, bindings) }.unwrap();

        let name = candidate.name();
        let mut after: Vec<Vec<u8>> = Vec::new();
        for (i, buffer) in whole.iter().enumerate() {
            let bytes = stream.to_vec(buffer).unwrap_or_else(|error| panic!("{name}: {error}"));
            let inner = bytes[GUARD..bytes.len() - GUARD].to_vec();
            assert!(guarded(&inner) == bytes, "{name} wrote outside buffer {i}\n{call:?}");
            assert!(i >= first_output || inner == inputs[i], "{name} wrote to input {i}");
            after.push(inner);
        }
        for (layout, bytes) in call.outputs.iter().zip(&after[first_output..]) {
            let (mut gaps, size) = (bytes.clone(), layout.dtype.size());
            positions(layout).into_iter().for_each(|at| gaps[at * size..][..size].fill(POISON));
            assert!(
                gaps == blank(gaps.len()),
                "{name} wrote between the output's elements\n{call:?}"
            );
        }
        let status = i32::from_le_bytes(after.pop().unwrap().try_into().unwrap());
        Some(Outcome { outputs: after[first_output..first_scratch].to_vec(), status })
    }

    /// The first output of a call that the target can run.
    pub fn result(&self, call: &Call, candidate: &Candidate, inputs: &[Vec<u8>]) -> Vec<f64> {
        let outcome = self.run(call, candidate, inputs).unwrap();
        values(&call.outputs[0], &outcome.outputs[0]).to_f64_vec()
    }

    /// Compares a candidate with the CPU executor. Integers, and anything at a tolerance of zero,
    /// must be equal. Gives whether the target could run it.
    pub fn agrees(
        &self,
        call: &Call,
        candidate: &Candidate,
        inputs: &[Vec<u8>],
        tolerance: f64,
    ) -> bool {
        let Some(outcome) = self.run(call, candidate, inputs) else { return false };
        let wanted = on_cpu(call, inputs);
        assert_eq!(outcome.status, 0);
        for ((layout, got), wanted) in call.outputs.iter().zip(&outcome.outputs).zip(wanted) {
            let (got, name) = (values(layout, got), candidate.name());
            if layout.dtype.is_float() {
                let error = relative_error(&got.to_f64_vec(), &wanted.to_f64_vec());
                assert!(error <= tolerance, "{name} is off by {error}\n{call:?}");
            } else {
                assert!(got.bytes() == wanted.bytes(), "{name} differs\n{call:?}");
            }
        }
        true
    }

    /// As [`Gpu::agrees`] for the default candidate, which only `f64` may keep from running.
    pub fn check(&self, call: &Call, inputs: &[Vec<u8>], tolerance: f64) {
        let ran = self.agrees(call, &candidates(call, &self.target)[0], inputs, tolerance);
        let has_f64 =
            call.inputs.iter().chain(&call.outputs).any(|layout| layout.dtype == DType::F64);
        assert_eq!(ran, self.target.fp64 || !has_f64, "{call:?}");
    }
}

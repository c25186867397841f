//! Small programs in the disassembler's syntax. Their expected values are worked out from Intel's
//! descriptions of the instructions. Whole kernels are judged in `zelith-costs`, against oneDNN.

mod arithmetic;
mod control;
mod costs;
mod strictness;

use crate::cost::Cost;
use crate::kernel_info::PayloadEntry;
use crate::{Allocation, Argument, Gpu, Kernel, KernelInfo, Launch, Options, Result};

const BUFFER: u64 = 0x10000;
const BUFFER_WORDS: usize = 1024;
const END: &str = "(W) send.gtwy (8|M0) null r127 null:0 0x0 0x02000010 {EOT}";
const BARRIER: &str = "(W) mov (1|M0) r9.2<1>:ud 0x0:ud
    (W) mov (2|M0) r9.10<1>:ub r0.11<0;1,0>:ub
    (W) send.gtwy (1|M0) null r9 null:0 0x0 0x02000004
    (W) sync.bar null";

/// A kernel with one buffer, whose word `i` starts as `i`. `r1` has the local ids, and `r2.0` the
/// buffer's address. Surface 0 is the buffer too.
struct Program {
    gpu: &'static Gpu,
    info: KernelInfo,
    text: String,
    threads: u32,
    groups: u32,
    options: Options,
}

impl Program {
    fn new(gpu: &str, text: &str) -> Self {
        let gpu = Gpu::named(gpu).unwrap();
        let mut info = KernelInfo { name: "trial".into(), ..KernelInfo::default() };
        info.execution_env.grf_count = 128;
        info.execution_env.simd_size = gpu.register_bytes() / 4;
        info.execution_env.inline_data_payload_size = 32;
        info.execution_env.slm_size = 4096;
        info.per_thread_payload_arguments =
            vec![PayloadEntry { size: gpu.register_bytes(), ..Default::default() }];
        info.payload_arguments = vec![PayloadEntry {
            arg_type: "arg_bypointer".into(),
            size: 8,
            bti_value: Some(0),
            ..Default::default()
        }];
        let options = Options { costs: true, ..Options::default() };
        Self { gpu, info, text: format!("{text}\n{END}"), threads: 1, groups: 1, options }
    }

    fn threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// Gives each instruction an offset, and each label, written `@name:`, its own.
    fn assembly(&self) -> String {
        let (mut assembly, mut labels, mut offset) = (String::new(), Vec::new(), 0);
        for line in self.text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(label) = line.strip_suffix(':') {
                labels.push((label, format!("L{offset}")));
            } else {
                assembly += &format!("/* [{offset:04X}] */ {line}\n");
                offset += 16;
            }
        }
        labels.iter().fold(assembly, |assembly, (label, offset)| assembly.replace(label, offset))
    }

    fn try_run(&self) -> Result<(Vec<u32>, crate::Outcome)> {
        let kernel = Kernel::new(self.gpu, self.info.clone(), &self.assembly(), Default::default());
        let mut words: Vec<u32> = (0..BUFFER_WORDS as u32).collect();
        let host = words.as_mut_ptr() as usize;
        let launch = Launch {
            group_count: [self.groups, 1, 1],
            group_size: [self.threads * self.info.subgroup_size(), 1, 1],
            arguments: &[Argument::Pointer(BUFFER)],
            memory: &[Allocation { address: BUFFER, bytes: 4 * BUFFER_WORDS, host }],
        };
        // SAFETY: `words` is the allocation, and nothing else uses it meanwhile.
        let outcome = unsafe { kernel.run(&launch, &self.options) }?;
        Ok((words, outcome))
    }

    fn words(&self) -> Vec<u32> {
        self.try_run().unwrap().0
    }

    fn cost(&self) -> Cost {
        self.try_run().unwrap().1.cost.unwrap()
    }

    fn error(&self) -> String {
        self.try_run().map(drop).unwrap_err().to_string()
    }
}

/// Stores a word of `register` for each of Arc A's eight lanes, at the work-item's place.
fn store(register: &str) -> String {
    format!(
        "shl (8|M0) r100.0<1>:ud r1.0<1;1,0>:uw 2:w
        store.ugm.d32.a32 (8|M0) bti[0][r100:1] {register}:1"
    )
}

/// The first word of `r10` after `text`, on Arc A.
fn result_of(text: &str) -> u32 {
    Program::new("acm-g10", &format!("{text}\n{}", store("r10"))).words()[0]
}

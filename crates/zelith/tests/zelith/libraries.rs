//! Another library's products as candidates in tuning. `zelith-oneapi` tests the real ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use zelith::DType::F32;
use zelith::library::{Layout, Library, Memory, Product};
use zelith::runtime::Stream;
use zelith::{Device, Error, ErrorKind, Gemm, Graph, Options, Result, Split, Tensor, Tuning};
use zelith_rigs::set_faults;

use crate::support::{
    FAULTS, Trace, bridge, gpu, matmul, product_error, random, relative_error, softmax, tensor,
};

const NAME: &str = "plain loops";
const SIZE: usize = 3;
/// Our own products lose to any library, even on a busy host.
const SLOW_KERNELS: &str = "throttle=0:30000:gemm";

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    Right,
    Slow,
    Wrong,
    /// Only the full size shows it, since no probe has a batch.
    WrongInBatches,
    Failing,
}

struct Loops {
    stream: Arc<Stream>,
    habit: Habit,
    calls: Arc<AtomicUsize>,
}

impl Library for Loops {
    fn name(&self) -> &'static str {
        NAME
    }

    fn accepts(&mut self, product: &Product) -> Result<bool> {
        Ok(product.factor_type == F32)
    }

    unsafe fn multiply(&mut self, product: &Product, memories: [&Memory; 3]) -> Result<()> {
        self.calls.fetch_add(1, SeqCst);
        let error = match self.habit {
            Habit::Failing => {
                return Err(Error::External { kind: ErrorKind::Backend, cause: "no luck".into() });
            }
            Habit::Slow => {
                std::thread::sleep(Duration::from_millis(320));
                0.0
            }
            Habit::Wrong => 1.0,
            Habit::WrongInBatches if product.batch > 1 => 1.0,
            _ => 0.0,
        };
        let [a, b, mut c] = memories.map(|memory| {
            bytemuck::pod_collect_to_vec::<u8, f32>(
                &memory.read(&self.stream, memory.len()).unwrap(),
            )
        });
        let at = |layout: &Layout, index: [usize; 3]| {
            layout.offset + (0..3).map(|i| index[i] * layout.strides[i] as usize).sum::<usize>()
        };
        let ([m, n, k], [left, right, result]) = (product.sizes, product.layouts());
        for index in 0..product.batch * m * n {
            let (batch, i, j) = (index / (m * n), index / n % m, index % n);
            let term = |l| a[at(&left, [batch, i, l])] * b[at(&right, [batch, l, j])];
            c[at(&result, [batch, i, j])] = product.alpha() * (0..k).map(term).sum::<f32>() + error;
        }
        memories[2].write(&self.stream, bytemuck::cast_slice(&c))
    }
}

/// Adds the library to `device`, and gives a function that takes the count of its calls.
fn offer(device: &Device, habit: Habit) -> impl Fn() -> usize + use<> {
    let calls = Arc::new(AtomicUsize::new(0));
    device.add_library(|stream| Ok(Loops { stream, habit, calls: Arc::clone(&calls) })).unwrap();
    move || calls.swap(0, SeqCst)
}

fn tune(device: &Device, batch: usize) -> Tuning {
    let x = Tensor::zeros(device, F32, &[batch, SIZE, SIZE]).unwrap();
    Gemm::new(SIZE, SIZE, SIZE).batch(batch).tune(&x, &x, &x).unwrap().unwrap()
}

#[track_caller]
fn assert_multiplies(device: &Device) {
    assert!(product_error(device, F32, SIZE).unwrap() < 1e-6);
}

#[test]
fn a_library_serves_where_it_won_while_it_is_asked_for_and_right() {
    let rig = bridge("tgllp");
    rig.run(|| {
        let device = gpu();
        tune(&device, 1);
        set_faults(SLOW_KERNELS);
        let calls = offer(&device, Habit::Right);
        assert_multiplies(&device);
        assert_eq!(calls(), 0, "it has not won yet");
        assert_eq!(tune(&device, 1).winner, NAME);
    });
    rig.clone().env(FAULTS, "lose-kernel=gemm").run(|| {
        let device = gpu();
        let calls = offer(&device, Habit::Right);
        assert_multiplies(&device);
        assert_eq!(calls(), 3, "two probes, and the product");
    });
    rig.run(|| {
        let (device, warnings) = (gpu(), Trace::of_warnings());
        assert_multiplies(&device);
        assert!(warnings.take().is_empty());

        let _calls = offer(&device, Habit::Wrong);
        assert_multiplies(&device);
        assert!(warnings.take()[0].contains("plain loops is not used"));
    });
    rig.run(|| {
        let device = gpu();
        let calls = offer(&device, Habit::Slow);
        let tuning = tune(&device, 1);
        assert!(tuning.winner != NAME && tuning.candidates.last().unwrap().failure.is_none());
        calls();
        assert_multiplies(&device);
        assert_eq!(calls(), 0, "it has lost its place");
    });
}

#[test]
fn a_library_that_is_wrong_or_fails_is_not_timed() {
    bridge("tgllp").run(|| {
        for (habit, words) in [
            (Habit::Wrong, "differ"),
            (Habit::WrongInBatches, "differ"),
            (Habit::Failing, "no luck"),
        ] {
            let device = gpu();
            let _calls = offer(&device, habit);
            let tuning = tune(&device, 2);
            let library = tuning.candidates.last().unwrap();
            assert_eq!((&*library.name, library.milliseconds), (NAME, None));
            assert!(library.failure.as_ref().unwrap().contains(words), "{library:?}");
        }
    });
}

#[test]
fn a_model_runs_a_library_between_its_own_kernels_in_every_way() {
    let graph = || -> zelith::graph::Result<Graph> {
        let g = Graph::new();
        let x = g.softmax(&g.input("x", F32, &[4, SIZE])?, -1)?;
        let (weights, bias) = (random(1, F32, &[SIZE, SIZE]), random(2, F32, &[SIZE]));
        let y = g.linear(&x, &g.constant(weights)?, Some(&g.constant(bias)?))?;
        // This product has the same sizes but no epilogue, so it is tuned apart.
        let y = g.linear(&g.relu(&y)?, &g.constant(random(3, F32, &[SIZE, SIZE]))?, None)?;
        g.output("y", &g.softmax(&y, -1)?)?;
        Ok(g)
    };
    let in_f64 = |x: &[f64]| {
        let linear = |x: &[f64], seed| {
            let weights = random(seed, F32, &[SIZE, SIZE]).to_f64_vec();
            x.chunks(SIZE)
                .flat_map(|row| matmul(&weights, row, [SIZE, 1, SIZE]))
                .collect::<Vec<_>>()
        };
        let bias = random(2, F32, &[SIZE]).to_f64_vec().into_iter().cycle();
        let sums = linear(&softmax(x, SIZE, 1), 1).into_iter().zip(bias);
        let hidden = Vec::from_iter(sums.map(|(sum, bias)| (sum + bias).max(0.0)));
        softmax(&linear(&hidden, 3), SIZE, 1)
    };
    for cards in ["bmg", "tgllp,tgllp"] {
        // Our own products fail their checks, so the library wins at once.
        bridge(cards).env(FAULTS, "corrupt-kernel=gemm").run(|| {
            let device = Device::all_gpus().unwrap().with_split(Split::Even);
            let (calls, x) = (offer(&device, Habit::Right), [("x", random(0, F32, &[4, SIZE]))]);
            let [on_gpu, on_cpu] = [&device, &Device::cpu()]
                .map(|device| device.compile(graph().unwrap(), &Options::default()).unwrap());
            let want = on_cpu.run(&x).unwrap()[0].to_f64_vec();
            assert!(relative_error(&want, &in_f64(&x[0].1.to_f64_vec())) < 1e-5);
            assert!(on_gpu.tune(&x, |_, _| {}).unwrap().iter().all(|it| it.winner == NAME));

            set_faults("lose-kernel=gemm");
            for is_checked in [false, true] {
                calls();
                assert!(relative_error(&on_gpu.run(&x).unwrap()[0].to_f64_vec(), &want) < 1e-6);
                assert!(!is_checked || calls() == 2 * device.members().len());
            }
            let nodes = on_gpu.profile(&x).unwrap();
            let product = nodes.iter().find(|node| node.operation == "gemm").unwrap();
            assert!(product.launches == 2 && product.milliseconds > 0.0 && !product.on_host);

            // On tensors, the first GPU would run the whole batch, which is not what was tuned.
            if device.members().len() == 1 {
                let got = on_gpu.run_on_device(&[("x", &tensor(&device, &x[0].1))]).unwrap();
                assert!(relative_error(&got[0].to_array().unwrap().to_f64_vec(), &want) < 1e-6);
            }
        });
    }
}

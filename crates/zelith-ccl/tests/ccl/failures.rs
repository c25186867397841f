//! Ranks that die, disagree, or lose their GPU.

use std::{env, fs, os::unix::process::ExitStatusExt, thread, time::Duration};

use zelith::{DType, Device, Tensor};
use zelith_ccl::{Combine, Communicator, Error};
use zelith_rigs::set_faults;

use crate::ranks::*;

const DEADLINE: Duration = Duration::from_secs(2);
const LAST_WORDS: &str = "rank 1 is killed";

fn die_after(delay: Duration) {
    thread::sleep(delay);
    println!("{LAST_WORDS}");
    // SAFETY: it takes no pointers.
    unsafe { libc::raise(libc::SIGKILL) };
}

/// Rank 1 dies: at once, or after `delay` while it exchanges `len` elements again and again.
fn outlive_rank_1(len: usize, delay: Option<Duration>) {
    let mut world = world();
    let tensor = Tensor::zeros(&Device::gpu(0).unwrap(), DType::F32, &[len]).unwrap();
    world.all_reduce(&tensor, Combine::Sum).unwrap();
    // That call may still need rank 1 after rank 1 has returned from it.
    let ready = |rank| env::temp_dir().join(format!("ready-{rank}"));
    fs::write(ready(world.rank()), "").unwrap();
    while !(0..world.ranks()).all(|rank| ready(rank).exists()) {
        thread::sleep(Duration::from_millis(10));
    }
    match (world.rank(), delay) {
        (1, None) => die_after(Duration::ZERO),
        (1, Some(delay)) => drop(thread::spawn(move || die_after(delay))),
        _ => world.set_timeout(DEADLINE),
    }
    let error = loop {
        if let Err(error) = world.all_reduce(&tensor, Combine::Sum) {
            break error;
        }
    };
    println!("rank {} got: {error}", world.rank());
    assert!(matches!(error, Error::Timeout { timeout: DEADLINE, .. } | Error::Library { .. }));
    assert!(matches!(world.barrier(), Err(Error::Broken(_))));
    assert_eq!(tensor.to_vec::<f32>().unwrap().len(), len);
    drop(world);
    assert_refused(Communicator::from_env(PATIENCE), &["after one has broken"]);
}

/// With `threads`, oneCCL moves the data on a thread of its own, as it does given enough cores.
fn assert_all_but_rank_1_finish(ranks: usize, threads: bool) {
    let scratch = tempfile::tempdir().unwrap();
    let start = |rank| {
        let mut command = numbered_rank(scratch.path(), rank, ranks);
        command.env("CCL_WORKER_OFFLOAD", u8::from(threads).to_string());
        command
    };
    for (rank, ended) in run_all(scratch.path(), (0..ranks).map(start)).iter().enumerate() {
        match rank {
            1 => assert!(ended.0.code().is_none() && ended.1.contains(LAST_WORDS), "{}", ended.1),
            _ => ended.assert_finished(1),
        }
    }
}

#[test]
fn a_rank_that_dies_between_calls_gives_the_others_an_error() {
    each_rank(|| outlive_rank_1(10, None));
    assert_all_but_rank_1_finish(2, true);
    assert_all_but_rank_1_finish(4, false);
}

#[test]
fn a_rank_that_dies_during_a_call_gives_the_others_an_error() {
    each_rank(|| outlive_rank_1(2 << 20, Some(Duration::from_millis(300))));
    assert_all_but_rank_1_finish(2, false);
    assert_all_but_rank_1_finish(3, true);
}

/// Calls C++'s `std::terminate` on a new thread, as oneCCL does on a fatal error.
fn terminate_on_thread(name: &str) {
    // SAFETY: oneCCL has loaded this library, and the function takes nothing.
    let terminate: extern "C" fn() = unsafe {
        *libloading::Library::new("libstdc++.so.6").unwrap().get("_ZSt9terminatev").unwrap()
    };
    thread::Builder::new().name(name.into()).spawn(move || terminate()).unwrap();
}

#[test]
fn only_the_programs_own_threads_can_terminate_it() {
    const SURVIVED: &str = "oneCCL's thread ended nothing";
    each_rank(|| {
        let _world = world();
        let threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let names = threads.filter_map(|thread| fs::read_to_string(thread.join("comm")).ok());
        assert!(names.filter(|name| name == "zelith-ccl\n").count() > 1, "oneCCL renames threads");
        terminate_on_thread("zelith-ccl");
        thread::sleep(DEADLINE);
        println!("{SURVIVED}");
        terminate_on_thread("program");
        thread::sleep(PATIENCE);
    });
    let scratch = tempfile::tempdir().unwrap();
    let mut rank = numbered_rank(scratch.path(), 0, 1);
    rank.env("CCL_WORKER_OFFLOAD", "1");
    let Ended(status, printed) = run_all(scratch.path(), [rank]).remove(0);
    assert_eq!(status.signal(), Some(libc::SIGABRT), "{printed}");
    assert!(printed.contains("a thread of oneCCL has failed"), "{printed}");
    assert!(printed.contains(SURVIVED) && printed.contains("terminate called"), "{printed}");
}

#[test]
fn mpirun_ends_the_job_when_a_rank_dies() {
    each_rank(|| outlive_rank_1(10, None));
    let Ended(status, printed) = from_mpirun(2, &[]);
    assert!(status.code().is_some_and(|code| code != 0), "{status}\n{printed}");
    assert!(printed.contains(LAST_WORDS) && printed.contains("BAD TERMINATION"), "{printed}");
}

#[test]
fn ranks_that_disagree_or_fail_all_learn_why_and_go_on() {
    each_rank(|| {
        let (mut world, device) = (world(), Device::gpu(0).unwrap());
        let (rank, stream) = (world.rank(), device.stream().unwrap());
        let zeros = |dtype, shape: &[usize]| Tensor::zeros(&device, dtype, shape).unwrap();
        let (mut same, longer) = (zeros(DType::F32, &[2]), zeros(DType::F32, &[2 + rank, 1]));
        let typed = zeros([DType::F32, DType::I32][rank], &[2]);

        assert_refused(
            world.all_reduce(&longer, Combine::Sum),
            &["f32[2, 1]", "rank 1", "f32[3, 1]"],
        );
        assert_refused(world.all_reduce(&typed, Combine::Sum), &["f32[2]", "i32[2]"]);
        assert_refused(
            world.all_reduce(&same, [Combine::Min, Combine::Max][rank]),
            &["Min", "Max"],
        );
        assert_refused(world.all_gather(&longer, 1), &["f32[2, _]", "f32[3, _]"]);
        assert_refused(world.broadcast(&mut same, rank), &["from rank 0", "from rank 1"]);
        let different = if rank == 0 { world.barrier() } else { world.broadcast(&mut same, 0) };
        assert_refused(different, &["barrier", "broadcast"]);

        let blame = ["rank 1 could not take part", ""][rank];
        assert_refused(world.all_gather(&same, [0, -2][rank]), &[blame, "axis -2"]);
        assert_refused(world.broadcast(&mut same, 2 * rank), &[blame, "rank 2 of 2"]);
        let (to, from) = (stream.alloc::<u8>(4 + rank).unwrap(), stream.alloc(2).unwrap());
        assert_refused(world.all_gather_buffer(stream, &to, &from), &[blame, "buffer of 5"]);
        if rank == 1 {
            set_faults("zeCommandListAppendMemoryCopy=lose");
        }
        assert_refused(world.all_reduce(&same, Combine::Sum), &[blame, "GPU was lost"]);

        let one = Tensor::from_slice(&Device::cpu(), &[1], &[1u8]).unwrap();
        assert_eq!(world.all_reduce(&one, Combine::Sum).unwrap().to_vec::<u8>().unwrap(), [2]);
    });
    from_variables(2).iter().for_each(|rank| rank.assert_finished(1));
}

//! Branches. `threads` share an instruction pointer: they are one thread, or a fused pair. So code
//! is skipped only when neither needs it, and a thread with no running lane is taken along.

use super::thread::Thread;
use crate::isa::{Branch, Lanes};
use crate::{Kernel, Step};

/// Gives the instruction that follows the branch at `here`.
pub fn branch(
    kernel: &Kernel,
    branch: &Branch,
    lanes: &Lanes,
    here: usize,
    threads: &mut [Thread],
    break_rule: impl FnMut(&'static str) -> Step,
) -> Step<usize> {
    let next = here + 1;
    let next_or = |skip_to: usize, threads: &[Thread]| {
        let needs_next = |thread: &Thread| thread.is_running() || thread.parked_at(next) != 0;
        if threads.iter().any(needs_next) { next } else { skip_to }
    };
    match *branch {
        Branch::Leave { when, until, skip_to } if until > here => {
            for thread in threads.iter_mut() {
                let holding = holding(thread, lanes);
                let leaving = if when { holding } else { thread.registers.running() & !holding };
                thread.park(leaving, until);
            }
            Ok(next_or(skip_to, threads))
        }
        Branch::Leave { until: to, .. } | Branch::Repeat { to, skip_to: None } => {
            Ok(if divert(threads, lanes, next) { to } else { next })
        }
        Branch::Repeat { to, skip_to: Some(skip_to) } => {
            Ok(if divert(threads, lanes, next) { to } else { next_or(skip_to, threads) })
        }
        Branch::Join { skip_to } => Ok(next_or(skip_to, threads)),
        Branch::Jump(to) => {
            agreed(threads, break_rule, |thread| Ok(if jumps(thread, lanes) { to } else { next }))
        }
        Branch::JumpBy(register) => agreed(threads, break_rule, |thread| {
            if !jumps(thread, lanes) {
                return Ok(next);
            }
            let distance = thread.registers.get::<i32>(register);
            kernel.index_at(offset_of(kernel, here)? + i64::from(distance))
        }),
        Branch::Call { link, to } => {
            if !divert(threads, lanes, next) {
                return Ok(next);
            }
            for thread in threads {
                let frame = [offset_of(kernel, next)? as u32, thread.registers.running()];
                thread.registers.set(link, frame);
            }
            Ok(to)
        }
        Branch::Return { link } => {
            let back = kernel.index_at(threads[0].registers.get::<u32>(link).into())?;
            let mut are_all_back = true;
            for thread in threads {
                thread.park(holding(thread, lanes), back);
                are_all_back &=
                    thread.registers.get::<u32>(link + 4) & !thread.parked_at(back) == 0;
            }
            Ok(if are_all_back { back } else { next })
        }
    }
}

fn offset_of(kernel: &Kernel, index: usize) -> Step<i64> {
    Ok(kernel.instructions.get(index).ok_or("the code ends here")?.offset.into())
}

/// The running lanes whose predicate holds. A branch narrower than the thread decides for all of it.
fn holding(thread: &Thread, lanes: &Lanes) -> u32 {
    let (mut predicate, mut width) = (thread.registers.predicated(lanes), lanes.count);
    while width < 32 {
        predicate |= predicate << width;
        width *= 2;
    }
    predicate & thread.registers.running()
}

/// If any lane's predicate holds, parks the others at `next` and gives true.
fn divert(threads: &mut [Thread], lanes: &Lanes, next: usize) -> bool {
    let is_taken = threads.iter().any(|thread| holding(thread, lanes) != 0);
    if is_taken {
        for thread in threads {
            thread.park(thread.registers.running() & !holding(thread, lanes), next);
        }
    }
    is_taken
}

fn jumps(thread: &Thread, lanes: &Lanes) -> bool {
    thread.registers.predicated(lanes) & 1 != 0
}

/// A jump moves the instruction pointer itself, so it cannot part a pair: the first thread decides.
fn agreed(
    threads: &[Thread],
    mut break_rule: impl FnMut(&'static str) -> Step,
    target: impl Fn(&Thread) -> Step<usize>,
) -> Step<usize> {
    let mut running = threads.iter().filter(|thread| thread.is_running());
    let first = target(running.next().unwrap_or(&threads[0]))?;
    if let Some(other) = running.next()
        && target(other)? != first
    {
        break_rule("the two threads of a fused pair jump to different places")?;
    }
    Ok(first)
}

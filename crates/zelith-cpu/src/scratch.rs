//! Working memory that each thread keeps from call to call. Fresh pages would cost more than a
//! small call's arithmetic.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::memory::{LINE, first_word_of_a_line};
use crate::{Result, try_zeros};

/// The most bytes that a thread keeps, and the most allocations.
const KEPT_BYTES: usize = 4 << 20;
const KEPT_COUNT: usize = 16;

thread_local! {
    static KEPT: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// A slice that starts on a cache line, and at first holds unspecified values.
pub(crate) struct Scratch<T> {
    words: Vec<u64>,
    first_word: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(len: usize) -> Result<Self> {
        let needed = Self::words_for(len);
        Ok(Self::within(take(needed).map_or_else(|| try_zeros(needed), Ok)?, len))
    }

    /// For a length that is bounded, or near that of memory which the caller holds already.
    pub fn small(len: usize) -> Self {
        let needed = Self::words_for(len);
        Self::within(take(needed).unwrap_or_else(|| vec![0; needed]), len)
    }

    fn words_for(len: usize) -> usize {
        len.saturating_mul(size_of::<T>()).saturating_add(LINE).div_ceil(size_of::<u64>())
    }

    fn within(words: Vec<u64>, len: usize) -> Self {
        Self { first_word: first_word_of_a_line(&words), words, len, element: PhantomData }
    }
}

/// Does nothing on a thread that is ending.
fn with_kept<R>(action: impl FnOnce(&mut Vec<Vec<u64>>) -> R) -> Option<R> {
    KEPT.try_with(|kept| action(&mut kept.borrow_mut())).ok()
}

/// The smallest kept allocation that is long enough.
fn take(words: usize) -> Option<Vec<u64>> {
    with_kept(|kept| {
        let fitting = (0..kept.len()).filter(|&place| kept[place].len() >= words);
        fitting.min_by_key(|&place| kept[place].len()).map(|place| kept.remove(place))
    })?
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        cast_slice(
            &cast_slice::<_, u8>(&self.words[self.first_word..])[..self.len * size_of::<T>()],
        )
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = cast_slice_mut(&mut self.words[self.first_word..]);
        cast_slice_mut(&mut bytes[..self.len * size_of::<T>()])
    }
}

impl<T> Drop for Scratch<T> {
    /// What has lain unused for longest makes room.
    fn drop(&mut self) {
        if size_of_val(&self.words[..]) > KEPT_BYTES {
            return;
        }
        with_kept(|kept| {
            kept.push(std::mem::take(&mut self.words));
            while kept.len() > KEPT_COUNT
                || kept.iter().map(|words| size_of_val(&words[..])).sum::<usize>() > KEPT_BYTES
            {
                kept.remove(0);
            }
        });
    }
}

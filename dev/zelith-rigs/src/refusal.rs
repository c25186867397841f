//! Checks what an error says.

use std::fmt::Display;

/// Asserts that `result` is an error whose message holds each of `words`.
#[track_caller]
pub fn assert_refused<T, E: Display>(result: Result<T, E>, words: &[&str]) {
    drop(assert_says(result, words));
}

/// As [`assert_refused`], and returns the error.
#[track_caller]
pub fn assert_says<T, E: Display>(result: Result<T, E>, words: &[&str]) -> E {
    let Err(error) = result else { panic!("it succeeded, and should have said {words:?}") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    error
}

//! Things that are made once and kept.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;

/// What these locks guard is whole between statements, so a panic elsewhere does not spoil it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A map that forgets the half that was used longest ago when it is full.
pub(crate) struct Cache<K, V> {
    capacity: usize,
    entries: Mutex<Entries<K, V>>,
}

struct Entries<K, V> {
    /// Each value, and the time of its last use.
    values: HashMap<K, (V, u64)>,
    clock: u64,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        let entries = Mutex::new(Entries { values: HashMap::new(), clock: 0 });
        Self { capacity: capacity.max(1), entries }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let Entries { values, clock } = &mut *lock(&self.entries);
        let (value, used) = values.get_mut(key)?;
        *clock += 1;
        *used = *clock;
        Some(value.clone())
    }

    /// Keeps `value` unless the key has one, and returns the one that it then has.
    pub fn insert(&self, key: K, value: V) -> V {
        let Entries { values, clock } = &mut *lock(&self.entries);
        *clock += 1;
        let kept = values.entry(key).or_insert((value, *clock)).0.clone();
        if values.len() > self.capacity {
            let mut times: Vec<u64> = values.values().map(|(_, used)| *used).collect();
            let (_, &mut middle, _) = times.select_nth_unstable(values.len() / 2);
            values.retain(|_, (_, used)| *used >= middle);
        }
        kept
    }

    /// No lock is held while `make` runs, so two threads may both run it. That lets it use rayon:
    /// a worker that waits takes up other jobs, and one of those could want the same lock.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        match self.get(&key) {
            Some(value) => Ok(value),
            None => make().map(|value| self.insert(key, value)),
        }
    }

    pub fn clear(&self) {
        lock(&self.entries).values.clear();
    }
}

/// A value that one thread makes while the others wait. A failure leaves it to be tried again.
pub(crate) struct Once<V>(Mutex<Option<V>>);

impl<V: Clone> Once<V> {
    /// The one that `cache` has for `key`.
    pub fn of<K: Eq + Hash>(cache: &Cache<K, Arc<Self>>, key: K) -> Arc<Self> {
        cache.get(&key).unwrap_or_else(|| cache.insert(key, Arc::new(Self(Mutex::new(None)))))
    }

    pub fn get(&self) -> Option<V> {
        lock(&self.0).clone()
    }

    pub fn set(&self, value: V) {
        *lock(&self.0) = Some(value);
    }

    /// `make` must not use rayon: see [`Cache::get_or_make`].
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let mut value = lock(&self.0);
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(make()?).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn a_full_cache_forgets_what_was_used_longest_ago() {
        let cache = Cache::new(2);
        cache.insert("a", 1);
        cache.insert("b", 2);
        assert_eq!(cache.get(&"a"), Some(1));
        cache.insert("c", 3);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }
}

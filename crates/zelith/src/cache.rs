//! Things that are made once and kept.

use std::collections::VecDeque;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use zelith_error::lock;

use crate::Result;

/// An LRU cache that threads share.
pub(crate) struct Cache<K, V>(Mutex<LruCache<K, V>>);

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(LruCache::sparse(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN))))
    }

    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).cloned()
    }

    /// Keeps `value` unless the key has one, and returns the one that it then has.
    pub fn insert(&self, key: K, value: V) -> V {
        lock(&self.0).get_or_insert(key, || value).clone()
    }

    /// No lock is held while `make` runs, so two threads may both run it. That lets it use rayon:
    /// a worker that waits takes up other jobs, and one of those could want the same lock.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        match self.get(&key) {
            Some(value) => Ok(value),
            None => make().map(|value| self.insert(key, value)),
        }
    }

    pub fn replace(&self, key: K, value: V) {
        lock(&self.0).put(key, value);
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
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

/// Makes `used` the first of the `recent`, of which `capacity` are kept. This is an LRU cache for
/// what has no key.
pub(crate) fn put_first<T: ?Sized>(recent: &mut VecDeque<Arc<T>>, used: &Arc<T>, capacity: usize) {
    recent.retain(|other| !Arc::ptr_eq(other, used));
    recent.push_front(Arc::clone(used));
    recent.truncate(capacity);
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

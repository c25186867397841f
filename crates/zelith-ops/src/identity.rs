//! Equality and hashing for types that cannot derive them.

/// Compares and hashes a type by a key, such as a name, or its fields with the floats as bits.
macro_rules! identified_by {
    ($type:ty, $key:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                $key(self) == $key(other)
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::hash::Hash::hash(&$key(self), state);
            }
        }
    };
}

pub(crate) use identified_by;

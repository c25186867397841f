//! The macro that gives the snapshot's structs their stored form.

/// Declares a struct of plain fields and [`crate::Reading`]s.
///
/// It is stored flat, so that scripts find a number or `null` under each name, with the maps
/// `sources` and `missing` beside the values.
macro_rules! record {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$plain_meta:meta])* $plain:ident: $plain_type:ty,)* }
        readings { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$plain_meta])* pub $plain: $plain_type,)*
            $($(#[$field_meta])* pub $field: Reading<$type>,)*
        }

        impl $name {
            /// The name and source of each reading that is known.
            pub fn sources(&self) -> impl Iterator<Item = (&'static str, Source)> {
                [$((stringify!($field), self.$field.source())),*]
                    .into_iter()
                    .filter_map(|(name, source)| Some((name, source?)))
            }

            /// The name of each reading that is unknown, and why.
            pub fn missing(&self) -> impl Iterator<Item = (&'static str, &Missing)> {
                [$((stringify!($field), self.$field.missing())),*]
                    .into_iter()
                    .filter_map(|(name, missing)| Some((name, missing?)))
            }
        }

        #[cfg(any(unix, feature = "sysman"))]
        impl $crate::record::Record for $name {
            #[cfg(unix)]
            fn unknown(why: &Missing) -> Self {
                Self {
                    $($plain: Default::default(),)*
                    $($field: Reading::Missing(why.clone()),)*
                }
            }

            fn fill(&mut self, other: Self) {
                $(self.$field.fill(other.$field);)*
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(map.serialize_entry(stringify!($plain), &self.$plain)?;)*
                $(map.serialize_entry(stringify!($field), &self.$field.value())?;)*
                map.serialize_entry("sources", &BTreeMap::from_iter(self.sources()))?;
                map.serialize_entry("missing", &BTreeMap::from_iter(self.missing()))?;
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(Default, serde::Deserialize)]
                #[serde(default)]
                struct Stored {
                    $($plain: $plain_type,)*
                    $($field: Option<$type>,)*
                    sources: BTreeMap<String, Source>,
                    missing: BTreeMap<String, Missing>,
                }
                let mut stored = Stored::deserialize(deserializer)?;
                Ok(Self {
                    $($plain: stored.$plain,)*
                    $($field: match (stored.$field, stored.sources.get(stringify!($field))) {
                        (Some(value), Some(&source)) => Reading::Known { value, source },
                        _ => Reading::Missing(
                            stored.missing.remove(stringify!($field)).unwrap_or_default(),
                        ),
                    },)*
                })
            }
        }
    };
}

pub(crate) use record;

/// What every struct declared with [`record!`] can do.
#[cfg(any(unix, feature = "sysman"))]
pub(crate) trait Record {
    /// A value whose readings are all missing for the same reason.
    #[cfg(unix)]
    fn unknown(why: &crate::Missing) -> Self;

    /// Fills each missing reading from `other`. Plain fields stay.
    fn fill(&mut self, other: Self);
}

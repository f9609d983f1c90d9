//! The conversion between a working type and the type that stores it.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::unknown::UnknownKeys;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::labels::{Labels, Operator};
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::priority::PriceFactor;
use crate::model::time::Time;

/// A working type that the journal stores as `S`.
pub trait StoredAs<S> {
    fn to_stored(&self) -> S;

    fn from_stored(stored: S) -> Self;
}

/// Implements [`StoredAs`] for a struct, from a list of `stored_field: working_field`.
///
/// The fields after `not_stored` get their defaults when they are read. Every working field must be in
/// one of the two lists, so a new field does not compile until someone has decided whether to store it.
macro_rules! map_struct {
    ($stored:ident, $working:path {
        $($key:ident: $field:ident),+ $(,)?
    } $(not_stored { $($skipped:ident),+ $(,)? })?) => {
        impl StoredAs<$stored> for $working {
            fn to_stored(&self) -> $stored {
                $stored { $($key: self.$field.to_stored()),+ }
            }

            fn from_stored(stored: $stored) -> Self {
                Self {
                    $($field: StoredAs::from_stored(stored.$key),)+
                    $($($skipped: Default::default(),)+)?
                }
            }
        }
    };
}

/// Implements [`StoredAs`] for an enum without fields, from a list of `StoredVariant: WorkingVariant`.
macro_rules! map_enum {
    ($stored:ident, $working:path { $($name:ident: $variant:ident),+ $(,)? }) => {
        impl StoredAs<$stored> for $working {
            fn to_stored(&self) -> $stored {
                match self {
                    $(Self::$variant => $stored::$name),+
                }
            }

            fn from_stored(stored: $stored) -> Self {
                match stored {
                    $($stored::$name => Self::$variant),+
                }
            }
        }
    };
}

pub(super) use {map_enum, map_struct};

macro_rules! stored_as_itself {
    ($($shared:ty),+) => {$(
        impl StoredAs<Self> for $shared {
            fn to_stored(&self) -> Self {
                self.clone()
            }

            fn from_stored(stored: Self) -> Self {
                stored
            }
        }
    )+};
}

stored_as_itself!(bool, i64, u64, usize, String, Gpus, Money, Seconds, Time, FieldPath, Operator);
stored_as_itself!(BTreeSet<String>, PriceFactor, UnknownKeys, serde_json::Value);

impl<S, W: StoredAs<S>> StoredAs<Option<S>> for Option<W> {
    fn to_stored(&self) -> Option<S> {
        self.as_ref().map(W::to_stored)
    }

    fn from_stored(stored: Option<S>) -> Self {
        stored.map(W::from_stored)
    }
}

impl<S, W: StoredAs<S>> StoredAs<Vec<S>> for Vec<W> {
    fn to_stored(&self) -> Vec<S> {
        self.iter().map(W::to_stored).collect()
    }

    fn from_stored(stored: Vec<S>) -> Self {
        stored.into_iter().map(W::from_stored).collect()
    }
}

impl<S, W: StoredAs<S>> StoredAs<BTreeMap<String, S>> for BTreeMap<String, W> {
    fn to_stored(&self) -> BTreeMap<String, S> {
        self.iter().map(|(key, value)| (key.clone(), value.to_stored())).collect()
    }

    fn from_stored(stored: BTreeMap<String, S>) -> Self {
        stored.into_iter().map(|(key, value)| (key, W::from_stored(value))).collect()
    }
}

impl StoredAs<BTreeMap<String, String>> for Labels {
    fn to_stored(&self) -> BTreeMap<String, String> {
        self.clone().into_iter().collect()
    }

    fn from_stored(stored: BTreeMap<String, String>) -> Self {
        stored.into()
    }
}

impl<S, T, V: StoredAs<S>, W: StoredAs<T>> StoredAs<(S, T)> for (V, W) {
    fn to_stored(&self) -> (S, T) {
        (self.0.to_stored(), self.1.to_stored())
    }

    fn from_stored(stored: (S, T)) -> Self {
        (V::from_stored(stored.0), W::from_stored(stored.1))
    }
}

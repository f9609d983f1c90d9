//! Money, in millionths of the cluster's one currency.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::decimal;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub fn parse(text: &str) -> Option<Self> {
        decimal::parse(text.trim(), 6).map(Self)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&decimal::format(self.0.into(), 1_000_000, 2, 6))
    }
}

//! The wall clock. The pure modules never read it: they are given the time.

use crate::model::time::Time;

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

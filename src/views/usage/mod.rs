//! Who used how much, from the journal.

mod focus;
mod spreadsheet;
mod view;

pub use self::focus::{FOCUS_GROUPS, to_focus_csv};
pub use self::view::{NO_VALUE, RoundedUsage, UsageQuery, UsageView};

//! Who used how much, from the journal.

mod focus;
mod month_file;
mod spreadsheet;
mod view;

pub use self::focus::{FOCUS_GROUPS, to_focus_csv};
pub use self::month_file::month_file;
pub use self::view::{NO_VALUE, ReportedAdjustment, RoundedUsage, UsageQuery, UsageView};

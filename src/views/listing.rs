//! The parts that list views share: why there is no list, paging, and percentages.

use serde::Serialize;

use crate::cluster::client::ApiError;
use crate::journal::JournalError;
use crate::model::prose::sentence;

pub const PAGE_SIZE: usize = 100;

/// Why a view, or a part of one, has nothing to show.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unavailable {
    /// The caller may not see what this names.
    Forbidden(String),
    /// A server did not answer, for this cause.
    Unreachable(String),
    /// The journal does not verify, for this cause.
    Damaged(String),
    /// There is nothing to list, as this sentence explains.
    Empty(String),
    /// The object that was asked for does not exist, as this sentence says.
    Missing(String),
    /// What this names is still being read.
    Loading(&'static str),
}

impl From<ApiError> for Unavailable {
    fn from(error: ApiError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl Unavailable {
    /// Classifies an error from reading the journal or the settings.
    pub fn from_error(error: anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(JournalError::Api(error)) if error.has_code(403) => {
                Self::Forbidden("gpugate's journal".to_owned())
            }
            Some(JournalError::Api(error)) => Self::Unreachable(error.to_string()),
            Some(_) => Self::Damaged(error.to_string()),
            None if error.is::<ApiError>() => Self::Unreachable(error.to_string()),
            None => Self::Empty(format!("Nothing is recorded: {error}.")),
        }
    }

    pub fn sentence(&self) -> String {
        match self {
            Self::Forbidden(what) => format!("Your account may not see {what}."),
            Self::Unreachable(text)
            | Self::Damaged(text)
            | Self::Empty(text)
            | Self::Missing(text) => sentence(text),
            Self::Loading(what) => format!("The console is still reading {what}."),
        }
    }
}

/// At least one item, or the reason that there is none.
pub type Listing<T> = Result<Vec<T>, Unavailable>;

pub fn non_empty<T>(items: Vec<T>, if_empty: &str) -> Listing<T> {
    if items.is_empty() { Err(Unavailable::Empty(if_empty.to_owned())) } else { Ok(items) }
}

/// One page of a long list. Pages are numbered from 1.
#[derive(Serialize)]
pub struct Paged<T> {
    pub items: Vec<T>,
    pub page: usize,
    pub pages: usize,
    /// The number of items on all pages.
    pub total: usize,
    pub previous: Option<usize>,
    pub next: Option<usize>,
}

impl<T: Clone> Paged<T> {
    /// The page with the number `wanted`, or the nearest page that exists.
    pub fn new(all: &[&T], wanted: usize) -> Self {
        Self::of_size(PAGE_SIZE, all, wanted)
    }

    pub fn of_size(size: usize, all: &[&T], wanted: usize) -> Self {
        let pages = all.len().div_ceil(size).max(1);
        let page = wanted.clamp(1, pages);
        let items = all.chunks(size).nth(page - 1).unwrap_or_default();
        Self {
            items: items.iter().copied().cloned().collect(),
            page,
            pages,
            total: all.len(),
            previous: (page > 1).then_some(page - 1),
            next: (page < pages).then_some(page + 1),
        }
    }
}

/// The percentage that `part` is of `whole`, rounded down. Returns None if `whole` is zero.
pub fn percent(part: impl Into<u128>, whole: impl Into<u128>) -> Option<u128> {
    part.into().saturating_mul(100).checked_div(whole.into())
}

/// The first 500 distinct names, sorted.
pub fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let sorted: std::collections::BTreeSet<&str> = names.collect();
    sorted.into_iter().take(500).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::Paged;

    #[test]
    fn a_page_number_out_of_range_gives_the_nearest_page() {
        let numbers: Vec<usize> = (0..250).collect();
        let all: Vec<&usize> = numbers.iter().collect();
        let describe = |wanted| {
            let paged = Paged::new(&all, wanted);
            (paged.previous, paged.page, paged.next, paged.items[0], paged.items.len())
        };
        assert_eq!(describe(0), (None, 1, Some(2), 0, 100));
        assert_eq!(describe(9), (Some(2), 3, None, 200, 50));
    }
}

//! The GPUs in use, kept in step with the book one run at a time.

use std::collections::HashMap;

use crate::ledger::book::Book;
use crate::model::gpus::Gpus;
use crate::policy::caps::{Cap, CapId, Caps, Holder, Scope};
use crate::policy::snapshot::Snapshot;

#[derive(Default)]
pub struct Usage {
    by_cap: HashMap<CapId, Gpus>,
    /// Whether or not a cap counts them.
    by_name: HashMap<(Scope, Option<String>), Gpus>,
}

impl Usage {
    pub fn of(book: &Book, caps: &Caps, snapshot: &Snapshot) -> Self {
        let mut usage = Self::default();
        for (holder, gpus) in book.in_use() {
            usage.change(holder, &caps.on(snapshot, holder), Gpus::ZERO, gpus);
        }
        usage
    }

    /// One of this holder's runs has gone from one size to another.
    pub fn change(&mut self, holder: &Holder, caps: &[Cap], from: Gpus, to: Gpus) {
        let adjust = |total: &mut Gpus| *total = *total + to - from;
        caps.iter().for_each(|cap| adjust(self.by_cap.entry(cap.id.clone()).or_default()));
        Scope::ALL
            .into_iter()
            .for_each(|scope| adjust(self.by_name.entry(key(scope, holder)).or_default()));
    }

    pub fn under(&self, cap: &CapId) -> Gpus {
        self.by_cap.get(cap).copied().unwrap_or_default()
    }

    /// By the holder's namespace, team and submitter.
    pub fn around(&self, holder: &Holder) -> [Gpus; 3] {
        Scope::ALL.map(|scope| self.by_name.get(&key(scope, holder)).copied().unwrap_or_default())
    }
}

fn key(scope: Scope, holder: &Holder) -> (Scope, Option<String>) {
    (scope, scope.name_in(holder).map(str::to_owned))
}

//! An applied adjustment, which format 2 added. `ledger::adjustments` says what each field means.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::convert::{StoredAs, map_struct};
use super::ledger::Account;
use super::pods::Window;
use crate::ledger::adjustments;
use crate::ledger::unknown::UnknownKeys;
use crate::model::money::Money;
use crate::model::signed_amount;
use crate::model::time::Time;
use crate::policy::adjustment;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adjustment {
    name: String,
    author: String,
    reason: String,
    spec: Value,
    applied_at: Time,
    change: Change,
    window: Window,
    amount: SignedAmount,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

map_struct!(
    Adjustment,
    adjustments::Adjustment {
        name: name,
        author: author,
        reason: reason,
        spec: spec,
        applied_at: applied_at,
        change: change,
        window: window,
        amount: amount,
        unknown_keys: unknown_keys,
    }
);

impl StoredAs<Vec<Adjustment>> for Arc<adjustments::Adjustments> {
    fn to_stored(&self) -> Vec<Adjustment> {
        self.iter().map(|adjustment| adjustment.to_stored()).collect()
    }

    fn from_stored(stored: Vec<Adjustment>) -> Self {
        let mut all = adjustments::Adjustments::default();
        for adjustment in stored {
            all.push(Arc::new(StoredAs::from_stored(adjustment)));
        }
        Self::new(all)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Change {
    Refund { namespace: String, workload: String, share: u64 },
    Reprice { flavor: String, price: Money },
    Charge { account: Account, flavor: String },
}

impl StoredAs<Change> for adjustment::Change {
    fn to_stored(&self) -> Change {
        match self.clone() {
            Self::Refund { namespace, workload, share } => {
                Change::Refund { namespace, workload, share }
            }
            Self::Reprice { flavor, price } => Change::Reprice { flavor, price },
            Self::Charge { account, flavor } => {
                Change::Charge { account: account.to_stored(), flavor }
            }
        }
    }

    fn from_stored(stored: Change) -> Self {
        match stored {
            Change::Refund { namespace, workload, share } => {
                Self::Refund { namespace, workload, share }
            }
            Change::Reprice { flavor, price } => Self::Reprice { flavor, price },
            Change::Charge { account, flavor } => {
                Self::Charge { account: StoredAs::from_stored(account), flavor }
            }
        }
    }
}

/// GPU time and cost, as decimal strings, because they can be too large for a JSON number.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SignedAmount(String, String);

impl StoredAs<SignedAmount> for signed_amount::SignedAmount {
    fn to_stored(&self) -> SignedAmount {
        SignedAmount(self.time.to_string(), self.cost.to_string())
    }

    fn from_stored(SignedAmount(time, cost): SignedAmount) -> Self {
        Self { time: time.parse().unwrap_or_default(), cost: cost.parse().unwrap_or_default() }
    }
}

//! Whether a requester is the controller of an owner that it names.
//!
//! Anyone can write an ownerReference. A controller is known by its right to update the owner's
//! status or finalizers, which Kubernetes' `edit` and `admin` roles do not give.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::client::{ApiError, Client};
use crate::api::{ACCESS_REVIEWS, Resource};

/// A refusal is kept briefly, so that an operator whose rights arrive after it does is not stuck.
const KEEP_YES: Duration = Duration::from_secs(300);
const KEEP_NO: Duration = Duration::from_secs(5);
const MOST_ANSWERS: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub user: String,
    pub groups: Vec<String>,
    pub owner: Resource,
    pub namespace: String,
}

#[derive(Default)]
pub struct Controllers(Mutex<HashMap<Question, (bool, Instant)>>);

impl Controllers {
    pub async fn includes(&self, client: &Client, question: Question) -> Result<bool, ApiError> {
        if let Some((answer, _)) =
            self.answers().get(&question).filter(|(_, until)| Instant::now() < *until)
        {
            return Ok(*answer);
        }
        let answer = may_update(client, &question, "status").await?
            || may_update(client, &question, "finalizers").await?;
        let mut answers = self.answers();
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        answers
            .insert(question, (answer, Instant::now() + if answer { KEEP_YES } else { KEEP_NO }));
        Ok(answer)
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<Question, (bool, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn may_update(
    client: &Client,
    question: &Question,
    subresource: &str,
) -> Result<bool, ApiError> {
    let review = json!({
        "apiVersion": ACCESS_REVIEWS.api_version,
        "kind": ACCESS_REVIEWS.kind,
        "spec": {
            "user": question.user,
            "groups": question.groups,
            "resourceAttributes": {
                "verb": "update",
                "group": question.owner.group(),
                "resource": question.owner.plural,
                "subresource": subresource,
                "namespace": question.namespace,
            },
        },
    });
    let answer = client.create(ACCESS_REVIEWS, &review).await?;
    Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
}

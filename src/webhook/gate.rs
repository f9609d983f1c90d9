//! One request's way from the wire to the engine and back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::answer::{self, unavailable};
use super::own_kinds;
use super::review::{Operation, Request, Response};
use crate::cluster::access::{Controllers, Question};
use crate::cluster::cache::{Cache, with_live};
use crate::cluster::now;
use crate::journal::reader;
use crate::journal::shelf::ConfigMaps;
use crate::model::facts::Need;
use crate::model::field::Field;
use crate::model::keys;
use crate::model::kinds::Kind;
use crate::model::prose::{joined, quoted};
use crate::model::workload::Workload;
use crate::policy::engine::{self, Submission};
use crate::policy::snapshot::Snapshot;
use crate::telemetry::trace::Span;

/// For one round of live reads, well inside the API server's 10 s for the whole call.
const LIVE_READS: Duration = Duration::from_secs(3);
/// Each round can find the next link: Namespace, LocalQueue, ClusterQueue, then flavors and checks.
const MOST_ROUNDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Mutate,
    Validate,
}

pub struct Gate {
    cache: Arc<Cache>,
    /// None when serving from files.
    home: Option<ConfigMaps>,
    controllers: Controllers,
}

impl Gate {
    pub fn new(cache: Arc<Cache>, home: Option<ConfigMaps>) -> Self {
        Self { cache, home, controllers: Controllers::default() }
    }

    pub(super) async fn review(
        &self,
        step: Step,
        request: &Request<'_>,
        span: &mut Span,
    ) -> Response {
        let Some(snapshot) = self.cache.snapshot() else {
            return unavailable("gpugate is starting, and has not read its policies yet", span);
        };
        if matches!(request.operation, Operation::Delete | Operation::Connect)
            || !request.sub_resource.is_empty()
        {
            return Response::allow();
        }
        let (group, name) = (&request.kind.group, &request.kind.kind);
        match (Kind::find(group, name), step) {
            (Some(kind), _) => self.review_workload(step, kind, request, snapshot, span).await,
            (None, Step::Mutate) => Response::allow(),
            (None, Step::Validate) if group == keys::GROUP => own_kinds::review(request),
            (None, Step::Validate) => {
                let mut response = Response::allow();
                response.warn(
                    [format!("gpugate does not judge the kind {}.", quoted(name))].into_iter(),
                );
                response
            }
        }
    }

    async fn review_workload(
        &self,
        step: Step,
        kind: &'static Kind,
        request: &Request<'_>,
        snapshot: Arc<Snapshot>,
        span: &mut Span,
    ) -> Response {
        let read = |object| kind.read(object, &request.namespace, &snapshot.settings.accelerators);
        let workload = match read(&request.object) {
            Ok(workload) => workload,
            Err(_) if step == Step::Mutate => return Response::allow(),
            Err(malformed) => return answer::unreadable(request, &snapshot, &malformed, span),
        };
        // An old object that cannot be read excuses nothing.
        let old = (request.operation == Operation::Update)
            .then(|| read(&request.old_object).unwrap_or_else(|_| Workload::default()));
        let by_controller = match self.is_controller(request, &workload, &snapshot).await {
            Ok(answer) => answer,
            // An update can still be judged for what it changes. A child would be queued twice.
            Err(_) if old.is_some() => false,
            Err(cause) => {
                return unavailable(
                    &format!(
                        "gpugate cannot tell whether the owner's controller sent this: {cause}"
                    ),
                    span,
                );
            }
        };
        let requester = Some(&*request.user_info.username).filter(|name| !name.is_empty());
        let traceparent = span.traceparent();
        let submission = Submission {
            kind,
            workload: &workload,
            old: old.as_ref(),
            requester,
            by_controller,
            now: now(),
            traceparent: traceparent.as_deref(),
        };

        if step == Step::Mutate {
            let mutate =
                |snapshot: &Snapshot| engine::mutate(snapshot, &submission, &request.object);
            let mutation = self.with_facts(snapshot, mutate, |mutation| &mutation.needs).await;
            return match mutation.needs.first().filter(|_| self.home.is_some()) {
                // Half a patch could let the workload in with no queue.
                Some(need) => unavailable(&format!("gpugate could not read {need}"), span),
                None => answer::patched(&workload, &mutation, span),
            };
        }
        let snapshot = match self
            .home
            .as_ref()
            .filter(|_| engine::needs_usage(&snapshot, &submission))
        {
            None => snapshot,
            Some(home) => match timeout(LIVE_READS, reader::in_use(home)).await {
                Ok(Ok(in_use)) => Arc::new(snapshot.with_usage(in_use)),
                _ => {
                    return unavailable("gpugate could not read how many GPUs are in use", span);
                }
            },
        };
        let validate = |snapshot: &Snapshot| engine::validate(snapshot, &submission);
        let verdict = self.with_facts(snapshot, validate, |verdict| &verdict.needs).await;
        answer::judged_by(request, &workload, &verdict, span)
    }

    /// Asks the engine, and again whenever it lacked a fact that can be read live.
    async fn with_facts<T>(
        &self,
        mut snapshot: Arc<Snapshot>,
        decide: impl Fn(&Snapshot) -> T,
        needs: impl Fn(&T) -> &[Need],
    ) -> T {
        let mut outcome = decide(&snapshot);
        for _ in 0..MOST_ROUNDS {
            let Some(ConfigMaps { client, .. }) =
                self.home.as_ref().filter(|_| !needs(&outcome).is_empty())
            else {
                break;
            };
            match timeout(LIVE_READS, with_live(client, &snapshot, needs(&outcome))).await {
                Ok(Ok(fuller)) => snapshot = Arc::new(fuller),
                failed => {
                    let error = failed
                        .ok()
                        .and_then(Result::err)
                        .map_or("no answer in time".into(), |e| e.to_string());
                    tracing::warn!(
                        needs = joined(needs(&outcome), "and"),
                        error,
                        "live read failed"
                    );
                    break;
                }
            }
            outcome = decide(&snapshot);
        }
        outcome
    }

    async fn is_controller(
        &self,
        request: &Request<'_>,
        workload: &Workload,
        snapshot: &Snapshot,
    ) -> Result<bool, String> {
        let Some(owner) = workload.controller.as_ref().and_then(Kind::of_owner) else {
            return Ok(false);
        };
        let (user, settings) = (&request.user_info.username, &snapshot.settings);
        if settings.trusted_controllers.iter().any(|trusted| trusted == user) {
            return Ok(true);
        }
        // A GitOps tool often has every right, and applies whatever its users wrote.
        let is_moot = settings.is_trusted_submitter(user)
            || snapshot.matching(&workload.namespace, workload.is_accelerated()).next().is_none();
        let Some(ConfigMaps { client, .. }) = self.home.as_ref().filter(|_| !is_moot) else {
            return Ok(false);
        };
        let groups = Field::root(&request.user_info.groups);
        let groups = groups
            .items()
            .into_iter()
            .flatten()
            .filter_map(|g| Some(g.text().ok()??.to_owned()))
            .collect();
        let question = Question {
            user: user.to_string(),
            groups,
            owner: owner.into(),
            namespace: workload.namespace.clone(),
        };
        match timeout(LIVE_READS, self.controllers.includes(client, question)).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err("the API server did not answer in time".to_owned()),
        }
    }
}

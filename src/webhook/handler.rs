//! One request's way from the wire to the engine and back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::answer::{self, unavailable};
use super::review::{Operation, Request, Response};
use super::{own_kinds, ownership};
use crate::cluster::access::AccessCache;
use crate::cluster::cache::{Cache, with_live};
use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::journal::reader;
use crate::model::facts::Need;
use crate::model::field::Read;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kinds::{Kind, Role};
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
pub enum Phase {
    Mutate,
    Validate,
}

/// The object that a request would store, and the one that it would replace.
#[derive(Clone, Copy)]
struct Change<'a> {
    kind: &'static Kind,
    object: &'a Json<'a>,
    old: Option<&'a Json<'a>>,
}

/// A change as the rules see it.
struct Reading {
    workloads: Read<(Workload, Option<Workload>)>,
    needs: Vec<Need>,
}

impl Change<'_> {
    fn read(self, namespace: &str, snapshot: &Snapshot) -> Reading {
        let read = |object| self.kind.read(object, snapshot.context(namespace));
        // An old object that cannot be read excuses nothing.
        let workloads = read(self.object)
            .map(|workload| (workload, self.old.map(|old| read(old).unwrap_or_default())));
        let both = workloads.iter().flat_map(|(workload, old)| old.iter().chain([workload]));
        let needs = both
            .flat_map(Workload::needs)
            .filter(|_| snapshot.matching(namespace, true).next().is_some());
        Reading { needs: needs.cloned().collect(), workloads }
    }
}

pub struct AdmissionHandler {
    cache: Arc<Cache>,
    /// None when serving from files.
    cluster: Option<NamespacedClient>,
    controllers: AccessCache,
}

impl AdmissionHandler {
    pub fn new(cache: Arc<Cache>, cluster: Option<NamespacedClient>) -> Self {
        Self { cache, cluster, controllers: AccessCache::default() }
    }

    pub(super) async fn review(
        &self,
        phase: Phase,
        request: &Request<'_>,
        span: &mut Span,
    ) -> Response {
        let Some(snapshot) = self.cache.snapshot() else {
            return unavailable("gpugate is starting, and has not read its policies yet", span);
        };
        match (request.operation, &*request.sub_resource, phase) {
            (Operation::Create | Operation::Update, "", _) => {}
            (Operation::Update, "ephemeralcontainers", Phase::Validate) => {}
            (Operation::Update, "scale", Phase::Validate) => {
                return self.review_scale(request, snapshot, span).await;
            }
            _ => return Response::allow(),
        }
        let (group, name) = (&request.kind.group, &request.kind.kind);
        match (snapshot.settings.accelerators.kind(group, name), phase) {
            (Some(kind), _) => {
                let old = (request.operation == Operation::Update).then_some(&request.old_object);
                self.review_workload(
                    phase,
                    Change { kind, object: &request.object, old },
                    request,
                    snapshot,
                    span,
                )
                .await
            }
            (None, Phase::Mutate) => Response::allow(),
            (None, Phase::Validate) if group == keys::GROUP => own_kinds::review(request),
            (None, Phase::Validate) => {
                let mut response = Response::allow();
                response.warn(
                    [format!("gpugate does not judge the kind {}.", quoted(name))].into_iter(),
                );
                response
            }
        }
    }

    /// A Scale holds only a number, so it is judged as the same change to the object itself.
    async fn review_scale(
        &self,
        request: &Request<'_>,
        snapshot: Arc<Snapshot>,
        span: &mut Span,
    ) -> Response {
        let replicas = |scale: &Json<'_>| {
            scale.to_value().pointer("/spec/replicas").and_then(Value::as_u64).unwrap_or(0)
        };
        let is_scaled = |kind: &&Kind| {
            kind.group() == request.resource.group && kind.plural == request.resource.resource
        };
        let is_judged = replicas(&request.object) > replicas(&request.old_object)
            && snapshot.matching(&request.namespace, true).next().is_some();
        let kind = snapshot.settings.accelerators.kinds().find(is_scaled).filter(|_| is_judged);
        let Some((kind, cluster)) = kind.zip(self.cluster.as_ref()) else {
            return Response::allow();
        };

        let key = format!("{}/{}", request.namespace, request.name());
        let Ok(Ok(Some(old))) = timeout(LIVE_READS, cluster.client.get(kind.into(), &key)).await
        else {
            // As when gpugate is down: most of what scales has no GPU, and the check is still to come.
            tracing::warn!(
                kind = kind.name,
                key,
                "cannot read what is being scaled; letting it pass"
            );
            return Response::allow();
        };
        let mut object = old.clone();
        let patch = kind
            .scale_field()
            .rsplit('.')
            .fold(json!(replicas(&request.object)), |inner, key| json!({key: inner}));
        json_patch::merge(&mut object, &patch);
        let change = Change { kind, object: &Json::of(&object), old: Some(&Json::of(&old)) };
        self.review_workload(Phase::Validate, change, request, snapshot, span).await
    }

    async fn review_workload(
        &self,
        phase: Phase,
        change: Change<'_>,
        request: &Request<'_>,
        mut snapshot: Arc<Snapshot>,
        span: &mut Span,
    ) -> Response {
        let read = |snapshot: &Snapshot| change.read(&request.namespace, snapshot);
        let (workload, mut old) =
            match self.with_facts(&mut snapshot, read, |reading| &reading.needs).await.workloads {
                Ok(both) => both,
                Err(_) if phase == Phase::Mutate => return Response::allow(),
                Err(malformed) => return answer::unreadable(request, &snapshot, &malformed, span),
            };
        if let Some(old) = old.as_ref().filter(|_| request.sub_resource == "ephemeralcontainers") {
            let verdict = engine::validate_added_images(&snapshot, &workload, old, now());
            return answer::judged_by(request, &workload, &verdict, span);
        }
        // Nothing judged it while it was bare, and from now on its pods would pass as children.
        let is_adopted = |old: &mut Workload| {
            change.kind.role == Role::Relay && old.controller != workload.controller
        };
        let made_by = match old.take_if(is_adopted) {
            Some(_) => Ok(None),
            None => self.made_by(request, &workload, &snapshot).await,
        };
        let made_by = match made_by {
            Ok(answer) => answer,
            // An update can still be judged for what it changes. A child would be queued twice.
            Err(_) if old.is_some() => None,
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
            workload: &workload,
            old: old.as_ref(),
            requester,
            made_by,
            now: now(),
            traceparent: traceparent.as_deref(),
        };

        if phase == Phase::Mutate {
            let mutate = |snapshot: &Snapshot| engine::mutate(snapshot, &submission, change.object);
            let mutation = self.with_facts(&mut snapshot, mutate, |mutation| &mutation.needs).await;
            return match mutation.needs.first().filter(|_| self.cluster.is_some()) {
                // Half a patch could let the workload in with no queue.
                Some(need) => unavailable(&format!("gpugate could not read {need}"), span),
                None => answer::patched(&workload, &mutation, span),
            };
        }
        let mut snapshot = match self
            .cluster
            .as_ref()
            .filter(|_| engine::needs_usage(&snapshot, &submission))
        {
            None => snapshot,
            Some(cluster) => match timeout(LIVE_READS, reader::in_use(cluster)).await {
                Ok(Ok(in_use)) => Arc::new(snapshot.with_usage(in_use)),
                _ => {
                    return unavailable("gpugate could not read how many GPUs are in use", span);
                }
            },
        };
        let validate = |snapshot: &Snapshot| engine::validate(snapshot, &submission);
        let verdict = self.with_facts(&mut snapshot, validate, |verdict| &verdict.needs).await;
        answer::judged_by(request, &workload, &verdict, span)
    }

    /// Asks the engine, and again whenever it lacked a fact that can be read live.
    async fn with_facts<T>(
        &self,
        snapshot: &mut Arc<Snapshot>,
        decide: impl Fn(&Snapshot) -> T,
        needs: impl Fn(&T) -> &[Need],
    ) -> T {
        let mut outcome = decide(snapshot);
        for _ in 0..MOST_ROUNDS {
            let Some(NamespacedClient { client, .. }) =
                self.cluster.as_ref().filter(|_| !needs(&outcome).is_empty())
            else {
                break;
            };
            match timeout(LIVE_READS, with_live(client, snapshot, needs(&outcome))).await {
                Ok(Ok(fuller)) => *snapshot = Arc::new(fuller),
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
            outcome = decide(snapshot);
        }
        outcome
    }

    async fn made_by(
        &self,
        request: &Request<'_>,
        workload: &Workload,
        snapshot: &Snapshot,
    ) -> Result<Option<Role>, String> {
        if workload.controller.is_none() {
            return Ok(None);
        }
        let cluster = self.cluster.as_ref().map(|cluster| (&cluster.client, &self.controllers));
        match timeout(LIVE_READS, ownership::made_by(cluster, request, workload, snapshot)).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err("the API server did not answer in time".to_owned()),
        }
    }
}

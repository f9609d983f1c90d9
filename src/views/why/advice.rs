//! What a cause means, what would change it, and what to run next.

use serde::Serialize;

use super::cause::{Cause, Situation};
use super::commands::{Command, Commands};
use super::queue_problem::QueueProblem;
use super::rollout::StuckRollout;
use super::time_limit;
use crate::api::{PODS, WORKLOADS};
use crate::cluster::client::{ApiError, Client};
use crate::limits::planner::NoStart;
use crate::model::facts::FactKind;
use crate::model::object_ref::{ObjectKind, mentions};
use crate::model::prose::{joined, quoted};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::model::{keys, rollout};
use crate::views::leader::Leader;
use crate::views::objects::ParsedWorkload;
use crate::views::progress::{JobState, Layer};
use crate::views::refused_pods::PodRefusal;

const MAX_POD_NAMES: usize = 5;

#[derive(Serialize)]
pub struct Advice {
    pub cause: Cause,
    /// What the state means.
    pub summary: String,
    /// When the state may change.
    pub changes: String,
    /// The one command to run next. The reader has the rights for it.
    pub next: String,
}

/// Advice for any reader. Its commands are in order of preference: first a fix, and then a closer look.
struct Draft {
    summary: String,
    changes: String,
    commands: Vec<Command>,
}

fn draft(summary: &str, changes: &str, commands: impl IntoIterator<Item = Command>) -> Draft {
    Draft {
        summary: summary.to_owned(),
        changes: changes.to_owned(),
        commands: commands.into_iter().collect(),
    }
}

pub struct Adviser<'a> {
    pub situation: &'a Situation<'a>,
    /// The job as the rules see it, if the reader may.
    pub job: Option<&'a Workload>,
    pub commands: Commands<'a>,
}

impl Adviser<'_> {
    pub async fn advise(&self, client: &Client) -> Result<Advice, ApiError> {
        let cause = self.situation.cause();
        let Draft { summary, changes, mut commands } = self.draft(cause);
        commands.extend([self.commands.events(), self.commands.describe_job()]);
        Ok(Advice {
            cause,
            summary,
            changes,
            next: self.commands.first_allowed(commands, client).await?,
        })
    }

    fn draft(&self, cause: Cause) -> Draft {
        let (commands, context) = (self.commands, self.situation.context);
        let held_work = || [commands.list(WORKLOADS, &["-L", keys::HELD])];
        let capacity = || commands.read_allowance("capacity");
        match cause {
            Cause::CapFull => draft(
                "gpugate holds it until a cap on GPUs has room.",
                "It starts by itself when other work under that cap ends. A job with fewer GPUs may start sooner.",
                held_work(),
            ),
            Cause::WorkAhead => draft(
                "gpugate holds it behind earlier work that waits for the same cap.",
                &format!(
                    "It starts by itself in its turn. It goes first if the cap has room for it, and a time limit in the \
                     label {} ends before that work is due to start.",
                    keys::MAX_EXEC_TIME
                ),
                held_work(),
            ),
            Cause::LingeringPods => self.lingering_pods(),
            Cause::ServicesFillCap => draft(
                "gpugate holds it because services fill its cap, and they do not end by themselves.",
                "When a service under that cap is scaled down, or an administrator raises the cap.",
                held_work(),
            ),
            Cause::NeverFits => draft(
                "gpugate holds it because it is larger than the whole of a cap or a budget.",
                "Only if an administrator raises that limit. Otherwise submit a smaller job.",
                self.edit(ObjectKind::Budget)
                    .into_iter()
                    .chain(self.edit(ObjectKind::Policy))
                    .chain([capacity()]),
            ),
            Cause::BudgetExhausted => self.budget_exhausted(),
            Cause::BudgetEnded => draft(
                "gpugate holds it because it would run past the end of its budget.",
                "When an administrator moves the budget's end, or deletes the budget.",
                self.edit(ObjectKind::Budget)
                    .into_iter()
                    .chain([commands.read_allowance("balance")]),
            ),
            Cause::Preempted => draft(
                "gpugate has stopped it for a job of higher priority under the same cap.",
                "It starts again by itself, from the beginning, when that cap has room.",
                held_work(),
            ),
            Cause::AwaitsPreemption => draft(
                "Jobs of lower priority have been stopped for it, and their pods still hold GPUs.",
                "It starts by itself when those pods have ended, which takes their grace period at the most.",
                [commands.get_pods(&[])],
            ),
            Cause::PolicyGracePeriod => draft(
                &format!(
                    "It was accepted earlier, and {} would now reject it.",
                    self.rule("a rule, a limit or a price")
                ),
                &format!("When an administrator undoes that change.{}", self.rejection()),
                self.edit_mentioned(),
            ),
            Cause::HouseRule | Cause::BrokenRule => draft(
                &format!("gpugate holds it because {} now forbids it.", self.rule("a policy")),
                "When an administrator changes the policy or grants an exception. Or submit a job that keeps the rule.",
                self.edit(ObjectKind::Policy),
            ),
            Cause::MalformedPolicy => draft(
                "gpugate holds it because a policy or a budget is malformed.",
                &format!("When an administrator fixes that.{}", self.rejection()),
                self.edit_mentioned().chain([commands.doctor()]),
            ),
            Cause::UnreadablePrice => draft(
                "gpugate holds it because something that it is judged by, such as a price, cannot be read.",
                "It starts by itself once an administrator has corrected that.",
                self.edit(ObjectKind::ResourceFlavor).into_iter().chain([commands.doctor()]),
            ),
            Cause::StuckRollout => self.stuck_rollout(),
            Cause::ReplacementWaits => self.replacement_waits(),
            Cause::PodsRefused => draft(
                "gpugate refuses a pod that its controller tries to create.",
                "When the pod keeps the rules. Correct the job, or ask an administrator about whatever changes its pods.",
                [],
            ),
            Cause::Rejected => draft(
                &format!("gpugate has rejected it, under {}.", self.rule("its policy")),
                "This is final. Delete the job, fix it and submit it again.",
                self.delete(),
            ),
            Cause::OutOfTime => self.out_of_time(),
            Cause::AwaitsDecision if self.situation.is_answer_overdue() => draft(
                &format!(
                    "gpugate is running, and has not decided for {}.",
                    self.situation.unanswered_for().as_age()
                ),
                "When gpugate can read the job and write its journal. Its log says what is in the way.",
                [commands.doctor()],
            ),
            Cause::AwaitsDecision => {
                draft("It waits for gpugate's decision.", "Within seconds.", [])
            }
            Cause::GpugateDown => self.gpugate_down(),
            Cause::QuotaInUse => draft(
                "It waits for Kueue's quota.",
                "When admitted work in its ClusterQueue or its cohort ends, or is preempted.",
                [commands.list(WORKLOADS, &[])],
            ),
            Cause::StrictOrder => draft(
                match context.cluster_queue {
                    Some(_) => "Its queue is StrictFIFO, and earlier work there waits for quota.",
                    None => {
                        "Kueue has not tried it. Earlier work waits in a StrictFIFO queue, or Kueue is down."
                    }
                },
                "When the work ahead of it has started or has been deleted.",
                [commands.list(WORKLOADS, &[])],
            ),
            Cause::PreemptedByKueue => draft(
                "Kueue has stopped it to give its quota to other work.",
                "It starts again by itself when its queue has quota.",
                [commands.list(WORKLOADS, &[])],
            ),
            Cause::RequeueBackoff => draft(
                "Kueue has taken its quota back, because its pods did not get ready or a check asked for a retry.",
                "It is queued again by itself after Kueue's backoff. Mend what stopped it, or that happens again.",
                [commands.describe(WORKLOADS, self.workload_name())],
            ),
            Cause::QueueMissing => self.queue_missing(),
            Cause::QueueStopped => self.queue_stopped(),
            Cause::QueueInactive => self.queue_inactive(),
            Cause::QueueTooSmall => draft(
                "Its queue is too small for it, even when it is empty.",
                "Only if the queue gets more quota. Submit the job again with fewer GPUs, or to a larger queue.",
                [capacity(), commands.list(FactKind::LocalQueue.into(), &[])],
            ),
            Cause::NoFlavor => draft(
                "No flavor of its queue suits its node selector, its tolerations and its resources.",
                "Only if the queue gets such a flavor. Submit the job again for one that it has.",
                [commands.read_allowance("balance")],
            ),
            Cause::OtherCheck => draft(
                "It has quota, and Kueue waits for another AdmissionCheck.",
                "When that check answers.",
                [commands.describe(WORKLOADS, self.workload_name())],
            ),
            Cause::RejectedByOtherCheck => draft(
                "Another AdmissionCheck has rejected it.",
                "This is final. Delete the job, fix it and submit it again.",
                self.delete(),
            ),
            Cause::Deactivated => draft(
                "Its Workload has been deactivated.",
                "When someone who may edit the Workload activates it again.",
                [commands.activate_workload(self.workload_name())],
            ),
            Cause::NotQueued => draft(
                "It names a queue, and Kueue has made no Workload for it.",
                "Within seconds. If this lasts, Kueue is down, or does not manage this kind or namespace.",
                [],
            ),
            Cause::Unschedulable => draft(
                "It is admitted, and no node can take one of its pods.",
                "When a node that fits has room, or is added.",
                self.inspect(),
            ),
            Cause::Scheduling => draft(
                "It is admitted, and one of its pods has no node yet.",
                "When the scheduler places that pod.",
                self.inspect(),
            ),
            Cause::Suspended => {
                let has_field = context
                    .job
                    .as_ref()
                    .is_some_and(|it| it.json.pointer("/spec/suspend").is_some());
                let resume = if has_field {
                    commands.patch_job(r#"{"spec":{"suspend":false}}"#)
                } else {
                    commands.edit_job()
                };
                draft("It is suspended, and in no queue.", "When its owner resumes it.", [resume])
            }
            Cause::NoPods => draft(
                "It is admitted, and its controller has made no pod.",
                "When that controller creates its pods.",
                [],
            ),
            Cause::Starting => draft(
                "Its pods have nodes, and are starting.",
                "When their images are pulled and their volumes mounted.",
                self.inspect(),
            ),
            Cause::Failing => draft(
                "It was admitted and placed, and one of its pods fails.",
                "When the application or its image is fixed.",
                self.inspect(),
            ),
            Cause::Failed => draft(
                "It has failed.",
                "This is final. Fix the job and submit it again.",
                self.inspect(),
            ),
            Cause::Running => self.running(),
            Cause::Finished => draft(
                "It has finished.",
                "This is final. To run the job again, submit it again.",
                self.inspect(),
            ),
            Cause::Unknown => {
                let hidden =
                    if context.workloads.is_none() { "workloads.kueue.x-k8s.io" } else { "pods" };
                let changes = format!("Unknown. Ask for the right to list {hidden}.");
                draft(
                    "You are not allowed to see enough to tell.",
                    &changes,
                    [commands.can_i_list(hidden)],
                )
            }
        }
    }

    fn lingering_pods(&self) -> Draft {
        let pods = self.situation.context.lingering_pods.iter().take(MAX_POD_NAMES);
        let names: Vec<&str> = pods.map(|pod| &*pod.job.name).collect();
        draft(
            "gpugate holds it until a cap on GPUs has room. Pods of jobs that have ended, or were never queued, \
             hold GPUs too.",
            "It starts by itself when those pods have ended or are deleted, or other work under that cap ends.",
            // With no lingering pod here, the pods are unqueued or in the team's other namespaces.
            [if names.is_empty() { self.commands.audit() } else { self.commands.get_pods(&names) }],
        )
    }

    fn budget_exhausted(&self) -> Draft {
        let Situation { decision, plan, .. } = self.situation;
        let figures = decision.as_ref().and_then(|last| last.decision.figures.as_ref());
        let needs = figures
            .map(|it| format!(" It needs {} {}, after any work ahead of it.", it.asked, it.unit));
        let sooner = "on a grant or a higher limit from an administrator, or a refund from work that ends early";
        let has_no_period =
            plan.as_ref().is_some_and(|it| it.reason == Some(NoStart::NoBudgetPeriod));
        let start = plan.as_ref().map(|plan| plan.start);
        let changes = match (start, figures.and_then(|it| it.resets_at)) {
            (Some(Some(start)), reset) if Some(start) != reset => {
                format!("At its planned start, {}. Sooner {sooner}.", self.future(start))
            }
            (Some(Some(_)) | None, Some(reset)) => {
                format!("At {}, when the budget resets. Sooner {sooner}.", self.future(reset))
            }
            (_, Some(_)) if !has_no_period => {
                format!("In a later period of the budget, or {sooner}.")
            }
            _ => format!("Only {sooner}."),
        };
        let commands = self
            .edit(ObjectKind::Budget)
            .into_iter()
            .chain([self.commands.read_allowance("balance")]);
        draft(
            "gpugate holds it until its budget has room.",
            &format!(
                "{changes}{} A job with fewer GPUs or a shorter run time may fit now.",
                needs.unwrap_or_default()
            ),
            commands,
        )
    }

    fn stuck_rollout(&self) -> Draft {
        let (commands, name) = (self.commands, self.situation.context.name.as_str());
        match StuckRollout::of(self.situation.context, self.situation.code()) {
            Some(StuckRollout::TooManyReplicas { running, is_of_budget: true }) => draft(
                "Its budget is spent, and it cannot roll out without growing.",
                &format!("When it is scaled back to {running}, or the budget has room."),
                [commands.scale_deployment(running)],
            ),
            Some(StuckRollout::TooManyReplicas { running, .. }) => draft(
                "It cannot roll out while its cap has no room for all of its replicas.",
                &format!("When it is scaled back to {running}, or other work under that cap ends."),
                [commands.scale_deployment(running)],
            ),
            Some(StuckRollout::CostsMore) => draft(
                "Its budget is spent, and this rollout would raise what it uses.",
                "When the rollout is undone, or the budget has room.",
                [commands.undo_rollout()],
            ),
            Some(StuckRollout::NoRoomToSurge) | None => draft(
                "It cannot roll out: its cap has no room for a new pod beside the old ones.",
                "When it may stop an old pod first, with maxSurge: 0. Otherwise only if other work under that cap ends.",
                [commands.change_job(&["patch", "deployment", name, "-p", rollout::NO_SURGE])],
            ),
        }
    }

    fn replacement_waits(&self) -> Draft {
        match self.situation.context.refused_pod() {
            Some((_, PodRefusal::LeaderBehind)) => draft(
                "One of its pods is terminating, and gpugate's leader has not counted that yet.",
                "The new pod starts by itself when the leader has caught up, or the old pod has ended.",
                [self.commands.doctor(), self.commands.get_pods(&[])],
            ),
            _ => draft(
                "One of its pods is terminating, and its cap has no room for a new pod beside that one.",
                "The new pod starts by itself when the old one has ended, or the cap has room.",
                [self.commands.get_pods(&[])],
            ),
        }
    }

    fn out_of_time(&self) -> Draft {
        let [annotation, _] = keys::ESTIMATED_HOURS;
        let field = match self.job.map(time_limit::binding_field) {
            Some(Some(field)) => field.to_string(),
            Some(None) => format!("the annotation {annotation}"),
            None => format!(
                "the label {} if it has one of yours, or else the annotation {annotation}",
                keys::MAX_EXEC_TIME
            ),
        };
        let ceiling = self
            .situation
            .context
            .allowance
            .as_ref()
            .and_then(|it| it.terms.ceilings.run_time.as_ref());
        let ceiling = ceiling
            .map(|most| format!(" The policy allows {most} at the most."))
            .unwrap_or_default();
        draft(
            "It was stopped at the end of its run time.",
            &format!(
                "This is final. Submit the job again with a longer run time in {field}.{ceiling}"
            ),
            self.delete(),
        )
    }

    fn gpugate_down(&self) -> Draft {
        let Situation { context, status, now, .. } = self.situation;
        let summary = match context.leader.absent_since() {
            _ if status.state == JobState::PodsRefused => {
                "gpugate's webhook has not answered, so the job's controller could not create a pod.".to_owned()
            }
            Some(time) => format!("gpugate has been down for {}, and decides nothing.", now.since(time).as_age()),
            None => format!(
                "gpugate has not answered for {}. It is down, or cannot decide.",
                self.situation.unanswered_for().as_age()
            ),
        };
        let changes = match context.leader {
            Leader::Present(_) if status.state == JobState::PodsRefused => {
                "gpugate is running now, and the controller tries again by itself. If this lasts, the API server \
                 cannot reach the webhook."
            }
            _ => "It goes on by itself when an administrator has brought gpugate back.",
        };
        draft(&summary, changes, [self.commands.doctor()])
    }

    fn queue_missing(&self) -> Draft {
        let queues = self.situation.context.allowance.iter().flat_map(|it| &it.terms.queues);
        let own = self.situation.context.queue_name();
        let usable = queues.filter(|it| it.problem.is_none() && Some(&*it.name) != own);
        let usable: Vec<&String> = usable.map(|it| &it.name).collect();
        let others = if usable.is_empty() { "another".to_owned() } else { joined(usable, "or") };
        draft(
            "Its LocalQueue does not exist.",
            &format!("When an administrator creates it. Or submit the job again to {others}."),
            [self.commands.list(FactKind::LocalQueue.into(), &[])],
        )
    }

    fn queue_stopped(&self) -> Draft {
        let Some(QueueProblem::Stopped(queue)) = &self.situation.queue_problem else {
            return self.queue_inactive();
        };
        let subject = format!("{} {}", queue.kind, quoted(queue.short_name()));
        draft(
            &format!("Its queue admits nothing at present, because {subject} is stopped."),
            "When an administrator takes its stopPolicy off. Or submit the job again to another queue.",
            [
                self.commands.resume_queue(queue),
                self.commands.list(FactKind::LocalQueue.into(), &[]),
            ],
        )
    }

    fn queue_inactive(&self) -> Draft {
        let context = self.situation.context;
        let cause = context.queue_objects().filter_map(|it| it.inactive_message).last();
        let cause = cause.map_or(" from this namespace".to_owned(), |it| {
            format!(" at present: {}", it.trim_end_matches('.'))
        });
        let cluster_queue = context
            .local_queue
            .as_ref()
            .map(|it| ObjectKind::ClusterQueue.named(&it.spec.cluster_queue));
        let edit = cluster_queue
            .filter(|_| context.cluster_queue.is_some())
            .as_ref()
            .and_then(Command::edit);
        let describe = self
            .commands
            .describe(FactKind::LocalQueue.into(), context.queue_name().unwrap_or_default());
        draft(
            &format!("Its queue admits nothing{cause}."),
            "When an administrator mends its ClusterQueue. Or submit the job again to another queue.",
            edit.into_iter().chain([describe]),
        )
    }

    fn running(&self) -> Draft {
        if self.situation.context.is_lingering_pod() {
            return draft(
                "It runs on although its job has ended. Its GPUs are charged, and fill caps and budgets.",
                "When it ends, or is deleted and its grace period is over.",
                [self.commands.delete_job()],
            );
        }
        let changes = match self.situation.workload.and_then(ParsedWorkload::deadline) {
            Some(deadline) => &format!("Kueue stops it at {}.", self.future(deadline)),
            None => "When it ends, or is preempted.",
        };
        draft("It is running.", changes, self.inspect())
    }

    fn workload_name(&self) -> &str {
        self.situation.workload.map_or("", |workload| &workload.model.name)
    }

    /// Returns the command that deletes a job which will not start again. It never deletes running work.
    fn delete(&self) -> Option<Command> {
        let workload = self.situation.workload.map(|it| &it.model);
        match (workload, workload.and_then(|it| it.owner.as_ref())) {
            _ if self.situation.context.running_workloads() > 0 => None,
            // Kueue keeps its finalizer on a stopped group's pods until their Workload is deleted.
            (Some(group), _) if !group.group_members.is_empty() => {
                Some(self.commands.delete_workload(&group.name))
            }
            // Kueue would make the Workload again.
            (_, Some(owner)) if self.situation.context.kind == WORKLOADS.kind => {
                Some(self.commands.ask_why(&owner.kind, &owner.name))
            }
            _ => Some(self.commands.delete_job()),
        }
    }

    fn inspect(&self) -> Vec<Command> {
        let (status, commands) = (self.situation.status, self.commands);
        let Some(pod) = &status.pod else { return vec![commands.describe_job()] };
        let has_log = status.container.is_some() || status.layer == Layer::None;
        let logs = has_log.then(|| commands.logs(pod, status.container.as_deref()));
        logs.into_iter().chain([commands.describe(PODS, pod)]).collect()
    }

    /// Returns the command that edits the first object of this kind which the decision names.
    fn edit(&self, kind: ObjectKind) -> Option<Command> {
        let named = mentions(self.situation.message(), &self.situation.context.namespace);
        let is_flavor =
            |name: &str| self.situation.context.flavors.iter().any(|it| it.name == name);
        let mut of_kind = named.into_iter().filter(|it| it.object.kind == kind);
        Command::edit(&of_kind.find(|it| it.is_certain || is_flavor(&it.object.name))?.object)
    }

    fn edit_mentioned(&self) -> impl Iterator<Item = Command> {
        self.edit(ObjectKind::Budget).or(self.edit(ObjectKind::Policy)).into_iter()
    }

    /// Names the house rule that the decision rests on. Returns `otherwise` if there is none.
    fn rule(&self, otherwise: &str) -> String {
        let rule = self.situation.decision.as_ref().and_then(|last| last.decision.rule.as_ref());
        rule.map_or_else(|| otherwise.to_owned(), |rule| format!("the house rule {}", quoted(rule)))
    }

    fn rejection(&self) -> String {
        let deadline = self.situation.decision.as_ref().and_then(|last| last.rejects_at);
        deadline
            .map(|time| format!(" Otherwise it is rejected at {}.", self.future(time)))
            .unwrap_or_default()
    }

    fn future(&self, time: Time) -> String {
        time.with_distance(self.situation.now)
    }
}

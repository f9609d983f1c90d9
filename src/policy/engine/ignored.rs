//! Warnings about what the owner wrote and is not honoured, each with what takes its place.

use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::labels::{self, Labels};
use crate::model::path::FieldPath;
use crate::model::pod::Layout;
use crate::model::prose::quoted;
use crate::model::statement::{Setting, Statement, is_deadline};
use crate::policy::additions::{Stage, enforced_run_time};
use crate::policy::context::EvalContext;
use crate::policy::finding::{Action, Code, Finding};
use crate::policy::grouping::grouped;
use crate::policy::rules::elsewhere;

/// The rest of a sentence about a statement's field, and the fix.
type Problem = (String, String);

/// The context has the workload as its owner wrote it, and `added` has the labels that it gets.
pub fn findings(context: &EvalContext<'_>, added: &Labels) -> Vec<Finding> {
    let workload = context.workload;
    let Some(policy) = context.policies.first().filter(|_| workload.is_accelerated()) else {
        return Vec::new();
    };
    let in_place = in_place(context);
    let statements = in_place.iter().chain(&workload.statements);
    let policy_queue = context.policy_queue();
    let ignored = statements.filter_map(|it| {
        Some((it.setting, (&it.field, problem(context, added, policy_queue, it)?)))
    });
    let mut problems: Vec<(FieldPath, Problem)> = Vec::new();
    for (_, all) in grouped(ignored) {
        let more = elsewhere(all.len());
        let first = all.into_iter().next();
        problems.extend(first.map(|(field, (text, fix))| (field.clone(), (text + &more, fix))));
    }
    problems.extend(nested_labels(context));
    problems.extend(pod_deadline(context, added));
    let finding = |(field, (problem, fix)): (FieldPath, Problem)| Finding {
        code: Code::IgnoredSetting,
        action: Action::Warn,
        policy: policy.name.clone(),
        message: format!("{field} {problem}"),
        field,
        fix,
        exception: None,
        rule: None,
    };
    problems.into_iter().map(finding).collect()
}

/// Returns the statements in their usual place that something else can replace.
fn in_place(context: &EvalContext<'_>) -> Vec<Statement> {
    let workload = context.workload;
    let queue = workload.queue().map(|it| (Setting::Queue, workload.label_path(keys::QUEUE), it));
    let estimates = keys::ESTIMATED_HOURS.into_iter().filter_map(|key| {
        let hours = labels::value(&workload.annotations, key)?;
        Some((Setting::Estimate, workload.annotation_path(key), hours))
    });
    // Kueue reads a Deployment's time limit only on its pods.
    let limit =
        workload.time_limit().filter(|_| workload.kind == "Deployment" && !context.has_run_time());
    let limit = limit.map(|it| (Setting::TimeLimit, workload.label_path(keys::MAX_EXEC_TIME), it));
    let all = queue.into_iter().chain(estimates).chain(limit);
    all.map(|(setting, field, value)| Statement { setting, field, value: value.to_owned() })
        .collect()
}

fn problem(
    context: &EvalContext<'_>,
    added: &Labels,
    policy_queue: Option<&str>,
    statement: &Statement,
) -> Option<Problem> {
    let workload = context.workload;
    let label = |key| labels::value(added, key).or(labels::value(&workload.labels, key));
    let stored = |key| context.old.and_then(|old| labels::value(&old.labels, key));
    let value = statement.value.as_str();
    // Kueue queues each pod of a Deployment by its own labels.
    let is_read_by_kueue = workload.kind == "Deployment"
        && statement.field.pointer().starts_with("/spec/template/metadata/labels/");
    let is_lost = workload.is_schedule && statement.is_on_object();
    match statement.setting {
        Setting::Misspelt(meant) => {
            Some(("is a key that nothing reads.".to_owned(), format!("Write {meant}.")))
        }
        Setting::Queue => {
            let queue = label(keys::QUEUE).or(context.queue.filter(|_| workload.is_schedule));
            // The stored queue may be a copy that Kueue has made, and will now replace.
            let is_kueues_copy = statement.field != workload.label_path(keys::QUEUE)
                && stored(keys::QUEUE) == Some(value);
            let is_replaced = queue.is_some() || is_lost;
            (is_replaced && queue != Some(value) && !is_kueues_copy)
                .then(|| queue_problem(context, statement, queue, policy_queue))
        }
        Setting::PriorityClass => {
            let class = label(keys::PRIORITY_CLASS);
            let is_honoured = [class, stored(keys::PRIORITY_CLASS)].contains(&Some(value))
                || (is_read_by_kueue && class.is_none());
            let fix = format!("Put the label in {}.", workload.metadata.at("labels"));
            (!is_honoured)
                .then(|| (format!("is {}, but Kueue does not read it there.", quoted(value)), fix))
        }
        Setting::TimeLimit if is_read_by_kueue => None,
        Setting::Deadline if !context.has_run_time() => None,
        Setting::TimeLimit | Setting::Estimate if !context.has_run_time() => Some((
            format!(
                "has no effect, because this {} is a service, which has no run time.",
                workload.kind
            ),
            if workload.kind == "Pod" {
                "Set restartPolicy to Never if it is a job."
            } else {
                "Remove it."
            }
            .to_owned(),
        )),
        Setting::TimeLimit | Setting::Estimate | Setting::Deadline => {
            let limit = label(keys::MAX_EXEC_TIME).and_then(|it| it.parse().ok()).map(Seconds);
            run_time_problem(context, statement, limit, is_lost)
        }
    }
}

fn queue_problem(
    context: &EvalContext<'_>,
    statement: &Statement,
    queue: Option<&str>,
    policy_queue: Option<&str>,
) -> Problem {
    let (workload, value) = (context.workload, quoted(&statement.value));
    let outcome =
        queue.map_or("get no queue".to_owned(), |it| format!("go to queue {}", quoted(it)));
    let (cause, fix) = if workload.queueing.jobs_choose_queue && statement.is_on_object() {
        ("a RayCronJob cannot pass it on", "Put it on the head group's pod template.")
    } else if queue.is_some() && policy_queue == queue {
        ("the policy overrides it", "Remove it, or ask an administrator for an exception.")
    } else {
        ("the object's label names that", "Name one queue, in the object's own labels.")
    };
    (format!("is {value}, but the pods {outcome}, because {cause}."), fix.to_owned())
}

/// `limit` is the object's time limit label. `is_lost` says that the statement is not passed on to jobs.
fn run_time_problem(
    context: &EvalContext<'_>,
    statement: &Statement,
    limit: Option<Seconds>,
    is_lost: bool,
) -> Option<Problem> {
    let [annotation, _] = keys::ESTIMATED_HOURS;
    let workload = context.workload;
    let usual = workload.annotation_path(annotation);
    let Some(stated) = statement.seconds() else {
        let is_reported = context.run_time().is_err_and(|error| error.field == statement.field);
        let problem =
            format!("is {}, which is no run time, so it is ignored.", quoted(&statement.value));
        return (!is_reported).then(|| (problem, "Correct the value.".to_owned()));
    };
    if is_lost && limit.is_none() {
        let place = if workload.queueing.jobs_choose_queue {
            "the head group's pod template"
        } else {
            "its jobTemplate"
        };
        return Some((
            format!("does not reach the jobs of a {}.", workload.kind),
            format!("Put it on {place}."),
        ));
    }
    let run_time = context.run_time().ok()??;
    // A label that has not followed an edit is the subject of `rules::edits`.
    let is_stopped = limit.or(enforced_run_time(context)) == Some(run_time.seconds);
    // Kubernetes keeps a deadline itself, so only an earlier stop overrides one.
    let is_overridden = match statement.setting {
        Setting::Deadline => is_stopped && run_time.seconds < stated,
        _ => run_time.seconds != stated,
    };
    let fix = match run_time.field {
        Some(_) => "Remove one of the two, or make them agree.".to_owned(),
        None => format!("State the run time in {usual}."),
    };
    let source =
        run_time.field.map_or("the policy's default".to_owned(), |field| field.to_string());
    let effect = if is_stopped { "the job is stopped after" } else { "its run time is" };
    let problem =
        format!("says {stated}, but {effect} {}, which comes from {source}.", run_time.seconds);
    (is_overridden && !changes_fixed_limit(context)).then_some((problem, fix))
}

/// Returns whether the owner changes the time limit label when it may no longer change, which is refused.
fn changes_fixed_limit(context: &EvalContext<'_>) -> bool {
    context.old.is_some_and(|old| {
        context.workload.time_limit().is_some_and(|it| Some(it) != old.time_limit())
            && !Stage::of(context, old).may_change_time_limit(old)
    })
}

/// Returns a problem for each billing label that a nested object has with another value than the pods get.
fn nested_labels(context: &EvalContext<'_>) -> Vec<(FieldPath, Problem)> {
    let nested = &context.workload.nested_labels;
    let for_key = |key: &str| {
        let charged = context.label(key)?;
        let (path, value) = nested.iter().find_map(|(path, labels)| {
            Some((path, labels::value(labels, key).filter(|value| *value != charged)?))
        })?;
        let problem =
            format!("is {}, but the work is charged to {}.", quoted(value), quoted(charged));
        Some((path.key(key), (problem, "Use one value, or remove this label.".to_owned())))
    };
    if nested.is_empty() {
        Vec::new()
    } else {
        context.billing_keys().into_iter().filter_map(for_key).collect()
    }
}

/// Returns a problem if the whole job is stopped by what its owner wrote as the deadline of one pod.
fn pod_deadline(context: &EvalContext<'_>, added: &Labels) -> Option<(FieldPath, Problem)> {
    let (workload, derived) = (context.workload, enforced_run_time(context)?);
    // A started job keeps its limit, though fewer pods at once need more rounds.
    let limit =
        added.get(keys::MAX_EXEC_TIME).and_then(|it| it.parse().ok()).map_or(derived, Seconds);
    let field = context.run_time().ok()??.field.filter(|_| workload.time_limit().is_none())?;
    let mut templates = workload.pod_sets.iter().filter(|set| set.layout == Layout::Template);
    let is_of_pod = is_deadline(&field) && templates.any(|set| set.spec_path() == field.parent());
    let problem = format!(
        "is the only run time, so the whole job is stopped after {limit}, with any retries."
    );
    let fix = format!("Give the job's run time in the annotation {}.", keys::ESTIMATED_HOURS[0]);
    is_of_pod.then_some((field, (problem, fix)))
}

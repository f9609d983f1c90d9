//! What a state means, when it may change, and what to run next.

use crate::api::loose::Loose;
use crate::ledger::note::Note;
use crate::model::duration::Seconds;
use crate::model::kueue::KueueWorkload;
use crate::model::prose::shell_word;
use crate::model::time::Time;
use crate::policy::finding::Code;
use crate::views::gather::Dossier;
use crate::views::stages::{Layer, Stage, State};

pub struct Advice {
    pub summary: String,
    pub changes: String,
    pub next: String,
}

pub fn advise(
    dossier: &Dossier,
    stage: &Stage,
    workload: Option<&KueueWorkload>,
    now: Time,
) -> Advice {
    let kubectl = |words: &[&str]| {
        let words: Vec<String> =
            words.iter().chain(&["-n", &dossier.namespace]).map(|word| shell_word(word)).collect();
        format!("kubectl {}", words.join(" "))
    };
    let job = format!("{}/{}", dossier.kind.to_lowercase(), dossier.name);
    let (name, queue) =
        (workload.map_or("", |workload| &workload.name), dossier.queue().unwrap_or_default());
    let pod = stage.pod.as_ref().map_or("", |(pod, _)| pod);
    let logs = match &stage.pod {
        Some((_, Some(container))) => kubectl(&["logs", pod, "-c", container]),
        Some(_) if stage.layer == Layer::None => kubectl(&["logs", pod]),
        Some(_) => kubectl(&["describe", "pod", pod]),
        None => kubectl(&["describe", &job]),
    };
    let ends = workload.and_then(|w| {
        Some(w.admitted?.plus(w.time_limit?).minus(w.ran_before.unwrap_or_default()))
    });
    let (summary, changes, next) = match (stage.state, stage.layer) {
        (State::Held, _) => return held(workload.and_then(Note::on), now, &kubectl),
        (State::Rejected, layer) => (
            if layer == Layer::Policy { "gpugate's policy has rejected it." } else { "Another AdmissionCheck has rejected it." },
            "Never: Kueue treats a rejection as final. Delete it, mend it and submit it again.".to_owned(),
            kubectl(&["delete", &job]),
        ),
        (State::TimedOut, _) => (
            "Kueue has stopped it at the end of its run time.",
            "Never. Submit it again with a longer one in the annotation gpugate.dev/estimated-hours.".to_owned(),
            kubectl(&["delete", &job]),
        ),
        (State::Gated | State::Checking, Layer::Policy) => (
            "It waits for gpugate to look at it.",
            "Within seconds. If this lasts, gpugate is down or cannot write its journal.".to_owned(),
            "gpugate doctor".to_owned(),
        ),
        (State::Checking | State::Gated, _) => (
            "It has quota, and Kueue waits for another AdmissionCheck.",
            "When that check answers.".to_owned(),
            kubectl(&["describe", "workload", name]),
        ),
        (State::Paused, Layer::Quota) => (
            "Its Workload has been deactivated.",
            "When someone with the right activates it again.".to_owned(),
            kubectl(&["patch", "workload", name, "--type=merge", "-p", r#"{"spec":{"active":true}}"#]),
        ),
        (State::Paused, _) => ("It is suspended, and in no queue.", "When its owner resumes it.".to_owned(), kubectl(&["edit", &job])),
        (State::Queued, _) => {
            let stopped = dossier.queues.iter().find(|object| object.condition("Active").text("/status") == "False");
            let is_missing = dossier.queues.is_empty() && !dossier.unseen.iter().any(|what| what.starts_with("LocalQueue"));
            match stopped {
                _ if is_missing => ("Its LocalQueue does not exist.", "When it is created, or the job names another.".to_owned(), kubectl(&["get", "localqueues"])),
                Some(object) => (
                    "Its queue admits nothing at present.",
                    format!("When an administrator makes {} {} active.", object.text("/kind"), object.name()),
                    kubectl(&["describe", "localqueue", queue]),
                ),
                None => (
                    "It waits for Kueue's quota.",
                    "When admitted work in its ClusterQueue ends or is preempted. Never, if it asks for more than the limit.".to_owned(),
                    kubectl(&["get", "workloads"]),
                ),
            }
        }
        (State::NotQueued, _) => (
            "It names a queue, and Kueue has made no Workload for it.",
            "Within seconds. If this lasts, Kueue is down, or does not manage this kind or namespace.".to_owned(),
            kubectl(&["events", "--for", &job]),
        ),
        (State::NoPods, _) => ("Nothing holds it back, and its controller has made no pod.", "When that controller acts.".to_owned(), kubectl(&["events", "--for", &job])),
        (State::Unschedulable, _) => ("It is admitted, and no node can take one of its pods.", "When a node that fits has room, or is added.".to_owned(), logs),
        (State::Scheduling, _) => ("It is admitted, and one of its pods has no node yet.", "When the scheduler takes that pod up.".to_owned(), logs),
        (State::Starting, _) => ("Its pods have nodes, and are starting.", "When their images are pulled and their volumes mounted.".to_owned(), logs),
        (State::Failing, _) => ("It was admitted and placed, and one of its pods fails.", "When the application or its image is mended.".to_owned(), logs),
        (State::Failed, _) => ("It has failed.", "Never. Mend it and submit it again.".to_owned(), logs),
        (State::Unknown, _) => {
            let wanted = if dossier.workloads.is_none() { "workloads.kueue.x-k8s.io" } else { "pods" };
            ("You are not allowed to see enough to tell.", format!("Unknown. Ask for the right to list {wanted}."), kubectl(&["auth", "can-i", "list", wanted]))
        }
        (State::Succeeded | State::Finished | State::Idle, _) => ("It has finished.", "It will not.".to_owned(), logs),
        (State::Running | State::Placed | State::Admitted, _) => (
            "It is running.",
            ends.map_or("When it ends, or is preempted.".to_owned(), |end| format!("Kueue stops it at {}.", moment(end, now))),
            logs,
        ),
    };
    Advice { summary: summary.to_owned(), changes, next }
}

fn held(note: Option<Note>, now: Time, kubectl: &dyn Fn(&[&str]) -> String) -> Advice {
    let resets = note.as_ref().and_then(|note| note.decision.figures.as_ref()?.resets_at);
    let (summary, changes, next) = match note.as_ref().and_then(|note| note.decision.code) {
        Some(Code::BudgetExhausted) => (
            "gpugate holds it until its budget has room.",
            resets.map_or("On a grant, a higher limit, or a refund from work that ends early.".to_owned(), |time| {
                format!("At {}, when the budget resets. Sooner on a grant, or a refund from work that ends early.", moment(time, now))
            }),
            "kubectl get gpubudgets".to_owned(),
        ),
        Some(Code::MalformedPolicy) => (
            "gpugate holds it because a policy is malformed.",
            note.and_then(|note| note.rejects_at).map_or("When an administrator mends the policy.".to_owned(), |time| {
                format!("When an administrator mends the policy. Otherwise it is rejected at {}.", moment(time, now))
            }),
            "gpugate doctor".to_owned(),
        ),
        Some(Code::OverNamespaceQuota | Code::OverTeamQuota | Code::OverUserQuota) => (
            "gpugate holds it until a cap on GPUs has room.",
            "By itself, when other work under that cap ends. Held work starts by priority, then age.".to_owned(),
            kubectl(&["get", "workloads", "-L", "gpugate.dev/held"]),
        ),
        _ => ("gpugate's policy holds it.", "By itself, once the reason no longer stands.".to_owned(), kubectl(&["events", "--types=Warning"])),
    };
    Advice { summary: summary.to_owned(), changes, next }
}

fn moment(time: Time, now: Time) -> String {
    format!("{time} (in {})", Seconds::roughly(time.since(now)))
}

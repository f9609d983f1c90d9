//! A tour of gpugate on a real API server. Everything shown is kubectl's own output.

use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::browser::{Browser, Console};
use xtask::cluster::Cluster;
use xtask::kubelet::{self, PodState};
use xtask::kueue::Kueue;
use xtask::tools::{self, KUBERNETES};
use xtask::{ValueExt, eventually, merged, repo, samples};

/// Each refused example's file, its finding code, and the heading that introduces it.
const REFUSALS: [(&str, &str, &str); 5] = [
    (
        "label-and-registry",
        "missing_required_label",
        "A refusal gives every reason, each with its fix.",
    ),
    ("wrong-labels", "label_mismatch", "A job cannot be charged to another team."),
    ("lookalike-registry", "disallowed_image_registry", "Registries match by whole segments."),
    ("flavor", "disallowed_flavor", "Hardware is judged by the flavors that Kueue could assign."),
    ("too-many-gpus", "over_workload_gpus", "GPUs are counted over all pods."),
];

/// kubectl's exit codes.
const SUCCESS: i32 = 0;
const REFUSED: i32 = 1;

pub fn run(binary: &Path, exit: bool, screenshots: Option<&Path>) -> Result<()> {
    let (interrupt, interrupted) = std::sync::mpsc::channel();
    println!("Starting etcd, kube-apiserver and gpugate on loopback …");
    let cluster = Cluster::start()?;
    let kueue = Kueue::start(&cluster)?;
    // These delete a job's Workload with it, and give the roles `view` and `edit` their rules.
    let _controllers =
        cluster.start_controller_manager("garbagecollector,clusterrole-aggregation")?;
    let gpugate = cluster.start_gpugate(binary, &json!({}))?;
    cluster.register(&gpugate)?;
    println!("Running with {}. There is no kubelet, so no container starts.", kueue.describe());
    tools::run(cluster.kubectl()?.args([
        "config",
        "set-context",
        "--current",
        "--namespace=ml-vision",
    ]))?;

    tour(&cluster)?;
    add_nodes_and_jobs(&cluster)?;
    heading("For a job that is stuck, `why` says what stops it and what to do next.");
    for (job, expected) in [("sweep-c", "over_team_quota"), ("embed", "CrashLoopBackOff")] {
        let why = || {
            Command::new(binary)
                .args(["why", "job", job])
                .env("KUBECONFIG", cluster.kubeconfig())
                .output()
        };
        let answer = eventually(expected, || {
            let answer = String::from_utf8(why()?.stdout)?;
            ensure!(answer.contains(expected), "{answer}");
            Ok(answer)
        })?;
        println!("$ gpugate why job {job}\n{answer}");
    }
    heading("`capacity` says how large a job can start now, and what stops a larger one.");
    let capacity = tools::run(
        Command::new(binary)
            .args(["capacity", "-n=ml-vision"])
            .env("KUBECONFIG", cluster.kubeconfig()),
    )?;
    println!("$ gpugate capacity -n ml-vision\n{capacity}");
    let console = Console::start(binary, &cluster.kubeconfig())?;
    println!("The console is at {}", console.url);
    if let Some(folder) = screenshots {
        save_screenshots(&console, folder)?;
    }
    if exit {
        return Ok(());
    }
    let kubectl = KUBERNETES.program("kubectl")?;
    let folders =
        [kubectl.as_path(), binary].map(|path| path.parent().unwrap_or(path).display().to_string());
    println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
    println!(
        "  export KUBECONFIG='{}' PATH=\"{}:$PATH\"",
        cluster.kubeconfig().display(),
        folders.join(":")
    );
    println!("  kubectl explain gpupolicy.spec");
    println!("  kubectl edit gpupolicy default");
    println!("  tail -f '{}'", gpugate.scratch.path("gpugate.log").display());
    ctrlc::set_handler(move || interrupt.send(()).unwrap_or_default())?;
    Ok(interrupted.recv()?)
}

fn tour(cluster: &Cluster) -> Result<()> {
    let show = |arguments: &str, expected: &str| show(cluster, arguments, SUCCESS, expected);
    heading("An administrator sets up Kueue's queues, one policy and one budget.");
    show(
        "apply -f examples/cluster.yaml -f examples/policy.yaml -f examples/budget.yaml",
        "default created",
    )?;
    eventually("the policy", || {
        let (_, answer) =
            kubectl(cluster, "apply --dry-run=server -f examples/refused/too-many-gpus.yaml")?;
        ensure!(answer.contains("over_workload_gpus"), "{answer}");
        Ok(())
    })?;

    heading("Good jobs of each kind get their queue and their team, with no change to the files.");
    show("apply -f examples/allowed", "tune created")?;
    let columns = r"KIND:.kind,NAME:.metadata.name,TEAM:.metadata.labels.team,QUEUE:.metadata.labels.kueue\.x-k8s\.io/queue-name";
    show(&format!("get -f examples/allowed -o custom-columns={columns}"), "large")?;

    for (file, code, point) in REFUSALS {
        heading(point);
        self::show(cluster, &format!("apply -f examples/refused/{file}.yaml"), REFUSED, code)?;
    }
    hold_and_release(cluster)
}

fn hold_and_release(cluster: &Cluster) -> Result<()> {
    let show = |arguments: &str, expected: &str| show(cluster, arguments, SUCCESS, expected);
    // Kueue and the check act after `apply` has returned.
    let show_soon = |arguments: &str, expected: &str| {
        eventually(expected, || {
            let (_, output) = kubectl(cluster, arguments)?;
            ensure!(output.contains(expected), "{output}");
            Ok(())
        })?;
        show(arguments, expected)
    };
    heading(
        "A team may have 64 GPUs at once. A job that would exceed that waits, and reserves no quota.",
    );
    show("apply -f examples/held", "sweep-b created")?;
    show_soon("events --for=job/sweep-b --types=Warning", "over_team_quota")?;
    heading("It starts by itself when there is room.");
    show("delete job sweep-a", "deleted")?;
    show_soon(
        "get job sweep-b -o custom-columns=NAME:.metadata.name,SUSPENDED:.spec.suspend",
        "false",
    )?;
    heading("Each run reserves its hours and its cost from the team's budget.");
    eventually("the budget to reserve hours and cost", || {
        let budget = cluster.admin.reread(&samples::budget("vision", &json!({})))?;
        for unit in ["gpuHours", "cost"] {
            let reserved: f64 = budget.text(&format!("/status/{unit}/reserved")).parse()?;
            ensure!(reserved > 0.0, "{}", budget.at("/status"));
        }
        Ok(())
    })?;
    show("get gpubudgets", "USD")
}

/// Creates Nodes, and jobs in every state, for the console to show.
fn add_nodes_and_jobs(cluster: &Cluster) -> Result<()> {
    heading("With no kubelet here, the demo writes Nodes and pod statuses itself.");
    let api = &cluster.admin;
    for index in 0..12 {
        kubelet::node(
            api,
            &format!("gpu-{index}"),
            if index < 8 { "NVIDIA-A100-SXM4-80GB" } else { "NVIDIA-L4" },
            8,
        )?;
    }
    let (_, listed) = kubectl(cluster, "get jobs,jobsets,rayjobs,leaderworkersets -ojson")?;
    let listed: serde_json::Value = serde_json::from_str(&listed)?;
    ensure!(!listed.items("/items").is_empty(), "the tour left no jobs");
    for (index, job) in listed.items("/items").iter().enumerate() {
        kubelet::pod(api, job, &PodState::Running { node: &format!("gpu-{}", index + 1) })?;
    }
    api.create(&samples::namespace("ml-speech", &json!({"team": "speech"})))?;
    let queue = samples::cluster_queue("speech", &["l4"], 16, &["gpugate"]);
    api.create(&merged(queue, &json!({"spec": {"cohortName": "research"}})))?;
    api.create(&samples::local_queue("ml-speech", "gpu", "speech"))?;
    api.create(&samples::budget(
        "speech",
        &json!({"scope": {"team": "speech"}, "period": "Weekly", "gpuHours": 800}),
    ))?;
    let waived = json!({"codes": ["disallowed_image_registry"], "values": ["docker.io/vllm"], "reason": "A trial of vLLM"});
    api.create(&samples::exception("vllm", "ml-speech", &waived))?;
    let no_node = "0/12 nodes are available: 4 Insufficient nvidia.com/gpu, 8 node(s) didn't match Pod's node affinity/selector.";
    let jobs = [
        (
            "ml-vision",
            "embed",
            1,
            Some(PodState::Crashing { node: "gpu-0", message: "CUDA out of memory" }),
        ),
        ("ml-speech", "transcribe", 8, Some(PodState::Running { node: "gpu-8" })),
        ("ml-speech", "align", 6, Some(PodState::Unschedulable { message: no_node })),
        ("ml-speech", "distil", 8, None),
        ("ml-vision", "sweep-c", 32, None),
    ];
    for (namespace, name, gpus, state) in jobs {
        let metadata =
            json!({"name": name, "namespace": namespace, "labels": {"cost-center": "cc-1042"}});
        let job = samples::workload(
            "Job",
            &metadata,
            &samples::template("ghcr.io/acme/train:1", gpus.min(8)),
        );
        let job = api.create(&merged(job, &json!({"spec": {"parallelism": gpus.div_ceil(8)}})))?;
        if let Some(state) = state {
            eventually("the job to start", || {
                ensure!(api.reread(&job)?.at("/spec/suspend") == false, "it is suspended");
                Ok(())
            })?;
            kubelet::pod(api, &job, &state)?;
        }
    }
    Ok(())
}

fn save_screenshots(console: &Console, folder: &Path) -> Result<()> {
    let browser = Browser::start()?;
    std::fs::create_dir_all(folder)?;
    let open = |view: &str| {
        eventually("the page to load", || {
            browser.open(&format!("{}{view}", console.url))?;
            ensure!(browser.text(".loading")?.is_empty());
            Ok(())
        })
    };
    open("evidence")?;
    let decision = format!("decision?name={}", browser.text("tbody tr:first-child code")?);
    for view in [
        "workloads",
        "job?job=ml-vision/Job/sweep-c",
        "capacity",
        "budgets",
        "balance",
        "evidence",
        "queues",
        "policies",
        "policy?name=default",
        "exception?name=vllm",
        "budget?name=vision",
        "cap?name=default/team/vision",
        "cohort?name=research",
        "clusterqueue?name=gpus",
        "localqueue?name=ml-vision/gpu",
        "flavor?name=a100",
        "admissioncheck?name=gpugate",
        &decision,
    ] {
        for (width, scheme) in [(1280, "light"), (1280, "dark"), (390, "light")] {
            browser.emulate(width, scheme)?;
            open(view)?;
            let name = view.split('?').next().unwrap_or_default();
            std::fs::write(
                folder.join(format!("{name}-{width}-{scheme}.png")),
                browser.screenshot()?,
            )?;
        }
    }
    Ok(())
}

fn heading(text: &str) {
    println!("\n# {text}");
}

/// Prints a kubectl command and its output. Fails unless it exits with this code and prints the
/// expected text, so that the tour cannot claim what did not happen.
fn show(cluster: &Cluster, arguments: &str, exit_code: i32, expected: &str) -> Result<()> {
    let quote = |word: &str| {
        if word.contains(['\\', '[', '{']) { format!("'{word}'") } else { word.to_owned() }
    };
    println!("$ kubectl {}", arguments.split(' ').map(quote).collect::<Vec<_>>().join(" "));
    let (status, output) = kubectl(cluster, arguments)?;
    std::io::stdout().write_all(output.as_bytes())?;
    ensure!(status.code() == Some(exit_code), "kubectl ended with {status}");
    ensure!(output.contains(expected), "the output lacks {expected:?}");
    Ok(())
}

/// Returns kubectl's exit status, and its stderr followed by its stdout.
fn kubectl(cluster: &Cluster, arguments: &str) -> Result<(ExitStatus, String)> {
    let mut kubectl = cluster.kubectl()?;
    let output =
        kubectl.args(arguments.split(' ')).current_dir(repo("")).stdin(Stdio::null()).output()?;
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    Ok((output.status, text))
}

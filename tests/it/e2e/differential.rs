//! `check --cluster` and a server-side dry run agree on the verdict, and on what gpugate changes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use json_patch::Patch;
use serde_json::{Value, json};
use xtask::api::{Reply, collection_of, path_of};
use xtask::cases::{self, AdmissionResult, Case, EntryPoint};
use xtask::cluster::Cluster;
use xtask::kueue::Kueue;
use xtask::samples::{self, GATE};
use xtask::{ValueExt, eventually, merged, read_yaml, repo};

use super::TestEnv;
use crate::{binary, stream};

/// Leaves an object as its file has it.
struct NoWebhook;

impl EntryPoint for NoWebhook {
    fn admit(&self, _: &str, _: &Value, _: Option<&Value>) -> Result<AdmissionResult> {
        let (patch, findings, text) = Default::default();
        Ok(AdmissionResult { is_allowed: true, patch, findings, text, gpus: None })
    }
}

struct Comparison {
    env: TestEnv,
    settings: Value,
    /// The chart's `webhook.acceleratedOnly`, which a policy for all workloads needs off.
    is_accelerated_only: bool,
    agreed: usize,
    /// The objects that Kubernetes or Kueue refuses as invalid, of which `check` says nothing.
    invalid: Vec<String>,
    failures: Vec<String>,
}

impl Comparison {
    /// The queues admit no namespace, so that stored jobs stay as they are.
    fn start() -> Result<Self> {
        let cluster = Cluster::bare(&["--feature-gates=ImageVolume=true".to_owned()])?;
        cluster.install()?;
        xtask::crds::install_remaining(&cluster)?;
        let kueue = Kueue::start(&cluster)?;
        let env =
            TestEnv { gpugate: cluster.start_gpugate(binary(), &Value::Null)?, kueue, cluster };
        env.cluster.register(&env.gpugate)?;
        let comparison = Self {
            env,
            settings: Value::Null,
            is_accelerated_only: true,
            agreed: 0,
            invalid: Vec::new(),
            failures: Vec::new(),
        };
        let facts = read_yaml(&repo("tests/cases/facts.yaml"))?;
        eventually("Kueue's webhooks", || comparison.apply(&facts))?;
        Ok(comparison)
    }

    fn use_settings(&mut self, settings: &Value, is_accelerated_only: bool) -> Result<()> {
        if *settings != self.settings || is_accelerated_only != self.is_accelerated_only {
            self.env.gpugate = self.env.cluster.start_gpugate(binary(), settings)?;
            self.env.gpugate.wait_until_ready()?;
            let webhook =
                json!({"url": self.env.gpugate.url(), "acceleratedOnly": is_accelerated_only});
            let values = json!({"webhook": webhook, "settings": merged(json!({}), settings)});
            self.env.cluster.register_with(&values)?;
            (self.settings, self.is_accelerated_only) = (settings.clone(), is_accelerated_only);
        }
        Ok(())
    }

    fn apply(&self, objects: &[Value]) -> Result<()> {
        for object in unpacked(objects) {
            self.env.cluster.admin.apply(&with_quotas(object.clone()))?;
        }
        Ok(())
    }

    fn delete(&self, objects: &[Value]) -> Result<()> {
        for object in unpacked(objects).filter(|it| it["kind"] != "Namespace") {
            self.env.cluster.admin.send("DELETE", &path_of(object), &Value::Null)?;
        }
        Ok(())
    }

    /// Compares the two answers for each file. gpugate's cache may be a moment behind `check`'s reads.
    fn compare(&mut self, what: &str, files: &[Value]) -> Result<()> {
        let mut outcomes = Vec::new();
        for _ in 0..10 {
            let results = self.check(files)?;
            outcomes = files.iter().map(|file| self.compare_one(file, &results)).collect();
            if outcomes.iter().all(Result::is_ok) {
                break;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        for (file, outcome) in files.iter().zip(outcomes) {
            let name = format!("{what} ({} {})", file.text("/kind"), file.name());
            match outcome {
                Ok(None) => self.agreed += 1,
                Ok(Some(reason)) => self.invalid.push(format!("{name}: {reason:.200}")),
                Err(error) => self.failures.push(format!("{name}: {error:#}")),
            }
        }
        Ok(())
    }

    fn check(&self, files: &[Value]) -> Result<Vec<Value>> {
        let scratch = &self.env.cluster.scratch;
        let settings =
            scratch.write("settings.json", merged(json!({}), &self.settings).to_string())?;
        let files = scratch.write("files.json", stream(files))?;
        let [settings, files] = [&settings, &files].map(|path| path.to_string_lossy());
        let report = self.env.run(&["check", "--cluster", "-ojson", "--config", &settings, &files]);
        Ok(report.json().items("/results").to_vec())
    }

    /// Returns the server's reason if it refuses the file for one of its own.
    fn compare_one(&self, file: &Value, results: &[Value]) -> Result<Option<String>> {
        let is_own = |it: &&Value| it["kind"] == file["kind"] && it["name"] == file.name();
        let result = results.iter().find(is_own).unwrap_or(&Value::Null);
        let reply = self.dry_run(file, result["update"] == true)?;
        let message = reply.body.text("/message");
        ensure!(!message.contains("Internal error"), "{message}");
        if reply.code >= 300 && !message.contains("gpugate.dev\" denied") {
            return Ok(Some(format!("{} {message}", reply.code)));
        }
        // `check` knows no submitter, and says that it has skipped the rules about one.
        let skipped = result.items("/skipped");
        let is_about_a_user =
            ["over_user_quota", "user_not_in_quota_map"].iter().any(|it| message.contains(it));
        let breaks_a_skipped_rule = skipped
            .iter()
            .filter_map(|it| it.text("/rule").strip_prefix("validations."))
            .map(|name| format!("breaks rule \"{name}\""))
            .any(|it| {
                message.contains(&it) || reply.warnings.concat().replace('\\', "").contains(&it)
            });
        if (!skipped.is_empty() && is_about_a_user) || breaks_a_skipped_rule {
            return Ok(Some("the verdict depends on the submitter".to_owned()));
        }
        ensure!((result["allowed"] == true) == (reply.code < 300), "{result} against {reply:?}");
        let checked = |actions: &[&str]| -> BTreeSet<String> {
            let findings = result.items("/findings").iter();
            findings
                .filter(|it| actions.contains(&it.text("/action")))
                .map(|it| it.text("/code").to_owned())
                .collect()
        };
        ensure!(checked(&["Deny"]) == codes(message.lines().skip(1)), "{result} against {message}");
        let warned = codes(reply.warnings.iter().map(|it| it.trim_start_matches("299 - \"")));
        // A harmless update is never validated, so its old violations get no warning.
        let is_unreviewed = result["update"] == true && reply.code < 300 && warned.is_empty();
        ensure!(
            is_unreviewed || checked(&["Warn", "Waived"]) == warned,
            "{result} against {warned:?}"
        );
        if reply.code < 300 {
            same_changes(file, result, &reply.body)?;
        }
        Ok(None)
    }

    fn dry_run(&self, file: &Value, is_update: bool) -> Result<Reply> {
        if !is_update {
            return self.env.cluster.admin.send(
                "POST",
                &format!("{}?dryRun=All", collection_of(file)),
                file,
            );
        }
        let mut kubectl = self.env.cluster.kubectl()?;
        kubectl.args(["apply", "-f-", "-ojson", "--dry-run=server", "--validate=false"]);
        let output = crate::run(&mut kubectl, file.to_string().as_bytes());
        let (warnings, error): (Vec<&str>, Vec<&str>) =
            output.stderr.lines().partition(|it| it.starts_with("Warning: "));
        let warnings = warnings.into_iter().map(str::to_owned).collect();
        Ok(match output.code {
            0 => Reply { code: 200, body: output.json(), warnings },
            _ => Reply { code: 403, body: json!({"message": error.join("\n")}), warnings },
        })
    }

    fn run_case(&mut self, index: usize, case: &Case, given: &[Value]) -> Result<()> {
        let (mut files, mut earlier) = (Vec::new(), Vec::new());
        // No Kueue here has JAXJob enabled, which only the API server's answer shows.
        for kind in case.kinds().into_iter().filter(|kind| *kind != "JAXJob") {
            let (file, old) = case.objects(&NoWebhook, kind)?;
            // Only the API server writes these.
            let file = merged(file, &json!({"metadata": {"managedFields": null}}));
            // Kueue insists on the size of a pod group, which no rule reads.
            let size = (!file.label(samples::POD_GROUP).is_empty()).then_some("2");
            let size = size.map(|it| json!({"kueue.x-k8s.io/pod-group-total-count": it}));
            let file = size
                .into_iter()
                .fold(file, |file, size| merged(file, &json!({"metadata": {"annotations": size}})));
            let named = |it| merged(it, &json!({"metadata": {"name": format!("case-{index}")}}));
            files.push(named(file));
            earlier.extend(old.map(named));
        }
        // The first of the given objects is the list of facts that is there already.
        let given = &given[1..];
        let is_for_all = |it: &Value| it.text("/spec/match/workloads") == "All";
        self.use_settings(&case.settings, !given.iter().any(is_for_all))?;
        if !(earlier.is_empty() || case.is_older_than_policy()) {
            self.apply(given)?;
        }
        if !earlier.is_empty() {
            self.wait_for_policies(&given[..usize::from(!case.is_older_than_policy())])?;
            let mut kubectl = self.env.cluster.kubectl()?;
            crate::run(
                kubectl.args(["apply", "-f-", "--validate=false"]),
                stream(&earlier).as_bytes(),
            );
        }
        match self.apply(given) {
            Ok(()) => self.compare(case.name(), &files)?,
            Err(error) => self.invalid.push(format!("{}: {error}", case.name())),
        }
        self.delete(&earlier)?;
        let is_kept = |it: &Value| *it == samples::runtime();
        self.delete(&given.iter().filter(|it| !is_kept(it)).cloned().collect::<Vec<_>>())
    }

    /// Waits until gpugate has seen these policies, and the deletion of any before them.
    fn wait_for_policies(&self, policies: &[Value]) -> Result<()> {
        let last = samples::policy(
            "last",
            &json!({"match": {"namespaceSelector": {"matchLabels": {"no": "where"}}}}),
        );
        for policy in policies.iter().chain([&self.env.cluster.admin.create(&last)?]) {
            eventually("the policy's status", || {
                ensure!(!self.env.cluster.admin.reread(policy)?.condition("Ready").is_null());
                Ok(())
            })?;
        }
        self.delete(&[last])
    }

    /// Fails unless all agree, and at least `least` objects were valid enough to be compared.
    fn finish(self, least: usize) -> Result<()> {
        println!(
            "{} agree, and {} are invalid:\n{}",
            self.agreed,
            self.invalid.len(),
            self.invalid.join("\n")
        );
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        ensure!(self.agreed >= least, "only {} were compared", self.agreed);
        Ok(())
    }
}

fn unpacked(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().flat_map(|it| {
        if it["items"].is_array() { it.items("/items") } else { std::slice::from_ref(it) }
    })
}

/// Gives a ClusterQueue the quotas that its CRD requires, and that the case table leaves out. It also
/// gets to preempt, so that the webhook leaves no gate off that `check` shows.
fn with_quotas(mut object: Value) -> Value {
    if object["kind"] == "ClusterQueue" {
        object["spec"]["preemption"]["withinClusterQueue"] = "LowerOrNewerEqualPriority".into();
    }
    for group in object
        .pointer_mut("/spec/resourceGroups")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let quotas: Value = group
            .items("/coveredResources")
            .iter()
            .map(|name| json!({"name": name, "nominalQuota": 1000}))
            .collect();
        for flavor in group["flavors"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|it| it["resources"].is_null())
        {
            flavor["resources"] = quotas.clone();
        }
    }
    object
}

/// The finding codes that start these lines, after any number or "Warning:".
fn codes<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let is_code = |word: &&str| {
        *word == "undecidable"
            || (word.contains('_') && word.chars().all(|c| c == '_' || c.is_ascii_lowercase()))
    };
    let words = lines
        .flat_map(|line| line.split_whitespace().take(2))
        .filter_map(|word| word.strip_suffix(':'));
    words.filter(is_code).map(str::to_owned).collect()
}

/// Checks that the server made each change in `check`'s patch. gpugate lists all of its changes in an
/// annotation, so the same annotation shows that it made no others.
fn same_changes(file: &Value, result: &Value, stored: &Value) -> Result<()> {
    for operation in result.items("/patch") {
        let (path, value) = (operation.text("/path"), &operation["value"]);
        let is_made = match path.strip_suffix("/-") {
            Some(list) => stored.items(list).iter().any(|item| is_part_of(value, item)),
            None if operation["op"] == "remove" => {
                path.contains("runtimePatches") || stored.at(path).is_null()
            }
            None => is_part_of(value, stored.at(path)),
        };
        ensure!(is_made, "the server did not make {operation}: {stored}");
    }
    if result["update"] != true {
        let mut patched = file.clone();
        json_patch::patch(
            &mut patched,
            &serde_json::from_value::<Patch>(result["patch"].clone())?,
        )?;
        for holder in ["", "/spec/jobTemplate"] {
            for key in ["gpugate.dev/added", GATE] {
                let [ours, servers] = [&patched, stored].map(|it| it.at(holder).annotation(key));
                ensure!(ours == servers, "{key} is {ours:?}, and the server wrote {servers:?}");
            }
        }
    }
    Ok(())
}

fn is_part_of(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, value)| is_part_of(value, &whole[key])),
        Value::Array(items) => {
            items.iter().enumerate().all(|(index, item)| is_part_of(item, &whole[index]))
        }
        _ => part == whole,
    }
}

#[test]
fn on_each_row_of_the_case_table() -> Result<()> {
    let (mut comparison, mut cases) = (Comparison::start()?, cases::all()?);
    cases.sort_by_key(|(case, _)| case.settings.to_string());
    for (index, (case, given)) in cases.iter().enumerate() {
        comparison.run_case(index, case, given).with_context(|| case.name().to_owned())?;
    }
    comparison.finish(1000)
}

mod needs_upstream {
    mod needs_dra {
        use super::super::*;

        #[test]
        #[ignore = "needs the upstream folder and Kubernetes 1.34; see docs/development.md"]
        fn on_each_public_manifest() -> Result<()> {
            let mut comparison = Comparison::start()?;
            let spec = json!({
                "allowedFlavors": ["a100", "l4"], "queue": {"default": "gpu", "override": true}, "namespaceGPUQuota": {"*": 16},
                "runTime": {"default": "2h", "enforce": true}, "requiredLabels": ["team", "cost-center"],
            });
            comparison.apply(&[samples::policy("default", &spec)])?;
            let folders = std::fs::read_dir(crate::upstream().join("manifests"))?;
            for entry in
                folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path())).flatten()
            {
                let path = entry?.path();
                if path.extension().is_none_or(|it| it != "yaml") {
                    continue;
                }
                let mut objects = read_yaml(&path)?;
                objects.retain(|it| it.is_object() && it["kind"] != "Namespace");
                for object in &mut objects {
                    let name = if object.name().is_empty() { "generated" } else { object.name() };
                    let metadata = json!({"name": name, "namespace": "ml-vision"});
                    json_patch::merge(object, &json!({"metadata": metadata}));
                }
                let is_judged = |it: &Value| {
                    samples::ALL_KINDS.contains(&it.text("/kind")) && it["kind"] != "JAXJob"
                };
                let is_fact = |it: &&Value| it.text("/kind").starts_with("ResourceClaim");
                let facts: Vec<Value> = objects.iter().filter(is_fact).cloned().collect();
                objects.retain(is_judged);
                if !objects.is_empty() {
                    comparison.apply(&facts)?;
                    comparison.compare(&path.file_name().unwrap().to_string_lossy(), &objects)?;
                    comparison.delete(&facts)?;
                }
            }
            comparison.finish(40)
        }
    }
}

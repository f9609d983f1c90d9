//! The console when its token is renewed, the journal is damaged, or gpugate or the API server goes away.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Api, path_of};
use xtask::browser::{Browser, Console};
use xtask::cluster::own_object;
use xtask::{ValueExt, eventually};

use super::Viewer;
use crate::e2e::TestEnv;
use crate::{assert_contains, binary};

impl Viewer<'_> {
    /// Waits, and loads nothing, until the open page has these words and no alert.
    fn comes_to_see(&self, words: &str) -> Result<()> {
        eventually(words, || {
            let text = self.browser.text("main")?;
            ensure!(
                text.contains(words) && self.browser.text(".unreachable")?.is_empty(),
                "{text}"
            );
            Ok(())
        })
    }
}

/// Creates the service account anew, which revokes its tokens. Returns a kubeconfig with a new one.
fn renew_token(api: &Api, ca: &str) -> Result<String> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "viewer", "namespace": "default"}});
    api.send("DELETE", &path_of(&account), &Value::Null)?;
    api.create(&account)?;
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let token = api.send("POST", &format!("{}/token", path_of(&account)), &request)?.ok()?;
    Ok(Api::new(api.url.clone(), ca, token.text("/status/token").to_owned())?.kubeconfig("default"))
}

pub fn recovers_from_a_renewed_token(env: &TestEnv, browser: &Browser) -> Result<()> {
    let (cluster, everything) =
        (&env.cluster, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]));
    cluster.grant("system:serviceaccount:default:viewer", &everything)?;
    let save = |kubeconfig: String| cluster.scratch.write("renewed.kubeconfig", kubeconfig);
    let console =
        Console::start(binary(), &save(renew_token(&cluster.admin, &cluster.admin.ca)?)?)?;
    let viewer = Viewer { browser, console };
    viewer.sees("job?job=viewed/Job/held", "#layer", "GPU policy")?;
    let renewed = renew_token(&cluster.admin, &cluster.admin.ca)?;
    viewer.sees("job?job=viewed/Job/held", ".notice.unreachable", "Unreachable")?;
    save(renewed)?;
    viewer.comes_to_see("GPU policy")
}

pub fn notices_what_goes_away(env: &mut TestEnv, admin: &Viewer<'_>) -> Result<()> {
    admin.sees("evidence", ".notice.intact", "The chain is intact")?;
    env.gpugate.process.kill();
    let head = env.cluster.admin.reread(&own_object("ConfigMap", "gpugate-journal"))?;
    let head: Value = serde_json::from_str(head["data"]["head.json"].text(""))?;
    let piece = format!("{}-0", head.text("/segments/0/name"));
    env.cluster.admin.delete(&own_object("ConfigMap", &piece))?;
    admin.browser.open(&format!("{}evidence", admin.console.url))?;
    assert_eq!(admin.browser.text(".notice.intact")?, "");
    assert_contains(&admin.browser.text(".notice.damaged")?, "Not intact");
    assert_eq!(env.run(&["evidence", "verify"]).code, 1);

    admin.sees("budgets", "tbody", "Out of date")?;
    assert_contains(&admin.browser.text(".notice.down")?, "gpugate is down");

    env.cluster.control_plane.api_server.kill();
    admin.sees("job?job=viewed/Job/held", ".notice.unreachable", "Cannot reach the API server")?;
    admin.sees("workloads", ".notice.unreachable", "Stale: the cluster is unreachable")?;
    assert_contains(&admin.browser.text("tbody")?, "Held by policy");
    env.cluster.control_plane.api_server.restart()?;
    admin.comes_to_see("Held by policy")
}

//! `gpugate ui`, in headless Chromium.

mod figures;
mod links;
mod recovery;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::api::{Reply, agent};
use xtask::browser::{Browser, Console, ENTER, TAB};
use xtask::{ValueExt, eventually, kubelet, samples};

use super::why::{MARKUP, jobs_in_every_state};
use super::workloads::time_limit;
use super::{Tenant, TestEnv};
use crate::{assert_contains, binary};

const VIEWS: [&str; 13] = [
    "workloads",
    "job?job=viewed/Job/unplaced",
    "capacity",
    "budgets",
    "evidence",
    "queues",
    "balance?ns=viewed",
    "policies",
    "policy?name=viewed",
    "budget?name=viewed",
    "cap?name=viewed/team/viewed",
    "clusterqueue?name=viewed",
    "flavor?name=l4",
];

/// One user's console, and the browser that shows it.
struct Viewer<'a> {
    browser: &'a Browser,
    console: Console,
}

impl Viewer<'_> {
    /// Reloads the view until the elements that the selector matches contain these words.
    fn sees(&self, view: &str, selector: &str, words: &str) -> Result<()> {
        eventually(words, || {
            self.browser.open(&format!("{}{view}", self.console.url))?;
            ensure!(
                self.browser.text(selector)?.contains(words),
                "{view} shows:\n{}",
                self.browser.text("main")?
            );
            Ok(())
        })
    }
}

/// Starts a cluster with every kind of object. Returns the kubeconfig of the tenant `viewed` too. Everything
/// of the other tenant has `foreign` in its name.
fn two_tenants() -> Result<(TestEnv, std::path::PathBuf)> {
    let env = TestEnv::start(&json!({"leaseDuration": "5s"}))?;
    env.cluster.register(&env.gpugate)?;
    let (tenant, kubeconfig) = jobs_in_every_state(&env, "viewed")?;
    kubelet::node(tenant.api, "node", "NVIDIA-L4", 8)?;
    tenant
        .set_budget(json!({"gpuHours": 100, "grants": [{"name": "deadline", "gpuHours": 10}]}))?;
    tenant.api.apply(&samples::exception(
        "viewed",
        "viewed",
        &json!({"codes": ["missing_image_digest"]}),
    ))?;
    tenant.change_queue(json!({"cohortName": "shared"}))?;

    let foreign =
        Tenant::with_quota(&env.cluster, "foreign", 1, json!({"teamGPUQuota": {"foreign": 8}}))?;
    let mut queue = samples::cluster_queue("foreign", &["a100"], 4, &["gpugate"]);
    queue["spec"]["cohortName"] = "shared".into();
    foreign.add_queue("gpu", queue)?;
    foreign.set_budget(json!({"gpuHours": 10}))?;
    foreign.running(&foreign.submit("foreign-job", 1, time_limit(10))?)?;
    Ok((env, kubeconfig))
}

#[test]
fn every_link_leads_somewhere_for_an_administrator_and_a_tenant() -> Result<()> {
    let (env, kubeconfig) = two_tenants()?;
    let browser = Browser::start()?;
    let admin =
        Viewer { browser: &browser, console: Console::start(binary(), &env.cluster.kubeconfig())? };
    let routes = admin.follows_every_link(None)?;
    let objects = "policy exception budget cap cohort clusterqueue localqueue flavor admissioncheck job decision";
    assert!(
        objects.split(' ').chain(["usage.csv"]).all(|route| routes.contains(route)),
        "{routes:?}"
    );

    let tenant = Viewer { browser: &browser, console: Console::start(binary(), &kubeconfig)? };
    let routes = tenant.follows_every_link(Some("foreign"))?;
    let objects = "policy budget cap clusterqueue localqueue flavor admissioncheck job decision";
    assert!(objects.split(' ').all(|route| routes.contains(route)), "{routes:?}");
    Ok(())
}

#[test]
fn the_console_tells_every_state_apart_for_an_administrator_and_a_tenant() -> Result<()> {
    let (mut env, kubeconfig) = two_tenants()?;
    let browser = Browser::start()?;
    let admin =
        Viewer { browser: &browser, console: Console::start(binary(), &env.cluster.kubeconfig())? };
    let tenant = Viewer { browser: &browser, console: Console::start(binary(), &kubeconfig)? };

    let states = [
        ("Job/held", "Held by policy over_team_quota – –", "GPU policy"),
        ("RayJob/queued", "Waiting for quota", "Kueue"),
        ("Job/unplaced", "Admitted Unschedulable –", "Pod placement"),
        ("Job/crashes", "Admitted Placed Failing CrashLoopBackOff", "The application"),
        ("Job/runs", "Admitted Placed Running", "None"),
    ];
    for viewer in [&admin, &tenant] {
        for (job, row, layer) in states {
            viewer.sees("", "tbody tr", row)?;
            viewer.sees(&format!("job?job=viewed/{job}"), "#layer", layer)?;
        }
        viewer.sees(
            "workloads?ns=viewed&team=nobody",
            ".notice.empty",
            "None of the 5 Workloads",
        )?;
    }
    admin.sees(
        "workloads?ns=default",
        ".notice.empty",
        "There are no Workloads in namespace default",
    )?;
    tenant.sees(
        "workloads?ns=default",
        ".notice.forbidden",
        "the Workloads of namespace default",
    )?;
    tenant.sees("evidence", ".notice.forbidden", "journal")?;
    tenant.sees("capacity?ns=viewed", ".notice.forbidden", "nodes")?;

    admin.sees("workloads?uses=Flavor/l4&ns=viewed", "tbody", "crashes")?;
    env.cluster.grant(
        "auditor",
        &json!([{"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["get", "list"]}]),
    )?;
    let auditor = Console::start(binary(), &env.cluster.kubeconfig_of("auditor")?)?;

    figures::unknown_is_shown_as_unknown(&Viewer { browser: &browser, console: auditor })?;
    figures::capacity_is_that_of_the_command(&env, &admin)?;
    figures::budgets_are_those_asked_for(&env, &admin)?;
    figures::decisions_are_found(&Tenant::with_only_a_namespace(&env.cluster, "foreign")?, &admin)?;
    markup_is_escaped(&admin)?;
    the_keyboard_filters_and_drills_down(&admin)?;
    every_view_fits_and_can_be_read(&admin)?;
    other_origins_cannot_read_the_console(&admin.console)?;
    recovery::recovers_from_a_renewed_token(&env, &browser)?;
    recovery::notices_what_goes_away(&mut env, &admin)
}

fn markup_is_escaped(admin: &Viewer<'_>) -> Result<()> {
    let typed = "%22%3E%3Cimg%20src=x%3E";
    for (view, words) in [
        (VIEWS[1].to_owned(), MARKUP),
        (format!("job?job=viewed/Job/{typed}"), "\"><img src=x>"),
        (format!("workloads?ns={typed}&q={typed}"), "\"><img src=x>"),
    ] {
        admin.sees(&view, "main", words)?;
        assert_eq!(admin.browser.eval("document.querySelectorAll('img, script').length")?, 0);
    }
    Ok(())
}

fn the_keyboard_filters_and_drills_down(admin: &Viewer<'_>) -> Result<()> {
    let browser = admin.browser;
    let tab_to = |condition: &str| {
        for _ in 0..60 {
            browser.press(TAB)?;
            if browser.eval(&format!("(e => {condition})(document.activeElement)"))? == true {
                ensure!(
                    browser.eval("getComputedStyle(document.activeElement).outlineStyle")?
                        == "solid",
                    "the focus cannot be seen"
                );
                return Ok(());
            }
        }
        anyhow::bail!("Tab never reaches {condition}")
    };
    let wait_for_address = |address: &str| {
        eventually(address, || {
            let now = browser.eval("document.readyState == 'complete' && location.href")?;
            ensure!(now.text("").ends_with(address), "{now}");
            Ok(())
        })
    };
    admin.sees("workloads?ns=viewed&range=24h", "tbody", "queued")?;
    tab_to("e.name == 'team'")?;
    browser.press(&format!("other {ENTER}"))?;
    wait_for_address("workloads?q=&ns=viewed&team=other+&queue=&state=&range=24h")?;
    assert_eq!(browser.text("tbody td:first-child a")?, "queued");
    browser.eval("history.back()")?;
    wait_for_address("workloads?ns=viewed&range=24h")?;
    assert_eq!(browser.eval("document.querySelector('[name=team]').value")?, "");
    for (link, address) in [
        ("Evidence", "evidence?ns=viewed"),
        ("Workloads", "workloads?ns=viewed"),
        ("queued", "job?job=viewed%2FRayJob%2Fqueued"),
        ("← Workloads", "workloads"),
    ] {
        tab_to(&format!("e.innerText == '{link}'"))?;
        browser.press(ENTER)?;
        wait_for_address(address)?;
    }
    Ok(())
}

fn every_view_fits_and_can_be_read(admin: &Viewer<'_>) -> Result<()> {
    let (browser, mut backgrounds) = (admin.browser, Vec::new());
    // The pages before this were meant to be refused.
    browser.console_messages()?;
    for (width, scheme, font_size) in [(1280, "light", 16), (320, "dark", 32)] {
        browser.emulate(width, scheme)?;
        browser.set_font_size(font_size)?;
        for view in VIEWS {
            admin.sees(view, ".freshness", "Read at")?;
            assert_eq!(
                browser.eval("document.documentElement.scrollWidth <= innerWidth")?,
                true,
                "{view} at {width}"
            );
            let tabs_fit = "[...document.querySelectorAll('nav a')].every(a => a.getBoundingClientRect().right <= innerWidth)";
            let text_size = browser
                .eval("parseFloat(getComputedStyle(document.querySelector('main')).fontSize)")?;
            assert!(
                browser.eval(tabs_fit)? == true
                    && text_size.as_f64() > Some(0.8 * f64::from(font_size)),
                "{view} at {width}"
            );
            assert_eq!(browser.eval("performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin))")?, true);
        }
        backgrounds.push(browser.eval("getComputedStyle(document.body).backgroundColor")?);
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    // The notice that the page is old appears through a CSS animation, which this skips to its end.
    let reveal = "(e => [getComputedStyle(e).visibility, e.getAnimations()[0].finish(), getComputedStyle(e).visibility])(document.querySelector('.later'))";
    assert_eq!(
        (browser.eval(reveal)?, browser.console_messages()?),
        (json!(["hidden", null, "visible"]), json!([]))
    );
    browser.set_font_size(16)?;
    browser.emulate(1280, "light")
}

fn other_origins_cannot_read_the_console(console: &Console) -> Result<()> {
    let (agent, csv) = (agent("")?, format!("{}usage.csv", console.url));
    assert_contains(
        Reply::read(agent.get(&csv).call()?)?.ok()?.text(""),
        ",viewed,viewed,viewed/Job/runs,",
    );
    assert_eq!(agent.get(&csv).header("host", "rebound.example").call()?.status(), 403);
    let (origin, _) = console.url.trim_end_matches('/').rsplit_once('/').unwrap();
    for path in ["workloads", "/workloads", "0123456789abcdef0123456789abcdef/workloads"] {
        assert_eq!(agent.get(format!("{origin}/{path}")).call()?.status(), 403);
    }
    assert_eq!(agent.post(&csv).send("")?.status(), 405);
    Ok(())
}

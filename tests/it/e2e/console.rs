//! `gpugate ui`, in headless Chromium.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Reply, agent};
use xtask::browser::{Browser, Console, ENTER, TAB};
use xtask::{ValueExt, eventually, kubelet};

use super::TestEnv;
use super::why::{MARKUP, jobs_in_every_state};
use crate::{assert_contains, binary};

const VIEWS: [&str; 7] = [
    "workloads",
    "job?job=viewed/Job/unplaced",
    "capacity",
    "budgets",
    "evidence",
    "queues",
    "balance?ns=viewed",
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

#[test]
fn the_console_tells_every_state_apart_for_an_administrator_and_a_tenant() -> Result<()> {
    let mut env = TestEnv::start(&Value::Null)?;
    env.cluster.register(&env.gpugate)?;
    let (tenant, kubeconfig) = jobs_in_every_state(&env, "viewed")?;
    kubelet::node(tenant.api, "node", "NVIDIA-L4", 8)?;
    drop(tenant);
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

    admin.sees("capacity", "tbody tr", "6 – 3 50% of nominal quota 3 now")?;
    admin.sees("capacity", "tbody tr", "team viewed viewed 4 3 75% of the cap 1 now")?;
    admin.sees(
        "capacity",
        "tbody tr",
        "NVIDIA-L4 1 8 8 ready, not cordoned 2 25% of usable GPUs",
    )?;
    admin.sees("budgets", "figcaption", "of 100 GPU-hours not yet spent")?;
    admin.sees("budgets", "tbody tr", "runs Job in viewed")?;
    admin.sees("evidence?q=job/held", "tbody", "HOLD over_team_quota")?;
    assert_contains(&browser.text(".notice.intact")?, "The chain is intact. 4 decisions");
    let id = browser.text("tbody code")?;
    assert!(!id.is_empty());
    admin.sees(&format!("evidence?q={id}"), ".command", &format!("gpugate evidence show {id}"))?;
    admin.sees("queues?ns=viewed", "tbody tr", "gpu in viewed viewed viewed")?;
    assert_eq!(
        browser.eval(
            "['.inferred', '.declared'].map(kind => document.querySelectorAll(kind).length)"
        )?,
        json!([1, 3])
    );

    markup_is_escaped(&admin)?;
    the_keyboard_filters_and_drills_down(&admin)?;
    every_view_fits_and_can_be_read(&admin)?;
    other_origins_cannot_read_the_console(&admin.console)?;

    env.cluster.control_plane.api_server.kill();
    admin.sees("workloads", ".notice.unreachable", "Stale: the cluster is unreachable")?;
    assert_contains(&browser.text("tbody")?, "Held by policy");
    admin.sees("job?job=viewed/Job/held", ".notice.unreachable", "Cannot reach the API server")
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
    browser.press(&format!("other{ENTER}"))?;
    wait_for_address("workloads?ns=viewed&team=other&queue=&state=&range=24h")?;
    assert_eq!(browser.text("tbody a")?, "queued");
    for (link, address) in [
        ("queued", "job?ns=viewed&team=other&range=24h&job=viewed%2FRayJob%2Fqueued"),
        ("← Workloads", "workloads?ns=viewed&team=other&range=24h"),
        ("Evidence", "evidence?ns=viewed&team=other&range=24h"),
    ] {
        tab_to(&format!("e.innerText == '{link}'"))?;
        browser.press(ENTER)?;
        wait_for_address(address)?;
    }
    Ok(())
}

fn every_view_fits_and_can_be_read(admin: &Viewer<'_>) -> Result<()> {
    let (browser, mut backgrounds) = (admin.browser, Vec::new());
    for (width, scheme) in [(1280, "light"), (390, "dark")] {
        browser.emulate(width, scheme)?;
        for view in VIEWS {
            admin.sees(view, ".freshness", "Read at")?;
            assert_eq!(
                browser.eval("document.documentElement.scrollWidth <= innerWidth")?,
                true,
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
    Ok(())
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

//! What the console says of capacity, budgets and decisions, against the commands and the objects.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Reply, agent};
use xtask::{ValueExt, eventually, samples};

use super::Viewer;
use crate::assert_contains;
use crate::e2e::workloads::{decision_id, time_limit};
use crate::e2e::{Tenant, TestEnv};

pub fn capacity_is_that_of_the_command(env: &TestEnv, admin: &Viewer<'_>) -> Result<()> {
    let report = env.run(&["capacity", "-n=viewed", "-o=json"]).json();
    let gpus: Vec<Value> =
        report.items("/rows").iter().map(|row| json!([row["team"], row["gpus"]])).collect();
    assert_eq!(gpus, [json!(["viewed", 0]), json!(["other", 3])], "{report}");
    admin.sees("capacity?ns=viewed", "#rows tbody", "viewed in viewed")?;
    let expected = report.items("/rows").iter().map(|row| row["gpus"].to_string());
    assert_eq!(admin.browser.text("#rows .state")?, expected.collect::<Vec<_>>().join("\n"));
    for row in report.items("/rows") {
        assert_contains(&admin.browser.text("#rows")?, row.text("/boundBy"));
    }
    admin.sees("capacity", "tbody tr", "6 any unused any unused 3 50% of nominal quota")?;
    admin.sees("capacity", "tbody tr", "team viewed viewed 4 3 75% of the cap")?;
    admin.sees(
        "capacity",
        "tbody tr",
        "NVIDIA-L4 1 8 8 ready, not cordoned 2 25% of usable GPUs",
    )?;
    admin.sees(
        "cap?name=viewed/team/viewed",
        ".timeline tbody tr",
        "runs Job in viewed 1 Admitted",
    )?;
    assert_contains(&admin.browser.text(".timeline tbody tr")?, "held Job in viewed 2 Held");
    assert_contains(&admin.browser.text(".timeline tbody tr")?, "has no known end");
    Ok(())
}

pub fn budgets_are_those_asked_for(env: &TestEnv, admin: &Viewer<'_>) -> Result<()> {
    admin.sees("budgets?ns=viewed", "tbody", "Has room")?;
    assert!(!admin.browser.text("main")?.contains("foreign"));
    admin.sees("budgets?ns=ml-vision", ".notice.empty", "No budget covers namespace ml-vision")?;
    admin.sees("budgets?budget=deleted", ".notice.missing", "deleted")?;
    admin.sees("budget?name=foreign", "tbody", "Nothing left")?;
    eventually("the chart to have the status's figures", || {
        admin.sees("budget?name=viewed", "figcaption", "Limit 110")?;
        let status = env.cluster.admin.reread(&samples::budget("viewed", &Value::Null))?;
        let [spent, reserved] =
            ["spent", "reserved"].map(|key| status["status"]["gpuHours"][key].text(""));
        let key = admin.browser.text("figcaption")?;
        ensure!(
            key.contains(&format!("Spent {spent} Reserved {reserved}")) && key.contains("Grant"),
            "{key} {status}"
        );
        Ok(())
    })?;

    for (view, jobs) in [("budgets", 4), ("budgets?ns=viewed", 3), ("budget?name=foreign", 1)] {
        admin.sees(view, "#total", "h, ")?;
        let link = admin.browser.eval("document.querySelector('a[download]').href")?;
        let total = admin.browser.text("#total")?;
        // The jobs run on, and the download is still that of the page.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let download = Reply::read(agent("")?.get(link.text("")).call()?)?.ok()?;
        let mut table = csv::Reader::from_reader(download.text("").as_bytes());
        let header = table.headers()?.clone();
        let column = |name: &str| {
            header.iter().position(|it| it == name).with_context(|| format!("{header:?}"))
        };
        let (job, hours) = (column("workload")?, column("gpuHours")?);
        let rows: Vec<csv::StringRecord> = table.records().collect::<Result<_, _>>()?;
        let names: std::collections::BTreeSet<&str> = rows.iter().map(|row| &row[job]).collect();
        assert_eq!(names.len(), jobs, "{view}: {download}");
        let sum: f64 = rows.iter().map(|row| row[hours].parse::<f64>().unwrap()).sum();
        let shown: f64 = total.split('h').next().unwrap().parse()?;
        assert!((sum - shown).abs() < 0.006, "{view}: {total}, and {download}");
    }
    Ok(())
}

pub fn decisions_are_found(foreign: &Tenant<'_>, admin: &Viewer<'_>) -> Result<()> {
    admin.sees("evidence?q=job/held", "tbody", "HOLD over_team_quota")?;
    let id = admin.browser.text("tbody code")?;
    assert!(!id.is_empty());
    for search in [id.as_str(), "viewed/held+"] {
        admin.sees(
            &format!("evidence?ns=foreign&team=nobody&q={search}"),
            "tbody",
            "HOLD over_team_quota",
        )?;
    }
    admin.sees("evidence?team=nobody", ".hidden", "The filter “Team: nobody” hides")?;
    admin.sees("workloads?ns=foreign&q=held", ".hidden", "The filter “Namespace: foreign”")?;
    admin.sees(
        &format!("decision?name={id}"),
        ".command",
        &format!("gpugate evidence show {id}"),
    )?;

    let submit = || {
        let job = foreign.submit("again", 1, time_limit(1))?;
        let workload = foreign.held(&job, "budget_exhausted")?;
        anyhow::Ok((job, decision_id(&workload)[..8].to_owned(), workload))
    };
    let (job, earlier, workload) = submit()?;
    foreign
        .api
        .send("DELETE", &xtask::api::path_of(&job), &json!({"propagationPolicy": "Background"}))?
        .ok()?;
    foreign.api.send("DELETE", &xtask::api::path_of(&workload), &Value::Null)?;
    let (_, own, _) = submit()?;
    admin.sees("job?job=foreign/Job/again", "#decisions", &own)?;
    assert!(!admin.browser.text("#decisions")?.contains(&earlier));
    admin.sees("budget?name=foreign", ".timeline tbody tr", "again Job in foreign 1")?;
    Ok(())
}

pub fn unknown_is_shown_as_unknown(viewer: &Viewer<'_>) -> Result<()> {
    viewer.sees("workloads?ns=viewed&q=unplaced", "tbody tr", "Admitted Unknown Unknown")?;
    assert!(!viewer.browser.text(".tiles")?.contains("Running"));
    viewer.sees("queues?ns=viewed", "tbody tr", "Unknown")
}

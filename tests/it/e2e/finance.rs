//! Finance's month: adjustments, the close, the archive, and reports once the cluster is gone.

use std::io::Read;
use std::process::Command;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::clock::Clock;
use xtask::cluster::{NAMESPACE, own_object};
use xtask::process::Scratch;
use xtask::s3::{BUCKET, S3Server};
use xtask::{ValueExt, chart, eventually, merged, samples};

use super::budgets::{charged, focus_is_valid, hours};
use super::workloads::settle;
use super::{Tenant, TestEnv, assert_refused};
use crate::{CommandOutput, assert_contains, binary, run};

const DAY: u64 = 86_400;
const FORMULA: &str = "=HYPERLINK(\"http://example.com\")";
const ALL_TIME: [&str; 3] = ["usage", "--from=2020-01", "--to=2099-01"];

/// Creates the adjustment, and returns it once it has an answer.
pub fn adjust(api: &Api, name: &str, spec: Value) -> Result<Value> {
    let created = api.create(&samples::adjustment(name, &spec))?;
    eventually("the adjustment's status", || {
        let now = api.reread(&created)?;
        ensure!(!now.condition("Applied").is_null(), "it has none");
        Ok(now)
    })
}

fn state(adjustment: &Value) -> &str {
    adjustment.text("/status/conditions/0/reason")
}

fn amount(figures: &Value, field: &str) -> f64 {
    figures.text(field).parse().unwrap()
}

/// Returns a user with only the chart's role for finance.
fn finance(env: &TestEnv) -> Result<Api> {
    let bind = [
        "create",
        "clusterrolebinding",
        "finance",
        "--clusterrole=gpugate-finance",
        "--user=fiona",
    ];
    xtask::tools::run(env.cluster.kubectl()?.args(bind))?;
    let access = json!({"group": "gpugate.dev", "resource": "gpuadjustments", "verb": "create"});
    env.cluster.wait_for_access("fiona", &access)?;
    Ok(env.cluster.admin.as_user("fiona"))
}

/// Checks that the budget, the report and the FOCUS file all come to this cost.
fn assert_books(env: &TestEnv, tenant: &Tenant<'_>, cost: f64) -> Result<()> {
    let cents = format!("{cost:.2}");
    tenant.wait_for_budget(|budget| budget.text("/status/cost/spent") == cents)?;
    let report = env.run(&[&ALL_TIME[..], &["-ojson"]].concat()).json();
    assert!((amount(&report, "/total/cost") - cost).abs() < 1e-6, "{cost} in {report}");
    assert!((billed(&env.run(&[&ALL_TIME[..], &["-ofocus"]].concat()).stdout) - cost).abs() < 1e-6);
    Ok(())
}

fn rows(focus: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(focus.as_bytes());
    let header = reader.headers().unwrap().clone();
    let row = |record: csv::StringRecord| header.iter().zip(&record).collect::<Value>();
    reader.records().map(|record| row(record.unwrap())).collect()
}

fn billed(focus: &str) -> f64 {
    rows(focus).iter().map(|row| amount(row, "/BilledCost")).sum()
}

/// Runs a job for some seconds, and returns its GPU-hours.
fn run_job(env: &TestEnv, tenant: &Tenant<'_>, job: &Value) -> Result<f64> {
    tenant.running(job)?;
    settle();
    tenant.finish(job)?;
    Ok(amount(&charged(env, job)?, "/gpuHours"))
}

#[test]
fn a_month_is_corrected_closed_archived_and_read_when_the_cluster_is_gone() -> Result<()> {
    let (clock, s3, url) = (Clock::new()?, S3Server::start()?, format!("s3://{BUCKET}/cluster a"));
    let mut env = TestEnv::with_clock(&clock, &json!({"archiveURL": url}))?;
    let fiona = finance(&env)?;
    let cluster = &env.cluster;
    let tenant = Tenant::with_quota(cluster, "vision", 64, json!({"requiredLabels": ["team"]}))?;
    // A GPU costs 1.00 a second, so that short runs show in cents.
    let price = json!({"metadata": {"annotations": {"gpugate.dev/gpu-hour-price": "3600"}}});
    cluster.admin.patch(&samples::kueue("ResourceFlavor", "a100", &json!({})), &price)?;
    tenant
        .set_budget(json!({"scope": {"namespaces": null, "team": "vision"}, "cost": "81300.50"}))?;
    let on_a100 = json!({"spec": {"template": {"spec": {"nodeSelector": {samples::MODEL: "NVIDIA-A100-SXM4-80GB"}}}}});
    let submit = |name| tenant.submit(name, 8, merged(hours(1), &on_a100));

    let opened = Timestamp::now() - SignedDuration::from_hours(24 * 70);
    let opening = json!({"charge": {"team": "vision", "gpuHours": 21000, "cost": "52500.00", "at": format!("{opened:.0}")}});
    let carried = adjust(&fiona, "opening", opening.clone())?;
    assert_eq!(
        [carried.text("/status/amount"), carried.text("/status/author")],
        ["21000h, 52500.00 USD", "fiona"]
    );
    assert_books(&env, &tenant, 52_500.0)?;

    // The budget has room for one such job, and for the second only once the first is refunded.
    let (killed, kept) = (submit("killed")?, {
        settle();
        submit("kept")?
    });
    let lost = run_job(&env, &tenant, &killed)? * 3600.0;
    tenant.held(&kept, "budget_exhausted")?;
    assert_books(&env, &tenant, 52_500.0 + lost.round())?;
    let refund =
        |job: &str| json!({"reason": FORMULA, "refund": {"namespace": "vision", "workload": job}});
    assert_eq!(
        amount(&adjust(&fiona, "ops-77", refund("job/killed"))?, "/status/cost"),
        -lost.round()
    );
    let used = (run_job(&env, &tenant, &kept)? * 3600.0).round();
    assert_books(&env, &tenant, 52_500.0 + used)?;
    let reprice = json!({"reprice": {"flavor": "a100", "from": "2020-01-01", "price": "1800"}});
    assert_eq!(amount(&adjust(&fiona, "contract", reprice)?, "/status/cost"), -used / 2.0);
    assert_books(&env, &tenant, 52_500.0 + used / 2.0)?;

    assert_eq!(state(&adjust(&fiona, "twice", refund("Job/killed"))?), "AlreadyRefunded");
    assert_eq!(state(&adjust(&fiona, "typo", refund("Job/kiled"))?), "NoUse");
    an_adjustment_is_immutable_and_its_author_cannot_be_forged(&fiona, &carried)?;
    env.gpugate.process.kill();
    let unreviewed = fiona.try_create(&samples::adjustment("while-down", &opening))?;
    assert_contains(
        unreviewed.body.text("/message"),
        "failed calling webhook \"adjustments.mutate",
    );
    fiona.delete(&carried)?;
    env.gpugate.restart()?;
    let again = adjust(&fiona, "opening", opening.clone())?;
    assert_eq!(again.text("/status/appliedAt"), carried.text("/status/appliedAt"));
    fiona.delete(&again)?;
    let changed = merged(opening.clone(), &json!({"charge": {"cost": "1"}}));
    assert_eq!(state(&adjust(&fiona, "opening", changed)?), "NameUsed");
    assert_books(&env, &tenant, 52_500.0 + used / 2.0)?;

    // The job runs with the chart's arguments and rights.
    let values = json!({"archive": {"url": url}});
    cluster.apply_chart(&values, |kind| {
        kind.contains("Role") || ["ServiceAccount", "ConfigMap"].contains(&kind)
    })?;
    let cron_job = chart::objects(&values)?.into_iter().find(|it| it["kind"] == "CronJob").unwrap();
    cluster.admin.create(&cron_job)?;
    let account = format!("system:serviceaccount:{NAMESPACE}:gpugate-archive");
    cluster.wait_for_access(
        &account,
        &json!({"group": "gpugate.dev", "resource": "gpuadjustments", "verb": "list"}),
    )?;
    let kubeconfig = cluster.kubeconfig_of(&account)?;
    let archive = || {
        let mut command = Command::new(binary());
        let arguments = cron_job.items("/spec/jobTemplate/spec/template/spec/containers/0/args");
        command
            .args(arguments.iter().map(|it| it.text("")))
            .arg("-ojson")
            .env("KUBECONFIG", &kubeconfig);
        s3.attach(&mut command, "writer");
        run(&mut command, b"").json()
    };
    assert_contains(&env.run(&["doctor"]).stdout, "No run has finished on s3://");
    let first_run = archive();
    assert_eq!(first_run.text("/months/0"), opened.strftime("%Y-%m").to_string());
    assert_contains(&env.run(&["doctor"]).stdout, "has the journal up to entry");

    let this_month = Timestamp::now().strftime("%Y-%m").to_string();
    let month_report = ["usage", "--month", &this_month, "-ofocus"];
    let as_closed = env.run(&month_report).stdout;
    clock.set_ahead(32 * DAY)?;
    let partly = json!({"refund": {"namespace": "vision", "workload": "Job/kept", "percent": 25}});
    assert_eq!(amount(&adjust(&fiona, "late", partly)?, "/status/cost"), -used / 8.0);
    let total = 52_500.0 + used * 3.0 / 8.0;
    assert_books(&env, &tenant, total)?;
    assert_eq!(env.run(&month_report).stdout, as_closed);
    let mut written = Vec::new();
    eventually("the month to be finished", || {
        let doubled = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(archive)).map(|it| it.join().unwrap())
        });
        written.extend(doubled.iter().flat_map(|report| report.items("/months").to_vec()));
        ensure!(written.contains(&json!(this_month)), "{doubled:?}");
        Ok(())
    })?;
    assert_eq!(written.iter().filter(|month| **month == this_month).count(), 1);
    assert_eq!(archive()["entries"], 0);
    assert_eq!(state(&adjust(&fiona, "backdated", opening)?), "MonthArchived");
    let progress = cluster.admin.reread(&own_object("ConfigMap", "gpugate-archive"))?;
    assert_contains(
        progress.text("/data/archives.json"),
        &format!("\"entry\": {}", archive()["last"]),
    );

    let focus = env.run(&[&ALL_TIME[..], &["-ofocus"]].concat()).stdout;
    assert_focus_describes_the_adjustments(&focus)?;
    let (scratch, export) = (Scratch::new()?, env.run(&["evidence", "export"]).stdout);
    let keys = scratch.write("keys.pem", env.run(&["evidence", "keys"]).stdout)?;
    let folder = format!("file://{}", scratch.path("copy").display());
    assert_contains(&env.run(&["archive", &folder]).stdout, "Copied ");
    let other_zone = env.run(&["archive", &folder, "--time-zone=Asia/Tokyo"]);
    assert_contains(&other_zone.stderr, "are in the zone UTC");
    let in_tokyo = format!("{folder}-tokyo");
    env.run(&["archive", &in_tokyo, "--time-zone=Asia/Tokyo", "--provider=tokyo"]);
    assert_contains(&env.run(&["archive", &in_tokyo]).stdout, "Nothing is new");
    let by_default =
        env.run(&["usage", "--archive", &in_tokyo, "--from=2020-01", "-ofocus"]).stdout;
    assert_contains(&by_default, "tokyo,Cluster,USD");
    assert_contains(&by_default, "T15:00:00Z");

    assert_eq!(env.run(&["archive", &in_tokyo, "--forget"]).code, 0);
    assert_contains(&env.run(&["archive", &in_tokyo, "--forget"]).stderr, "knows no archive at");

    // After a restore, the progress is about entries that the journal no longer has.
    let ahead = json!({&url: {"entry": 1_000_000}}).to_string();
    cluster.admin.patch(&progress, &json!({"data": {"archives.json": ahead}}))?;
    env.gpugate.restart()?;
    env.gpugate.wait_until_deciding()?;
    assert_contains(cluster.admin.reread(&progress)?.text("/data/archives.json"), "\"entry\": 0");
    drop(env);

    for url in [&url, &folder] {
        let read = |arguments: &[&str]| {
            let mut command = Command::new(binary());
            command
                .args(arguments)
                .args(["--archive", url])
                .env("KUBECONFIG", scratch.path("none"));
            s3.attach(&mut command, "reader");
            run(&mut command, b"")
        };
        assert_archive_is_whole(&read, keys.to_str().unwrap());
        assert_eq!(read(&[&ALL_TIME[..], &["-ofocus"]].concat()).stdout, focus);
        assert_eq!(read(&["evidence", "export"]).stdout, export);
    }
    let (file, mut month) = (format!("focus/{this_month}.csv.gz"), String::new());
    let path = scratch.path("copy").join(&file);
    flate2::read::GzDecoder::new(std::fs::File::open(&path)?).read_to_string(&mut month)?;
    assert_eq!(month, as_closed);
    std::fs::remove_file(path)?;
    let damaged = crate::gpugate(&["evidence", "verify", "--archive", &folder], "");
    assert_eq!((damaged.code, damaged.stdout), (1, format!("Not intact: {file} is missing\n")));
    Ok(())
}

fn an_adjustment_is_immutable_and_its_author_cannot_be_forged(
    api: &Api,
    applied: &Value,
) -> Result<()> {
    let edited = api.try_patch(applied, &json!({"spec": {"charge": {"cost": "1"}}}))?;
    assert_contains(edited.body.text("/message"), "an adjustment cannot be changed");
    let as_other = json!({"metadata": {"annotations": {"gpugate.dev/author": "mallory"}}});
    assert_eq!(api.patch(applied, &as_other)?.annotation("gpugate.dev/author"), "fiona");
    let spec = json!({"refund": {"namespace": "vision", "workload": "Job/none"}});
    let forged = api.create(&merged(samples::adjustment("forged", &spec), &as_other))?;
    assert_eq!(forged.annotation("gpugate.dev/author"), "fiona");
    let unnamed = merged(spec.clone(), &json!({"refund": {"workload": "none"}}));
    assert_refused(&api.try_create(&samples::adjustment("bad", &unnamed))?, "malformed_policy");
    let both = api.try_create(&samples::adjustment("bad", &merged(spec, &applied["spec"])))?;
    assert_contains(both.body.text("/message"), "set exactly one of refund, reprice and charge");
    Ok(())
}

fn assert_focus_describes_the_adjustments(focus: &str) -> Result<()> {
    let columns =
        ["x_Adjustment", "ChargeCategory", "ChargeClass", "ChargeDescription", "ListUnitPrice"];
    let adjustments = rows(focus).into_iter().filter(|row| row["x_Source"] == "adjustment");
    let mut described: Vec<String> =
        adjustments.map(|row| columns.map(|it| row[it].text("")).join("|")).collect();
    described.sort();
    assert_eq!(
        described,
        [
            "contract|Usage||a test|1800.00",
            "contract|Usage||a test|3600.00",
            "late|Usage|Correction|a test|1800.00",
            "opening|Adjustment||a test|",
            &format!("ops-77|Usage||'{FORMULA}|3600.00"),
        ]
    );
    focus_is_valid(focus)
}

fn assert_archive_is_whole(read: &dyn Fn(&[&str]) -> CommandOutput, keys: &str) {
    assert_contains(
        &read(&["evidence", "verify"]).stdout,
        "The keys came from the archive itself.",
    );
    let verified = read(&["evidence", "verify", "--key", keys, "-ojson"]).json();
    assert_eq!([&verified["intact"], &verified["keysTrusted"]], [true, true], "{verified}");
    assert_eq!(verified["archive"]["withoutReceipt"], json!([]));
    let replayed = read(&["evidence", "replay", "-ojson"]).json();
    assert!(
        replayed["decisions"].as_u64() >= Some(3) && replayed["changed"] == json!([]),
        "{replayed}"
    );
    assert_contains(&read(&["evidence", "list"]).stdout, "budget_exhausted");
    assert_eq!(read(&["evidence", "keys"]).stdout, std::fs::read_to_string(keys).unwrap());
    assert_contains(&read(&ALL_TIME).stdout, &format!("by fiona: {FORMULA}"));
}

//! `cargo xtask upgrade`, which runs the release's own binary and chart.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::installation::{Installation, Version};
use super::recording::{self, Recording};
use super::reports::{Cli, Reports};
use super::scenario::{HELD_JOBS, Scenario, settle};
use super::state::ClusterState;
use super::{checks, stored};
use crate::api::Api;
use crate::{ValueExt, eventually, release};

/// Installs the release. Tries `binary` under the release's chart, and goes back. Then upgrades to
/// `binary` and this tree's chart, and goes back from a backup.
pub fn run(binary: &Path) -> Result<()> {
    let (release, this_tree) = (Version::release()?, Version::this_tree(binary));
    let mut installation = install(&release)?;
    let api = installation.cluster.admin.clone();
    let has_format = |format: u64| {
        let found = stored::head(&api)?.at("/format").clone();
        ensure!(found == format, "the journal has format {found}");
        Ok(format!("the journal has format {format}"))
    };

    let new_image = Change { from: &release, to: &this_tree, namespace: recording::NAMESPACE };
    new_image.test(
        &mut installation,
        "a new image under the old chart",
        Installation::replace_replica,
    )?;
    passed(has_format(1)?);
    let old_image = Change { from: &this_tree, to: &release, namespace: "new-image" };
    old_image.test(&mut installation, "a rollback of the image", Installation::replace_replica)?;

    let mut backup = PathBuf::new();
    let upgrade = Change { from: &release, to: &this_tree, namespace: "rolled-back" };
    let reports = upgrade.test(&mut installation, "`helm upgrade`", |installation, version| {
        backup = installation.back_up_journal()?;
        installation.upgrade(version)
    })?;
    passed(eventually("format 2", || has_format(2))?);

    go_back(&mut installation, &release, &backup, &reports)?;
    println!("\nThe upgrade and both ways back passed every check.");
    Ok(())
}

/// Rolls back from format 2. `reports` are those of the time of the backup.
fn go_back(
    installation: &mut Installation,
    release: &Version,
    backup: &Path,
    reports: &Reports,
) -> Result<()> {
    let api = &installation.cluster.admin.clone();
    let before = ClusterState::read(api)?;
    println!("\nAfter `helm rollback` to the release:");
    installation.roll_back(release)?;
    passed(eventually("the release to stop", || checks::release_stops_on_format_2(api))?);

    println!("\nAfter a restore of the backup:");
    installation.restore_journal(backup, release)?;
    settle();
    let cli = Cli::new(&release.binary, &installation.cluster);
    passed(checks::running_work_runs_on(&before, &ClusterState::read(api)?)?);
    passed(checks::past_charges_are_unchanged(reports, &cli.reports(reports.until)?)?);
    passed(charges_match(api, &cli)?);
    passed(checks::chain_continues(reports, &cli)?);
    Ok(())
}

/// Has the release leave its work, and saves the result as the fixtures of the quick test.
pub fn record() -> Result<()> {
    let release = Version::release()?;
    let installation = install(&release)?;
    let cluster = &installation.cluster;
    Scenario { api: &cluster.admin, namespace: recording::NAMESPACE }.leave_work()?;
    let reports = Cli::new(&release.binary, cluster).reports(last_second()?)?;
    Recording::capture(&cluster.admin, reports)?.save()?;
    println!("Wrote {}.", recording::FOLDER);
    Ok(())
}

fn install(release: &Version) -> Result<Installation> {
    let installation = Installation::install(release)?;
    println!("Installed release {:.7}, with {}.", release::COMMIT, installation.kueue.describe());
    Ok(installation)
}

/// An upgrade or a rollback.
struct Change<'a> {
    from: &'a Version,
    to: &'a Version,
    /// Where the outgoing version leaves its work.
    namespace: &'a str,
}

impl Change<'_> {
    /// Leaves work under the outgoing version, makes the change with `apply`, and checks the result.
    /// Returns the outgoing version's last reports.
    fn test(
        &self,
        installation: &mut Installation,
        title: &str,
        apply: impl FnOnce(&mut Installation, &Version) -> Result<()>,
    ) -> Result<Reports> {
        let api = &installation.cluster.admin.clone();
        let [old_cli, new_cli] =
            [self.from, self.to].map(|version| Cli::new(&version.binary, &installation.cluster));
        let scenario = Scenario { api, namespace: self.namespace };

        println!("\nUnder {}, with work finished, running, held and rejected:", self.from.name);
        scenario.leave_work()?;
        let journal = stored::StoredJournal::read(api)?;
        ensure!(!journal.usage_blocks.is_empty(), "the journal has no usage block");
        ensure!(!journal.tail.is_empty(), "the journal has no entries after its checkpoint");
        let before = ClusterState::read(api)?;
        let reports = old_cli.reports(last_second()?)?;
        passed(checks::reports_agree(&reports, &new_cli.reports(reports.until)?)?);

        println!("\nAfter {title}, under {}:", self.to.name);
        apply(installation, self.to)?;
        settle();
        passed(checks::work_is_undisturbed(&before, &ClusterState::read(api)?)?);
        passed(checks::balances_agree(&before.budgets, &checks::recomputed_budgets(api)?)?);
        passed(checks::past_usage_is_unchanged(&reports, &new_cli.reports(reports.until)?)?);

        scenario.make_room()?;
        passed(format!("all {} held jobs start when there is room", HELD_JOBS.len()));
        settle();
        passed(charges_match(api, &new_cli)?);
        passed(checks::chain_continues(&reports, &new_cli)?);
        Ok(reports)
    }
}

fn charges_match(api: &Api, cli: &Cli) -> Result<String> {
    // The last starts and ends may still be on their way into the journal.
    eventually("the charges to match", || {
        let (until, state) = (last_second()?, ClusterState::read(api)?);
        checks::charges_match_workloads(&state, until, |from| cli.usage(from, until))
    })
}

fn passed(finding: String) {
    println!("  ok  {finding}");
}

/// The last whole second that is over.
fn last_second() -> Result<Timestamp> {
    Ok(Timestamp::from_second(Timestamp::now().as_second() - 1)?)
}

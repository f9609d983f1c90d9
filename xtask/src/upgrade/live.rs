//! `cargo xtask upgrade`, which runs the release's own binary and chart.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::installation::{Installation, Version};
use super::recording::{self, Recording};
use super::reports::Cli;
use super::scenario::{HELD_JOBS, Scenario, settle};
use super::state::ClusterState;
use super::{checks, stored};
use crate::{ValueExt, eventually, release};

/// Installs the release, upgrades to `binary` and this tree's chart, and rolls back.
pub fn run(binary: &Path) -> Result<()> {
    let (release, this_tree) = (Version::release()?, Version::this_tree(binary));
    let mut installation = install(&release)?;
    let api = installation.cluster.admin.clone();
    let release_format = stored::head(&api)?.at("/format").clone();

    let upgrade = Change { from: &release, to: &this_tree, namespace: recording::NAMESPACE };
    upgrade.test(&mut installation, "helm upgrade", Installation::upgrade)?;

    let format = stored::head(&api)?.at("/format").clone();
    if format != release_format {
        println!("\nNo rollback: this tree writes format {format}, which the release cannot read.");
        return Ok(());
    }
    let rollback = Change { from: &this_tree, to: &release, namespace: "upgraded" };
    rollback.test(&mut installation, "helm rollback", Installation::roll_back)?;
    println!("\nThe upgrade and the rollback passed every check.");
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
    fn test(
        &self,
        installation: &mut Installation,
        title: &str,
        apply: fn(&mut Installation, &Version) -> Result<()>,
    ) -> Result<()> {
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

        println!("\nAfter `{title}` to {}:", self.to.name);
        apply(installation, self.to)?;
        settle();
        passed(checks::work_is_undisturbed(&before, &ClusterState::read(api)?)?);
        passed(checks::balances_agree(&before.budgets, &checks::recomputed_budgets(api)?)?);
        passed(checks::past_usage_is_unchanged(&reports, &new_cli.reports(reports.until)?)?);

        scenario.make_room()?;
        passed(format!("all {} held jobs start when there is room", HELD_JOBS.len()));
        settle();
        // The last starts and ends may still be on their way into the journal.
        passed(eventually("the charges to match", || {
            let (until, state) = (last_second()?, ClusterState::read(api)?);
            checks::charges_match_workloads(&state, until, |from| new_cli.usage(from, until))
        })?);
        passed(checks::chain_continues(&reports, &new_cli)?);
        Ok(())
    }
}

fn passed(finding: String) {
    println!("  ok  {finding}");
}

/// The last whole second that is over.
fn last_second() -> Result<Timestamp> {
    Ok(Timestamp::from_second(Timestamp::now().as_second() - 1)?)
}

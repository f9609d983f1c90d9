//! Following every link of the console.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::api::agent;
use xtask::{ValueExt, eventually};

use super::Viewer;

/// A page's status, its links, and what is wrong with it.
const READ_PAGE: &str = r#"({
    status: performance.getEntriesByType('navigation')[0].responseStatus,
    isLoading: !!document.querySelector('meta[http-equiv=refresh]'),
    links: [...document.querySelectorAll('a[href]:not(.skip)')].map(a => a.getAttribute('href')),
    onward: document.querySelectorAll('main a:not(.freshness a, .later a, .back a, .chips a)').length,
    errors: [...document.querySelectorAll('.missing, .unreachable, .damaged')].map(e => e.innerText),
    unlinked: [...document.querySelectorAll('.map rect')].filter(e => !e.closest('a')).length,
    filters: [...document.querySelectorAll('.chips li')].length,
    isEmpty: !!document.querySelector('.notice.empty'),
    html: document.documentElement.outerHTML,
})"#;
/// The parameters that say what a page is about. Every other one is a filter.
const SUBJECTS: [&str; 4] = ["name", "job", "uid", "page"];

impl Viewer<'_> {
    /// Opens every address that links lead to, and returns the routes that it has seen. No page may have an
    /// error, a hidden filter, nothing to go on to, or the word `foreign`.
    pub fn follows_every_link(&self, foreign: Option<&str>) -> Result<BTreeSet<String>> {
        let mut waiting = VecDeque::from([(String::new(), String::new())]);
        let mut seen = BTreeSet::from([String::new()]);
        while let Some((address, from)) = waiting.pop_front() {
            let url = format!("{}{address}", self.console.url);
            let place = format!("{address}, linked from {from}");
            if address.starts_with("usage.csv") {
                ensure!(agent("")?.get(&url).call()?.status() == 200, "{place}");
                continue;
            }
            let page = eventually("the page to load", || {
                self.browser.open(&url)?;
                let page = self.browser.eval(READ_PAGE)?;
                ensure!(page["isLoading"] == false, "{place}: {}", page["errors"]);
                Ok(page)
            })?;
            let faults = json!([page["status"], page["errors"], page["unlinked"]]);
            ensure!(faults == json!([200, [], 0]), "{place}: {faults}");
            ensure!(
                page["onward"] != 0 || page["isEmpty"] == true,
                "{place} is a dead end: {}",
                self.browser.text("main")?
            );
            ensure!(
                foreign.is_none_or(|word| !page.text("/html").contains(word)),
                "{place}: {}",
                page["html"]
            );
            let query = address.split_once('?').map_or("", |(_, query)| query);
            let names = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
            let filters = names.filter(|name| !SUBJECTS.contains(name)).count();
            ensure!(
                page["filters"].as_u64() >= Some(filters as u64),
                "{place} has a hidden filter"
            );
            for link in page.items("/links").iter().map(|link| link.text("")) {
                // A download's address has the time at which its page was drawn.
                if seen.insert(link.split("until=").next().unwrap().to_owned()) {
                    waiting.push_back((link.to_owned(), address.clone()));
                }
            }
        }
        println!("{} addresses", seen.len());
        ensure!(self.browser.console_messages()? == json!([]));
        Ok(seen.iter().map(|address| address.split('?').next().unwrap().to_owned()).collect())
    }
}

//! Every budget's purse, kept in step with the book one run at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::pressure::{Fit, Pressure};
use super::purse::{Purse, Slices};
use super::terms::Terms;
use crate::ledger::book::{Book, Event};
use crate::ledger::run::{Row, Run, Stretch};
use crate::model::amount::Amount;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::assess::{Account, Demand};
use crate::policy::budget::balance::Balance;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::budget::{Budget, ROLLING};

/// How often a reservation that moves with the clock is brought forward.
const RENEWAL: Seconds = Seconds(60);
/// A run is cut into periods, so one that claims to last for ever must end somewhere.
const FURTHEST: Seconds = Seconds(3650 * 86_400);

#[derive(Default)]
pub struct Purses {
    currency: String,
    all: Vec<Purse>,
    /// Places in `all`: those that cover each account, those that lack their past, and those whose
    /// balance has moved.
    covering: HashMap<Account, Arc<[usize]>>,
    unread: BTreeSet<usize>,
    changed: BTreeSet<usize>,
    /// What each open run has put into the purses, by Workload uid, and when to look at it again.
    bookings: HashMap<String, Booking>,
    renewals: BTreeSet<(Time, String)>,
    /// When the next period begins, for any budget.
    turn: Time,
}

struct Booking {
    purses: Arc<[usize]>,
    stretches: Vec<Stretch>,
    renewal: Time,
}

/// What one pass has handed out of the budgets, beyond what the book shows.
#[derive(Default)]
pub struct Promises(HashMap<usize, Slices>);

impl Purses {
    pub fn new(currency: &str) -> Self {
        Self { currency: currency.to_owned(), ..Self::default() }
    }

    /// Takes up changed budgets and new periods, and renews reservations. Returns new terms to record.
    pub fn advance(&mut self, budgets: &[Arc<Budget>], book: &Book, now: Time) -> Vec<Event> {
        let events = if self.is_current(budgets, now) {
            Vec::new()
        } else {
            self.rebuild(budgets, book, now)
        };
        while let Some((_, uid)) = self.renewals.first().filter(|(time, _)| *time <= now).cloned() {
            self.rebook(&uid, book.run(&uid), now);
        }
        events
    }

    /// Whether these are its budgets, each in the period that it knows.
    pub fn is_current(&self, budgets: &[Arc<Budget>], now: Time) -> bool {
        now < self.turn
            && budgets.len() == self.all.len()
            && budgets
                .iter()
                .zip(&self.all)
                .all(|(budget, purse)| Arc::ptr_eq(budget, &purse.budget))
    }

    fn rebuild(&mut self, budgets: &[Arc<Budget>], book: &Book, now: Time) -> Vec<Event> {
        let Self { currency, all, unread, .. } = std::mem::take(self);
        let read = (0..).zip(all).filter(|(place, _)| !unread.contains(place));
        let mut earlier: HashMap<String, Purse> =
            read.map(|(_, p)| (p.budget.name.clone(), p)).collect();
        (self.currency, self.turn) = (currency, Time::NEVER);
        let mut events = Vec::new();
        for (place, budget) in budgets.iter().enumerate() {
            let terms = Terms::of(budget, book.terms(&budget.name), now);
            if book.terms(&budget.name) != Some(&terms) {
                events.push(Event::Terms { budget: budget.name.clone(), terms: terms.clone() });
            }
            let horizon = terms.horizon(budget, now);
            // A new limit or grant cuts no time that has passed, so the tally stands.
            let kept = earlier
                .remove(&budget.name)
                .filter(|old| old.horizon <= horizon && old.budget.counts_like(budget));
            self.unread.extend(kept.is_none().then_some(place));
            let mut closed = kept.map(|old| old.closed).unwrap_or_default();
            closed.forget_before(horizon);
            self.turn = self.turn.min(budget.period(now).end);
            self.changed.insert(place);
            self.all.push(Purse {
                budget: Arc::clone(budget),
                terms,
                horizon,
                closed,
                open: Slices::default(),
            });
        }
        book.runs().for_each(|run| self.rebook(&run.uid, Some(run), now));
        events
    }

    /// The time from which ended runs must be [recalled](Self::recall) before anything is decided.
    pub fn lacks_since(&self) -> Option<Time> {
        self.unread.iter().filter_map(|place| Some(self.all.get(*place)?.horizon)).min()
    }

    pub fn recall(&mut self, row: &Row) {
        self.charge(row, true);
    }

    pub fn recalled(&mut self) {
        self.unread.clear();
    }

    /// A run has just ended. A purse that lacks its past will meet this row there.
    pub fn settle(&mut self, row: &Row) {
        self.charge(row, false);
    }

    fn charge(&mut self, row: &Row, is_recalled: bool) {
        for place in
            self.covering(&row.account).iter().filter(|p| self.unread.contains(p) == is_recalled)
        {
            let Some(purse) = self.all.get_mut(*place) else { continue };
            let parts: Vec<_> = purse.slices(&row.stretches).collect();
            purse.closed.add(parts);
        }
    }

    /// A run has opened, changed or ended.
    pub fn update(&mut self, uid: &str, run: Option<&Run>, now: Time) {
        let before = self.bookings.get(uid).map(|booking| Arc::clone(&booking.purses));
        self.rebook(uid, run, now);
        let places = before.iter().chain(self.bookings.get(uid).map(|booking| &booking.purses));
        self.changed.extend(places.flat_map(|places| places.iter()));
    }

    /// Replaces what a run had put in with what it has used and reserves now.
    fn rebook(&mut self, uid: &str, run: Option<&Run>, now: Time) {
        if let Some(old) = self.bookings.remove(uid) {
            self.renewals.remove(&(old.renewal, uid.to_owned()));
            self.post(&old, Slices::remove);
        }
        let Some(run) = run else { return };
        let purses = self.covering(&run.account);
        if !purses.is_empty() {
            let (stretches, renewal) = commitment(run, now);
            let booking = Booking { purses, stretches, renewal };
            self.post(&booking, Slices::add);
            self.renewals.insert((renewal, uid.to_owned()));
            self.bookings.insert(uid.to_owned(), booking);
        }
    }

    fn post(&mut self, booking: &Booking, enter: fn(&mut Slices, Vec<(Time, Amount)>)) {
        for place in booking.purses.iter() {
            let Some(purse) = self.all.get_mut(*place) else { continue };
            let parts = purse.slices(&booking.stretches).collect();
            enter(&mut purse.open, parts);
        }
    }

    fn covering(&mut self, account: &Account) -> Arc<[usize]> {
        if let Some(places) = self.covering.get(account) {
            return Arc::clone(places);
        }
        let places = (0..).zip(&self.all).filter(|(_, purse)| purse.budget.covers(account));
        let places: Arc<[usize]> = places.map(|(place, _)| place).collect();
        self.covering.insert(account.clone(), Arc::clone(&places));
        places
    }

    /// Of the budgets that cover the account.
    pub fn names(&mut self, account: &Account) -> Vec<String> {
        self.covering(account)
            .iter()
            .filter_map(|place| Some(self.all.get(*place)?.budget.name.clone()))
            .collect()
    }

    /// The purses that would charge for this demand.
    fn charging(&mut self, demand: &Demand) -> Vec<(usize, &Purse)> {
        let places = self.covering(&demand.account);
        let purses = places.iter().filter_map(|place| Some((*place, self.all.get(*place)?)));
        purses.filter(|(_, purse)| purse.budget.rate(&demand.shares) != Amount::ZERO).collect()
    }

    /// What is wrong with a budget that would have to be asked.
    pub fn fault(&mut self, demand: &Demand) -> Option<String> {
        self.charging(demand).iter().find_map(|(_, purse)| purse.budget.fault())
    }

    pub fn pressures(
        &mut self,
        demand: &Demand,
        promises: &Promises,
        is_blocked: impl Fn(&str) -> bool,
        now: Time,
    ) -> Vec<Pressure> {
        let currency = self.currency.clone();
        let pressure = |(place, purse): (usize, &Purse)| {
            let uses = promises.0.get(&place).into_iter().fold(purse.committed(), Slices::with);
            let mut pressure = purse.pressure(
                &uses,
                &demand.shares,
                demand.length().min(FURTHEST),
                now,
                &currency,
            );
            if pressure.fit == Fit::Fits && is_blocked(&pressure.budget) {
                pressure.fit = Fit::Behind;
            }
            pressure
        };
        self.charging(demand)
            .into_iter()
            .filter(|(_, p)| p.budget.mistakes.is_empty())
            .map(pressure)
            .collect()
    }

    pub fn promise(&mut self, demand: &Demand, promises: &mut Promises, now: Time) {
        let window = Window { start: now, end: now.plus(demand.length().min(FURTHEST)) };
        for (place, purse) in self.charging(demand) {
            promises
                .0
                .entry(place)
                .or_default()
                .add(purse.cut(purse.budget.rate(&demand.shares), window));
        }
    }

    /// The runs that a spent `Stop` budget ends, by Workload uid.
    pub fn overdrawn(&self, book: &Book, now: Time) -> HashMap<String, Pressure> {
        let may_stop = |purse: &Purse| {
            purse.budget.spec.on_exhausted == OnExhausted::Stop
                && purse.budget.mistakes.is_empty()
                && purse.exhaustion(&purse.committed(), now, &self.currency).is_some()
        };
        let places =
            (0..).zip(&self.all).filter(|(_, purse)| may_stop(purse)).map(|(place, _)| place);
        let mut stopped = HashMap::new();
        for (purse, spent) in self.spent(places, book, now) {
            let Some(pressure) = purse.exhaustion(&spent, now, &self.currency) else { continue };
            let budget = &purse.budget;
            let runs = book.runs().filter(|run| {
                budget.covers(&run.account) && budget.rate(&run.shares) != Amount::ZERO
            });
            stopped.extend(runs.map(|run| (run.uid.clone(), pressure.clone())));
        }
        stopped
    }

    /// The balances that have moved, or all of them.
    pub fn balances(
        &mut self,
        is_all: bool,
        book: &Book,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        let changed = std::mem::take(&mut self.changed);
        let places = (0..self.all.len()).filter(|place| is_all || changed.contains(place));
        let balance = |(purse, spent): (&Purse, Slices)| {
            (Arc::clone(&purse.budget), purse.balance(&spent, now, &self.currency))
        };
        self.spent(places, book, now).map(balance).collect()
    }

    /// All use up to now, without what is reserved.
    fn spent(
        &self,
        places: impl Iterator<Item = usize>,
        book: &Book,
        now: Time,
    ) -> impl Iterator<Item = (&Purse, Slices)> {
        let purses = places.filter_map(|place| Some((place, self.all.get(place)?)));
        let mut spent: BTreeMap<usize, _> =
            purses.map(|(place, purse)| (place, (purse, purse.closed.clone()))).collect();
        let wanted = if spent.is_empty() { 0 } else { usize::MAX };
        for (uid, booking) in self.bookings.iter().take(wanted) {
            for place in booking.purses.iter() {
                if let Some(((purse, slices), run)) =
                    spent.get_mut(place).and_then(|tally| Some((tally, book.run(uid)?)))
                {
                    slices.add(purse.slices(&run.stretches(now)));
                }
            }
        }
        spent.into_values()
    }
}

/// What a run has used and still reserves, and when that next has to be worked out.
fn commitment(run: &Run, now: Time) -> (Vec<Stretch>, Time) {
    let length = run.run_time.unwrap_or(ROLLING).min(FURTHEST);
    let Some(began) = run.began else {
        let ahead = |share| Stretch { share, from: now, to: now.plus(length) };
        return (run.shares.iter().cloned().map(ahead).collect(), now.plus(RENEWAL));
    };
    match began.plus(length) {
        end if run.run_time.is_some() && now < end => (run.stretches(end), end),
        // Kueue is stopping it this moment.
        _ if run.is_bound => (run.stretches(now.plus(Seconds(1))), now.plus(Seconds(1))),
        _ => (run.stretches(now.plus(ROLLING)), now.plus(RENEWAL)),
    }
}

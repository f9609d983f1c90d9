//! A budget's burn-down, as SVG.

use maud::{Markup, html};

use crate::ledger::report::Report;
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Period, Window};
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;

const LEFT: f64 = 8.0;
const RIGHT: f64 = 472.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = 190.0;

/// `daily` is this period's use, by day.
pub fn burn_down(
    budget: &Budget,
    balance: &Balance,
    measure: Measure,
    daily: &Report,
    currency: &str,
) -> Markup {
    let Some(limit) = balance.figures(measure).and_then(|figures| measure.parse(&figures.limit))
    else {
        return html! {};
    };
    let Window { start, end: now } = daily.window;
    // A budget that never resets is drawn for half as long again as it has run.
    let end = balance.period_end.unwrap_or(Time(now.0 + (now.0 - start.0) / 2));
    let (whole, spent) = (measure.of(limit).max(1) as f64, measure.of(daily.total.amount) as f64);
    let x = |time: f64| {
        LEFT + (RIGHT - LEFT) * (time - start.0 as f64) / end.since(start).0.max(1) as f64
    };
    let y = |used: f64| TOP + (BOTTOM - TOP) * (used / whole).min(1.0);

    let (mut points, mut used) = (vec![(x(start.0 as f64), TOP)], Amount::ZERO);
    for (key, totals) in &daily.lines {
        let Some(dawn) = key.first().and_then(|day| budget.zone.parse(day.as_deref()?)) else {
            continue;
        };
        let day = budget.zone.window(Period::Daily, dawn).within(daily.window);
        points.push((x(day.start.0 as f64), y(measure.of(used) as f64)));
        used += totals.amount;
        points.push((x(day.end.0 as f64), y(measure.of(used) as f64)));
    }
    let (today, level) = (x(now.0 as f64), y(spent));
    points.push((today, level));
    let line: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    let pace = spent / now.since(start).0.max(1) as f64;
    let empty_at = if pace > 0.0 { start.0 as f64 + whole / pace } else { f64::INFINITY };
    let until = empty_at.clamp(now.0 as f64, end.0.max(now.0) as f64);

    let (unit, date) = (measure.unit(currency), |time: Time| budget.zone.date(time));
    let outlook = match empty_at < end.0 as f64 {
        true => {
            format!("At this period's average pace it runs out on {}.", date(Time(until as i64)))
        }
        false => "At this period's average pace it lasts.".to_owned(),
    };
    let caption = format!(
        "{} of {} {unit} not yet spent. {outlook}",
        measure.show(limit - daily.total.amount),
        measure.show(limit)
    );
    html! {
        figure {
            svg viewBox="0 0 480 214" role="img" aria-label=(caption) {
                @for height in [TOP, (TOP + BOTTOM) / 2.0, BOTTOM] { line.grid x1=(LEFT) x2=(RIGHT) y1=(height) y2=(height) {} }
                polygon.area points={(line) (format!("{today:.1},{BOTTOM} {LEFT},{BOTTOM}"))} {}
                polyline.spent points=(line) {}
                line.projection x1=(today) y1=(level) x2=(x(until)) y2=(y(pace * (until - start.0 as f64))) {}
                circle.today cx=(today) cy=(level) r="4" {}
                text x=(LEFT) y=(TOP - 8.0) { (measure.show(limit)) " " (unit) }
                text x=(LEFT + 2.0) y=(BOTTOM - 5.0) { "0" }
                text x=(LEFT) y="208" { (date(start)) }
                text x=(RIGHT) y="208" text-anchor="end" { (date(end)) }
            }
            figcaption { (caption) " The dashed line is the projection." }
        }
    }
}

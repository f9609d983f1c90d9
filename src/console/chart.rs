//! Draws a budget's chart as SVG. Its words are outside the drawing, so that they grow with the viewer's text.

use maud::{Markup, html};

use crate::views::budgets::{BudgetChart, ChartPoint};

// The edges of the plot, in the SVG's coordinates.
const LEFT: f64 = 8.0;
const RIGHT: f64 = 472.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 170.0;
const RESERVED_WIDTH: f64 = 10.0;

fn coordinates(point: ChartPoint) -> (f64, f64) {
    let round = |value: f64| (value * 10.0).round() / 10.0;
    (round(LEFT + (RIGHT - LEFT) * point.time), round(BOTTOM - (BOTTOM - TOP) * point.amount))
}

fn points(series: &[ChartPoint]) -> String {
    series.iter().copied().map(coordinates).map(|(x, y)| format!("{x},{y} ")).collect()
}

pub fn draw(chart: &BudgetChart) -> Markup {
    let BudgetChart { unit, limit, spent, reserved, remaining, .. } = chart;
    let (history, (now_x, now_y)) =
        (points(&chart.history), coordinates(chart.history.last().copied().unwrap_or_default()));
    let (_, reserved_y) = coordinates(chart.reserved_up_to);
    let summary = format!(
        "Of {limit} {unit}, {spent} is spent, {reserved} is reserved, and {remaining} is left."
    );
    html! {
        figure.chart {
            h3 { (unit) }
            svg viewBox="0 0 480 180" role="img" aria-label=(summary) {
                line.grid x1=(LEFT) x2=(RIGHT) y1=(BOTTOM) y2=(BOTTOM) {}
                polyline.limit points=(points(&chart.limit_steps)) {}
                polygon.area points=(format!("{history}{now_x},{BOTTOM}")) {}
                polyline.spent points=(history) {}
                rect.promised x=(now_x - RESERVED_WIDTH / 2.0) y=(reserved_y) width=(RESERVED_WIDTH) height=(now_y - reserved_y) {}
                @if let Some((x, y)) = chart.forecast.map(coordinates) {
                    line.forecast x1=(now_x) y1=(now_y) x2=(x) y2=(y) {}
                }
                circle.today cx=(now_x) cy=(now_y) r="3.5" {}
                @for (name, point) in &chart.grants { (marker("grant", "l6,10 h-12 z", name, *point)) }
                @for (name, point) in &chart.adjustments { (marker("adjustment", "l6,6 l-6,6 l-6,-6 z", name, *point)) }
            }
            .axis { span { (chart.start_date) } span { (chart.end_date) } }
            figcaption {
                ul.key {
                    li.spent { "Spent " b { (spent) } }
                    li.promised { "Reserved " b { (reserved) } }
                    li.limit { "Limit " b { (limit) } }
                    li { "Left " b { (remaining) } }
                    @if chart.forecast.is_some() { li.forecast { "Forecast, at this period's average pace" } }
                    @if !chart.grants.is_empty() { li.grant { "Grant" } }
                    @if !chart.adjustments.is_empty() { li.adjustment { "Adjustment" } }
                }
            }
        }
    }
}

/// `shape` is a path from the marker's top.
fn marker(class: &str, shape: &str, name: &str, point: ChartPoint) -> Markup {
    let (x, y) = coordinates(point);
    html! { path class=(class) d=(format!("M{x},{} {shape}", y - 6.0)) { title { (class) " " (name) } } }
}

//! Draws a budget's burn-down as SVG. The limit is at the top, and the line falls as it is spent.

use maud::{Markup, html};

use crate::views::burn_down::{BurnDown, ChartPoint};

// The edges of the plot, in the SVG's coordinates.
const LEFT: f64 = 8.0;
const RIGHT: f64 = 472.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = 190.0;

fn coordinates(point: ChartPoint) -> (f64, f64) {
    (LEFT + (RIGHT - LEFT) * point.elapsed, TOP + (BOTTOM - TOP) * point.spent)
}

pub fn draw(series: &BurnDown) -> Markup {
    let BurnDown { unit, limit, unspent, .. } = series;
    let history: String = series
        .history
        .iter()
        .copied()
        .map(coordinates)
        .map(|(x, y)| format!("{x:.1},{y:.1} "))
        .collect();
    let (now_x, now_y) = coordinates(series.now);
    let (projected_x, projected_y) = coordinates(series.projection);
    let forecast = match &series.runs_out_on {
        Some(date) => &format!("runs out on {date}"),
        None => "lasts",
    };
    let caption = format!(
        "{unspent} of {limit} {unit} not yet spent. At this period's average pace it {forecast}."
    );
    html! {
        figure {
            svg viewBox="0 0 480 214" role="img" aria-label=(caption) {
                @for y in [TOP, TOP.midpoint(BOTTOM), BOTTOM] {
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                }
                polygon.area points=(format!("{history}{now_x:.1},{BOTTOM} {LEFT},{BOTTOM}")) {}
                polyline.spent points=(history) {}
                line.projection x1=(now_x) y1=(now_y) x2=(projected_x) y2=(projected_y) {}
                circle.today cx=(now_x) cy=(now_y) r="4" {}
                text x=(LEFT) y=(TOP - 8.0) { (limit) " " (unit) }
                text x=(LEFT + 2.0) y=(BOTTOM - 5.0) { "0" }
                text x=(LEFT) y="208" { (series.start_date) }
                text x=(RIGHT) y="208" text-anchor="end" { (series.end_date) }
            }
            figcaption { (caption) " The dashed line is the projection." }
        }
    }
}

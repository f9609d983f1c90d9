//! Related objects in four columns, as SVG. The tables below it say the same in words.

use std::collections::BTreeSet;

use maud::{Markup, html};

const COLUMNS: [&[&str]; 4] =
    [&["Policy"], &["LocalQueue"], &["ClusterQueue"], &["Check", "Cohort", "Flavor"]];
const MOST_IN_COLUMN: usize = 24;
const WIDTH: usize = 200;
const GAP: usize = 90;
const HEIGHT: usize = 42;
const STEP: usize = 54;

/// A kind and a name.
type Node = (&'static str, String);

pub struct Edge {
    from: Node,
    to: Node,
    is_declared: bool,
}

impl Edge {
    /// A field of one names the other.
    pub fn declared((kind, name): (&'static str, &str), (other, to): (&'static str, &str)) -> Self {
        Self { from: (kind, name.to_owned()), to: (other, to.to_owned()), is_declared: true }
    }

    pub fn inferred(from: (&'static str, &str), to: (&'static str, &str)) -> Self {
        Self { is_declared: false, ..Self::declared(from, to) }
    }
}

pub fn draw(edges: &[Edge]) -> Markup {
    let all: BTreeSet<&Node> = edges.iter().flat_map(|edge| [&edge.from, &edge.to]).collect();
    let columns = COLUMNS.map(|kinds| {
        all.iter()
            .copied()
            .filter(|(kind, _)| kinds.contains(kind))
            .take(MOST_IN_COLUMN)
            .collect::<Vec<_>>()
    });
    let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
    let place = |node: &Node| {
        columns.iter().enumerate().find_map(|(index, column)| {
            let row = column.iter().position(|other| *other == node)?;
            Some((1 + index * (WIDTH + GAP), 1 + row * STEP + (rows - column.len()) * STEP / 2))
        })
    };
    let curve = |edge: &Edge| {
        let ((left, top), (right, bottom)) = (place(&edge.from)?, place(&edge.to)?);
        let (left, top, bottom) = (left + WIDTH, top + HEIGHT / 2, bottom + HEIGHT / 2);
        Some(format!("M{left},{top} C{0},{top} {0},{bottom} {right},{bottom}", (left + right) / 2))
    };
    let hidden = all.len() - columns.iter().map(Vec::len).sum::<usize>();
    html! {
        figure.map tabindex="0" {
            svg viewBox={"0 0 " (4 * WIDTH + 3 * GAP + 2) " " (rows * STEP)} role="img" aria-label="How policies, queues, flavors, checks and cohorts relate" {
                @for edge in edges { @if let Some(curve) = curve(edge) { path class=(if edge.is_declared { "declared" } else { "inferred" }) d=(curve) {} } }
                @for node @ (kind, name) in columns.iter().flatten() { @if let Some((x, y)) = place(node) {
                    g {
                        title { (kind) " " (name) }
                        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                        text.kind x=(x + 10) y=(y + 16) { (kind) }
                        text.name x=(x + 10) y=(y + 33) { (format!("{name:.23}")) @if name.chars().count() > 23 { "…" } }
                    }
                } }
            }
            figcaption {
                "A solid line is declared: one object names the other. A dashed line is inferred: the policy's selector fits the queue's namespace."
                @if hidden > 0 { " " (hidden) " more objects are not drawn; choose a namespace." }
            }
        }
    }
}

//! Draws the map of queues as SVG. The tables below it say the same in words.

use maud::{Markup, html};

use crate::views::queue_map::{EdgeKind, MapEdge, MapNode, QueueMap};

// Sizes in the SVG's coordinates.
const BOX_WIDTH: usize = 200;
const BOX_HEIGHT: usize = 42;
const COLUMN_GAP: usize = 90;
const ROW_HEIGHT: usize = 54;
const MAX_NAME_CHARS: usize = 23;

pub fn draw(map: &QueueMap) -> Markup {
    let view_box =
        format!("0 0 {} {}", 4 * BOX_WIDTH + 3 * COLUMN_GAP + 2, row_count(map) * ROW_HEIGHT);
    html! {
        figure.map tabindex="0" {
            svg viewBox=(view_box) role="img"
                aria-label="How policies, queues, flavors, checks and cohorts relate" {
                @for edge in &map.edges { (draw_edge(map, edge).unwrap_or_default()) }
                @for node in map.columns.iter().flatten() {
                    (draw_node(map, node).unwrap_or_default())
                }
            }
            figcaption {
                "A solid line is declared: one object names the other. "
                "A dashed line is inferred: the policy's selector fits the queue's namespace."
                @if map.omitted > 0 {
                    " " (map.omitted) " more objects are not drawn; choose a namespace."
                }
            }
        }
    }
}

fn row_count(map: &QueueMap) -> usize {
    map.columns.iter().map(Vec::len).max().unwrap_or(0)
}

/// The top left corner of a node's box, or None if it is not drawn. Each column is centred
/// vertically.
fn corner(map: &QueueMap, node: &MapNode) -> Option<(usize, usize)> {
    map.columns.iter().enumerate().find_map(|(index, column)| {
        let row = column.iter().position(|other| other == node)?;
        let margin = (row_count(map) - column.len()) * ROW_HEIGHT / 2;
        Some((1 + index * (BOX_WIDTH + COLUMN_GAP), 1 + margin + row * ROW_HEIGHT))
    })
}

fn draw_edge(map: &QueueMap, edge: &MapEdge) -> Option<Markup> {
    let (from, to) = (corner(map, &edge.from)?, corner(map, &edge.to)?);
    let (from_x, from_y) = (from.0 + BOX_WIDTH, from.1 + BOX_HEIGHT / 2);
    let (to_x, to_y) = (to.0, to.1 + BOX_HEIGHT / 2);
    let middle = from_x.midpoint(to_x);
    let curve = format!("M{from_x},{from_y} C{middle},{from_y} {middle},{to_y} {to_x},{to_y}");
    let class = match edge.kind {
        EdgeKind::Declared => "declared",
        EdgeKind::Inferred => "inferred",
    };
    Some(html! { path class=(class) d=(curve) {} })
}

fn draw_node(map: &QueueMap, node: &MapNode) -> Option<Markup> {
    let (x, y) = corner(map, node)?;
    let MapNode { kind, name } = node;
    Some(html! {
        g {
            title { (kind) " " (name) }
            rect x=(x) y=(y) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="6" {}
            text.kind x=(x + 10) y=(y + 16) { (kind) }
            text.name x=(x + 10) y=(y + 33) {
                (format!("{name:.MAX_NAME_CHARS$}"))
                @if name.chars().count() > MAX_NAME_CHARS { "…" }
            }
        }
    })
}

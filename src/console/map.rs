//! Draws the map of queues as SVG. The tables below it say the same in words.

use maud::{Markup, html};

use super::page::Page;
use crate::model::object_ref::ObjectRef;
use crate::model::prose::cut;
use crate::views::queue_map::QueueMap;
use crate::views::relations::Relation;

// Sizes in the SVG's coordinates.
const BOX_WIDTH: usize = 200;
const BOX_HEIGHT: usize = 42;
const COLUMN_GAP: usize = 90;
const ROW_HEIGHT: usize = 54;
const MAX_NAME_CHARS: usize = 23;

pub fn draw(page: &Page<'_>, map: &QueueMap) -> Markup {
    let view_box =
        format!("0 0 {} {}", 4 * BOX_WIDTH + 3 * COLUMN_GAP + 2, row_count(map) * ROW_HEIGHT);
    html! {
        figure.map {
            svg viewBox=(view_box) role="group"
                aria-label="How policies, queues, flavors, checks and cohorts relate" {
                @for edge in &map.edges { (draw_edge(map, edge).unwrap_or_default()) }
                @for node in map.columns.iter().flatten() {
                    (draw_node(page, map, node).unwrap_or_default())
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
fn corner(map: &QueueMap, node: &ObjectRef) -> Option<(usize, usize)> {
    map.columns.iter().enumerate().find_map(|(index, column)| {
        let row = column.iter().position(|other| other == node)?;
        let margin = (row_count(map) - column.len()) * ROW_HEIGHT / 2;
        Some((1 + index * (BOX_WIDTH + COLUMN_GAP), 1 + margin + row * ROW_HEIGHT))
    })
}

fn draw_edge(map: &QueueMap, edge: &Relation) -> Option<Markup> {
    let (from, to) = (corner(map, &edge.from)?, corner(map, &edge.to)?);
    let (from_x, from_y) = (from.0 + BOX_WIDTH, from.1 + BOX_HEIGHT / 2);
    let (to_x, to_y) = (to.0, to.1 + BOX_HEIGHT / 2);
    let middle = from_x.midpoint(to_x);
    let curve = format!("M{from_x},{from_y} C{middle},{from_y} {middle},{to_y} {to_x},{to_y}");
    let class = if edge.is_inferred { "inferred" } else { "declared" };
    Some(html! { path class=(class) d=(curve) {} })
}

fn draw_node(page: &Page<'_>, map: &QueueMap, node: &ObjectRef) -> Option<Markup> {
    let ((x, y), kind) = (corner(map, node)?, node.kind.title());
    Some(html! {
        a href=(page.link_to(node)) {
            title { (kind) " " (node.name) }
            rect x=(x) y=(y) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="6" {}
            text.kind x=(x + 10) y=(y + 16) { (kind) }
            text.name x=(x + 10) y=(y + 33) { (cut(&node.name, MAX_NAME_CHARS)) }
        }
    })
}

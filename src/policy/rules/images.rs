//! Where images come from, and whether they are pinned.

use super::{RuleResults, elsewhere, grouped};
use crate::model::image::Image;
use crate::model::prose::{joined, quoted};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let needs_digest = policy.spec.require_image_digest == Some(true);
    if policy.registries.is_empty() && !needs_digest {
        return;
    }
    // Keyed by the error, so that ten containers that share one are one finding.
    let mut mistakes = Vec::new();
    for used in context.workload.images() {
        match Image::parse(&used.image) {
            Err(cause) => mistakes.push(((Code::InvalidImage, cause.to_owned()), used)),
            Ok(image) => {
                let registries = &policy.registries;
                if !registries.is_empty() && !registries.iter().any(|entry| entry.holds(&image)) {
                    mistakes
                        .push(((Code::DisallowedImageRegistry, image.source().to_owned()), used));
                }
                if needs_digest && !image.has_digest {
                    mistakes.push(((Code::MissingImageDigest, String::new()), used));
                }
            }
        }
    }
    for ((code, detail), uses) in grouped(mistakes) {
        let Some(first) = uses.first() else { continue };
        let (problem, fix) = match code {
            Code::InvalidImage => {
                (format!("is not an image: {detail}."), "Write it as host/path:tag.".to_owned())
            }
            Code::MissingImageDigest => {
                ("has no digest.".to_owned(), "Pin it by adding @sha256:….".to_owned())
            }
            _ => (
                origin(&first.image, &detail),
                format!("Use an image under {}.", joined(&policy.registries, "or")),
            ),
        };
        let problem = format!("{} {problem}{}", quoted(&first.image), elsewhere(uses.len()));
        results
            .add(code, first.field.clone(), problem, fix)
            .about(uses.iter().map(|used| &used.image));
    }
}

/// Where more than the host was implied, the whole name is worth seeing.
fn origin(written: &str, source: &str) -> String {
    match Image::parse(written) {
        Ok(image) if source == "docker.io/library" => {
            format!("comes from {source}, as {}.", image.name())
        }
        _ => format!("comes from {source}."),
    }
}

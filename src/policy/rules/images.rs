//! Checks where images come from, and whether they are pinned.

use super::results::RuleResults;
use super::wording::elsewhere;
use crate::model::image::Image;
use crate::model::prose::{joined, quoted};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::grouping::grouped;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let needs_digest = policy.spec.require_image_digest == Some(true);
    if policy.registries.is_empty() && !needs_digest {
        return;
    }
    // Each entry is keyed by its problem, so that containers with the same problem share a finding.
    let mut problems = Vec::new();
    for used in context.workload.images() {
        match Image::parse(&used.image) {
            Err(cause) => problems.push(((Code::InvalidImage, cause.to_owned()), used)),
            Ok(image) => {
                let registries = &policy.registries;
                if !registries.is_empty() && !registries.iter().any(|entry| entry.holds(&image)) {
                    problems
                        .push(((Code::DisallowedImageRegistry, image.source().to_owned()), used));
                }
                if needs_digest && !image.has_digest {
                    problems.push(((Code::MissingImageDigest, String::new()), used));
                }
            }
        }
    }
    for ((code, detail), uses) in grouped(problems) {
        let Some(first) = uses.first() else { continue };
        let (problem, fix) = match code {
            Code::InvalidImage => {
                (format!("is not an image: {detail}."), "Write it as host/path:tag.".to_owned())
            }
            Code::MissingImageDigest => {
                ("has no digest.".to_owned(), "Pin it by adding @sha256:….".to_owned())
            }
            _ => (
                describe_source(&first.image, &detail),
                format!("Use an image under {}.", joined(&policy.registries, "or")),
            ),
        };
        let problem = format!("{} {problem}{}", quoted(&first.image), elsewhere(uses.len()));
        results
            .add(code, first.field.clone(), problem, fix)
            .with_values(uses.iter().map(|used| &used.image));
    }
}

/// Says where an image comes from. For a Docker Hub library image, the message adds the full name,
/// because a short name such as `ubuntu` implies more than the host.
fn describe_source(written: &str, source: &str) -> String {
    match Image::parse(written) {
        Ok(image) if source == "docker.io/library" => {
            format!("comes from {source}, as {}.", image.name())
        }
        _ => format!("comes from {source}."),
    }
}

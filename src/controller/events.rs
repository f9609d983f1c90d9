//! Kubernetes Events, which tell users what gpugate did.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;

use crate::api::Resource;
use crate::cluster::client::Client;

#[derive(Clone, Copy)]
pub enum EventType {
    Normal,
    Warning,
}

/// What an Event says.
pub struct Notice<'a> {
    /// It becomes the Event's name, so sending the same id twice creates one Event.
    pub id: &'a str,
    pub event_type: EventType,
    pub reason: &'a str,
    pub message: &'a str,
}

/// A reference to an object, with no namespace.
pub fn reference(resource: Resource, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(resource.api_version.to_owned()),
        kind: Some(resource.kind.to_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

/// Creates an Event on `subject`. A failure is only logged, because no decision depends on an Event.
pub async fn send(client: &Client, subject: ObjectReference, notice: Notice<'_>) {
    // Kubernetes keeps the Events of cluster-scoped objects in the default namespace.
    let events = client.namespaced(subject.namespace.as_deref().unwrap_or("default"));
    let event_type = match notice.event_type {
        EventType::Normal => "Normal",
        EventType::Warning => "Warning",
    };
    let now = Time(crate::cluster::timestamp());
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("gpugate.{}", notice.id)),
            ..ObjectMeta::default()
        },
        involved_object: subject,
        type_: Some(event_type.to_owned()),
        reason: Some(notice.reason.to_owned()),
        message: Some(notice.message.to_owned()),
        source: Some(EventSource { component: Some("gpugate".to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    };
    // A 409 means that this Event has been sent before.
    if let Err(error) = events.create(&event).await
        && !error.has_code(409)
    {
        tracing::warn!(%error, reason = notice.reason, "cannot write an Event");
    }
}

//! The admission webhooks: `POST /mutate` and `POST /validate`.

mod answer;
pub mod gate;
mod kinship;
mod own_kinds;
pub mod review;
pub mod routes;
pub mod server;

//! The admission webhooks: `POST /mutate` and `POST /validate`.

mod answer;
pub mod handler;
mod multikueue;
mod own_kinds;
mod ownership;
pub mod review;
pub mod routes;
pub mod server;

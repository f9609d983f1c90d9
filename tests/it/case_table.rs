//! The case table through `gpugate serve`. Tests start in the order of their names, and this one takes
//! minutes, so it has a module whose name puts it first.

use xtask::cases;

use crate::webhook::Server;

#[test]
fn through_the_webhook() {
    cases::run(|_| true, |case, given| Server::start(&case.settings, given)).unwrap();
}

//! What a sample pod's container does. A real node runs it, and the simulated kubelet acts it out.

use serde_json::{Value, json};

use super::{IMAGE, template};
use crate::{ValueExt, merged};

/// The default runs until it is stopped, and exits with 143 on SIGTERM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Program {
    /// How long it runs if nothing stops it.
    pub seconds: Option<u64>,
    /// Its exit code after that time.
    pub exit_code: u8,
    pub ignores_sigterm: bool,
    /// The pod's `terminationGracePeriodSeconds`, which Kubernetes defaults to 30.
    pub grace_period: Option<u64>,
}

impl Program {
    /// The command of [`IMAGE`], for `sh -c`. A container's first process ignores a signal for
    /// which it has no handler.
    pub(crate) const SCRIPT: &str = r#"[ "$IGNORES_SIGTERM" = true ] || trap 'exit 143' TERM
sleep "${RUN_SECONDS:-infinity}" & wait; exit "${EXIT_CODE:-0}""#;

    /// A program that succeeds after this time.
    pub fn lasting(seconds: u64) -> Self {
        Self { seconds: Some(seconds), ..Self::default() }
    }

    pub fn exiting_with(self, exit_code: u8) -> Self {
        Self { exit_code, ..self }
    }

    /// The same program, which runs on after SIGTERM for up to this grace period.
    pub fn ignoring_sigterm(self, grace_period: u64) -> Self {
        Self { ignores_sigterm: true, grace_period: Some(grace_period), ..self }
    }

    /// A pod template with one container, which runs this program on this many GPUs.
    pub fn template(self, gpus: u64) -> Value {
        let env = json!([
            {"name": "RUN_SECONDS", "value": self.seconds.map(|seconds| seconds.to_string())},
            {"name": "EXIT_CODE", "value": self.exit_code.to_string()},
            {"name": "IGNORES_SIGTERM", "value": self.ignores_sigterm.to_string()},
        ]);
        let plain = template(IMAGE, gpus);
        let container = merged(plain.at("/spec/containers/0").clone(), &json!({"env": env}));
        let spec =
            json!({"containers": [container], "terminationGracePeriodSeconds": self.grace_period});
        merged(plain, &json!({"spec": spec}))
    }

    /// The program of a pod's first container.
    pub fn of(pod: &Value) -> Self {
        let variable = |name: &str| {
            let mut env = pod.items("/spec/containers/0/env").iter();
            env.find(|entry| entry.text("/name") == name).map_or("", |entry| entry.text("/value"))
        };
        Self {
            seconds: variable("RUN_SECONDS").parse().ok(),
            exit_code: variable("EXIT_CODE").parse().unwrap_or(0),
            ignores_sigterm: variable("IGNORES_SIGTERM") == "true",
            grace_period: pod.at("/spec/terminationGracePeriodSeconds").as_u64(),
        }
    }
}

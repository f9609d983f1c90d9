//! The short set of checks on a real node. They share one node, and run side by side.

mod needs_node {
    use anyhow::Result;
    use serde_json::json;
    use xtask::cluster::Cluster;
    use xtask::node;
    use xtask::simulator::Simulator;

    use crate::binary;
    use crate::e2e::node_pods::compare_with_simulator;

    #[test]
    #[ignore = "needs root, namespaces and cgroups of version 1; see docs/development.md"]
    fn the_chart_runs_on_a_node_whose_pods_end_as_the_simulators_do() -> Result<()> {
        node::run(binary(), |node| {
            node.install(&json!({}))?;
            let simulated = Cluster::bare(&[])?;
            let _simulator = Simulator::start(&simulated)?;
            compare_with_simulator(&node.cluster.admin, &simulated.admin)
        })
    }
}

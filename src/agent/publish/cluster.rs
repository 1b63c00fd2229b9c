//! This node's two objects, as the API server last showed them.

use anyhow::Result;
use kube::{Api, Client};
use tokio::sync::mpsc;
use tracing::warn;

use crate::api::gpu_node::GpuNode;
use crate::daemon::{self, Tasks, Watched, watch_one};
use crate::k8s::node::Node;
use crate::node::{Input, NodeRequests};

#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub nodes: Api<Node>,
    pub gpu_nodes: Api<GpuNode>,
    pub node: Watched<Node>,
    pub gpu_node: Watched<GpuNode>,
}

impl Cluster {
    pub fn watch(tasks: &mut Tasks, client: Client, name: String) -> Self {
        let nodes = Api::all(client.clone());
        let gpu_nodes = Api::all(client);
        Self {
            node: watch_one(tasks, nodes.clone(), &name),
            gpu_node: watch_one(tasks, gpu_nodes.clone(), &name),
            name,
            nodes,
            gpu_nodes,
        }
    }

    /// Resolves when either object has changed since it was last read.
    pub async fn changed(&mut self) -> Result<()> {
        tokio::select! {
            changed = self.node.changed() => Ok(changed?),
            changed = self.gpu_node.changed() => Ok(changed?),
        }
    }

    /// Passes on the Node as the scheduler sees it.
    pub async fn pass_on_node(mut self, inputs: mpsc::Sender<Input>) -> Result<()> {
        loop {
            let node = self.node.borrow_and_update().present().cloned();
            if let Some(node) = node {
                inputs.send(Input::Shown(Box::new(node))).await?;
            }
            self.node.changed().await?;
        }
    }

    /// Passes on what the administrator and the GPU Operator ask for.
    pub async fn pass_on_requests(mut self, inputs: mpsc::Sender<Input>) -> Result<()> {
        loop {
            let spec = self.gpu_node.borrow_and_update().present().map(|gpu_node| gpu_node.spec.clone());
            let requests = self.node.borrow_and_update().present().map(NodeRequests::of);
            // NVML waits only for the Node, so cordons go first.
            if let Some(spec) = spec {
                inputs.send(Input::Spec(spec)).await?;
            }
            if let Some(requests) = requests {
                inputs.send(Input::Node(requests)).await?;
            }
            self.changed().await?;
        }
    }
}

/// A client and the Node's name, if there are both.
pub async fn connect(node_name: Option<String>) -> Option<(Client, String)> {
    let name = node_name?;
    match daemon::client().await {
        Ok(client) => Some((client, name)),
        Err(cause) => {
            warn!("serving kubelet without the API server: {cause}");
            None
        }
    }
}

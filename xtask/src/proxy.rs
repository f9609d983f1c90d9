//! What a Service does: each new connection goes to one of the replicas that were last seen ready.

use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::gpugate::{Gpugate, probe};

struct Endpoint {
    port: u16,
    admin_port: u16,
    is_ready: bool,
}

type Endpoints = Mutex<Vec<Endpoint>>;

pub struct Service {
    pub url: String,
    endpoints: Arc<Endpoints>,
}

fn lock(endpoints: &Endpoints) -> MutexGuard<'_, Vec<Endpoint>> {
    endpoints.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Service {
    pub fn start() -> Result<Self> {
        let (listener, endpoints) =
            (TcpListener::bind("127.0.0.1:0")?, Arc::<Endpoints>::default());
        let url = format!("https://{}", listener.local_addr()?);
        let (probed, routed) = (Arc::downgrade(&endpoints), Arc::downgrade(&endpoints));
        thread::spawn(move || follow_readiness(&probed));
        thread::spawn(move || {
            for (caller, endpoints) in
                listener.incoming().flatten().map_while(|caller| Some((caller, routed.upgrade()?)))
            {
                let ready: Vec<u16> =
                    lock(&endpoints).iter().filter(|e| e.is_ready).map(|e| e.port).collect();
                fastrand::choice(ready).map(|port| thread::spawn(move || join(&caller, port)));
            }
        });
        Ok(Self { url, endpoints })
    }

    pub fn add(&self, replica: &Gpugate) {
        lock(&self.endpoints).push(Endpoint {
            port: replica.port,
            admin_port: replica.admin_port,
            is_ready: false,
        });
    }

    pub fn ready(&self) -> usize {
        lock(&self.endpoints).iter().filter(|endpoint| endpoint.is_ready).count()
    }
}

fn follow_readiness(endpoints: &Weak<Endpoints>) {
    while let Some(endpoints) = endpoints.upgrade() {
        let ports: Vec<u16> = lock(&endpoints).iter().map(|endpoint| endpoint.admin_port).collect();
        let is_ready = |port| probe(port, "/readyz").is_ok_and(|reply| reply.code == 200);
        let answers: Vec<bool> = ports.into_iter().map(is_ready).collect();
        lock(&endpoints)
            .iter_mut()
            .zip(answers)
            .for_each(|(endpoint, is_ready)| endpoint.is_ready = is_ready);
        thread::sleep(Duration::from_millis(200));
    }
}

fn join(caller: &TcpStream, port: u16) -> std::io::Result<()> {
    let replica = TcpStream::connect(("127.0.0.1", port))?;
    let pipe = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = (to.set_nodelay(true), copy(&mut from, &mut to), to.shutdown(Shutdown::Write));
    };
    thread::scope(|scope| {
        scope.spawn(|| pipe(caller, &replica));
        pipe(&replica, caller);
    });
    Ok(())
}

//! One request sent again and again, over HTTP/1.1 and TLS.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;
use xtask::https::read_message;

pub struct Load {
    tls: Arc<ClientConfig>,
    port: u16,
    request: Vec<u8>,
}

type Connection = BufReader<StreamOwned<ClientConnection, TcpStream>>;

impl Load {
    pub fn new(ca: &str, port: u16, path: &str, token: &str, body: &Value) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
        let tls = ClientConfig::builder_with_provider(xtask::pki::provider())
            .with_safe_default_protocol_versions()?;
        let (body, token) = (
            body.to_string(),
            if token.is_empty() {
                String::new()
            } else {
                format!("authorization: Bearer {token}\r\n")
            },
        );
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n{token}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        Ok(Self {
            tls: tls.with_root_certificates(roots).with_no_client_auth().into(),
            port,
            request: request.into_bytes(),
        })
    }

    fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_nodelay(true)?;
        Ok(BufReader::new(StreamOwned::new(
            ClientConnection::new(Arc::clone(&self.tls), "127.0.0.1".try_into()?)?,
            socket,
        )))
    }

    fn send(&self, connection: &mut Connection) -> Result<Vec<u8>> {
        connection.get_mut().write_all(&self.request)?;
        let (head, body) = read_message(connection)?;
        ensure!(head.starts_with("HTTP/1.1 20"), "{head}{}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    pub fn once(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(&mut self.connect()?)?)?)
    }

    /// Each request's latency. At a `rate` for each second, that counts from when it was due, so
    /// that a server which stalls is charged for all that it kept waiting.
    pub fn run(
        &self,
        connections: u32,
        length: Duration,
        rate: Option<u32>,
    ) -> Result<Vec<Duration>> {
        let warm = |_| {
            self.connect().and_then(|mut connection| self.send(&mut connection).map(|_| connection))
        };
        let (open, start) =
            ((0..connections).map(warm).collect::<Result<Vec<_>>>()?, Instant::now());
        let lane = |(first, mut connection): (u32, Connection)| {
            let mut latencies = Vec::new();
            for turn in (first..).step_by(connections as usize) {
                let due = rate.map_or_else(Instant::now, |rate| {
                    start + Duration::from_secs(turn.into()) / rate
                });
                if due >= start + length {
                    break;
                }
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                self.send(&mut connection)?;
                latencies.push(due.elapsed());
            }
            anyhow::Ok(latencies)
        };
        std::thread::scope(|scope| {
            let lanes: Vec<_> = (0..).zip(open).map(|own| scope.spawn(move || lane(own))).collect();
            Ok(lanes
                .into_iter()
                .map(|lane| lane.join().unwrap())
                .collect::<Result<Vec<_>>>()?
                .concat())
        })
    }
}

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

/// A request that is ready to send, and the server to send it to.
pub struct Load {
    tls: Arc<ClientConfig>,
    port: u16,
    request: Vec<u8>,
}

type Connection = BufReader<StreamOwned<ClientConnection, TcpStream>>;

impl Load {
    pub fn new(ca: &str, port: u16, path: &str, token: Option<&str>, body: &Value) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
        let tls = ClientConfig::builder_with_provider(xtask::pki::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let authorization =
            token.map(|token| format!("authorization: Bearer {token}\r\n")).unwrap_or_default();
        let body = body.to_string();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n{authorization}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        Ok(Self { tls: tls.into(), port, request: request.into_bytes() })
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

    /// Sends the request once, and returns the answer.
    pub fn once(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(&mut self.connect()?)?)?)
    }

    /// Sends the request over several connections for `length`, and returns each request's latency.
    ///
    /// With no `rate`, each connection sends as fast as it can. With a rate in requests a second,
    /// latency counts from when a request was due, so a stall also counts for the requests it delays.
    pub fn run(
        &self,
        connections: u32,
        length: Duration,
        rate: Option<u32>,
    ) -> Result<Vec<Duration>> {
        let mut warm_connections = Vec::new();
        for _ in 0..connections {
            let mut connection = self.connect()?;
            self.send(&mut connection)?;
            warm_connections.push(connection);
        }
        let start = Instant::now();
        // The requests are numbered, and the connections take them in turn.
        let send_every_nth = |first: u32, mut connection: Connection| {
            let mut latencies = Vec::new();
            for number in (first..).step_by(connections as usize) {
                let due = match rate {
                    Some(rate) => start + Duration::from_secs(number.into()) / rate,
                    None => Instant::now(),
                };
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
            let mut threads = Vec::new();
            for (first, connection) in (0..).zip(warm_connections) {
                threads.push(scope.spawn(move || send_every_nth(first, connection)));
            }
            let mut latencies = Vec::new();
            for thread in threads {
                latencies.extend(thread.join().unwrap()?);
            }
            Ok(latencies)
        })
    }
}

//! A minimal HTTPS server on loopback, for webhooks and aggregated APIs that the tests mock.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::pki::{self, Pki};

pub struct Server {
    pub port: u16,
    is_stopped: Arc<AtomicBool>,
}

pub fn config(pki: &Pki) -> Result<Arc<ServerConfig>> {
    let (chain, key) = (
        vec![CertificateDer::from_pem_file(pki.file("tls.crt"))?],
        PrivateKeyDer::from_pem_file(pki.file("tls.key"))?,
    );
    let builder = ServerConfig::builder_with_provider(pki::provider())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?))
}

impl Server {
    /// Starts a server that replies 200 with what `answer` makes of a request's first line and body.
    pub fn start(
        pki: &Pki,
        answer: impl Fn(&str, &[u8]) -> Value + Send + Sync + 'static,
    ) -> Result<Self> {
        let (config, listener, answer) =
            (config(pki)?, TcpListener::bind("127.0.0.1:0")?, Arc::new(answer));
        let server = Self { port: listener.local_addr()?.port(), is_stopped: Arc::default() };
        let is_stopped = Arc::clone(&server.is_stopped);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if is_stopped.load(Ordering::Relaxed) {
                    break;
                }
                let (config, answer, is_stopped) =
                    (Arc::clone(&config), Arc::clone(&answer), Arc::clone(&is_stopped));
                std::thread::spawn(move || -> Result<()> {
                    stream.set_nodelay(true)?;
                    let mut stream =
                        BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
                    loop {
                        let (head, body) = read_message(&mut stream)?;
                        ensure!(!is_stopped.load(Ordering::Relaxed), "stopped");
                        let answer =
                            answer(head.lines().next().unwrap_or_default(), &body).to_string();
                        let head = format!(
                            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}",
                            answer.len()
                        );
                        stream.get_mut().write_all(format!("{head}\r\n\r\n{answer}").as_bytes())?;
                    }
                });
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        // A connection wakes the accepting thread, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Reads the head and the body of one HTTP request or response.
pub fn read_message(stream: &mut BufReader<impl Read>) -> Result<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "closed");
    }
    if head.contains("Transfer-Encoding: chunked") {
        return Ok((head, read_chunks(stream)?));
    }
    let length = head
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
    let mut body = vec![0; length.map_or(Ok(0), |(_, value)| value.trim().parse())?];
    stream.read_exact(&mut body)?;
    Ok((head, body))
}

fn read_chunks(stream: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let size = stream.take(u64::from_str_radix(line.trim(), 16)?).read_to_end(&mut body)?;
        stream.read_line(&mut line)?;
        if size == 0 {
            return Ok(body);
        }
    }
}

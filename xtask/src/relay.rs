//! Plain HTTP on loopback in front of the API server, where a call can be changed or answered.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::Api;
use crate::https::read_message;

pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: Vec<u8>,
    head: String,
}

pub enum Response {
    Body(u16, String),
    /// A watch's events, each on a line.
    Stream(Box<dyn Iterator<Item = String>>),
    Disconnect,
}

impl Response {
    pub fn failure(code: u16, reason: &str) -> Self {
        Self::Body(code, status(code, reason).to_string())
    }
}

pub fn status(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": "made up by the relay"})
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    /// What the API server makes of it.
    pub fn forward(&self, api: &Api) -> Response {
        let headers = self.head.lines().filter_map(|line| line.split_once(": "));
        let headers: Vec<_> =
            headers.filter(|(name, _)| ["accept", "content-type"].contains(name)).collect();
        let Ok(response) = api.forward(&self.method, &self.path, &headers, &self.body) else {
            return Response::Disconnect;
        };
        let (code, reader) = (response.status().as_u16(), response.into_body().into_reader());
        match self.is_watch() && code == 200 {
            true => {
                Response::Stream(Box::new(BufReader::new(reader).lines().map_while(Result::ok)))
            }
            false => std::io::read_to_string(reader)
                .map_or(Response::Disconnect, |body| Response::Body(code, body)),
        }
    }
}

/// Returns a kubeconfig that leads to it. It lives as long as this process.
pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Result<String> {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(answer));
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "relay",
        "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
    });
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            std::thread::spawn(move || converse(stream, &*answer));
        }
    });
    Ok(config.to_string())
}

fn converse(stream: TcpStream, answer: &dyn Fn(&Request) -> Response) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let (head, body) = read_message(&mut stream)?;
        let mut words = head.split(' ').map(str::to_owned);
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let mut send = |text: String| stream.get_mut().write_all(text.as_bytes());
        match answer(&Request { method, path, body, head }) {
            Response::Body(code, body) => send(format!(
                "HTTP/1.1 {code} -\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ))?,
            Response::Stream(mut lines) => {
                send("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n".to_owned())?;
                return Ok(lines.try_for_each(|line| send(line + "\n"))?);
            }
            Response::Disconnect => return Ok(()),
        }
    }
}

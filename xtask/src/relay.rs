//! A plain HTTP proxy on loopback in front of the API server. Its handler may forward a request,
//! change the response, or answer by itself.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::Api;
use crate::https::read_message;

pub struct Request {
    pub method: String,
    /// The path, including the query string.
    pub path: String,
    pub body: Vec<u8>,
    head: String,
}

pub enum Response {
    /// A status code and a complete body.
    Body(u16, String),
    /// A watch's events, each on a line.
    Stream(Box<dyn Iterator<Item = String>>),
    /// Closes the connection with no reply.
    Disconnect,
}

impl Response {
    pub fn failure(code: u16, reason: &str) -> Self {
        Self::Body(code, status(code, reason).to_string())
    }
}

/// A Kubernetes `Status` object for a failure.
pub fn status(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": "made up by the relay"})
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    /// Sends the request to the API server, and returns its response.
    pub fn forward(&self, api: &Api) -> Response {
        let headers = self.head.lines().filter_map(|line| line.split_once(": "));
        let headers: Vec<_> =
            headers.filter(|(name, _)| ["accept", "content-type"].contains(name)).collect();
        let Ok(response) = api.forward(&self.method, &self.path, &headers, &self.body) else {
            return Response::Disconnect;
        };
        let (code, reader) = (response.status().as_u16(), response.into_body().into_reader());
        if self.is_watch() && code == 200 {
            Response::Stream(Box::new(BufReader::new(reader).lines().map_while(Result::ok)))
        } else {
            std::io::read_to_string(reader)
                .map_or(Response::Disconnect, |body| Response::Body(code, body))
        }
    }
}

/// Starts a relay that runs until this process ends, and returns a kubeconfig that points at it.
pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Result<String> {
    listen(answer, || {
        format!("date: {}\r\n", Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT"))
    })
}

/// Starts a relay that forwards every request and tells no time, so that gpugate keeps to its own clock.
pub fn start_without_date(api: Api) -> Result<String> {
    listen(move |request| request.forward(&api), String::new)
}

fn listen(
    answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    date_header: fn() -> String,
) -> Result<String> {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(answer));
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "relay",
        "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
    });
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            std::thread::spawn(move || serve_connection(stream, &*answer, date_header));
        }
    });
    Ok(config.to_string())
}

fn serve_connection(
    stream: TcpStream,
    answer: &dyn Fn(&Request) -> Response,
    date_header: fn() -> String,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let (head, body) = read_message(&mut stream)?;
        let mut words = head.split(' ').map(str::to_owned);
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let mut send = |text: String| stream.get_mut().write_all(text.as_bytes());
        match answer(&Request { method, path, body, head }) {
            Response::Body(code, body) => send(format!(
                "HTTP/1.1 {code} -\r\n{}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                date_header(),
                body.len()
            ))?,
            Response::Stream(lines) => {
                send("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n".to_owned())?;
                for line in lines {
                    send(line + "\n")?;
                }
                return Ok(());
            }
            Response::Disconnect => return Ok(()),
        }
    }
}

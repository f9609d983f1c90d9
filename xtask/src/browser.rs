//! The console, and a headless Chromium to look at it through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{Reply, agent};
use crate::process::{Process, Scratch, free_port};
use crate::{ValueExt, debian, eventually};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// A running `gpugate ui`.
pub struct Console {
    /// The console's URL, which includes its token and ends with a slash.
    pub url: String,
    _process: Process,
    _scratch: Scratch,
}

impl Console {
    pub fn start(binary: &Path, kubeconfig: &Path) -> Result<Self> {
        let scratch = Scratch::new()?;
        let mut command = Command::new(binary);
        command.arg("ui").env("KUBECONFIG", kubeconfig);
        let mut process = Process::start(command, &scratch.path("ui.log"))?;
        let url = eventually("the console's address", || {
            process.ensure_running()?;
            process
                .log()
                .split(' ')
                .find(|word| word.starts_with("http://") && word.ends_with('/'))
                .map(str::to_owned)
                .context("none yet")
        })?;
        Ok(Self { url, _process: process, _scratch: scratch })
    }
}

/// One WebDriver session.
pub struct Browser {
    session: String,
    _driver: Process,
    _scratch: Scratch,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let (scratch, port) = (Scratch::new()?, free_port()?);
        let mut command = Command::new(debian::chromedriver()?);
        command.arg(format!("--port={port}"));
        let driver = Process::start(command, &scratch.path("driver.log"))?;
        let profile = format!("--user-data-dir={}", scratch.path("profile").display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // Chromium ends when this pipe closes, however the driver dies.
            "--remote-debugging-pipe",
            &profile,
        ];
        // Chromium refuses to start as root with its sandbox on.
        if std::fs::metadata(scratch.path(""))?.uid() == 0 {
            flags.push("--no-sandbox");
        }
        let options =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let root = format!("http://127.0.0.1:{port}/session");
        let session = eventually("Chromium", || {
            post(&root, &json!({"capabilities": {"alwaysMatch": options}}))
        })?;
        let browser = Self {
            session: format!("{root}/{}", session.text("/sessionId")),
            _driver: driver,
            _scratch: scratch,
        };
        browser.emulate(1280, "light")?;
        Ok(browser)
    }

    fn call(&self, command: &str, body: &Value) -> Result<Value> {
        post(&format!("{}/{command}", self.session), body)
    }

    fn devtools(&self, method: &str, parameters: &Value) -> Result<Value> {
        self.call("goog/cdp/execute", &json!({"cmd": method, "params": parameters}))
    }

    /// Emulates a screen of this width, with the colour scheme `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) -> Result<()> {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            &json!({"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false}),
        )?;
        self.devtools(
            "Emulation.setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .map(drop)
    }

    /// Sets the size of text, as a viewer does in the browser's settings. The default is 16.
    pub fn set_font_size(&self, pixels: u32) -> Result<()> {
        self.devtools(
            "Page.setFontSizes",
            &json!({"fontSizes": {"standard": pixels, "fixed": pixels}}),
        )
        .map(drop)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.call("url", &json!({"url": url})).map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn eval(&self, expression: &str) -> Result<Value> {
        self.call("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The visible text of everything that a selector finds, a line for each.
    pub fn text(&self, selector: &str) -> Result<String> {
        let all = format!(
            "[...document.querySelectorAll({})].map(e => e.innerText.replace(/\\s+/g, ' ').trim()).join('\\n')",
            json!(selector)
        );
        Ok(self.eval(&all)?.text("").to_owned())
    }

    pub fn press(&self, keys: &str) -> Result<()> {
        let actions: Vec<Value> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})))
            .collect();
        self.call(
            "actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        )
        .map(drop)
    }

    /// The messages that pages have logged to the browser's console since the last call.
    pub fn console_messages(&self) -> Result<Value> {
        self.call("se/log", &json!({"type": "browser"}))
    }

    /// Takes a screenshot of the whole page, as PNG.
    pub fn screenshot(&self) -> Result<Vec<u8>> {
        let page = self.eval("(e => ({x: 0, y: 0, scale: 1, width: innerWidth, height: e.scrollHeight}))(document.documentElement)")?;
        let picture = self.devtools(
            "Page.captureScreenshot",
            &json!({"captureBeyondViewport": true, "clip": page}),
        )?;
        Ok(BASE64_STANDARD.decode(picture.text("/data"))?)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent("").map(|agent| agent.delete(&self.session).call());
    }
}

fn post(url: &str, body: &Value) -> Result<Value> {
    Ok(Reply::read(agent("")?.post(url).send(body.to_string())?)?.ok()?.at("/value").clone())
}

//! The commands reach a cluster wherever kubectl does: through proxies, and with each kind of credential.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use xtask::cluster::Cluster;
use xtask::https::{Server, read_message};
use xtask::pki::version_1_certificate;
use xtask::process::{Scratch, free_port};
use xtask::tools::KUBERNETES;
use xtask::{ValueExt, merged, proxy, read_yaml};

use crate::{CommandOutput, assert_contains, binary, run};

/// A name that only the test's proxies can resolve.
const HIDDEN_HOST: &str = "api.corp.test";

/// One way to reach the cluster: a kubeconfig and some variables.
struct Setup<'a> {
    cluster: &'a Cluster,
    kubeconfig: Value,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Setup<'a> {
    fn of(cluster: &'a Cluster) -> Self {
        let kubeconfig = serde_json::from_str(&cluster.admin.kubeconfig("default")).unwrap();
        Self { cluster, kubeconfig, variables: Vec::new() }
    }

    fn with_cluster(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.kubeconfig["clusters"][0]["cluster"], &patch);
        self
    }

    fn hidden(self) -> Self {
        let server = self.cluster.admin.url.replace("127.0.0.1", HIDDEN_HOST);
        self.with_cluster(json!({"server": server, "tls-server-name": "127.0.0.1"}))
    }

    fn with_user(mut self, user: Value) -> Self {
        self.kubeconfig["users"][0]["user"] = user;
        self
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    fn run(&self, mut command: Command) -> Result<CommandOutput> {
        let file = self.cluster.scratch.write("tried.json", self.kubeconfig.to_string())?;
        command.env_clear().env("PATH", KUBERNETES.program("kubectl")?.parent().unwrap());
        command.env("KUBECONFIG", file).env("HOME", self.cluster.scratch.path("home"));
        Ok(run(command.envs(self.variables.clone()), b""))
    }

    /// Runs the emergency command.
    fn release(&self) -> Result<CommandOutput> {
        let mut gpugate = Command::new(binary());
        gpugate.args(["release", "--unregister"]);
        self.run(gpugate)
    }

    /// Checks that kubectl gets through, and that gpugate does too.
    #[track_caller]
    fn assert_works(&self) {
        let mut kubectl = self.cluster.kubectl().unwrap();
        kubectl.args(["get", "--raw=/api/v1/namespaces/default"]);
        for output in [self.run(kubectl).unwrap(), self.release().unwrap()] {
            assert_eq!(output.code, 0, "{:?}: {output:?}", self.variables);
        }
    }
}

/// These checks share a test so that they share a cluster, which has to trust a client certificate.
#[test]
fn the_emergency_command_works_wherever_kubectl_does() -> Result<()> {
    let (scratch, (certificate, key)) = (Scratch::new()?, version_1_certificate()?);
    let trusted = scratch.write("client.crt", &certificate)?;
    let cluster = Cluster::bare(&[format!("--client-ca-file={}", trusted.display())])?;
    let [certificate_data, key_data] = [&certificate, &key].map(|pem| BASE64_STANDARD.encode(pem));
    let user = json!({"client-certificate-data": certificate_data, "client-key-data": key_data});
    Setup::of(&cluster).with_user(user).assert_works();

    as_people_write_it(&cluster)?;
    through_proxies(&cluster)?;
    with_plugins(&cluster, &json!({"clientCertificateData": certificate, "clientKeyData": key}))?;
    with_an_expired_oidc_token(&cluster)
}

fn as_people_write_it(cluster: &Cluster) -> Result<()> {
    cluster.scratch.write(
        "no-context.json",
        r#"{"kind": "Config", "apiVersion": "v1", "current-context": ""}"#,
    )?;
    let files = ["absent", "no-context.json", "tried.json"].map(|name| cluster.scratch.path(name));
    let list = std::env::join_paths(files)?;
    Setup::of(cluster).with("KUBECONFIG", list.to_str().unwrap()).assert_works();

    let setup = Setup::of(cluster);
    let authority = setup.kubeconfig.text("/clusters/0/cluster/certificate-authority-data");
    let (first, rest) = authority.split_at(64);
    let edit = json!({"certificate-authority-data": format!("{first}\n{rest}\n")});
    setup.with_cluster(edit).assert_works();

    let server = cluster.admin.url.trim_start_matches("https://");
    let output = Setup::of(cluster).with_cluster(json!({"server": server})).release()?;
    assert_contains(&output.stderr, "its scheme must be https or http");
    Ok(())
}

fn through_proxies(cluster: &Cluster) -> Result<()> {
    let (http, requests) = start_proxy(cluster, accept_connect)?;
    let (socks, _) = start_proxy(cluster, accept_socks)?;
    let closed = format!("127.0.0.1:{}", free_port()?);
    let hidden = || Setup::of(cluster).hidden();

    hidden().with("https_proxy", &http).with("NO_PROXY", "other.test, ,").assert_works();
    hidden().with("HTTPS_PROXY", &format!("socks5://{socks}")).assert_works();
    Setup::of(cluster).with("HTTPS_PROXY", &closed).assert_works();
    let own_proxy = hidden().with_cluster(json!({"proxy-url": format!("http://{http}")}));
    own_proxy.with("HTTPS_PROXY", &closed).with("NO_PROXY", "*").assert_works();

    requests.lock().unwrap().clear();
    let with_password = hidden().with("HTTPS_PROXY", &format!("http://ops:p%40ss@{http}"));
    assert_eq!(with_password.release()?.code, 0);
    assert_contains(&requests.lock().unwrap()[0], &BASE64_STANDARD.encode("ops:p@ss"));

    let output = hidden().with("HTTPS_PROXY", &format!("http://ops:secret@{closed}")).release()?;
    assert!(output.code == 2 && !output.stderr.contains("secret"), "{output:?}");
    assert_contains(&output.stderr, "the proxy in HTTPS_PROXY");
    let output =
        hidden().with("HTTPS_PROXY", &format!("socks4://ops:secret@{closed}")).release()?;
    assert!(output.code == 2 && !output.stderr.contains("secret"), "{output:?}");
    assert_contains(&output.stderr, "its scheme must be http, https or socks5");
    Ok(())
}

type Requests = Arc<Mutex<Vec<String>>>;

/// Starts a proxy that leads only to the API server. Returns its address, and what it is asked for.
fn start_proxy(
    cluster: &Cluster,
    accept: fn(&TcpStream) -> Result<String>,
) -> Result<(String, Requests)> {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0")?, Requests::default());
    let port = cluster.admin.url.rsplit(':').next().unwrap().parse()?;
    let (address, seen) = (listener.local_addr()?.to_string(), Arc::clone(&requests));
    std::thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let seen = Arc::clone(&seen);
            std::thread::spawn(move || {
                let request = accept(&caller)?;
                ensure!(request.contains(HIDDEN_HOST));
                seen.lock().unwrap().push(request);
                anyhow::Ok(proxy::forward(&caller, port)?)
            });
        }
    });
    Ok((address, requests))
}

fn accept_connect(mut caller: &TcpStream) -> Result<String> {
    let (head, _) = read_message(&mut BufReader::new(caller))?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(head)
}

/// Agrees to SOCKS 5 with no password, and returns the host name that the caller wants.
fn accept_socks(mut caller: &TcpStream) -> Result<String> {
    let read = |mut from: &TcpStream, count: usize| {
        let mut bytes = vec![0; count];
        from.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = read(caller, 2)?[1];
    read(caller, methods.into())?;
    caller.write_all(&[5, 0])?;
    let name_length = read(caller, 5)?[4];
    let name = read(caller, name_length.into())?;
    let _port = read(caller, 2)?;
    caller.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(String::from_utf8(name)?)
}

fn with_plugins(cluster: &Cluster, certificate: &Value) -> Result<()> {
    let (version, runs) = ("client.authentication.k8s.io/v1", cluster.scratch.path("runs"));
    let plugin = |status: &Value| {
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let arguments = json!(["-c", r#"echo >> "$0"; printf %s "$1""#, runs, answer.to_string()]);
        let exec = json!({"apiVersion": version, "command": "/bin/sh", "args": arguments, "interactiveMode": "Never"});
        Setup::of(cluster).with_user(json!({"exec": exec}))
    };
    let token =
        json!({"token": cluster.admin.token, "expirationTimestamp": "2999-01-01T00:00:00Z"});
    assert_eq!(plugin(&token).release()?.code, 0);
    assert_eq!(std::fs::read_to_string(&runs)?.lines().count(), 1);
    plugin(certificate).assert_works();
    Ok(())
}

/// The provider has a private CA, and hands out a service account's token, which is a JWT too.
fn with_an_expired_oidc_token(cluster: &Cluster) -> Result<()> {
    let (api, metadata) = (&cluster.admin, json!({"name": "person", "namespace": "default"}));
    api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    cluster.grant("system:serviceaccount:default:person", &everything)?;
    let path = "/api/v1/namespaces/default/serviceaccounts/person/token";
    let token = api.send("POST", path, &json!({"spec": {}}))?.ok()?["status"]["token"].take();
    let tokens = json!({"access_token": "unused", "id_token": token, "refresh_token": "second"});
    let issuer = Server::start(&cluster.pki, move |_, _| tokens.clone())?;
    let endpoint = json!({"token_endpoint": format!("https://127.0.0.1:{}/token", issuer.port)});
    let discovery = Server::start(&cluster.pki, move |_, _| endpoint.clone())?;

    let expired = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let config = json!({
        "idp-issuer-url": format!("https://127.0.0.1:{}", discovery.port),
        "idp-certificate-authority": cluster.pki.file("ca.crt"),
        "client-id": "kubernetes", "id-token": expired,
    });
    let user = |config| json!({"auth-provider": {"name": "oidc", "config": config}});
    let renewable = merged(config.clone(), &json!({"refresh-token": "first"}));
    let output = Setup::of(cluster).with_user(user(renewable)).release()?;
    assert_eq!(output.code, 0, "{output:?}");
    let saved = read_yaml(&cluster.scratch.path("tried.json"))?.remove(0);
    assert_eq!(saved.text("/users/0/user/auth-provider/config/refresh-token"), "second");

    let output = Setup::of(cluster).with_user(user(config)).release()?;
    assert_eq!(output.code, 2);
    assert_contains(&output.stderr, "401");
    Ok(())
}

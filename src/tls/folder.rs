//! `--tls-dir`: a certificate kept in files.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Pair, Serving, TlsError, issue};

/// The pair in `folder`. Where it has neither file, a fresh set for `names` is written first.
pub fn open(folder: &Path, names: Vec<String>) -> Result<Pair, TlsError> {
    if !["tls.crt", "tls.key"].iter().any(|name| folder.join(name).exists()) {
        let (pair, authority) = issue::fresh(names)?;
        fs::create_dir_all(folder)
            .map_err(|cause| TlsError::File { path: folder.to_owned(), cause })?;
        write(&folder.join("ca.crt"), authority.as_bytes(), 0o644)?;
        write(&folder.join("tls.key"), &pair.key, 0o600)?;
        write(&folder.join("tls.crt"), &pair.certificate, 0o644)?;
    }
    read(folder)
}

/// Serves each new pair that appears. It compares contents, because a kubelet updates a mounted
/// Secret by swapping a link, which file events miss.
pub async fn reload(folder: PathBuf, mut current: Pair, serving: Arc<Serving>) {
    let mut last_error = None;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let outcome = read(&folder).and_then(|pair| {
            if pair != current {
                serving.replace(&pair)?;
                current = pair;
                tracing::info!("serving a new certificate");
            }
            Ok(())
        });
        let error = outcome.err().map(|error| error.to_string());
        if error.is_some() && error != last_error {
            tracing::error!(error, "keeping the old certificate");
        }
        last_error = error;
    }
}

fn read(folder: &Path) -> Result<Pair, TlsError> {
    let file = |name: &str| {
        let path = folder.join(name);
        fs::read(&path).map_err(|cause| TlsError::File { path, cause })
    };
    Ok(Pair { certificate: file("tls.crt")?, key: file("tls.key")? })
}

fn write(path: &Path, content: &[u8], mode: u32) -> Result<(), TlsError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written =
        options.write(true).create_new(true).open(path).and_then(|mut f| f.write_all(content));
    written.map_err(|cause| TlsError::File { path: path.to_owned(), cause })
}

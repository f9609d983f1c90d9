//! `--tls-dir`: a certificate kept in files.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use super::authority::Authority;
use super::bundle::Bundle;
use super::error::TlsError;
use super::identity::{CertKeyPair, Identity};
use crate::cluster::now;
use crate::model::duration::Seconds;

const LIFETIME: Seconds = Seconds(365 * 86_400);

/// If the folder has neither a certificate nor a key, writes a new CA and a certificate for `names`.
pub fn create_if_missing(folder: &Path, names: &[String]) -> Result<(), TlsError> {
    if ["tls.crt", "tls.key"].iter().any(|name| folder.join(name).exists()) {
        return Ok(());
    }
    let authority = Authority::new(LIFETIME, now())?;
    let Identity { pair, .. } = authority.issue(names, LIFETIME, now())?;
    fs::create_dir_all(folder)
        .map_err(|cause| TlsError::File { path: folder.to_owned(), cause })?;
    write(&folder.join("ca.crt"), &authority.0.certificate, 0o644)?;
    write(&folder.join("tls.key"), &pair.key, 0o600)?;
    write(&folder.join("tls.crt"), &pair.certificate, 0o644)
}

/// Whether `ca.crt` is read. It is needed only when gpugate writes the `caBundle` itself.
#[derive(Clone, Copy)]
pub(super) enum CaFile {
    Required,
    Ignored,
}

/// Reads the folder's certificate, and checks that it can be served.
pub(super) fn read(folder: &Path, ca_file: CaFile) -> Result<Identity, TlsError> {
    // A kubelet updates a mounted Secret by swapping this link. Resolving it once makes sure
    // that all three files come from the same version.
    let version =
        folder.join("..data").canonicalize().ok().filter(|data| data.join("tls.crt").exists());
    let file = |name: &str| {
        let path = version.as_deref().unwrap_or(folder).join(name);
        fs::read(&path).map_err(|cause| TlsError::File { path, cause })
    };
    let pair = CertKeyPair { certificate: file("tls.crt")?, key: file("tls.key")? };
    pair.load()?;
    if let Some(end) = pair.validity().map(|valid| valid.end).filter(|end| *end < now()) {
        return Err(TlsError::Expired(end));
    }
    let authorities = match ca_file {
        CaFile::Ignored => Bundle::default(),
        CaFile::Required => {
            let bundle = Bundle::read(&file("ca.crt")?);
            if bundle.0.is_empty() {
                return Err(TlsError::NoCertificate("ca.crt"));
            }
            bundle
        }
    };
    Ok(Identity { pair, authorities })
}

fn write(path: &Path, content: &[u8], mode: u32) -> Result<(), TlsError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written =
        options.write(true).create_new(true).open(path).and_then(|mut f| f.write_all(content));
    written.map_err(|cause| TlsError::File { path: path.to_owned(), cause })
}

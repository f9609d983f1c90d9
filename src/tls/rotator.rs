//! Rotating the serving certificate. A new one is served only once the API servers trust its CA.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bundle::Bundle;
use super::error::TlsError;
use super::folder::{self, CaFile};
use super::identity::Identity;
use super::inject::CaInjector;
use super::resolver::CertResolver;
use super::secret::SecretIssuer;
use crate::cluster::now;
use crate::policy::settings::Certificates;
use crate::telemetry::metrics::METRICS;

/// An old CA stays trusted for this many times the `overlap` setting, because a kubelet can take two
/// minutes to update another replica's files.
const RETIRE_AFTER_OVERLAPS: u32 = 10;

/// Where new certificates come from.
pub enum CertSource {
    Folder(PathBuf),
    Secret(SecretIssuer),
}

/// Polls the source, gets each new CA into the `caBundle`, and then serves the new certificate.
pub struct CertRotator {
    source: CertSource,
    /// None if something else, such as cert-manager, writes the `caBundle`.
    injector: Option<CaInjector>,
    settings: Certificates,
    pub resolver: Arc<CertResolver>,
    served: Option<Identity>,
    /// The CAs of the certificate that is waiting to be served, and since when they have been in the
    /// `caBundle`.
    announced: Option<(Bundle, Instant)>,
}

impl CertRotator {
    /// Fails if the source is a folder whose files cannot be served. After start-up, bad files are
    /// only logged, and the old certificate stays in use.
    pub fn new(
        source: CertSource,
        injector: Option<CaInjector>,
        settings: Certificates,
    ) -> Result<Self, TlsError> {
        let mut rotator = Self {
            source,
            injector,
            settings,
            resolver: Arc::default(),
            served: None,
            announced: None,
        };
        if let CertSource::Folder(path) = &rotator.source {
            let identity = folder::read(path, rotator.ca_file())?;
            if rotator.injector.is_none() {
                rotator.serve(identity)?;
            }
        }
        Ok(rotator)
    }

    /// Never returns. This polls, because file events miss the symbolic link that a kubelet swaps.
    pub async fn run(mut self) {
        let interval = Duration::from_secs(if self.injector.is_some() { 5 } else { 1 });
        let mut last_error = None;
        loop {
            let error = match self.refresh().await {
                // Another replica made the same change first.
                Err(TlsError::Api(error)) if error.has_code(409) => None,
                other => other.err().map(|error| error.to_string()),
            };
            if error.is_some() && error != last_error {
                tracing::error!(error, "cannot renew the certificate; keeping any old one");
            }
            METRICS.certificate_failing.set(error.is_some().into());
            last_error = error;
            let pause = if self.served.is_some() { interval } else { Duration::from_millis(500) };
            tokio::time::sleep(pause.min(self.overlap() / 4)).await;
        }
    }

    fn ca_file(&self) -> CaFile {
        if self.injector.is_some() { CaFile::Required } else { CaFile::Ignored }
    }

    /// How long the API servers are given to notice a new `caBundle`.
    fn overlap(&self) -> Duration {
        Duration::from_secs(self.settings.overlap.0.min(86_400))
    }

    async fn refresh(&mut self) -> Result<(), TlsError> {
        let offered = match &self.source {
            CertSource::Folder(path) => folder::read(path, self.ca_file()),
            CertSource::Secret(issuer) => {
                issuer.current(self.served.as_ref(), &self.settings).await
            }
        };
        // The served certificate's CAs must stay trusted, even if the new one cannot be read.
        let both = offered.iter().chain(&self.served);
        let wanted = both.fold(Bundle::default(), |all, identity| all.union(&identity.authorities));
        let retire_after = self.overlap() * RETIRE_AFTER_OVERLAPS;
        let trusted = match &mut self.injector {
            Some(injector) if !wanted.0.is_empty() => injector.trust(&wanted, retire_after).await,
            _ => Ok(wanted),
        };
        let offered = offered?;
        if self.may_serve(&offered, trusted.as_ref().ok()) && self.served.as_ref() != Some(&offered)
        {
            self.serve(offered)?;
        }
        trusted?;
        Ok(())
    }

    /// Whether callers can be expected to accept the offered certificate. `trusted` is the `caBundle`,
    /// or None if it could not be written. For a new CA, this starts the wait of one overlap.
    fn may_serve(&mut self, offered: &Identity, trusted: Option<&Bundle>) -> bool {
        if self.served.as_ref().is_some_and(|served| served.authorities == offered.authorities) {
            return true;
        }
        let Some(trusted) = trusted else { return false };
        // No replica serves a certificate from another CA, so there is nothing to wait for.
        if self.served.is_none() && *trusted == offered.authorities {
            return true;
        }
        self.announced.take_if(|(authorities, _)| *authorities != offered.authorities);
        let (_, since) =
            self.announced.get_or_insert_with(|| (offered.authorities.clone(), Instant::now()));
        since.elapsed() >= self.overlap()
            || self.served.as_ref().is_some_and(|served| served.expiry() < now())
    }

    fn serve(&mut self, identity: Identity) -> Result<(), TlsError> {
        self.resolver.set(identity.pair.load()?);
        METRICS.certificate_expiry.set(identity.expiry().0);
        tracing::info!(expires = %identity.expiry(), "serving a new certificate");
        (self.served, self.announced) = (Some(identity), None);
        Ok(())
    }
}

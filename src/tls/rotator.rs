//! Taking up each new certificate, once the API servers trust whoever signed it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bundle::Bundle;
use super::inject::Injector;
use super::secret::Issuer;
use super::{Identity, Serving, TlsError, folder};
use crate::cluster::now;
use crate::policy::settings::Certificates;
use crate::telemetry::metrics::METRICS;

/// An old CA stays trusted for this many overlaps. A kubelet can take two minutes to update one
/// replica's files.
const RETIRE: u32 = 10;

pub enum Source {
    Folder(PathBuf),
    Secret(Issuer),
}

pub struct CertRotator {
    source: Source,
    /// None where somebody else writes the `caBundle`.
    injector: Option<Injector>,
    settings: Certificates,
    pub serving: Arc<Serving>,
    served: Option<Identity>,
    /// The CAs that are on their way in, and since when they have been in the registrations.
    announced: Option<(Bundle, Instant)>,
}

impl CertRotator {
    /// Files that cannot be served are an error now. Later they only keep the old certificate.
    pub fn new(
        source: Source,
        injector: Option<Injector>,
        settings: Certificates,
    ) -> Result<Self, TlsError> {
        let mut rotator = Self {
            source,
            injector,
            settings,
            serving: Arc::default(),
            served: None,
            announced: None,
        };
        if let Source::Folder(path) = &rotator.source {
            let identity = folder::read(path, rotator.injector.is_some())?;
            if rotator.injector.is_none() {
                rotator.serve(identity)?;
            }
        }
        Ok(rotator)
    }

    /// Never returns. It compares contents, because file events miss a kubelet's swap of a link.
    pub async fn run(mut self) {
        let longest = Duration::from_secs(if self.injector.is_some() { 5 } else { 1 });
        let mut last_error = None;
        loop {
            let error = match self.look().await {
                // Another replica was first with the same change.
                Err(TlsError::Api(error)) if error.has_code(409) => None,
                other => other.err().map(|error| error.to_string()),
            };
            if error.is_some() && error != last_error {
                tracing::error!(error, "cannot renew the certificate; keeping any old one");
            }
            METRICS.certificate_failing.set(error.is_some().into());
            last_error = error;
            let pause = if self.served.is_some() { longest } else { Duration::from_millis(500) };
            tokio::time::sleep(pause.min(self.overlap() / 4)).await;
        }
    }

    fn overlap(&self) -> Duration {
        Duration::from_secs(self.settings.overlap.0.min(86_400))
    }

    async fn look(&mut self) -> Result<(), TlsError> {
        let offered = match &self.source {
            Source::Folder(path) => folder::read(path, self.injector.is_some()),
            Source::Secret(issuer) => issuer.current(self.served.as_ref(), &self.settings).await,
        };
        // Whatever is wrong with the new one, the old one must stay trusted.
        let both = offered.iter().chain(&self.served);
        let wanted = both.fold(Bundle::default(), |all, identity| all.with(&identity.authorities));
        let overlap = self.overlap();
        let trusted = match self.injector.as_mut().filter(|_| !wanted.0.is_empty()) {
            Some(injector) => {
                injector.trust(&wanted, overlap * RETIRE).await.map_err(TlsError::from)
            }
            None => Ok(wanted),
        };
        let offered = offered?;
        let is_trusted = match (&self.served, &trusted) {
            (Some(served), _) if served.authorities == offered.authorities => true,
            (_, Err(_)) => false,
            // Nobody serves under another CA, so there is nothing to wait for.
            (None, Ok(trusted)) if *trusted == offered.authorities => true,
            (served, Ok(_)) => {
                self.announced.take_if(|(authorities, _)| *authorities != offered.authorities);
                let (_, since) = self
                    .announced
                    .get_or_insert_with(|| (offered.authorities.clone(), Instant::now()));
                since.elapsed() >= overlap
                    || served.as_ref().is_some_and(|old| old.expiry() < now())
            }
        };
        if is_trusted && self.served.as_ref() != Some(&offered) {
            self.serve(offered)?;
        }
        trusted.map(drop)
    }

    fn serve(&mut self, identity: Identity) -> Result<(), TlsError> {
        self.serving.0.store(Some(Arc::new(identity.pair.load()?)));
        METRICS.certificate_expiry.set(identity.expiry().0);
        tracing::info!(expires = %identity.expiry(), "serving a new certificate");
        (self.served, self.announced) = (Some(identity), None);
        Ok(())
    }
}

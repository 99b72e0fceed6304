//! Logging in to PostgreSQL, with TLS or without, in the order that the URL's `sslmode` gives.

use super::errors::{explanation, failure, wait};
use super::passfile;
use super::url::{ClientCertificate, Settings};
use crate::address::Address;
use crate::tls;
use leister::{Error, Result};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fmt::Display;
use std::path::Path;
use tokio::runtime::Runtime;
use tokio_postgres::Client;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

/// Connects and logs in. The client's connection makes progress whenever `runtime` runs.
pub(super) fn log_in(runtime: &Runtime, address: &Address, settings: &Settings) -> Result<Client> {
    let mut config = settings.config.clone();
    if let Some(user) = &address.user {
        config.user(user);
    }
    if let Some(password) = password(address, settings) {
        config.password(password);
    }
    // Each server gets its own timeout, so that a silent one leaves time for the next.
    let each = config.get_connect_timeout().copied().unwrap_or(address.timeout);
    let limit = each.saturating_mul(address.servers.len() as u32);
    config.connect_timeout(each);

    let tls = MakeRustlsConnect::new(tls_config(address, settings)?);
    let mut first_error = None;
    for &mode in &settings.modes {
        let error = match wait(runtime, address, limit, config.ssl_mode(mode).connect(tls.clone()))?
        {
            Ok((client, connection)) => {
                runtime.spawn(connection);
                return Ok(client);
            }
            Err(error) => error,
        };
        // The code comes from `pg_hba.conf`, which may allow a login only with TLS, or only
        // without.
        let depends_on_tls = explanation(&error).contains("TLS")
            || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        if !depends_on_tls {
            return Err(failure(address, &error));
        }
        // If both modes are refused, the preferred one's error says more.
        first_error.get_or_insert(error);
    }
    Err(first_error.map_or_else(|| address.timed_out(), |error| failure(address, &error)))
}

/// The password that is given, or else the one in the password file.
pub(crate) fn password(address: &Address, settings: &Settings) -> Option<String> {
    address.password.clone().or_else(|| passfile::password(settings.passfile.as_ref()?, address))
}

pub(crate) fn tls_config(address: &Address, settings: &Settings) -> Result<ClientConfig> {
    let builder = tls::config(address.ca_pem()?, settings.check)?;
    let unusable = |path: &Path, why: &dyn Display| {
        Error::usage(format!(
            "{}: {why}; sslcert and sslkey take a certificate and its key, unencrypted, in PEM form",
            path.display()
        ))
    };
    let mut config = match &settings.client_certificate {
        Some(ClientCertificate { certificate, key }) if settings.modes != [SslMode::Disable] => {
            let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
            let chain = chain.map_err(|error| unusable(certificate, &error))?;
            // The parser's error is not shown, since it could quote a line of the key.
            let secret =
                PrivateKeyDer::from_pem_file(key).map_err(|_| unusable(key, &"no key here"))?;
            builder
                .with_client_auth_cert(chain, secret)
                .map_err(|error| unusable(certificate, &error))?
        }
        _ => builder.with_no_client_auth(),
    };
    // A server accepts `sslnegotiation=direct` only with this protocol name.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

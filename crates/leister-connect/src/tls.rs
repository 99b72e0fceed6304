//! Which certificates to trust. A server's certificate and name are always checked.

use crate::address::Address;
use leister::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use std::sync::Arc;

/// The contents of the URL's `ca` file, if it names one.
pub(crate) fn ca_pem(address: &Address) -> Result<Option<Vec<u8>>> {
    let Some(path) = &address.ca else { return Ok(None) };
    match std::fs::read(path) {
        Ok(pem) if CertificateDer::from_pem_slice(&pem).is_ok() => Ok(Some(pem)),
        Ok(_) => Err(Error::usage(format!(
            "{}: no certificate in this file; give one in PEM form",
            path.display()
        ))),
        Err(error) => Err(Error::usage(format!("{}: {error}; check the URL's ca", path.display()))),
    }
}

pub(crate) fn config(address: &Address) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    match ca_pem(address)? {
        Some(pem) => {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten())
        }
        None if address.tls => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
        }
        None => (0, 0),
    };
    #[allow(deprecated, reason = "the other provider is a large C build")]
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::failed)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

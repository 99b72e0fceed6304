//! The TLS settings of our clients: which certificates to trust, and how much of a server's
//! certificate to check.

use leister::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::sync::Arc;

/// What is checked of a server's certificate. Only some of PostgreSQL's modes ask for less than
/// `All`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Check {
    /// Nothing is checked. The connection is encrypted, to whoever answers.
    Nothing,
    /// A trusted authority must have signed the certificate.
    Authority,
    /// The certificate must also have the server's name.
    #[default]
    All,
}

/// A client's configuration, complete but for the client's own certificate. It trusts the
/// certificates in `ca_pem`, or else the system's.
pub(crate) fn config(
    ca_pem: Option<Vec<u8>>,
    check: Check,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    if check != Check::Nothing {
        roots.add_parsable_certificates(match ca_pem {
            Some(pem) => CertificateDer::pem_slice_iter(&pem).flatten().collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    #[allow(deprecated, reason = "the other provider is a large C build")]
    let provider = rustls::crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::failed)?;
    if check == Check::All {
        return Ok(builder.with_root_certificates(roots));
    }
    let roots = (check == Check::Authority).then_some(roots);
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms })))
}

/// A verifier that accepts a certificate for any name. With no `roots`, it also accepts any issuer.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

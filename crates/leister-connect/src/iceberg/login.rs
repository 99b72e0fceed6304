//! Logging in to a catalog: with a token, with OAuth's client credentials, or with AWS's keys.

use super::sigv4::AwsKeys;
use crate::http::{Client, Method, Request, Url};
use leister::{Error, Result};
use serde::Deserialize;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How requests to a catalog say who sends them.
#[derive(Clone)]
pub enum Login {
    /// They do not.
    None,
    /// With this bearer token.
    Token(String),
    /// With a bearer token that an OAuth server gives, and renews.
    OAuth {
        /// The client's id and secret as `ID:SECRET`, or its secret alone.
        credential: String,
        /// Where tokens are asked for. The default is the catalog's `v1/oauth/tokens`.
        server: Option<Url>,
        /// Further fields of that request, such as `scope`.
        fields: Vec<(String, String)>,
    },
    /// With AWS's Signature Version 4.
    SigV4 {
        /// The keys. The default is those in the environment.
        keys: Option<AwsKeys>,
        /// The region. The default is that in the environment.
        region: Option<String>,
        /// The name of the service, such as `glue`.
        service: String,
    },
}

/// A login, with the token that it has been given.
pub(super) struct Session {
    login: Login,
    default_server: Url,
    token: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    text: String,
    renew_at: Option<Instant>,
}

impl Session {
    pub fn new(login: Login, default_server: Url) -> Self {
        Self { login, default_server, token: Mutex::default() }
    }

    /// Makes a request that is logged in.
    pub fn request(&self, http: &Client, method: Method, url: Url, body: &[u8]) -> Result<Request> {
        let mut request = Request::new(method.clone(), url.clone());
        match &self.login {
            Login::None => Ok(request),
            Login::Token(token) => request.bearer_token(token),
            Login::OAuth { credential, server, fields } => {
                let mut kept = self.token.lock().unwrap_or_else(PoisonError::into_inner);
                let is_fresh = |token: &Token| token.renew_at.is_none_or(|at| Instant::now() < at);
                let server = server.as_ref().unwrap_or(&self.default_server);
                let token = match kept.take().filter(is_fresh) {
                    Some(token) => token,
                    None => ask_for_token(http, server, credential, fields)?,
                };
                request.bearer_token(&kept.insert(token).text)
            }
            Login::SigV4 { keys, region, service } => {
                let keys = keys.clone().or_else(AwsKeys::from_environment).ok_or_else(|| {
                    Error::usage(
                        "signing needs keys; give 'rest.access-key-id' and \
                         'rest.secret-access-key', or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                    )
                })?;
                let region = region.clone().or_else(|| std::env::var("AWS_REGION").ok());
                let scope = (region.as_deref().unwrap_or("us-east-1"), service.as_str());
                for (name, value) in keys.sign(scope, &method, &url, body)? {
                    request = request.header(name, &value)?;
                }
                Ok(request)
            }
        }
    }

    /// Drops a token that the catalog has refused, and says whether a new one can be asked for.
    pub fn forget_token(&self) -> bool {
        self.token.lock().unwrap_or_else(PoisonError::into_inner).take().is_some()
    }

    /// A server's message without the secrets that it may repeat.
    pub fn without_secrets(&self, message: &str) -> String {
        let token = self.token.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let secrets = match &self.login {
            Login::None => Vec::new(),
            Login::Token(token) => vec![Some(token.clone())],
            Login::OAuth { .. } => vec![token.map(|token| token.text)],
            Login::SigV4 { keys, .. } => (keys.clone().or_else(AwsKeys::from_environment))
                .map_or(Vec::new(), |keys| vec![Some(keys.id), keys.session_token]),
        };
        let secrets = secrets.into_iter().flatten().filter(|secret| !secret.is_empty());
        secrets.fold(message.to_owned(), |message, secret| message.replace(&secret, "***"))
    }
}

fn ask_for_token(
    http: &Client,
    server: &Url,
    credential: &str,
    fields: &[(String, String)],
) -> Result<Token> {
    #[derive(Deserialize)]
    struct Reply {
        access_token: String,
        expires_in: Option<u32>,
    }
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials").extend_pairs(fields);
    match credential.split_once(':') {
        Some((id, secret)) => {
            form.append_pair("client_id", id).append_pair("client_secret", secret)
        }
        None => form.append_pair("client_secret", credential),
    };
    let request = Request::new(Method::POST, server.clone()).body(form.finish());
    let request = request.header("content-type", "application/x-www-form-urlencoded")?;
    let server = request.server();
    let response = http.send(request)?;
    let reply = serde_json::from_slice::<Reply>(&response.body).map_err(|_| {
        Error::usage(format!(
            "{server} gives no token, and answers {}; check 'credential', 'scope' and \
             'oauth2-server-uri'",
            response.status_line()
        ))
    })?;
    let lifetime = reply.expires_in.map(|seconds| Duration::from_secs(seconds.into()));
    Ok(Token {
        text: reply.access_token,
        renew_at: lifetime.map(|all| Instant::now() + all * 9 / 10),
    })
}

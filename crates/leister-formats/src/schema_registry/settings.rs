//! The options that say where a registry is, how to log in, and which schema a table has there.

use crate::error::{Subject, TableError};
use crate::format::FormatContext;
use crate::options::Options;
use leister_connect::http::{self, Url};

type Result<T> = std::result::Result<T, TableError>;

/// The option that names a schema by its id.
pub(super) const SCHEMA_ID: &str = "schema-id";

pub(super) enum Login {
    /// None, or the one in the URL.
    AsInUrl,
    Basic {
        user: String,
        password: String,
    },
    Bearer(String),
}

pub(super) struct Settings {
    /// The servers of one registry.
    pub urls: Vec<Url>,
    pub http: http::Settings,
    pub login: Login,
    pub subject: Option<String>,
    pub schema_id: Option<u32>,
    /// Whether a sink adds its schema to the subject, or must find it there.
    pub auto_registers: bool,
    /// Whether a sink writes with the subject's latest schema.
    pub uses_latest: bool,
    /// What the keys of the options start with.
    pub prefix: String,
}

/// The whole key of an option that has two `names`: the second if that is given, or else the first.
fn key_of(context: &FormatContext, options: &Options, names: [&str; 2]) -> String {
    let [first, second] = names.map(|name| context.key(name));
    if options.has(&second) { second } else { first }
}

impl Settings {
    /// The key of the option that has the registry's URL.
    pub fn url_key(context: &FormatContext, options: &Options) -> String {
        key_of(context, options, ["url", "schema-registry.url"])
    }

    pub fn new(context: &FormatContext, options: &mut Options) -> Result<Self> {
        let urls = options.need(&Self::url_key(context, options), "http://HOST:8081", |text| {
            let parse = |url| http::parse_url(url).map_err(TableError::new);
            let starts = text.match_indices(',').map(|(at, _)| at + 1);
            // A comma in a password does not start a URL.
            let starts = starts.filter(|&at| text[at..].trim_start().starts_with("http"));
            let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([text.len() + 1]));
            bounds.windows(2).map(|ends| parse(&text[ends[0]..ends[1] - 1])).collect()
        })?;
        let mut http = http::Settings::default();
        let mut tls_option = |name: &str| {
            let names = [&format!("ssl.{name}"), &format!("properties.schema.registry.ssl.{name}")];
            options.text(&key_of(context, options, names.map(String::as_str)))
        };
        http.ca = tls_option("truststore.location").map(Into::into);
        http.identity = tls_option("keystore.location").map(Into::into);
        // A PEM file needs none of these.
        for name in ["truststore.password", "truststore.type", "keystore.password", "keystore.type"]
        {
            tls_option(name);
        }
        http.ca_option = context.key("ssl.truststore.location");
        let subject = key_of(context, options, ["subject", "schema-registry.subject"]);
        let auto_registers = options.flag(&context.key("properties.auto.register.schemas"))?;
        let uses_latest = options.flag(&context.key("properties.use.latest.version"))?;
        Ok(Self {
            urls,
            http,
            login: login(context, options)?,
            subject: options.text(&subject),
            schema_id: options.number(&context.key(SCHEMA_ID))?,
            auto_registers: auto_registers.unwrap_or(true),
            uses_latest: uses_latest.unwrap_or(false),
            prefix: context.prefix.to_owned(),
        })
    }
}

fn login(context: &FormatContext, options: &mut Options) -> Result<Login> {
    // Flink passes on what follows `properties.` to Confluent's client, which has dots for hyphens.
    let [basic_source, user_info, bearer_source, token] = [
        "basic-auth.credentials-source",
        "basic-auth.user-info",
        "bearer-auth.credentials-source",
        "bearer-auth.token",
    ]
    .map(|name| {
        key_of(context, options, [name, &format!("properties.{}", name.replace('-', "."))])
    });
    let lacks = |key: &str, source: Option<&str>, options: &Options| {
        let message = format!("the login needs the option '{key}'");
        let is_lacking = matches!(source, Some("USER_INFO" | "STATIC_TOKEN")) && !options.has(key);
        if is_lacking { Err(TableError::new(message)) } else { Ok(()) }
    };
    lacks(&user_info, options.choice(&basic_source, &["URL", "USER_INFO"])?, options)?;
    lacks(&token, options.choice(&bearer_source, &["STATIC_TOKEN"])?, options)?;
    let basic = options.get(&user_info, |text| match text.split_once(':') {
        Some((user, password)) => Ok(Login::Basic { user: user.into(), password: password.into() }),
        None => Err(TableError::new("give the login as USER:PASSWORD")),
    })?;
    match (basic, options.text(&token)) {
        (Some(_), Some(_)) => {
            let message = format!("the table has two logins; remove this one or {user_info}");
            Err(TableError::new(message).about(Subject::Key(token)))
        }
        (basic, token) => Ok(basic.or(token.map(Login::Bearer)).unwrap_or(Login::AsInUrl)),
    }
}

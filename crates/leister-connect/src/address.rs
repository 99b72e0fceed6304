//! Database URLs. No message here repeats any part of one that could be a password.

use leister::{Error, Result};
use percent_encoding::percent_decode_str;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

const PASSWORD_VARIABLE: &str = "LEISTER_DATABASE_PASSWORD";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Memcached,
    Postgres,
    Redis,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memcached => "memcached",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Address {
    pub kind: Kind,
    /// At least one; several only for memcached.
    pub servers: Vec<(String, u16)>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: bool,
    pub ca: Option<PathBuf>,
    pub timeout: Duration,
}

fn refuse(why: &str) -> Error {
    Error::usage(format!("the database URL is not valid: {why}"))
}

fn decode(part: &str) -> Result<Option<String>> {
    let text = percent_decode_str(part).decode_utf8().map_err(|_| refuse("it is not UTF-8"))?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}

fn server(text: &str, default_port: u16) -> Result<(String, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text, Some(default_port)),
    };
    let host = host.trim_matches(['[', ']']);
    port.filter(|_| !host.is_empty())
        .map(|port| (host.to_owned(), port))
        .ok_or_else(|| refuse("give the server as HOST or HOST:PORT"))
}

impl Address {
    /// A URL parser will not do, since memcached's has a list of servers.
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (kind, tls, default_port) = match scheme {
            "memcached" | "memcacheds" => (Kind::Memcached, scheme.ends_with('s'), 11211),
            "redis" | "rediss" => (Kind::Redis, scheme == "rediss", 6379),
            "postgres" | "postgresql" => (Kind::Postgres, false, 5432),
            _ => return Err(refuse("it must start with memcached://, redis:// or postgres://")),
        };
        // The last `@`, so that a password with unescaped punctuation is still never shown.
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        let mut address = Self {
            kind,
            servers: servers
                .split(',')
                .map(|text| server(text, default_port))
                .collect::<Result<_>>()?,
            user: decode(user)?,
            password: decode(password)?.or_else(|| std::env::var(PASSWORD_VARIABLE).ok()),
            database: decode(database)?,
            tls,
            ca: None,
            timeout: Duration::from_secs(20),
        };
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            address.set(parameter.split_once('=').unwrap_or((parameter, "")))?;
        }
        match (kind, &address.database) {
            _ if address.ca.is_some() && !address.tls => {
                Err(refuse("ca needs TLS: use memcacheds://, rediss:// or sslmode=require"))
            }
            (Kind::Postgres | Kind::Redis, _) if address.servers.len() > 1 => {
                Err(refuse("only memcached takes several servers"))
            }
            (Kind::Memcached, Some(_)) => Err(refuse("memcached has no databases")),
            (Kind::Redis, Some(name)) if name.parse::<u16>().is_err() => {
                Err(refuse("a Redis database is a number"))
            }
            _ => Ok(address),
        }
    }

    fn set(&mut self, parameter: (&str, &str)) -> Result<()> {
        match parameter {
            ("ca" | "sslrootcert", path) => self.ca = decode(path)?.map(PathBuf::from),
            ("user", user) => self.user = decode(user)?,
            ("password", password) => self.password = decode(password)?,
            ("sslmode", "require" | "verify-ca" | "verify-full") => self.tls = true,
            ("sslmode", "disable") if !self.tls => {}
            ("sslmode", _) => {
                return Err(refuse("sslmode must be require, verify-full or disable"));
            }
            ("timeout", seconds) => {
                let timeout =
                    seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                self.timeout = timeout
                    .filter(|it| !it.is_zero())
                    .ok_or_else(|| refuse("timeout is a number of seconds"))?;
            }
            _ => {
                return Err(refuse(
                    "its parameters can be ca, password, sslmode, timeout and user",
                ));
            }
        }
        Ok(())
    }

    /// The batch is replayed until the server is back.
    pub fn down(&self, why: impl Display) -> Error {
        Error::unavailable(format!("{self}: {why}"))
    }

    pub fn silent(&self) -> Error {
        let tls = if self.tls { "with" } else { "without" };
        self.down(format!("no answer in {:?}, {tls} TLS", self.timeout))
    }

    pub fn refused_login(&self) -> Error {
        Error::usage(format!(
            "{self}: the server refused the login; check the user and the password"
        ))
    }

    /// Tells a certificate that will never be accepted from a connection that broke.
    pub fn broken(&self, why: impl Display) -> Error {
        match why.to_string() {
            why if why.contains("invalid peer certificate") => {
                Error::usage(format!("{self}: {why}; name the certificate to trust with ?ca=FILE"))
            }
            // How a socket reports its timeout.
            why if why.contains("temporarily unavailable") => self.silent(),
            why if why.contains("Parse error") || why.contains("corrupt message") => {
                self.down("something else answers there, or it differs on TLS")
            }
            why => self.down(why),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> =
            self.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        write!(f, "{} at {}", self.kind.name(), servers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_url_is_read() {
        let url = "memcacheds://me:p%40ss/w?rd@a,[::1]:7,[::2]?ca=my%20ca.pem&timeout=0.5";
        let address = Address::parse(url).unwrap();
        assert_eq!(address.to_string(), "memcached at a:11211,::1:7,::2:11211");
        assert_eq!(
            (address.user.unwrap(), address.password.unwrap()),
            ("me".into(), "p@ss/w?rd".into())
        );
        assert_eq!((address.tls, address.ca.unwrap()), (true, "my ca.pem".into()));
        assert_eq!(address.timeout, Duration::from_millis(500));
    }

    #[test]
    fn a_refusal_never_shows_the_password() {
        for url in [
            "mysql://u:secret@h",
            "redis://:secret",
            "redis://:secret@h/x",
            "redis://:secret@a,b",
            "postgres://h?passwd=secret",
            "postgres://h?password=secret&timeout=soon",
            "postgres://u:secret@h?sslmode=prefer",
            "redis://:secret@h?ca=x",
        ] {
            let refusal = Address::parse(url).err().expect(url).to_string();
            assert!(!refusal.contains("secret"), "{refusal}");
        }
    }

    #[test]
    fn a_password_given_as_a_parameter_is_used_and_not_shown() {
        let address = Address::parse("postgres://h/db?user=me&password=secret").unwrap();
        assert!(!address.to_string().contains("secret"), "{address}");
        assert_eq!(
            (address.user.unwrap(), address.password.unwrap()),
            ("me".into(), "secret".into())
        );
    }
}

//! PostgreSQL's URLs, as libpq reads them.
//!
//! `tokio-postgres` parses the URL and the values of its parameters. This file adds what libpq has
//! beyond that: the `PG*` variables, the default socket, and the modes and files of TLS.

use super::errors::explanation;
use crate::address::{Address, DEFAULT_TIMEOUT, Endpoint, Kind, PASSWORD_VARIABLE, parse_timeout};
use crate::tls::Check;
use crate::url_parts::{UrlParts, decode, invalid_url};
use leister::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

const DEFAULT_PORT: u16 = 5432;

/// Each parameter, with the variable that gives it if the URL does not.
const PARAMETERS: [(&str, Option<&str>); 26] = [
    ("application_name", Some("PGAPPNAME")),
    ("ca", None),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("ssl", None),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("timeout", None),
    ("user", Some("PGUSER")),
];

/// The values of parameters, by name.
type Values = BTreeMap<&'static str, String>;

/// What a connection to PostgreSQL needs besides its `Address`.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// The client's configuration, without the user, the password and the TLS mode.
    pub config: Config,
    /// The TLS modes to try, in order.
    pub modes: Vec<SslMode>,
    pub(super) check: Check,
    pub(super) client_certificate: Option<ClientCertificate>,
    pub(super) passfile: Option<PathBuf>,
}

/// The files with which a client proves who it is.
#[derive(Clone)]
pub(super) struct ClientCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// What a URL asks of TLS.
struct Tls {
    /// The modes to try, in order.
    modes: Vec<SslMode>,
    check: Check,
    /// The file of the authorities to trust in place of the system's.
    ca: Option<PathBuf>,
}

/// Reads a URL, and takes what it leaves out from the environment.
pub(crate) fn parse_url(url: &UrlParts) -> Result<(Address, Settings)> {
    parse_url_with(url, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// As `parse_url`. `variable` reads the environment.
fn parse_url_with(
    url: &UrlParts,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<(Address, Settings)> {
    let mut values = values_in_url(url)?;
    if !values.contains_key("host") && variable("PGSERVICE").is_some() {
        return Err(invalid_url("PGSERVICE is set, and service files are not read; give the host"));
    }
    if let Some(password) = variable(PASSWORD_VARIABLE) {
        values.entry("password").or_insert(password);
    }
    for (name, variable_name) in PARAMETERS {
        if let Some(value) = variable_name.and_then(variable) {
            values.entry(name).or_insert(value);
        }
    }
    let host = values.get("hostaddr").cloned().unwrap_or_else(default_socket);
    values.entry("host").or_insert(host);
    values.entry("application_name").or_insert("leister".into());

    let home = variable("HOME").map(PathBuf::from);
    let mut file = |name, default: &str| {
        let in_home = || Some(home.as_ref()?.join(default)).filter(|path| path.is_file());
        values.remove(name).map(PathBuf::from).or_else(in_home)
    };
    let ca = file("sslrootcert", ".postgresql/root.crt");
    let certificate = file("sslcert", ".postgresql/postgresql.crt");
    let client_certificate = match (certificate, file("sslkey", ".postgresql/postgresql.key")) {
        (Some(_), None) => {
            return Err(invalid_url("a client's certificate needs its key, in sslkey"));
        }
        (certificate, key) => {
            certificate.zip(key).map(|(certificate, key)| ClientCertificate { certificate, key })
        }
    };
    let passfile = file("passfile", ".pgpass");
    let Tls { mut modes, check, ca } = take_tls(&mut values, ca)?;
    let user = values.remove("user");
    let password = values.remove("password");
    let timeout =
        values.remove("timeout").map_or(Ok(DEFAULT_TIMEOUT), |seconds| parse_timeout(&seconds))?;

    let config = config(values)?;
    let servers = servers(&config)?;
    if config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_))) {
        modes = vec![SslMode::Disable];
    }
    let address = Address {
        kind: Kind::Postgres,
        servers,
        user,
        password,
        database: config.get_dbname().map(str::to_owned),
        tls: modes == [SslMode::Require],
        ca,
        timeout,
    };
    Ok((address, Settings { config, modes, check, client_certificate, passfile }))
}

/// The values that the URL itself gives. A parameter such as `host=` overrides the part of the URL
/// that it stands for.
fn values_in_url(url: &UrlParts) -> Result<Values> {
    // `tokio-postgres` ends the login at the first `@` anywhere, so it gets only the servers.
    let servers = format!("postgres://{}", url.servers).parse::<Config>();
    let servers = servers.map_err(|_| invalid_url("give the server as HOST or HOST:PORT"))?;
    let has_port =
        url.servers.split(',').any(|server| server.contains(':') && !server.ends_with(']'));
    let ports = servers.get_ports().iter().filter(|_| has_port).map(u16::to_string);
    let parts = [
        ("host", Some(Vec::from_iter(servers.get_hosts().iter().map(host_name)).join(","))),
        ("port", Some(Vec::from_iter(ports).join(","))),
        ("user", decode(url.user)?),
        ("password", decode(url.password)?),
        ("dbname", decode(url.database)?),
    ];
    let mut values =
        Values::from_iter(parts.map(|(name, value)| (name, value.unwrap_or_default())));
    for (name, value) in url.parameters() {
        let Some((name, _)) = PARAMETERS.into_iter().find(|(known, _)| *known == name) else {
            let names = PARAMETERS.map(|(name, _)| name).join(", ");
            return Err(invalid_url(&format!("its parameters can be {names}")));
        };
        match (name, decode(value)?.unwrap_or_default()) {
            ("ssl", value) if value == "true" => values.insert("sslmode", "require".into()),
            ("ssl", _) => return Err(invalid_url("ssl can only be true; use sslmode")),
            (name, value) => values.insert(name, value),
        };
    }
    values.retain(|_, value| !value.is_empty());
    Ok(values)
}

/// The folder in which libpq looks for a server's socket. Linux distributions change it from
/// `/tmp`.
fn default_socket() -> String {
    let folder = Some("/var/run/postgresql").filter(|folder| Path::new(folder).is_dir());
    folder.unwrap_or("/tmp").into()
}

fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }
}

/// Removes the TLS parameters from `values`, and interprets them.
fn take_tls(values: &mut Values, root_file: Option<PathBuf>) -> Result<Tls> {
    use SslMode::{Disable, Prefer, Require};
    let mode = values.remove("sslmode");
    let ca = values.remove("ca").map(PathBuf::from);
    // These two ask for every check, so a mode that can do without TLS contradicts them.
    if ca.is_some() || root_file.as_deref() == Some(Path::new("system")) {
        return match mode.as_deref() {
            None | Some("require" | "verify-ca" | "verify-full") => {
                Ok(Tls { modes: vec![Require], check: Check::All, ca })
            }
            _ => Err(invalid_url("ca and sslrootcert=system need TLS: use sslmode=verify-full")),
        };
    }
    let if_known = if root_file.is_some() { Check::Authority } else { Check::Nothing };
    let (modes, check) = match mode.as_deref().unwrap_or("prefer") {
        "disable" => (vec![Disable], Check::Nothing),
        "allow" => (vec![Disable, Require], if_known),
        "prefer" => (vec![Prefer, Disable], if_known),
        "require" => (vec![Require], if_known),
        "verify-ca" if root_file.is_some() => (vec![Require], Check::Authority),
        // Anybody can get a certificate from the system's authorities, so the name is checked too.
        "verify-ca" | "verify-full" => (vec![Require], Check::All),
        _ => {
            return Err(invalid_url(
                "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    Ok(Tls { modes, check, ca: root_file })
}

/// Has `tokio-postgres` parse the values that are left.
fn config(values: Values) -> Result<Config> {
    let parameter = |(name, value): (&&str, &String)| {
        let name = if *name == "keepalives_count" { "keepalives_retries" } else { name };
        let items = if name == "host" { value.split(',').collect() } else { vec![value.as_str()] };
        let encoded = |item| format!("{name}={}", utf8_percent_encode(item, NON_ALPHANUMERIC));
        Vec::from_iter(items.into_iter().map(encoded))
    };
    let query = Vec::from_iter(values.iter().flat_map(parameter)).join("&");
    // The library's message names the parameter, and never its value.
    format!("postgres://?{query}").parse().map_err(|error| invalid_url(&explanation(&error)))
}

fn servers(config: &Config) -> Result<Vec<Endpoint>> {
    let hosts = config.get_hosts();
    let ports = config.get_ports();
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err(invalid_url("give one port, or one for each host"));
    } else if ![0, hosts.len()].contains(&config.get_hostaddrs().len()) {
        return Err(invalid_url("give one hostaddr for each host"));
    }
    let port = |at: usize| ports.get(at).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
    Ok(hosts
        .iter()
        .enumerate()
        .map(|(at, host)| Endpoint { host: host_name(host), port: port(at) })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> (Address, Settings) {
        let variables = BTreeMap::from_iter(variables.iter().copied());
        parse_url_with(&UrlParts::split(url), &|name| Some((*variables.get(name)?).into())).unwrap()
    }

    #[test]
    fn servers_are_found_as_libpq_finds_them() {
        let variables = [("PGHOST", "far"), ("PGPORT", "9")];
        for (url, alone, with_variables) in [
            ("postgres://h", "h:5432", "h:9"),
            ("postgres://[::1]/db", "::1:5432", "::1:9"),
            ("postgres://a:1,b/db", "a:1,b:5432", "a:1,b:5432"),
            ("postgres://h:1?host=a,b&port=2", "a:2,b:2", "a:2,b:2"),
            ("postgres://%2Frun%2Fpg/db", "/run/pg:5432", "/run/pg:9"),
            ("postgres:///db?host=/run/pg&port=7", "/run/pg:7", "/run/pg:7"),
            ("postgres://:7?hostaddr=127.0.0.1", "127.0.0.1:7", "far:7"),
        ] {
            let found =
                [parse(url, &[]), parse(url, &variables)].map(|(address, _)| address.to_string());
            assert_eq!(
                found,
                [alone, with_variables].map(|servers| format!("postgres at {servers}"))
            );
        }
    }

    #[test]
    fn the_url_counts_before_the_variables() {
        let variables = [("PGUSER", "u"), ("PGPASSWORD", "p"), ("PGDATABASE", "d")];
        let login = |url| {
            let (Address { user, password, database, .. }, _) = parse(url, &variables);
            [user, password, database].map(Option::unwrap)
        };
        assert_eq!(login("postgres://h"), ["u", "p", "d"]);
        assert_eq!(login("postgres://me:w%40@h/a?dbname=b%20c"), ["me", "w@", "b c"]);
    }

    #[test]
    fn each_mode_of_tls_checks_what_libpq_does() {
        use SslMode::{Disable, Prefer, Require};
        for (query, modes, check) in [
            ("", &[Prefer, Disable][..], Check::Nothing),
            ("sslmode=allow", &[Disable, Require], Check::Nothing),
            ("ssl=true", &[Require], Check::Nothing),
            ("sslmode=require&sslrootcert=f", &[Require], Check::Authority),
            ("sslmode=verify-ca&sslrootcert=f", &[Require], Check::Authority),
            ("sslmode=verify-ca", &[Require], Check::All),
            ("sslmode=require&ca=f", &[Require], Check::All),
            ("sslrootcert=system", &[Require], Check::All),
        ] {
            let (_, settings) = parse(&format!("postgres://h?{query}"), &[]);
            assert_eq!((&settings.modes[..], settings.check), (modes, check), "{query}");
        }
    }
}

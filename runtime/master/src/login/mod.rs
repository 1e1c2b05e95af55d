//! From a new connection to a session: TLS, the password, and who may connect to what.

mod password;
pub mod tls;

use std::net::SocketAddr;
use std::time::Duration;

use damson_catalog::{Catalog, Object, Privileges};
use damson_reactor::timeout;
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, text};
use tokio::net::TcpStream;

use self::tls::Tls;
use crate::Master;
use crate::settings::definitions::MAX_CONNECTIONS;
use crate::wire::backend::{self, Authentication, Severity};
use crate::wire::frontend::Opening;
use crate::wire::{Client, violation};

const MAX_LOGIN_BYTES: usize = 10_000;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Of `MAX_CONNECTIONS`, so that an administrator can still get in.
const SUPERUSER_CONNECTIONS: usize = 10;

/// Who has logged in, and what they asked for.
pub struct Login {
    pub user: Oid,
    pub database: Oid,
    pub peer: SocketAddr,
    pub settings: Vec<(String, String)>,
}

/// `None` for a cancel request, or a client that was refused or went away. The caller registers the session
/// before it next waits, so that the limits on connections hold.
pub async fn admit(master: &Master, socket: TcpStream, tls: Option<&Tls>) -> Option<(Client, Login)> {
    let peer = socket.peer_addr().ok()?;
    let attempt = async {
        let (client, startup, encrypted) = negotiate(socket, tls).await.ok()?;
        let outcome = match startup.as_deref().map_err(Error::clone).and_then(Opening::decode) {
            Ok(Opening::Cancel { pid, secret }) => {
                master.session(pid).inspect(|session| session.cancel_with_secret(secret));
                return None;
            }
            Ok(Opening::Startup { minor_version, parameters }) => {
                let startup = Startup { minor_version, parameters, peer, tls: tls.filter(|_| encrypted) };
                startup.authenticate(master, &client).await
            }
            Ok(_) => Err(violation("encryption was requested twice")),
            Err(error) => Err(error),
        };
        match outcome {
            Ok(login) => Some((client, login)),
            Err(error) => {
                refuse(&client, peer, &error).await;
                None
            }
        }
    };
    timeout(LOGIN_TIMEOUT, attempt).await.flatten()
}

async fn refuse(client: &Client, peer: SocketAddr, error: &Error) {
    // Clients hang up to ask their user for the password, and probes hang up at once.
    if error.state != SqlState::CONNECTION_FAILURE {
        tracing::warn!(%peer, state = error.state.as_str(), "login refused: {:?}", error.message);
        backend::report(&mut client.output(), Severity::Fatal, error);
        let _ = client.flush().await;
    }
}

/// Answers requests for encryption, one of each kind, and returns the message that follows them.
async fn negotiate(socket: TcpStream, tls: Option<&Tls>) -> Result<(Client, Result<bytes::Bytes>, bool)> {
    socket.set_nodelay(true)?;
    let keepalive = socket2::TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    let (mut client, mut encrypted, mut answered) = (Client::new(Box::new(socket)), false, vec![]);
    loop {
        let body = client.read_opening(MAX_LOGIN_BYTES).await;
        let wants_tls = match body.as_deref().ok().map(Opening::decode) {
            Some(Ok(Opening::Tls)) if !answered.contains(&true) => true,
            Some(Ok(Opening::Gss)) if !answered.contains(&false) => false,
            _ => return Ok((client, body, encrypted)),
        };
        answered.push(wants_tls);
        let acceptor = tls.filter(|_| wants_tls).map(|tls| &tls.acceptor);
        client.output().push(if acceptor.is_some() { b'S' } else { b'N' });
        client.flush().await?;
        if let Some(acceptor) = acceptor {
            (client, encrypted) =
                (Client::new(Box::new(acceptor.accept(client.into_socket()?).await?)), true);
        }
    }
}

struct Startup<'a> {
    minor_version: u16,
    parameters: Vec<(&'a str, &'a str)>,
    peer: SocketAddr,
    /// Set if the connection is encrypted.
    tls: Option<&'a Tls>,
}

impl Startup<'_> {
    fn get(&self, wanted: &str) -> Option<&str> {
        self.parameters
            .iter()
            .find(|(name, value)| *name == wanted && !value.is_empty())
            .map(|(_, value)| *value)
    }

    async fn authenticate(&self, master: &Master, client: &Client) -> Result<Login> {
        let extensions: Vec<_> =
            self.parameters.iter().map(|pair| pair.0).filter(|name| name.starts_with("_pq_.")).collect();
        if self.minor_version > 0 || !extensions.is_empty() {
            backend::negotiate_version(&mut client.output(), &extensions);
        }
        let is_remote = !self.peer.ip().to_canonical().is_loopback();
        if master.process.config.master.require_tls.unwrap_or(is_remote) && self.tls.is_none() {
            return Err(unauthorized("this server requires TLS".into()).hint("Connect with sslmode=require."));
        }
        let name = self
            .get("user")
            .ok_or_else(|| unauthorized("no user name specified in startup packet".into()))?;
        let claimed = master.catalog().role_named(name).cloned();
        let role = claimed.as_ref().and_then(|object| object.role());
        let current = role.filter(|role| role.valid_until.is_none_or(|end| text::now() < end));
        let verifier = current.and_then(|role| role.password.as_deref());
        password::check(client, self.tls, name, verifier, &master.process.credentials.secret()?).await?;
        backend::authentication(&mut client.output(), Authentication::Ok, &[]);

        let catalog = master.catalog();
        let user = claimed.and_then(|object| catalog.get(object.oid));
        let user = user.filter(|user| user.role().is_some_and(|role| role.login));
        let user = user.ok_or_else(|| unauthorized(format!("role \"{name}\" is not permitted to log in")))?;
        let database = open_database(&catalog, user, self.get("database").unwrap_or(name))?;
        check_room(master, &catalog, user, database)?;
        Ok(Login { user: user.oid, database: database.oid, peer: self.peer, settings: self.settings()? })
    }

    fn settings(&self) -> Result<Vec<(String, String)>> {
        let mut settings = command_line_settings(self.get("options").unwrap_or_default())?;
        for &(name, value) in &self.parameters {
            match name {
                "replication" if !["false", "off", "no", "0"].contains(&value.to_lowercase().as_str()) => {
                    return Err(Error::unsupported("a replication connection"));
                }
                "user" | "database" | "options" | "replication" => {}
                _ if name.starts_with("_pq_.") => {}
                _ => settings.push((name.into(), value.into())),
            }
        }
        Ok(settings)
    }
}

fn open_database<'a>(catalog: &'a Catalog, user: &Object, name: &str) -> Result<&'a Object> {
    let missing =
        || Error::new(SqlState::INVALID_CATALOG_NAME, format!("database \"{name}\" does not exist"));
    let database = catalog.database_named(name).ok_or_else(missing)?;
    if database.database().is_some_and(|database| !database.allow_connections) {
        let message = format!("database \"{name}\" is not currently accepting connections");
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    }
    catalog.require(user.oid, database, Privileges::CONNECT)?;
    Ok(database)
}

fn check_room(master: &Master, catalog: &Catalog, user: &Object, database: &Object) -> Result<()> {
    let (sessions, superuser) = (master.sessions(), catalog.is_superuser(user.oid));
    let is_full =
        |limit: Option<u32>, count: usize| !superuser && limit.is_some_and(|limit| count >= limit as usize);
    let of_user = sessions.iter().filter(|session| session.login.user == user.oid).count();
    let in_database = sessions.iter().filter(|session| session.login.database == database.oid).count();
    let message = if sessions.len() >= MAX_CONNECTIONS - if superuser { 0 } else { SUPERUSER_CONNECTIONS } {
        "sorry, too many clients already".into()
    } else if is_full(user.role().and_then(|role| role.connection_limit), of_user) {
        format!("too many connections for role \"{}\"", user.name)
    } else if is_full(database.database().and_then(|database| database.connection_limit), in_database) {
        format!("too many connections for database \"{}\"", database.name)
    } else {
        return Ok(());
    };
    Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message))
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps the next character in the word.
fn command_line_settings(options: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (character, Some(word)) if !character.is_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let setting = |word: &String| {
        let assignment = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let invalid = || {
            Error::new(
                SqlState::SYNTAX_ERROR,
                format!("invalid command-line argument for server process: {word}"),
            )
        };
        let (name, value) = assignment.split_once('=').ok_or_else(invalid)?;
        Ok((name.replace('-', "_"), value.into()))
    };
    words.iter().filter(|word| !["", "-c"].contains(&word.as_str())).map(setting).collect()
}

fn unauthorized(message: String) -> Error {
    Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
}

//! The first commands on a new connection.
//!
//! redis-rs could send them, but it would miss why a server turns a client away, and put a refusal
//! that quotes the password into its error.

use redis::{Cmd, RedisConnectionInfo, RedisError, Value, cmd, parse_redis_value};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::dialer::Socket;
use crate::store::redis::fault::{Cause, Fault};

const LONGEST_REPLY: u64 = 64 << 10;

/// Logs in and selects the database.
///
/// A server that turns a client away sends its reason unasked, and hangs up. The first command
/// takes that for its reply, so there is always one.
pub(super) async fn log_in(
    socket: &mut impl Socket,
    login: &RedisConnectionInfo,
) -> Result<(), Fault> {
    if let Some(password) = login.password() {
        authenticate(socket, login.username(), password).await?;
    } else if let Err(refusal) = exchange(socket, &cmd("PING")).await? {
        let fault = Fault::from(refusal);
        if matches!(fault.cause, Cause::Crowded | Cause::Login) {
            return Err(fault);
        }
    }
    if login.db() != 0 {
        let selected = exchange(socket, cmd("SELECT").arg(login.db())).await?;
        selected.map_err(|refusal| {
            let detail = format!("it refused to switch database: {refusal}");
            Fault::new(Fault::from(refusal).cause, detail)
        })?;
    }
    Ok(())
}

async fn authenticate(
    socket: &mut impl Socket,
    user: Option<&str>,
    password: &str,
) -> Result<(), Fault> {
    let mut reply = exchange(socket, cmd("AUTH").arg(user).arg(password)).await?;
    // Some proxies know no users.
    let wants_no_user = |it: &RedisError| it.to_string().contains("wrong number of arguments");
    if reply.as_ref().is_err_and(wants_no_user) {
        reply = exchange(socket, cmd("AUTH").arg(password)).await?;
    }
    let Err(refusal) = reply else { return Ok(()) };
    // A server that does not know the command quotes its arguments.
    let text = refusal.to_string();
    let unquoted = text.split(['\'', '`']).next().unwrap_or_default();
    Err(match Fault::from(refusal).cause {
        Cause::Crowded => Fault::new(Cause::Crowded, unquoted),
        _ => Fault::new(Cause::Login, unquoted),
    })
}

/// Sends a command whose reply is one line. The inner error is the server's refusal.
async fn exchange(
    socket: &mut impl Socket,
    command: &Cmd,
) -> Result<Result<Value, RedisError>, Fault> {
    socket.write_all(&command.get_packed_command()).await?;
    socket.flush().await?;
    let (mut reader, mut line) = (BufReader::new(socket.take(LONGEST_REPLY)), Vec::new());
    if reader.read_until(b'\n', &mut line).await? == 0 {
        return Err(Fault::new(Cause::Unreachable, "it closed the connection"));
    }
    Ok(parse_redis_value(&line)?.extract_error())
}

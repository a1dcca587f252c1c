//! The first commands on a new connection.

use redis::{RedisConnectionInfo, RedisError, cmd};

use super::stream::Stream;
use crate::store::redis::fault::{Cause, Fault};

/// Logs in and selects the database.
///
/// A server that turns a client away sends its reason unasked, and hangs up. The first command
/// takes that for its reply, so there is always one.
pub(super) async fn log_in(stream: &mut Stream, login: &RedisConnectionInfo) -> Result<(), Fault> {
    if let Some(password) = login.password() {
        authenticate(stream, login.username(), password).await?;
    } else if let Err(refusal) = stream.exchange(&cmd("PING")).await? {
        let fault = Fault::from(refusal);
        if matches!(fault.cause, Cause::Crowded | Cause::Login) {
            return Err(fault);
        }
    }
    if login.db() != 0 {
        let selected = stream.exchange(cmd("SELECT").arg(login.db())).await?;
        selected.map_err(|refusal| {
            let detail = format!("it refused to switch database: {refusal}");
            Fault::new(Fault::from(refusal).cause, detail)
        })?;
    }
    Ok(())
}

async fn authenticate(
    stream: &mut Stream,
    user: Option<&str>,
    password: &str,
) -> Result<(), Fault> {
    let mut reply = stream.exchange(cmd("AUTH").arg(user).arg(password)).await?;
    // Some proxies know no users.
    let wants_no_user = |it: &RedisError| it.to_string().contains("wrong number of arguments");
    if reply.as_ref().is_err_and(wants_no_user) {
        reply = stream.exchange(cmd("AUTH").arg(password)).await?;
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex, split};

    use super::{super::traffic::Traffic, *};

    #[tokio::test]
    async fn a_refusal_that_quotes_the_password_is_cut_before_it() {
        for refusal in [
            "-ERR unknown command 'AUTH', with args beginning with: 'hunter2' \r\n",
            "-ERR unknown command `AUTH`, with args beginning with: `hunter2`, \r\n",
        ] {
            let (near, mut server) = duplex(1024);
            server.write_all(refusal.as_bytes()).await.unwrap();
            let mut stream = Stream::new(split(near), Traffic::default());
            let fault = authenticate(&mut stream, None, "hunter2")
                .await
                .unwrap_err();
            let text = format!("{fault} {fault:?}");
            assert_eq!(fault.cause, Cause::Login);
            assert!(
                text.contains("unknown command") && !text.contains("hunter2"),
                "{text}"
            );
        }
    }
}

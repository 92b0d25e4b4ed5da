//! Carries out an agent's request for OAuth tokens, keeps those that come back, and answers with placeholders.

use std::{io, path::PathBuf};

use anyhow::Context;

use super::{answer::Answer, fetch::fetch};
use crate::{
    authorize::Permit,
    credentials::{Agent, TokenRequest, logins::Session},
    net::http::RequestHead,
    os,
    proxy::client::Client,
};

pub struct TokenExchange {
    pub agent: &'static Agent,
    pub request: TokenRequest,
    /// The file of the session that is to be refreshed. A sign-in has none.
    pub session: Option<PathBuf>,
}

impl TokenExchange {
    /// It goes on when the client leaves. A refresh token is good once, so an answer that was not kept would end the login.
    pub async fn carry_out(self, client: &Client, mut permit: Permit, head: RequestHead) -> Answer {
        let client = client.clone();
        let task = tokio::spawn(async move {
            self.exchange(&client, &mut permit, head).await.unwrap_or_else(|error| {
                permit.fail(&format!("{error:#}"));
                Answer::unreachable(permit.target(), &format!("{error:#}"))
            })
        });
        task.await.unwrap_or_else(|error| Answer::new(http::StatusCode::BAD_GATEWAY, error.to_string()))
    }

    async fn exchange(
        self,
        client: &Client,
        permit: &mut Permit,
        head: RequestHead,
    ) -> anyhow::Result<Answer> {
        let (Self { agent, request, session }, keys) = (self, &client.proxy.keys);
        let (info, home) = (&client.connection.workload.info, keys.home.clone());
        let sandbox = (!info.signs_in).then(|| info.sandbox.to_string());
        let _turn = keys.refreshing.lock().await;
        let open = move || {
            let lock = Session::lock(&home, agent)?;
            io::Result::Ok((
                lock,
                session.map_or_else(|| Some(Session::new(agent, sandbox)), |file| Session::read(&file)),
            ))
        };
        let (_lock, session) = os::unblock(open).await?;
        let session = session.context("the login has been removed")?;
        if let Some(answer) = session.fresh_answer() {
            return Ok(Answer::json(200, answer));
        }
        let (status, answer) = fetch(client, permit, head, session.request(request)).await?;
        if !(200..300).contains(&status) {
            return Ok(Answer::json(status, session.without_tokens(&answer)));
        }
        let home = keys.home.clone();
        Ok(Answer::json(status, os::unblock(move || session.keep(&home, &answer)).await?))
    }
}

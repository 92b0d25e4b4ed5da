//! The user's credentials for one request's host: whether a request carries only those, and putting the real ones in.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use super::{
    Agent, KeyLocation, Keys, Secret, Swap, aws,
    keys::Key,
    logins::Session,
    passed::{self, Hashes},
    presented::Presented,
};
use crate::{
    net::{Target, http::RequestHead},
    policy::{Credential, Policy, RequestPath},
};

/// The run that makes a request.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub run: &'a str,
    pub policy: &'a Policy,
    /// It is that of `provider login`.
    pub signs_in: bool,
    /// By provider, the keys that its user had exported.
    pub exported: &'a BTreeMap<String, Secret>,
}

pub struct HostKeys<'a> {
    keys: &'a Keys,
    holder: Holder<'a>,
    target: &'a Target,
    path: &'a RequestPath,
    /// Those of the sandbox's providers that serve the target, and the others.
    serving: Vec<Arc<Key>>,
    others: Vec<Arc<Key>>,
}

impl<'a> HostKeys<'a> {
    pub async fn new(
        keys: &'a Keys,
        holder: Holder<'a>,
        target: &'a Target,
        path: &'a RequestPath,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for provider in &holder.policy.providers {
            all.extend(keys.key(&holder.policy.name, &provider.name).await?);
        }
        let (serving, others) = all.into_iter().partition(|key| key.profile.serves(target));
        Ok(Self { keys, holder, target, path, serving, others })
    }

    pub fn places(&self) -> Vec<&KeyLocation> {
        self.serving.iter().flat_map(|key| &key.profile.places).collect()
    }

    /// Whether the request will be signed again.
    pub fn signs(&self, request: &RequestHead) -> bool {
        aws::Signature::of(request)
            .is_some_and(|signature| self.key_for(&KeyLocation::Sigv4, signature.key_id).is_some())
    }

    pub async fn judge(&self, presented: &[Presented]) -> Credential {
        let mut credential = Credential::None;
        for one @ Presented { place, value } in presented {
            let is_provided = |key: &Arc<Key>| key.placeholder.matches(value) || key.is(value);
            if self.serving.iter().any(is_provided)
                || self.bearer_session(one).await.is_some()
                || self.was_passed(value).await
            {
                credential = Credential::Own;
            } else if !self.others.iter().any(|key| key.placeholder.matches(value)) {
                return Credential::Foreign(place.to_string());
            }
        }
        credential
    }

    /// The session behind a placeholder, if this run may use it at this host.
    pub async fn session(&self, placeholder: &str) -> Option<Arc<Session>> {
        let Holder { policy, signs_in, .. } = self.holder;
        let session =
            self.keys.sessions.get(Session::path_for(&self.keys.home, placeholder)?, Session::read).await?;
        let agent = Agent::named(&session.agent)?;
        let may_use = match &session.sandbox {
            Some(sandbox) => **sandbox == *policy.name,
            None => signs_in || policy.providers.iter().any(|provider| provider.name == agent.provider),
        };
        (may_use && agent.serves(self.target, self.path.readings(), signs_in)).then_some(session)
    }

    /// Puts the real keys in place of the placeholders, in a request that will go to the target over verified TLS.
    /// `body` is given if it has been read whole. Returns the swaps that were made.
    pub async fn insert(
        &self,
        presented: &[Presented],
        request: &mut RequestHead,
        mut body: Option<&mut Bytes>,
    ) -> Result<Vec<Swap>> {
        let (mut swaps, home) = (Vec::new(), &self.keys.home);
        for one @ Presented { place, value } in presented {
            let secret = if let Some(key) = self.key_for(place, value) {
                match self.holder.exported.get(&key.name) {
                    Some(exported) => exported.clone(),
                    None => key.secret(home).await?,
                }
            } else if let Some(session) = self.bearer_session(one).await {
                session.access_token().context("the login is damaged")?.clone()
            } else {
                continue;
            };
            if *place == KeyLocation::Sigv4 {
                let body = body.as_deref().map_or(&[][..], |body| body);
                aws::sign(request, body, &secret).context("the request can't be signed")?;
            }
            let mut swap = Swap::new(value.clone(), secret);
            swap.apply(request, std::slice::from_ref(place));
            body.iter_mut().for_each(|form| swap.apply_to_form(form, place));
            swaps.push(swap);
        }
        if presented.is_empty() {
            swaps.extend(self.sign_in_to_registry(request).await?);
        }
        Ok(swaps)
    }

    /// A package manager is given no token, since each has its own place for one. Its downloads get the key unasked.
    async fn sign_in_to_registry(&self, request: &mut RequestHead) -> Result<Option<Swap>> {
        let is_read =
            matches!(&*request.method, "GET" | "HEAD") && request.method_overrides().next().is_none();
        for key in self.serving.iter().filter(|_| is_read) {
            for place in &key.profile.places {
                let KeyLocation::Registry { folder, user } = place else { continue };
                let folder = RequestPath::new(folder);
                if self
                    .path
                    .readings()
                    .iter()
                    .all(|path| folder.readings().iter().any(|start| path.starts_with(start)))
                {
                    let placeholder = key.placeholder.text(&key.profile.shape);
                    let basic =
                        |user| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{placeholder}")));
                    request
                        .headers
                        .set("authorization", user.as_ref().map_or(format!("Bearer {placeholder}"), basic));
                    let mut swap = Swap::new(placeholder, key.secret(&self.keys.home).await?);
                    swap.apply(request, &key.profile.places);
                    return Ok(Some(swap));
                }
            }
        }
        Ok(None)
    }

    fn key_for(&self, place: &KeyLocation, value: &str) -> Option<&Arc<Key>> {
        self.serving.iter().find(|key| key.profile.places.contains(place) && key.placeholder.matches(value))
    }

    async fn bearer_session(&self, presented: &Presented) -> Option<Arc<Session>> {
        matches!(&presented.place, KeyLocation::Header(name) if name == "authorization").then_some(())?;
        self.session(&presented.value).await
    }

    async fn was_passed(&self, value: &str) -> bool {
        for file in [passed::of_run(&self.keys.home, self.holder.run), passed::of_user(&self.keys.home)] {
            if self.keys.passed.get(file, Hashes::read).await.is_some_and(|hashes| hashes.contains(value)) {
                return true;
            }
        }
        false
    }
}

//! Lists that are read a page at a time, so that a large cluster never has to fit in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;

use super::Cluster;
use crate::model::{Answer, Kind, Namespace, Object};
use crate::policy::Freshness;
use crate::reader::RawObject;

pub const PAGE_SIZE: u32 = 250;

pub type Pages<'a, T> = BoxStream<'a, Answer<Vec<T>>>;

pub struct Page<T> {
    pub items: Vec<T>,
    /// The token that asks for the next page. It is absent or empty on the last one.
    pub continue_token: Option<String>,
}

/// Calls `fetch` for one page after another.
pub(super) fn pages<'a, T, F>(fetch: impl Fn(ListParams) -> F + Send + 'a) -> Pages<'a, T>
where
    F: Future<Output = Answer<Page<T>>> + Send + 'a,
{
    let first = ListParams::default().limit(PAGE_SIZE);
    stream::try_unfold(Some(first.clone()), move |parameters| {
        let (page, first) = (parameters.map(&fetch), first.clone());
        async move {
            let Some(page) = page else { return Ok(None) };
            let Page { items, continue_token } = page.await?;
            let next = continue_token.filter(|it| !it.is_empty()).map(|it| first.continue_token(&it));
            Ok(Some((items, next)))
        }
    })
    .boxed()
}

impl Cluster {
    /// Every object of these kinds, in one namespace or in all.
    pub fn object_pages<'a>(
        &'a self,
        kinds: &'a [Arc<Kind>],
        namespace: Option<&'a str>,
    ) -> Pages<'a, Arc<Object>> {
        let of_kind = move |kind: &'a Arc<Kind>| {
            pages(move |parameters| async move {
                self.with_default_timeout().page(kind, namespace, parameters).await
            })
        };
        stream::iter(kinds.iter().map(of_kind).collect::<Vec<_>>()).flatten().boxed()
    }

    /// One Namespace, or all, by name.
    pub async fn namespaces(&self, only: Option<&str>) -> Answer<BTreeMap<String, Namespace>> {
        if let Some(name) = only {
            let namespace = self.with_default_timeout().whole_namespace(name, Freshness::Fresh).await?;
            return Ok([(name.to_owned(), namespace)].into());
        }
        let reduce = |raw: &RawObject<'_>| (raw.name().to_owned(), raw.as_namespace());
        let page = |parameters| async move {
            self.with_default_timeout()
                .list("list Namespaces", "/api/v1/namespaces", parameters, reduce)
                .await
        };
        Ok(pages(page).try_concat().await?.into_iter().collect())
    }

    /// The names of the ConfigMaps in a namespace.
    pub async fn config_map_names(&self, namespace: &str) -> Answer<BTreeSet<String>> {
        let collection = &format!("/api/v1/namespaces/{namespace}/configmaps");
        let page = |parameters| async move {
            let name = |raw: &RawObject<'_>| raw.name().to_owned();
            self.with_default_timeout().list("list the cleanup records", collection, parameters, name).await
        };
        Ok(pages(page).try_concat().await?.into_iter().collect())
    }

    /// Every object of one API. `doing` completes the sentence "could not ..." in an error.
    pub fn api_pages<'a, K>(&'a self, doing: &'a str, api: &'a Api<K>) -> Pages<'a, K>
    where
        K: Clone + Debug + DeserializeOwned + Send,
    {
        pages(move |parameters| async move {
            let list = self.with_default_timeout().call(doing, api.list(&parameters)).await?;
            Ok(Page { items: list.items, continue_token: list.metadata.continue_ })
        })
    }
}

//! An object as the API server sent it. Lists and watches yield these, and each is decoded on its own, so one object
//! that cannot be decoded never hides the others.

use std::borrow::Cow;
use std::sync::Arc;

use kube::Client;
use kube::api::{Api, ApiResource, ObjectMeta, Resource};
use kube::core::DynamicResourceScope;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Cluster;
use crate::model::{Answer, Kind, Object, Unavailable};
use crate::reader::RawObject;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Stored {
    /// Only the name, the namespace and the `resourceVersion`.
    #[serde(skip)]
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl Stored {
    /// The objects of a resource in one namespace, or in all, as `client` reads them.
    pub(super) fn api(client: Client, resource: &ApiResource, namespace: Option<&str>) -> Api<Self> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, resource),
            None => Api::all_with(client, resource),
        }
    }

    pub fn encode(object: &impl Serialize) -> Answer<Self> {
        let stored = serde_json::to_string(object).and_then(|json| serde_json::from_str(&json));
        stored.map_err(|error| Unavailable::Failed(format!("an object cannot be encoded: {error}")))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json.get())
    }

    pub fn value(&self) -> Value {
        self.decode().unwrap_or_default()
    }

    /// This is the parser that reviews use, so that both read an object in the same way. It decodes only metadata that
    /// the API server has validated, and takes any `spec` and `status`.
    pub fn raw(&self) -> Answer<RawObject<'_>> {
        RawObject::parse(self.json.get())
            .map_err(|_| Unavailable::Failed("an object's metadata is unreadable".into()))
    }

    pub fn reduce(&self, kind: &Arc<Kind>) -> Answer<Arc<Object>> {
        Ok(Arc::new(self.raw()?.reduce(kind, "")))
    }
}

impl Cluster {
    pub fn api_of<K: Resource<DynamicType = ()>>(&self, namespace: Option<&str>) -> Api<Stored> {
        Stored::api(self.client.clone(), &ApiResource::erase::<K>(&()), namespace)
    }
}

#[derive(Deserialize)]
struct Head {
    metadata: Address,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Address { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl Resource for Stored {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

//! From the bytes of an AdmissionReview to the bytes of its answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tracing::info;

use crate::admission::advice::advice;
use crate::admission::denial::Denial;
use crate::admission::kinds::Kind;
use crate::admission::workload::{Part, Unreadable, Workload};
use crate::admission::{Admitted, Context, Operation, Site, admit, limits};
use crate::api::settings::GuardMode;
use crate::k8s::dra::ResourceClaimTemplate;
use crate::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unchanged,
    Patched,
    Denied,
    Malformed,
}

/// A review that cannot be read. It is a fault and no denial, so the entry's failure policy decides.
#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Object(#[from] Unreadable),
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    kind: GroupKind,
    operation: String,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    user_info: User,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GroupKind {
    group: Option<String>,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Unchanged, Self::Patched, Self::Denied, Self::Malformed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Patched => "patched",
            Self::Denied => "denied",
            Self::Malformed => "malformed",
        }
    }
}

/// An answer, and what must exist before it is sent.
pub struct Reviewed {
    pub outcome: Outcome,
    pub json: Vec<u8>,
    pub namespace: String,
    /// None for a dry run.
    pub templates: Vec<ResourceClaimTemplate>,
    uid: String,
    name: String,
}

/// A request, as admission takes it.
struct Change {
    workload: Workload,
    operation: Operation,
}

/// `guard_mode` gives the mode of a namespace. What is none of admission's business is allowed as it is.
pub fn answer(body: &[u8], site: &Site, guard_mode: impl FnOnce(&str) -> GuardMode) -> Result<Reviewed, ReviewError> {
    let Review { request } = serde_json::from_slice(body)?;
    let context = Context {
        namespace: &request.namespace,
        user: &request.user_info.username,
        guard: guard_mode(&request.namespace),
    };
    let verdict = request.verdict(&context, site)?;
    let Request { uid, namespace, name, dry_run, .. } = request;
    let mut reviewed =
        Reviewed { outcome: Outcome::Denied, json: Vec::new(), templates: Vec::new(), namespace, uid, name };
    match verdict {
        Ok(admitted) => {
            let response = Response::allowing(reviewed.uid.clone(), &admitted)?;
            reviewed.outcome = response.outcome();
            reviewed.json = response.into_json()?;
            for claim in admitted.claims().values().filter(|_| !dry_run) {
                reviewed.templates.push(serde_json::from_value(claim.template())?);
            }
        }
        Err(denial) => reviewed.deny(&denial),
    }
    Ok(reviewed)
}

impl Reviewed {
    pub fn deny(&mut self, denial: &Denial) {
        let cause = denial.to_string();
        info!(namespace = %quoted(&self.namespace), name = %quoted(&self.name), cause, "denied");
        self.outcome = Outcome::Denied;
        self.json = Response::denying(self.uid.clone(), denial).into_json().expect("it has only text and numbers");
    }
}

/// The denial of a review that is over `max_bytes`. JSON takes six bytes for a `<`, so an object that the API server
/// accepts can cause one, and a fault would let it through unguarded. `None` if `head` does not show its UID.
pub fn deny_unread(head: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let head = String::from_utf8_lossy(head);
    let (_, rest) = head.split_once(r#""request":{"uid":""#)?;
    let (uid, _) = rest.split_once('"')?;
    let denial = Denial::TooLarge { what: "MiB of JSON in its review", limit: max_bytes >> 20 };
    info!(cause = denial.to_string(), "denied");
    Response::denying(uid.into(), &denial).into_json().ok()
}

impl Request<'_> {
    fn verdict(&self, context: &Context, site: &Site) -> Result<Result<Admitted, Denial>, Unreadable> {
        if let Err(denial) = limits::check_size(self.object.into_iter().chain(self.old_object)) {
            return Ok(Err(denial));
        }
        let Some(kind) = Kind::find(self.kind.group.as_deref(), &self.kind.kind) else {
            return Ok(Ok(Admitted::default()));
        };
        if !kind.is_patched() {
            let object = Part::whole(self.object.unwrap_or(RawValue::NULL)).without_managed_fields()?;
            let own_warnings = advice(kind, &object, context, site).into_iter().collect();
            return Ok(Ok(Admitted { own_warnings, ..Admitted::default() }));
        }
        Ok(match self.change(kind)? {
            Some(change) => admit(&change.workload, &change.operation, context, site),
            None => Ok(Admitted::default()),
        })
    }

    fn change(&self, kind: &'static Kind) -> Result<Option<Change>, Unreadable> {
        let read = |object: Option<&RawValue>| Workload::read(kind, object.unwrap_or(RawValue::NULL));
        let operation = match (self.operation.as_str(), self.sub_resource.as_str()) {
            ("CREATE", "") => Operation::Create,
            ("UPDATE", "") => Operation::Update { stored: read(self.old_object)? },
            ("UPDATE", "ephemeralcontainers") => Operation::AddEphemeralContainers { stored: read(self.old_object)? },
            _ => return Ok(None),
        };
        Ok(Some(Change { workload: read(self.object)?, operation }))
    }
}

impl Response {
    fn allowing(uid: String, admitted: &Admitted) -> serde_json::Result<Self> {
        let warnings = admitted.warnings().map(ToString::to_string).collect();
        let mut response = Self { uid, allowed: true, warnings, ..Self::default() };
        if !admitted.patch.is_empty() {
            response.patch_type = Some("JSONPatch");
            response.patch = Some(BASE64_STANDARD.encode(serde_json::to_vec(&admitted.patch)?));
        }
        Ok(response)
    }

    fn denying(uid: String, denial: &Denial) -> Self {
        Self { uid, status: Some(Status { code: 400, message: denial.to_string() }), ..Self::default() }
    }

    fn into_json(self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Answer { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response: self })
    }

    fn outcome(&self) -> Outcome {
        match (self.allowed, &self.patch) {
            (false, _) => Outcome::Denied,
            (true, Some(_)) => Outcome::Patched,
            (true, None) => Outcome::Unchanged,
        }
    }
}

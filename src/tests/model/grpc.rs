//! gRPC: calls with metadata, to a method whose status comes in its headers or in its trailers.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use http::{HeaderMap, HeaderName, Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::{Code, body::Body};
use tower::{Layer, ServiceExt, service_fn};

use super::{
    draw::{Draw, With, ms},
    web::{field, tenant},
    world::{Before, Item, MISSING, Script, Version, World},
};
use crate::{CacheLayer, Directive, Grpc, GrpcMethod, Guard, Invalidation, Overloaded, Policy};

/// What the usual seeds must reach.
pub const KINDS: [&str; 2] = ["reply", "cached reply"];
const METHOD: &str = "/shop.Shops/Get";

#[derive(Message)]
struct Get {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    view: String,
}

/// Each flag stands for the option of that name.
#[derive(Debug, Clone, Copy)]
struct Options {
    public: bool,
    per_user: bool,
    key_header: bool,
    key: bool,
    tags: bool,
    /// Without it, each tenant has a layer on its view.
    tenant: bool,
    credential_header: bool,
    policy: bool,
    max_request: usize,
    partition: bool,
    explain: bool,
    dry_run: bool,
    name: bool,
    audit_ignore_header: bool,
}

impl Options {
    /// The metadata that names the user.
    fn login(self) -> &'static str {
        match self.credential_header {
            true => "x-session",
            false => "authorization",
        }
    }
}

pub async fn run(world: &Arc<World>) {
    let mut rng = world.rng([1]);
    let guards = if rng.one_in(8) {
        world.guards().await
    } else {
        Vec::new()
    };
    let scope = rng.u8(..3);
    let options = Options {
        public: scope == 1,
        per_user: scope == 2,
        key_header: rng.bool(),
        key: rng.bool(),
        tags: rng.bool(),
        tenant: world.tenants > 1 && rng.bool(),
        credential_header: rng.one_in(4),
        policy: rng.one_in(4),
        max_request: rng.pick(&[4, 64, 64]),
        partition: rng.one_in(4),
        explain: rng.one_in(4),
        dry_run: rng.one_in(20),
        name: rng.one_in(6),
        audit_ignore_header: rng.one_in(6),
    };
    world.tell(format_args!("{options:?}"));
    world
        .run(|mut rng, cache| {
            let (world, item) = (world.clone(), world.item(&mut rng));
            let layer = layer(&world, (cache, item), options, guards.get(cache));
            async move {
                let all = Invalidation::new;
                let ways = [
                    all().path(METHOD),
                    all().prefix("/shop.Shops"),
                    all().tag(format!("shop:{}", item.id)),
                ];
                match (world.changes(&mut rng), rng.maybe(10, &[0, 30, 300])) {
                    (true, _) => world.change(&mut rng, item, cache, &ways).await,
                    (false, None) => call(&world, options, layer, item, &mut rng).await,
                    (false, Some(patience)) => {
                        drop(timeout(patience, call(&world, options, layer, item, &mut rng)).await)
                    }
                }
            }
        })
        .await;
}

fn layer(
    world: &World,
    (at, item): (usize, Item),
    options: Options,
    guard: Option<&Guard>,
) -> CacheLayer<Grpc> {
    let method = GrpcMethod::new(METHOD)
        .when(options.key, |it| {
            it.key(|get: &Get| format!("{} {}", get.id, get.view))
        })
        .when(options.tags, |it| {
            it.tags(|get: &Get| [format!("shop:{}", get.id)])
        })
        .when(options.policy, |it| it.policy(world.setup.policy))
        .with(guard, |it, guard| it.guard(guard, |get: &Get| Some(get.id)));
    let user = move |call: &Parts| Some(field(&call.headers, options.login()).to_owned());
    let policy = match options.policy {
        true => Policy::mutex(ms(600_000)),
        false => world.setup.policy,
    };
    let cache = match options.tenant {
        true => world.setup.caches[at].clone(),
        false => world.view(at, item),
    };
    (CacheLayer::grpc(&cache, policy).method(method))
        .when(options.tenant, |it| it.tenant(tenant))
        .max_request(options.max_request)
        .when(options.credential_header, |it| {
            it.credential_header(HeaderName::from_static("x-session"))
        })
        .when(options.partition, |it| it.partition("shops"))
        .when(options.explain, |it| it.explain(|_| true))
        .when(options.public, |it| it.public())
        .when(options.per_user, |it| it.per_user(user))
        .when(options.key_header, |it| {
            it.key_header(HeaderName::from_static("x-team"))
        })
        .when(options.dry_run, CacheLayer::dry_run)
        .when(options.name, |it| it.name("shops"))
        .when(options.audit_ignore_header, |it| {
            it.audit_ignore_header(HeaderName::from_static("x-reply"))
        })
}

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message]
        .concat()
        .into()
}

/// The origin's answer at a version: a pure function of the call.
fn reply(
    world: &World,
    options: Options,
    call: &Parts,
    get: &Get,
    version: Version,
) -> (Code, String) {
    let read = |name, is_keyed| {
        if is_keyed {
            field(&call.headers, name)
        } else {
            ""
        }
    };
    let codes = [
        Code::Ok,
        Code::Ok,
        Code::Ok,
        Code::Ok,
        Code::NotFound,
        Code::PermissionDenied,
    ];
    let code = match get.id as usize {
        MISSING => Code::NotFound,
        id => world.rng([2, id, version.number]).pick(&codes),
    };
    let visit = call
        .extensions
        .get::<Script>()
        .filter(|_| code == Code::PermissionDenied);
    let text = format!(
        "{} {} {} v{} {} {} {} {:?}",
        read("x-tenant", true),
        get.id,
        get.view,
        version.number,
        read(options.login(), !options.public),
        read("x-team", options.key_header),
        read("grpc-accept-encoding", true),
        visit.map(|script| script.id),
    );
    (code, text)
}

async fn serve(
    world: Arc<World>,
    options: Options,
    call: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    let (call, body) = call.into_parts();
    let get = Get::decode(&body.collect().await.unwrap().to_bytes()[5..]).unwrap();
    let (script, tenant) = (
        *call.extensions.get::<Script>().unwrap(),
        field(&call.headers, "x-tenant"),
    );
    let item = Item {
        tenant: tenant.parse().unwrap(),
        id: get.id as usize,
    };
    if !options.tags {
        Directive::new().tag(format!("shop:{}", get.id)).apply();
    }
    let version = world.read(item, script.latency);
    sleep(script.latency).await;
    let (code, text) = match (script.fails, script.id % 3) {
        (false, _) => reply(&world, options, &call, &get, version),
        (true, 0) => (Code::ResourceExhausted, script.id.to_string()),
        (true, _) => (Code::Internal, world.now().as_millis().to_string()),
    };
    let status = [
        ("grpc-status", (code as i32).to_string()),
        ("x-reply", text.clone()),
    ];
    let status = HeaderMap::from_iter(
        status.map(|(name, it)| (HeaderName::from_static(name), it.parse().unwrap())),
    );
    let mut response = Response::new(Body::empty());
    if code != Code::Ok && script.id % 2 == 0 {
        *response.headers_mut() = status;
    } else {
        let message = (code == Code::Ok).then(|| Frame::data(framed(text.as_bytes())));
        let frames = message.into_iter().chain([Frame::trailers(status)]);
        *response.body_mut() = Body::new(StreamBody::new(stream::iter(
            frames.map(Ok::<_, Infallible>),
        )));
    }
    Ok(response)
}

async fn call(
    world: &Arc<World>,
    options: Options,
    layer: CacheLayer<Grpc>,
    mut item: Item,
    rng: &mut Rng,
) {
    if rng.one_in(12) {
        item.id = MISSING;
    }
    let get = Get {
        id: item.id as u64,
        view: rng.pick(&["", "", "", "full"]).into(),
    };
    let usual_user = if options.per_user { "ann" } else { "" };
    let metadata = [
        (
            options.login(),
            rng.pick(&[usual_user, usual_user, usual_user, "bob"]),
        ),
        ("x-team", rng.pick(&["", "", "", "red"])),
        ("grpc-accept-encoding", rng.pick(&["", "", "", "gzip"])),
        ("content-type", "application/grpc"),
    ];
    let call = Request::post(METHOD)
        .header("x-tenant", item.tenant)
        .extension(world.script(rng));
    let metadata = metadata.into_iter().filter(|(_, value)| !value.is_empty());
    let call = metadata.fold(call, |call, (name, value)| call.header(name, value));
    let call = call.body(Full::new(framed(&get.encode_to_vec()))).unwrap();

    let (before, origin) = (world.before(item), world.clone());
    let service = layer.layer(service_fn(move |call| serve(origin.clone(), options, call)));
    let (mut head, body) = service.oneshot(call.clone()).await.unwrap().into_parts();
    let body = body.collect().await.unwrap();
    head.headers
        .extend(body.trailers().cloned().unwrap_or_default());
    let (call, answer) = (
        call.into_parts().0,
        Response::from_parts(head, body.to_bytes()),
    );
    let verdict = judge(world, options, &call, &get, &before, &answer);
    world.judge(verdict, format_args!("{get:?} {call:?} got {answer:?}"));
}

fn judge(
    world: &World,
    options: Options,
    call: &Parts,
    get: &Get,
    before: &Before,
    answer: &Response<Bytes>,
) -> Result<&'static str, &'static str> {
    let (how, text) = (
        field(answer.headers(), "cache-status"),
        field(answer.headers(), "x-reply"),
    );
    let code = Code::from_bytes(field(answer.headers(), "grpc-status").as_bytes());
    let is_allowed = |&version: &Version| {
        let mut life = if code == Code::Ok {
            world.setup.value
        } else {
            world.setup.absence
        };
        if !how.contains("detail=stale") {
            life.stale = ms(0);
        }
        let body = if code == Code::Ok {
            framed(text.as_bytes())
        } else {
            Bytes::new()
        };
        reply(world, options, call, get, version) == (code, text.to_owned())
            && *answer.body() == body
            && world.is_timely(before, version, life)
    };
    let (kind, is_right) = match code {
        _ if answer.extensions().get::<Overloaded>().is_some() => ("shed", world.may_shed()),
        _ if how.contains("guard") => ("guarded", get.id == MISSING as u64),
        Code::ResourceExhausted => (
            "failure",
            text.parse() == Ok(call.extensions.get::<Script>().unwrap().id),
        ),
        Code::Internal => ("failure", text.parse().is_ok_and(|at| ms(at) >= before.at)),
        _ if how.contains("hit") => ("cached reply", world.valid(before).iter().any(is_allowed)),
        _ => ("reply", world.valid(before).iter().any(is_allowed)),
    };
    is_right
        .then_some(kind)
        .ok_or("not its reply at any version that is allowed")
}

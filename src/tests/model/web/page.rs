//! What the origin has for a request at a version: a pure function, which the judge calls too.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, request::Parts};

use super::options::{Options, Scope};
use crate::tests::model::{
    draw::{Draw, ms},
    world::{Item, Life, MISSING, Script, Version, World},
};

/// What a page says about caching, and the life that this gives it where it gives one.
#[derive(Clone, Copy)]
pub struct Control {
    pub fields: &'static [(&'static str, &'static str)],
    fresh: Option<u64>,
    stale: Option<u64>,
}

const CC: &str = "cache-control";
const CDN: &str = "cdn-cache-control";

const fn control(
    fields: &'static [(&str, &str)],
    fresh: Option<u64>,
    stale: Option<u64>,
) -> Control {
    Control {
        fields,
        fresh,
        stale,
    }
}

const SILENT: Control = control(&[], None, None);
const TARGETED: Control = control(&[(CDN, "max-age=1"), (CC, "no-store")], Some(1000), None);
const PRIVATE: Control = control(&[(CC, "Private, max-age=1")], Some(1000), None);
/// `x-directive` stands for a [`Directive`](crate::Directive).
const SHARED: [Control; 9] = [
    control(&[(CC, "max-age=1")], Some(1000), None),
    control(&[(CC, "max-age=9, s-maxage=1")], Some(1000), None),
    control(&[(CC, "max-age=3"), ("age", "2")], Some(1000), None),
    control(&[(CC, "max-age=1, must-revalidate")], Some(1000), Some(0)),
    control(
        &[(CC, "max-age=0, stale-while-revalidate=1, stale-if-error=1")],
        Some(0),
        Some(1000),
    ),
    control(&[(CC, "max-age=0")], Some(0), None),
    control(&[(CC, "no-cache")], Some(0), Some(0)),
    control(
        &[
            ("date", "Sat, 01 Jan 2050 00:00:00 GMT"),
            ("expires", "Sat, 01 Jan 2050 00:00:01 GMT"),
        ],
        Some(1000),
        None,
    ),
    control(
        &[("x-directive", "300 ms"), (CC, "max-age=300")],
        Some(300),
        None,
    ),
];
const UNSHARED: [Control; 5] = [
    control(&[(CC, "no-store")], None, None),
    control(&[(CDN, "max-age=600, &&&"), (CC, "no-store")], None, None),
    control(&[("set-cookie", "visit=1")], None, None),
    control(&[("vary", "*")], None, None),
    control(&[("x-directive", "skip")], None, None),
];

pub struct Page {
    pub status: StatusCode,
    /// Says all that the page depends on.
    pub text: String,
    pub vary: Vec<&'static str>,
    pub control: Control,
    pub etag: Option<String>,
    pub modified: Option<SystemTime>,
    pub life: Life,
}

pub fn field<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

pub fn path(item: Item) -> String {
    format!("/pages/{}", item.id)
}

pub fn tag(item: Item) -> String {
    format!("page:{}", item.id)
}

pub fn tenant(request: &Parts) -> Option<String> {
    Some(request.headers.get("x-tenant")?.to_str().unwrap().into())
}

pub fn item(request: &Parts) -> Item {
    Item {
        tenant: field(&request.headers, "x-tenant").parse().unwrap_or(0),
        id: request.uri.path()["/pages/".len()..].parse().unwrap(),
    }
}

/// The one query parameter that matters.
pub fn number(request: &Parts) -> &str {
    let mut pairs = request.uri.query().unwrap_or_default().split('&');
    pairs
        .find_map(|pair| pair.strip_prefix("page="))
        .unwrap_or_default()
}

pub fn user(request: &Parts) -> &str {
    let mut cookies = field(&request.headers, "cookie").split("; ");
    let session = cookies.find_map(|cookie| cookie.strip_prefix("sid="));
    let mut headers = ["authorization", "x-session"]
        .map(|name| field(&request.headers, name))
        .into_iter();
    session
        .or(headers.find(|user| !user.is_empty()))
        .unwrap_or_default()
}

impl Page {
    pub fn of(
        world: &World,
        options: &Options,
        site: usize,
        request: &Parts,
        content: &[u8],
        version: Version,
    ) -> Self {
        let (item, header) = (item(request), |name| field(&request.headers, name));
        // How the item is served changes with some of its versions.
        let era = version.major / world.rng([2, item.id]).pick(&[1, 2, 99]);
        let mut rng = world.rng([3, item.id, era]);
        let status = match item.id {
            MISSING => 404,
            _ if rng.one_in(5) => rng.pick(&[404, 301, 302, 403]),
            _ => 200,
        };
        let names = [
            ("x-team", 2),
            ("accept-language", 4),
            ("accept", 8),
            ("authorization", 8),
        ];
        let vary = names.into_iter().filter(|(_, count)| rng.one_in(*count));
        let vary = Vec::from_iter(vary.map(|(name, _)| name));
        let (control, is_shared) = match rng.u8(..16) {
            0..8 => (SILENT, true),
            8..13 => (rng.pick(&SHARED), true),
            13 => (TARGETED, options.targeted_header),
            14 => (PRIVATE, options.scope == Scope::PerUser),
            _ => (rng.pick(&UNSHARED), false),
        };

        let read = |name, is_keyed| {
            if is_keyed || vary.contains(&name) {
                header(name)
            } else {
                ""
            }
        };
        let text = format!(
            "site {site} tenant {} page {}.{} v{} host={} user={} team={} language={} type={} content={} visit={}",
            item.tenant,
            item.id,
            number(request),
            version.number,
            read("host", !options.ignore_host),
            if options.scope == Scope::Public {
                read("authorization", false)
            } else {
                user(request)
            },
            read("x-team", options.key_header),
            read("accept-language", options.negotiate_language).replace(' ', ""),
            read("accept", options.negotiate_type),
            String::from_utf8_lossy(content),
            if is_shared {
                0
            } else {
                request.extensions.get::<Script>().unwrap().id
            },
        );

        let mut rng = world.rng([4, item.id]);
        let (etag, is_dated) = (rng.u8(..3), rng.bool());
        // A rollback brings an older date.
        let is_rollback = rolls_back(world, item) && world.rng([5, version.number]).bool();
        let (start, step) = (
            SystemTime::UNIX_EPOCH + ms(1 << 30) * 1000,
            Duration::from_secs(version.number as u64),
        );
        let usual = if status == 404 {
            world.setup.absence
        } else {
            world.setup.value
        };
        Self {
            status: StatusCode::from_u16(status).unwrap(),
            etag: match etag {
                0 => None,
                1 => is_shared.then(|| format!("W/\"{}\"", version.major)),
                _ => Some(format!(
                    "\"{:x}\"",
                    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
                )),
            },
            modified: (is_dated && is_shared).then(|| {
                if is_rollback {
                    start - step
                } else {
                    start + step
                }
            }),
            life: Life {
                fresh: control.fresh.map_or(usual.fresh, ms),
                stale: control.stale.map_or(usual.stale, ms),
            },
            text,
            vary,
            control,
        }
    }

    /// Whether a client that sends these conditions has the page already.
    pub fn is_known_to(&self, request: &HeaderMap) -> bool {
        let opaque = |etag: &str| etag.trim_start_matches("W/").to_owned();
        let since = httpdate::parse_http_date(field(request, "if-modified-since")).ok();
        self.status == StatusCode::OK
            && match field(request, "if-none-match") {
                "" => self
                    .modified
                    .zip(since)
                    .is_some_and(|(own, since)| own <= since),
                known => self.etag.as_deref().map(opaque) == Some(opaque(known)),
            }
    }
}

/// Such an item's 304s have its date, or no cache could notice.
pub fn rolls_back(world: &World, item: Item) -> bool {
    world.rng([6, item.id]).one_in(3)
}

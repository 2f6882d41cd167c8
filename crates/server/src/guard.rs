//! Who may ask: the checks before every route.
//!
//! A page on any site can send requests to this machine, and with a DNS name of its own it can read the replies too.
//! `Origin` shows the first, and `Host` the second.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use minke_engine::CacheSalt;

use crate::error::{Error, Maker, Result};
use crate::{Access, Shared, routes};

pub(crate) async fn guard(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    let (access, headers) = (&shared.config.access, request.headers());
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let (origin, asked) =
        (headers.get(header::ORIGIN).cloned(), headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned());
    let place = check_place(access, headers);
    let origin = origin.filter(|_| place.is_ok());
    let is_preflight = method == Method::OPTIONS && origin.is_some();
    let mut response = match place.and_then(|()| {
        if is_preflight || routes::is_public(&path) {
            Ok(CacheSalt::default())
        } else {
            check_key(access, headers)
        }
    }) {
        Err(error) => error.response(Maker::of(&path)),
        Ok(_) if is_preflight => {
            let methods = (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
            (
                StatusCode::NO_CONTENT,
                [methods],
                asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]),
                (),
            )
                .into_response()
        }
        Ok(key) => {
            request.extensions_mut().insert(key);
            next.run(request).await
        }
    };

    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    *shared.status().replies.entry(response.status().as_u16()).or_default() += 1;
    if let Some(error) = response.extensions().get::<Error>() {
        shared.log(format!("{method} {path:.100}: {} {}", error.status.as_u16(), error.message));
    }
    response
}

fn check_place(access: &Access, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    let listed = |list: &[String], name: &str| {
        list.iter().any(|own| own == "*" || own.trim_end_matches('/').eq_ignore_ascii_case(name))
    };
    let refuse = |what: &str, value: &str, option: &str| {
        let message = format!(
            "the {what} {:.100} is not this server's; start it with {option} to allow it",
            value.escape_debug().to_string()
        );
        Err(Error::new(StatusCode::FORBIDDEN, message))
    };

    let host = text(header::HOST);
    if let Some(host) = &host {
        let name = host.parse::<Authority>().map_or(String::new(), |authority| authority.host().to_owned());
        let is_own = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || address.is_unspecified() || !access.loopback,
            Err(_) => name == "localhost",
        };
        if !is_own && !listed(&access.hosts, &name) && !listed(&access.hosts, host) {
            return refuse("host", host, "--allow-host");
        }
    }
    match text(header::ORIGIN) {
        Some(origin) if origin.split_once("://").is_some_and(|(_, site)| Some(site) == host.as_deref()) => {
            Ok(())
        }
        Some(origin) if !listed(&access.origins, &origin) => refuse("origin", &origin, "--allow-origin"),
        _ => Ok(()),
    }
}

/// The salt of the request's API key. Hashes are compared, and BLAKE3's compare in constant time.
fn check_key(access: &Access, headers: &HeaderMap) -> Result<CacheSalt> {
    if access.keys.is_empty() {
        return Ok(CacheSalt::default());
    }
    let authorization =
        headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let bearer =
        authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, key)| key);
    let given = bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
    let is_known = |given: &&[u8]| {
        access
            .keys
            .iter()
            .fold(false, |found, key| found | (blake3::hash(key.as_bytes()) == blake3::hash(given)))
    };
    if let Some(key) = given.map(<[u8]>::trim_ascii).find(is_known) {
        return Ok(CacheSalt::default().with("API key", key));
    }
    let message = "the API key is missing or wrong; send that of --api-key as `Authorization: Bearer KEY` or `x-api-key: KEY`";
    Err(Error::new(StatusCode::UNAUTHORIZED, message))
}

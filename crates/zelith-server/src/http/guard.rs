//! Who may ask.
//!
//! A web page can make its visitor's browser call loopback. It then shows in `Origin`; or, if it
//! has pointed a name of its own at this machine, in `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::options::is_loopback;
use crate::response::{ApiError, ApiResult};
use crate::state::{Shared, State};

pub async fn guard(state: Shared, request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let allowed = check_host(&state, request.headers())
        .and_then(|()| check_origin(&state, request.headers()));
    let mut response = match &allowed {
        Err(refusal) => refusal.clone().into_response(),
        Ok(()) if request.method() == Method::OPTIONS => preflight(request.headers()),
        Ok(()) => match check_key(&state, &request) {
            Ok(()) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        },
    };
    state.metrics.count(response.status());
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let (Some(origin), Ok(())) = (origin, allowed) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_listed(list: &[String], value: &str) -> bool {
    list.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(value))
}

fn check_host(state: &State, headers: &HeaderMap) -> ApiResult<()> {
    // A browser always sends one.
    let Some(stated) = text(headers, header::HOST) else { return Ok(()) };
    let authority = stated.parse::<Authority>().ok().filter(|_| !stated.contains('@'));
    let host = authority.as_ref().map_or("", Authority::host);
    if host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|it| is_own_address(it, state.address.ip()))
        || is_listed(&state.options.hosts, host)
    {
        return Ok(());
    }
    let message = format!("the Host {stated:?} is not allowed: start the server with --allow-host");
    Err(ApiError::new(StatusCode::FORBIDDEN, message).code("host_not_allowed"))
}

/// Behind a forwarded port, the address that clients use is not the one that is listened on.
fn is_own_address(stated: IpAddr, listened_on: IpAddr) -> bool {
    is_loopback(stated) || !is_loopback(listened_on)
}

fn check_origin(state: &State, headers: &HeaderMap) -> ApiResult<()> {
    let Some(origin) = text(headers, header::ORIGIN) else { return Ok(()) };
    let is_own =
        origin.strip_prefix("http://").is_some_and(|it| Some(it) == text(headers, header::HOST));
    if is_own || is_listed(&state.options.origins, origin) {
        return Ok(());
    }
    let message =
        format!("the Origin {origin:?} is not allowed: start the server with --allow-origin");
    Err(ApiError::new(StatusCode::FORBIDDEN, message).code("origin_not_allowed"))
}

fn check_key(state: &State, request: &Request) -> ApiResult<()> {
    let Some(key) = state.options.key.as_ref().filter(|_| request.uri().path() != "/health") else {
        return Ok(());
    };
    let given = text(request.headers(), header::AUTHORIZATION).and_then(|it| it.split_once(' '));
    if let Some((scheme, given)) = given
        && scheme.eq_ignore_ascii_case("bearer")
        && bool::from(given.trim().as_bytes().ct_eq(key.as_bytes()))
    {
        return Ok(());
    }
    let message = "the API key is missing or wrong: send it as `Authorization: Bearer KEY`";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"))
}

/// A browser asks, without the key, whether a page may make its request.
fn preflight(asked: &HeaderMap) -> Response {
    let fixed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let mut response = (StatusCode::NO_CONTENT, fixed).into_response();
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}

#[test]
fn a_server_on_loopback_has_no_other_address_however_it_is_written() {
    let is_own = |stated: &str, listened_on: &str| {
        is_own_address(stated.parse().unwrap(), listened_on.parse().unwrap())
    };
    let loopback = ["127.0.0.1", "::1", "::ffff:127.0.0.1"];
    for listened_on in loopback {
        assert!(loopback.iter().all(|stated| is_own(stated, listened_on)), "{listened_on}");
        assert!(!is_own("192.0.2.1", listened_on), "{listened_on}");
    }
    assert!(is_own("192.0.2.1", "0.0.0.0"));
}

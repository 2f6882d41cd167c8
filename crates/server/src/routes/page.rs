//! The chat page's files.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::Shared;

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("../../page/page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("../../page/page.js")),
    ("/markdown.js", "text/javascript; charset=utf-8", include_str!("../../page/markdown.js")),
];

/// The Content-Security-Policy. The page never turns text into HTML; if it did, the browser would still run and fetch none
/// of it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn router() -> Router<Arc<Shared>> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

pub(super) fn has(path: &str) -> bool {
    FILES.iter().any(|(file_path, ..)| *file_path == path)
}

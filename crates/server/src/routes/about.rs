//! The routes that describe the server: `/v1/models`, `/health`, `/props` and `/metrics`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use minke_chat::Template;
use prometheus_client::encoding::prometheus_text;
use serde_json::{Value, json};

use crate::{Config, ServedModel, Shared, limits};

/// An F32 with the digits that it was written with: 0.95, and not 0.949999988079071.
pub(crate) fn shortest_decimal(number: f32) -> Value {
    number.to_string().parse::<f64>().ok().into()
}

/// The model's entry in `/v1/models`, with OpenAI's and Anthropic's fields, and the context length under each name that
/// clients look for.
fn entry(ServedModel { name, context, .. }: &ServedModel) -> Value {
    json!({
        "id": name, "object": "model", "created": 0, "owned_by": "minke",
        "type": "model", "display_name": name, "lifecycle": "active", "created_at": "1970-01-01T00:00:00Z",
        "context_length": context, "max_model_len": context, "max_input_tokens": context,
    })
}

pub(super) async fn models(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let name = &shared.model.name;
    Json(
        json!({ "object": "list", "data": [entry(&shared.model)], "has_more": false, "first_id": name, "last_id": name }),
    )
}

/// Any name means the one model.
pub(super) async fn model(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(entry(&shared.model))
}

pub(super) async fn health(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let status = shared.status();
    let word = match status.engine {
        None => "loading",
        Some(_) if status.draining => "stopping",
        Some(_) if status.is_device_lost => "device_lost",
        Some(_) => "ok",
    };
    let restarts = status.engine.map_or(0, |stats| stats.device_restarts);
    let body =
        json!({ "status": word, "device_restarts": restarts, "last_device_error": status.last_device_error });
    (if word == "ok" { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body))
}

pub(super) async fn props(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let ServedModel { name, kind, context, input } = &shared.model;
    let Config { defaults, parallel, queue, .. } = &shared.config;
    let generation = &defaults.generation;
    let has_tools = input.template().ok().and_then(Template::call_format).is_some();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "model": name,
        "kind": kind,
        "context_length": context,
        "vocabulary": input.model().vocabulary,
        "tools": has_tools,
        "images": input.image_geometry().is_ok(),
        "embeddings": input.pooler().ok().map(|pooler| json!({
            "pooling": pooler.pooling.name(),
            "normalized": pooler.normalizes,
            "dimensions": input.model().hidden,
        })),
        "parallel": parallel,
        "defaults": {
            "temperature": shortest_decimal(generation.sampling.temperature),
            "top_k": generation.sampling.top_k,
            "top_p": shortest_decimal(generation.sampling.top_p),
            "min_p": shortest_decimal(generation.sampling.min_p),
            "repeat_penalty": shortest_decimal(generation.penalties.repeat),
            "presence_penalty": shortest_decimal(generation.penalties.presence),
            "frequency_penalty": shortest_decimal(generation.penalties.frequency),
            "dry_multiplier": shortest_decimal(generation.dry.multiplier),
            "xtc_probability": shortest_decimal(generation.xtc.probability),
            "max_tokens": generation.max_tokens,
            "loop_guard": generation.loop_guard,
            "seed": defaults.seed,
            "stop": defaults.stops,
            "reasoning": defaults.thinking,
            "reasoning_effort": defaults.effort.to_string(),
            "reasoning_budget": defaults.reasoning_budget,
        },
        "forced": defaults.forced,
        "limits": {
            "queue": queue,
            "body_bytes": limits::BODY_BYTES,
            "nesting": limits::NESTING,
            "schema_bytes": limits::SCHEMA_BYTES,
            "grammar_rules": minke_chat::MAX_RULES,
            "grammar_seconds": minke_runtime::GRAMMAR_TIME.as_secs(),
            "tools": limits::TOOLS,
            "stops": limits::STOPS,
            "image_pixels": minke_image::MAX_PIXELS,
            "request_pixels": limits::PIXELS,
            "choices": limits::CHOICES,
            "embedding_inputs": limits::EMBEDDING_INPUTS,
            "prompt_tokens": limits::TOKENS,
            "prompt_scores": limits::LOGPROBS,
        },
        // Where clients of llama.cpp look for the context.
        "default_generation_settings": { "n_ctx": context },
    }))
}

pub(super) async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let engine = shared.status().engine;
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], shared.metrics.encode(engine))
}

//! HTTP: a sink for webhooks, and a client for the connectors whose servers speak it.

mod client;
mod sink;

pub use client::{Client, Request, Response, Settings, parse_url};
pub use reqwest::{Method, Url};
pub use sink::{HttpSink, Message, Outbox};

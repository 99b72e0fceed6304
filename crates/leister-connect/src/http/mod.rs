//! HTTP: a client for the connectors whose servers speak it.

mod client;

pub use client::{Client, Request, Response, Settings, parse_url};
pub use reqwest::{Method, Url};

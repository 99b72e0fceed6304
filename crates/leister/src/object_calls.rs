//! Blocking calls to `object_store`, with timeouts, and errors that show no secret.

use crate::error::{Error, Result};
use object_store::Error as Failure;
use std::time::Duration;
use tokio::runtime::Runtime;

/// A call counts as failed after this long, plus a second for each megabyte.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

/// Turns a failure of `object_store` into an error that names the remedy and shows no secret.
pub(crate) fn explain(failure: Failure) -> Error {
    // The cause, such as a refused connection, is at the end of the chain.
    let causes =
        std::iter::successors(Some(&failure as &dyn std::error::Error), |error| error.source());
    let mut text = failure.to_string();
    let cause = causes.last().map(ToString::to_string);
    text.extend(cause.filter(|cause| !text.contains(cause)).map(|cause| format!(": {cause}")));
    if text.contains("NoSuchBucket") {
        return Error::usage("there is no such bucket; create it").refusal();
    }
    if let Failure::InvalidPath { source } = failure {
        return Error::usage(format!("an object's key cannot be used ({source}); rename it"));
    }
    // The rest of S3's answer may repeat the request's token.
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let code = code.map(|(code, _)| code);
    // A failed listing has no error kind, so its text is searched.
    let is_refused = text.contains("403 Forbidden")
        || matches!(failure, Failure::PermissionDenied { .. } | Failure::Unauthenticated { .. });
    let remedy = "check the keys in the options, the AWS_* variables or the profile, and the bucket's policy";
    Error::usage(match code {
        Some(code @ ("ExpiredToken" | "InvalidToken")) => format!(
            "access is refused ({code}); a session token is read only once, so start the job again with a new one"
        ),
        Some(code) if is_refused => format!("access is refused ({code}); {remedy}"),
        None if is_refused => format!("{text}; {remedy}"),
        Some(code) => return Error::unavailable(format!("S3 answers {code}")),
        None => return Error::unavailable(text),
    })
    .refusal()
}

/// The threads that drive the calls to one store.
pub(crate) struct Calls {
    /// It is `None` only during `drop`.
    runtime: Option<Runtime>,
}

impl Calls {
    pub fn new() -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).thread_name("leister-remote").enable_all();
        Ok(Self { runtime: Some(builder.build()?) })
    }

    /// Blocks on `call`, with a timeout that grows with `bytes`. The caller may be inside a tokio
    /// runtime of its own, so this runtime is never entered on such a thread.
    pub fn wait<T: Send>(&self, bytes: u64, call: impl Future<Output = T> + Send) -> Result<T> {
        let runtime = self.runtime.as_ref();
        let limit = TIMEOUT + Duration::from_micros(bytes);
        let run = || runtime?.block_on(async { tokio::time::timeout(limit, call).await.ok() });
        let answer = match tokio::runtime::Handle::try_current() {
            Ok(_) => std::thread::scope(|scope| scope.spawn(run).join().ok().flatten()),
            Err(_) => run(),
        };
        answer.ok_or_else(|| Error::unavailable(format!("no answer in {} s", limit.as_secs())))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[test]
fn no_answer_of_s3_shows_the_token() {
    for (code, phrase) in [("ExpiredToken", "start the job again"), ("SlowDown", "SlowDown")] {
        let answer = format!("400 Bad Request: <Code>{code}</Code><Token-0>secret</Token-0>");
        let said = explain(Failure::Generic { store: "S3", source: answer.into() }).to_string();
        assert!(said.contains(phrase) && !said.contains("secret"), "{said}");
    }
}

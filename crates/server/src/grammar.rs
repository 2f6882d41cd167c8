//! Compiling a request's grammar within a time limit, where it holds up no other request.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::http::StatusCode;
use minke_chat::{COMPILER_STACK_BYTES, Constraints, Grammar};

use crate::Shared;
use crate::error::{Error, Result};
use crate::limits::{COMPILE_TIME, COMPILERS};

/// The compiler looks at the clock only between llguidance's calls. This is how long the last of them is waited for.
const GRACE: Duration = Duration::from_secs(1);

/// Blocks, so it is for a thread of the runtime's blocking pool.
pub(crate) fn compile(constraints: Constraints, shared: &Arc<Shared>) -> Result<Arc<Grammar>> {
    if let Some(grammar) = shared.grammars.cached(&constraints) {
        return Ok(grammar);
    }
    let busy = || {
        let message = format!("{COMPILERS} other requests' schemas are being compiled; try again soon");
        Error::new(StatusCode::TOO_MANY_REQUESTS, message)
    };
    let permit = async { tokio::time::timeout(COMPILE_TIME, shared.compilers.clone().acquire_owned()).await };
    let permit = tokio::runtime::Handle::current().block_on(permit).map_err(|_| busy())?;
    // Requests that come together often have the same tools.
    if let Some(grammar) = shared.grammars.cached(&constraints) {
        return Ok(grammar);
    }

    let (sender, receiver) = mpsc::channel();
    let compiling = shared.clone();
    let compiler = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn(move || {
        let _ = sender.send(compiling.grammars.compile(&constraints, COMPILE_TIME));
        drop(permit);
    });
    compiler.map_err(|_| busy())?;
    let grammar = match receiver.recv_timeout(COMPILE_TIME + GRACE) {
        Ok(compiled) => compiled?,
        Err(mpsc::RecvTimeoutError::Timeout) => {
            return Err(minke_chat::Error::SlowGrammar(COMPILE_TIME).into());
        }
        Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::bug()),
    };
    for line in &grammar.unenforced {
        shared.warn_once(line);
    }
    Ok(grammar)
}

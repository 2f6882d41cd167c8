//! Compiling a request's tools and response format into a grammar, within a time limit.

use std::sync::Arc;
use std::time::Duration;

use minke_chat::{Constraints, Grammar, Grammars};

use super::{InputProcessor, Request};
use crate::Result;

/// The longest that a grammar may take to compile.
pub const GRAMMAR_TIME: Duration = Duration::from_secs(10);

impl Request {
    /// Whether the grammar covers the whole answer, and so decides where it ends.
    pub(super) fn must_end(&self) -> bool {
        self.constraints.as_ref().is_some_and(Constraints::constrains_whole_answer)
            || self.grammar.as_ref().is_some_and(|grammar| grammar.constrains_whole_answer)
    }
}

impl InputProcessor {
    /// Gives a request its grammar if that has been compiled lately. Returns whether there is nothing left to compile.
    pub fn find_cached_grammar(&self, request: &mut Request) -> bool {
        if let Some(grammar) =
            request.constraints.as_ref().and_then(|constraints| self.grammars.cached(constraints))
        {
            request.constraints = None;
            request.grammar = Some(grammar);
        }
        request.constraints.is_none()
    }

    /// Gives a request its grammar, if it needs one. This blocks for up to [`GRAMMAR_TIME`]. `permit` is dropped when the
    /// compiler has really ended, so that a caller can bound how many run at once.
    pub fn compile_grammar(&self, request: &mut Request, permit: impl Send + 'static) -> Result<()> {
        self.find_cached_grammar(request);
        if let Some(constraints) = request.constraints.take() {
            request.grammar = Some(compile(self.grammars.clone(), constraints, permit)?);
        }
        Ok(())
    }
}

/// The compiler gets a thread of its own, for a deep stack and so that it can be left behind.
#[cfg(feature = "native")]
fn compile(
    grammars: Arc<Grammars>,
    constraints: Constraints,
    permit: impl Send + 'static,
) -> Result<Arc<Grammar>> {
    use std::sync::mpsc::{self, RecvTimeoutError};

    /// The compiler looks at the clock only between llguidance's calls. This is how long the last of them is waited for.
    const GRACE: Duration = Duration::from_secs(1);

    let (sender, receiver) = mpsc::channel();
    let compiler =
        std::thread::Builder::new().stack_size(minke_chat::COMPILER_STACK_BYTES).spawn(move || {
            let _ = sender.send(grammars.compile(&constraints, GRAMMAR_TIME));
            drop(permit);
        });
    compiler.map_err(crate::Cause::NoThread)?;
    match receiver.recv_timeout(GRAMMAR_TIME + GRACE) {
        Ok(compiled) => Ok(compiled?),
        Err(RecvTimeoutError::Timeout) => Err(minke_chat::Error::SlowGrammar(GRAMMAR_TIME).into()),
        Err(RecvTimeoutError::Disconnected) => {
            let cause = "the compiler has crashed, which is a bug in minke".to_owned();
            Err(minke_chat::Error::Grammar { what: "a schema".to_owned(), cause }.into())
        }
    }
}

#[cfg(not(feature = "native"))]
fn compile(_: Arc<Grammars>, _: Constraints, _: impl Send + 'static) -> Result<Arc<Grammar>> {
    let complaint =
        "and response formats need threads and a clock, which this build lacks; leave them out".to_owned();
    Err(crate::Cause::InvalidField { field: "tools", complaint }.into())
}

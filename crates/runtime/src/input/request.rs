use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use minke_chat::{AnswerParser, Constrainer, Constraints, DRY_BREAKERS, Encoded, Grammar, PromptHash};
use minke_engine::{Choice, Generation, Report, Token};

use super::{InputOptions, InputProcessor};
use crate::output::OutputProcessor;
use crate::{Cause, Result, Usage};

/// Tokenized prompts, and how to answer them. It comes from an [`InputProcessor`].
pub struct Request {
    /// How the answers are sampled. Each further answer to a prompt has the next seed.
    pub generation: Generation,
    /// Answers to each prompt, at least one.
    pub choices: usize,
    /// Whether each answer is preceded by its prompt, with logprobs if those are wanted.
    pub echo: bool,
    /// Ends the reasoning after so many tokens.
    pub reasoning_budget: Option<usize>,
    /// The strings at which DRY's repeats end, in place of llama.cpp's defaults.
    pub dry_breakers: Option<Vec<String>>,
    /// Where its time in the queue counts from, if not from its submission.
    pub arrival: Option<Instant>,
    pub(super) prompts: Vec<Encoded>,
    pub(super) parser: AnswerParser,
    pub(super) options: InputOptions,
    /// Present until they have been compiled into `grammar`.
    pub(super) constraints: Option<Constraints>,
    pub(super) grammar: Option<Arc<Grammar>>,
    pub(super) dry_breaker_tokens: Option<Arc<HashSet<u32>>>,
    pub(super) mentions_tools: bool,
    pub(super) prompt_hash: Option<PromptHash>,
}

/// A request that the engine can take without further work on its thread.
pub struct PreparedRequest {
    pub(crate) prompts: Vec<minke_engine::Request>,
    /// One for each choice of each prompt, in order.
    pub(crate) outputs: Vec<OutputProcessor>,
    pub(crate) usage: Usage,
    pub(crate) arrival: Option<Instant>,
}

impl Request {
    /// The token ids of each prompt.
    pub fn prompts(&self) -> impl Iterator<Item = &[u32]> {
        self.prompts.iter().map(|prompt| &prompt.ids[..])
    }

    /// The token ids of the first prompt, which is a conversation's only one.
    pub fn tokens(&self) -> &[u32] {
        &self.prompts[0].ids
    }

    /// Ends each answer's text before this string, wherever tokens divide it. Reasoning may contain it.
    pub fn stop_at(&mut self, string: String) {
        self.parser.stop_at(string);
    }

    /// Whether the answers start inside a reasoning block.
    pub fn opens_reasoning(&self) -> bool {
        self.parser.is_reasoning()
    }

    /// Once the grammar is compiled: a line for each schema that is not strict, and of which something is not enforced.
    pub fn unenforced(&self) -> &[String] {
        self.grammar.as_ref().map_or(&[], |grammar| &grammar.unenforced)
    }
}

impl PreparedRequest {
    /// The usage before anything is computed.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

impl InputProcessor {
    /// Checks a request's sampling settings, and finds the tokens at which DRY's repeats end, which takes a pass over the
    /// vocabulary. A caller that bounds such work calls this before [`prepare`](Self::prepare).
    pub fn check_sampling(&self, request: &mut Request) -> Result<()> {
        request.generation.check(self.info.vocabulary)?;
        if request.generation.ignore_eos && request.must_end() {
            let complaint = "would go on past the end of the format or the call; leave it out".to_owned();
            return Err(Cause::InvalidField { field: "ignore_eos", complaint }.into());
        }
        if request.dry_breaker_tokens.is_none() {
            request.dry_breaker_tokens = Some(self.dry_breakers(request));
        }
        Ok(())
    }

    /// Checks a request and compiles its grammar, as far as that has not been done, and builds its sequences.
    pub fn prepare(&self, mut request: Request) -> Result<PreparedRequest> {
        self.check_sampling(&mut request)?;
        self.compile_grammar(&mut request, ())?;
        if let Some(grammar) = &request.grammar {
            request.parser.learn_types(grammar);
        }

        let dry_breakers = request.dry_breaker_tokens.take().unwrap_or_default();
        let scores_prompt = request.echo && request.generation.logprobs.is_some();
        // Only a new answer has a prompt hash. A text that is continued keeps its space, as does one that a grammar dictates.
        let drops_leading_space =
            request.prompt_hash.is_some() && !request.must_end() && self.tokenizer.adds_leading_space();
        let usage = Usage { prompt_tokens: request.prompts().map(<[u32]>::len).sum(), ..Usage::default() };
        let mut prepared =
            PreparedRequest { prompts: Vec::new(), outputs: Vec::new(), usage, arrival: request.arrival };
        for Encoded { ids, images } in std::mem::take(&mut request.prompts) {
            let mut prompt = minke_engine::Request {
                tokens: Token::prompt(&ids),
                images,
                boundaries: minke_chat::boundaries(&ids, &self.tokenizer),
                salt: request.options.salt,
                skips_cache: request.options.skips_cache,
                ..Default::default()
            };
            if scores_prompt {
                for token in &mut prompt.tokens {
                    token.report = Report::Logits;
                }
            }
            for number in 0..request.choices {
                prompt.choices.push(self.choice(&request, number, dry_breakers.clone()));
                let mut output = OutputProcessor::new(prepared.outputs.len(), request.parser.clone());
                output.is_first = number == 0;
                output.echo = request.echo.then(|| ids.clone());
                output.top_logprobs = request.generation.logprobs;
                output.prompt_hash = request.prompt_hash;
                output.drops_leading_space = drops_leading_space;
                prepared.outputs.push(output);
            }
            prepared.prompts.push(prompt);
        }
        Ok(prepared)
    }

    fn choice(&self, request: &Request, number: usize, dry_breakers: Arc<HashSet<u32>>) -> Choice {
        let mut generation = request.generation.clone();
        generation.seed = generation.seed.wrapping_add(number as u64);
        let constrainer = Constrainer::new(&request.parser, self.tokenizer.clone(), request.reasoning_budget)
            .with(request.grammar.clone(), request.mentions_tools);
        Choice { generation, logits_processor: Some(Box::new(constrainer)), dry_breakers }
    }

    fn dry_breakers(&self, request: &Request) -> Arc<HashSet<u32>> {
        let vocabulary = self.info.vocabulary;
        match &request.dry_breakers {
            _ if request.generation.dry.multiplier == 0.0 => Arc::default(),
            Some(strings) if *strings != DRY_BREAKERS => {
                minke_chat::breakers(&self.tokenizer, vocabulary, strings).into()
            }
            _ => {
                let find = || minke_chat::breakers(&self.tokenizer, vocabulary, &DRY_BREAKERS).into();
                self.default_dry_breakers.get_or_init(find).clone()
            }
        }
    }
}

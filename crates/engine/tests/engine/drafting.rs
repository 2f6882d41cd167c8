//! Speculative decoding: whatever is drafted, an answer has the tokens and the logprobs that it has without drafts.

use minke_engine::{Generation, Request};
use minke_models::Sampling;
use minke_testing::drafting::{Oracle, answers};
use minke_testing::{
    Device, Driver, Outcome, engine, engine_with_drafter, fixture, greedy, random_tokens, scratch, settings,
    synth,
};

/// An answer ends at a stop token, a token limit or the end of the context. With or without drafts, the next turn then
/// finds the same number of tokens cached.
#[test]
fn an_answer_ends_within_a_draft_where_it_would_have() {
    let model = fixture("v4");
    let prompt = random_tokens(0, 20);
    let open = |context| {
        engine(
            &model,
            [Device::Cpu.open()],
            &settings(|s| {
                s.drafts = true;
                s.context = Some(context);
            }),
        )
    };
    let mut stopping = Generation::new(Sampling::at(1.0));
    stopping.logit_bias = vec![(open(64).model().stop_tokens[0], 6.0)];
    let stops = (0..6).map(|seed| {
        stopping.seed = seed;
        (stopping.clone(), 256)
    });
    let mut stops_within = 0;
    for (generation, context) in stops.chain([(greedy(4), 256), (greedy(100), 32)]) {
        let mut endless = generation.clone();
        let question = [(prompt.clone(), generation)];
        endless.ignore_eos = true;
        endless.max_tokens = Some(200);
        let whole =
            [prompt.clone(), answers(&mut open(256), &[(prompt.clone(), endless)], true).remove(0).0.tokens]
                .concat();
        let [plain, drafted] = [true, false].map(|one_row_per_step| {
            let mut engine = open(context);
            engine.set_drafter(Oracle::new(vec![whole.clone()], 1.0));
            let Outcome { tokens, end, drafts, .. } =
                answers(&mut engine, &question, one_row_per_step).remove(0).0;
            let was_cut =
                drafts.last().is_some_and(|&[verified, accepted]| (1..verified).contains(&accepted));
            stops_within += usize::from(was_cut);
            let next = Request::answer(&whole[..context.min(prompt.len() + tokens.len() + 9)], greedy(0));
            (tokens, end, engine.serve(Request { choices: Vec::new(), ..next }).cached)
        });
        assert!(plain == drafted && plain.2 + 1 >= prompt.len() + plain.0.len(), "{plain:?} {drafted:?}");
    }
    assert!(stops_within > 0);
}

/// At this temperature the model and its drafter both find all 384 tokens about equally likely, so they agree only if
/// they share the Gumbel noise.
#[test]
fn a_drafter_shares_the_samplers_noise() {
    for kind in ["dspark", "mtp"] {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--drafter {kind}"));
        let mut engine = engine_with_drafter([&model; 2], &Device::Cpu, &settings(|s| s.drafts = true));
        let mut generation = greedy(60);
        generation.sampling = Sampling::at(100.0);
        let drafts = engine.serve(Request::answer(&[5, 6], generation)).drafts;
        let [verified, accepted] = [0, 1].map(|part| drafts.iter().map(|counts| counts[part]).sum::<usize>());
        assert!(verified > 40 && 10 * accepted > 8 * verified, "{accepted} of {verified}");
    }
}

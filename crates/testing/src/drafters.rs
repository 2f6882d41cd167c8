//! Records the draft tokens of a model's own drafter (DSpark or MTP).

use std::path::Path;
use std::sync::mpsc;

use minke_engine::{Draft, DraftRunner, DraftToken, Drafter, ModelDrafter, Report, Request, Reuse, Token};
use minke_graph::{BoxFuture, Phase};

use crate::{Device, Driver, Outcome, bits, engine_with_drafter, greedy, random_tokens, settings};

/// Wraps the model's own drafter, and sends out each draft with the token ids that it continues.
pub struct DraftRecorder(pub mpsc::Sender<(Vec<u32>, Vec<DraftToken>)>);

impl Drafter for DraftRecorder {
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], runner: DraftRunner<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async {
            ModelDrafter.draft(drafts, runner).await?;
            for draft in drafts.iter() {
                self.0.send((draft.ids().to_vec(), draft.tokens().to_vec())).unwrap();
            }
            Ok(())
        })
    }
}

/// The draft that follows the token at each position in `anchors`. Unless `reuse` is off, each request resumes from the
/// snapshot that the one before it left in the prefix cache.
pub fn drafts(
    files: [&Path; 2],
    device: &Device,
    ids: &[u32],
    anchors: &[u32],
    reuse: Reuse,
) -> Vec<Vec<DraftToken>> {
    let settings = settings(|s| {
        s.drafts = true;
        s.reuse = reuse;
        s.chunk = 40;
    });
    let mut engine = engine_with_drafter(files, device, &settings);
    let (sender, seen) = mpsc::channel();
    engine.set_drafter(Box::new(DraftRecorder(sender)));
    let draft = |&anchor: &u32| {
        let mut request = Request::answer(&ids[..anchor as usize], greedy(8));
        request.tokens.push(Token::new(ids[anchor as usize], Phase::Decode, Report::Nothing));
        let sequence = engine.start(request);
        let mut events = Vec::new();
        let draft = loop {
            assert!(!engine.is_idle());
            events.extend(engine.steps(1));
            if let Ok((_, draft)) = seen.try_recv() {
                break draft;
            }
        };
        assert_eq!(Outcome::of(sequence, &events).cached > 0, reuse != Reuse::Off && anchor > anchors[0]);
        engine.cancel(sequence);
        engine.drain();
        draft
    };
    anchors.iter().map(draft).collect()
}

/// The bits of every logit and confidence of three drafts. `files` are the model and its drafter.
pub fn fingerprint(files: [&Path; 2], reuse: Reuse) -> Vec<u32> {
    let found = drafts(files, &Device::Cpu, &random_tokens(0, 131), &[20, 21, 130], reuse).concat();
    assert!(found.len() >= 9);
    bits(&Vec::from_iter(found.into_iter().flat_map(|drafted| [drafted.logits, vec![drafted.confidence]])))
}

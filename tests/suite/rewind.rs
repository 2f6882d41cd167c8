//! Rolling back rejected draft tokens takes nothing but resetting a sequence's length.

use minke_formats::Checkpoint;
use minke_graph::ops::Ranking;
use minke_graph::{Bucket, CacheType, Capacity, Executor, PageTable, Phase, Results, Row, Step};
use minke_models::Model;
use minke_testing::{Device, bits, fixture, random_tokens};
use pollster::block_on;

use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): rejected_rows_leave_no_trace_in_any_sequence);
}

const DRAFT: usize = 5;

/// Two sequences decode a token at a time. Each token of the first is followed by wrong draft tokens, which complete
/// compressed blocks of both ratios and overwrite rows of the sliding window's ring buffer.
fn rejected_rows_leave_no_trace_in_any_sequence(device: &Device) {
    let ids = random_tokens(0, 150);
    let wrong = random_tokens(1, 160);
    let logits = |drafted: usize| {
        let (model, resources) = Model::load(&Checkpoint::open(&fixture("v4")).unwrap()).unwrap();
        let capacity =
            Capacity { sequences: 2, pages: 2, page_tokens: 256, slack: 120, cache_type: CacheType::F16 };
        let mut executor =
            block_on(Executor::load(vec![device.open()], resources, capacity, &|_| {})).unwrap();
        let bucket = Bucket { prefill_rows: 240, decode_rows: 8, output_rows: 2, ..Bucket::one_row(256) };
        let program = executor.compile(model.graph(bucket, executor.resources())).unwrap();
        let mut rows = Vec::new();
        for known in std::iter::once(0..120).chain((120..ids.len()).map(|at| at..at + 1)) {
            let mut step = Step::default();
            let phase = if known.start == 0 { Phase::Prefill } else { Phase::Decode };
            for sequence in 0..2 {
                let extra = if sequence == 0 && phase == Phase::Decode { drafted } else { 0 };
                step.sequences.push(PageTable { slot: sequence, pages: vec![sequence as u32] });
                step.rows.extend((known.start..known.end + extra).map(|position| {
                    let token =
                        if position < known.end { ids[position] + sequence as u32 } else { wrong[position] };
                    let has_output = position + 1 == known.end;
                    Row {
                        sequence,
                        position,
                        token,
                        embedding: None,
                        phase,
                        visible: position + 1,
                        has_output,
                        ranking: Ranking::BY_LOGIT,
                    }
                }));
            }
            let results = block_on(executor.run(&program, &step, Results::default())).unwrap();
            rows.extend([0, 1].map(|row| results.row(program.graph().results[0].1, row).to_vec()));
        }
        bits(&rows)
    };
    assert!(logits(DRAFT) == logits(0));
}

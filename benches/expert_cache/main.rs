//! The expert cache's hit rate and the accuracy of prefetching, on the routing of a trained model.
//!
//! `cargo bench --bench expert_cache [MODEL]`, by default on Granite. The model answers the questions in `questions.txt` on the
//! CPU, once. Its routing is kept in `target/tmp`, and replayed against minke's eviction policy, LRU and Belady's optimum.

mod policies;
mod trace;

use policies::{Belady, Lru, Policy};
use trace::{Step, Trace};

const GRANITE: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";

/// Counts over decode steps. A prefill chunk needs nearly every expert under any policy, so it only acts on the cache.
#[derive(Default)]
struct Counts {
    uses: usize,
    misses: usize,
    /// Uncached experts that the prediction from the layer before had named.
    predicted: usize,
    /// Predicted experts that were then needed.
    predicted_right: usize,
}

/// Replays one layer as the expert streamer runs it: the cached experts first, and then the missing ones in waves.
fn replay(steps: &[Step], policy: &mut dyn Policy, slots: usize, counts: &mut Counts) {
    for (time, step) in steps.iter().enumerate() {
        let missing = Vec::from_iter(step.experts().into_iter().filter(|&expert| !policy.has(expert)));
        if step.rows == 1 {
            let predicted = Vec::from_iter(step.predicted.iter().filter(|&&expert| !policy.has(expert)));
            counts.uses += step.choices.len();
            counts.misses += missing.len();
            counts.predicted += predicted.len();
            counts.predicted_right += predicted.iter().filter(|expert| missing.contains(expert)).count();
        }
        policy.record(time, step);
        for wave in missing.chunks(minke_graph::WAVE.min(slots)) {
            let mut taken = Vec::new();
            for &expert in wave {
                taken.push(policy.admit(expert, &taken));
            }
        }
    }
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn main() -> trace::Result<()> {
    let model = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let Trace { experts, k, layers } = Trace::of(model.as_deref().unwrap_or(GRANITE))?;
    let decoded = layers[0].iter().filter(|step| step.rows == 1).count();
    println!("{decoded} decoded tokens, {} layers, {k} of {experts} experts\n", layers.len());
    println!(
        "| Experts in memory | Hit rate | LRU | Belady's optimum | Misses predicted | Predictions right |"
    );
    println!("|---|---|---|---|---|---|");
    for slots in [2, 3, 4, 6].map(|eighths| (eighths * experts / 8).max(k)) {
        let [mut ours, mut lru, mut belady] = [(); 3].map(|()| Counts::default());
        for steps in &layers {
            replay(steps, &mut minke_stream::ExpertCache::new(experts, slots), slots, &mut ours);
            replay(steps, &mut Lru::new(experts, slots), slots, &mut lru);
            replay(steps, &mut Belady::new(steps, experts, slots), slots, &mut belady);
        }
        let hit_rates =
            [&ours, &lru, &belady].map(|counts| percent(counts.uses - counts.misses, counts.uses));
        let prefetch = [ours.misses, ours.predicted].map(|whole| percent(ours.predicted_right, whole));
        println!("| {slots} of {experts} | {} | {} |", hit_rates.join(" | "), prefetch.join(" | "));
    }
    Ok(())
}

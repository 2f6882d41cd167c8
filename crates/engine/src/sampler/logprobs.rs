use crate::Logprobs;

impl Logprobs {
    /// The logprobs of `chosen`, and of the `count` most probable tokens.
    #[doc(hidden)]
    pub fn of(logits: &[f32], chosen: u32, count: usize) -> Self {
        let peak = logits.iter().copied().fold(f32::MIN, f32::max);
        let log_total = logits.iter().map(|&logit| f64::from((logit - peak).exp())).sum::<f64>().ln() as f32;
        let with_logprob = |id: u32| (id, logits[id as usize] - peak - log_total);
        let mut ids: Vec<u32> = (0..logits.len() as u32).collect();
        let best_first =
            |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
        if count < ids.len() {
            ids.select_nth_unstable_by(count, best_first);
            ids.truncate(count);
        }
        ids.sort_unstable_by(best_first);
        Self { chosen: with_logprob(chosen), top: ids.into_iter().map(with_logprob).collect() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn logprobs_are_those_of_the_softmax() {
        let found = crate::Logprobs::of(&[0.1f32, 0.5, 0.15, 0.25].map(|p| p.ln() + 7.0), 0, 2);
        let rounded = |(id, logprob): (u32, f32)| (id, (logprob.exp() * 1e4).round());
        assert_eq!(
            [found.chosen, found.top[0], found.top[1]].map(rounded),
            [(0, 1000.0), (1, 5000.0), (3, 2500.0)]
        );
        assert_eq!(found.top.len(), 2);
    }
}
